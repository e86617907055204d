_base_ = "illume_r50_webcam-to-dslr.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
