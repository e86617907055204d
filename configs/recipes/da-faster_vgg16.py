# In the style of DA-Faster: a discriminator on the backbone's output and one on instances.
_base_ = "./illume_vgg16.py"

model = dict(neck=dict(blocks=[dict(after="conv5_3", channels=512, attention=False)]))
