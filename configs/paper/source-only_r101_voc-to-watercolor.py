_base_ = "illume_r101_voc-to-watercolor.py"

model = dict(neck=dict(blocks=[]), instance_alignment=None)
