_base_ = "illume_r50_dslr-to-amazon.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
