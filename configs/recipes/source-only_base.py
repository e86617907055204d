# The fair baseline: every ingredient of ILLUME++ that needs no target image.
_base_ = "./illume-plus_base.py"

model = dict(domain_weight=0.0)
teacher = None
