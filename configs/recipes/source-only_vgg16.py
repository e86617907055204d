# The fair baseline: every ingredient of ILLUME++ that needs no target image.
_base_ = "./mean-teacher_vgg16.py"

teacher = None
