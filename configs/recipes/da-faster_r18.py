# In the style of DA-Faster: a discriminator on the backbone's output and one on instances.
_base_ = "./illume_r18.py"

model = dict(neck=dict(blocks=[dict(after="layer3", channels=256, attention=False)]))
