# The fair baseline: every ingredient of ILLUME++ that needs no target image.
_base_ = "./mean-teacher_r50-fpn.py"

teacher = None
