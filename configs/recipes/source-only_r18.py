# The fair baseline: every ingredient of ILLUME++ that needs no target image.
_base_ = "./mean-teacher_r18.py"

teacher = None
