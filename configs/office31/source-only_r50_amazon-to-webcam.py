_base_ = "illume_r50_amazon-to-webcam.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
