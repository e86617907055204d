# The baseline: the same model and recipe, less all that needs a target image.
_base_ = "./illume_rtmdet_demo.py"

model = dict(domain_weight=0.0)
teacher = None
