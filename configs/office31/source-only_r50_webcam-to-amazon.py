_base_ = "illume_r50_webcam-to-amazon.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
