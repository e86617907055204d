# In the style of DA-Faster: a discriminator on the backbone's output and one on instances.
_base_ = "./illume_r50-fpn.py"

model = dict(neck=dict(blocks=[dict(after="layer4", channels=2048, attention=False)]))
