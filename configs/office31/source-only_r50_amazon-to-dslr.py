_base_ = "illume_r50_amazon-to-dslr.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
