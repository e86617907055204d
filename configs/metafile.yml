# Every config that `mim search mmillume` lists. No weights or scores are published.
Collections:
  - Name: paper
  - Name: office31
  - Name: recipes
  - Name: demo

Models:
  - Name: illume-0safm_vgg16_cityscapes-to-foggy
    In Collection: paper
    Config: configs/paper/illume-0safm_vgg16_cityscapes-to-foggy.py
    Metadata: {Training Data: cityscapes-to-foggy}
  - Name: illume-1safm_vgg16_cityscapes-to-foggy
    In Collection: paper
    Config: configs/paper/illume-1safm_vgg16_cityscapes-to-foggy.py
    Metadata: {Training Data: cityscapes-to-foggy}
  - Name: illume-3safm_vgg16_cityscapes-to-foggy
    In Collection: paper
    Config: configs/paper/illume-3safm_vgg16_cityscapes-to-foggy.py
    Metadata: {Training Data: cityscapes-to-foggy}
  - Name: illume-plus_r101_voc-to-clipart
    In Collection: paper
    Config: configs/paper/illume-plus_r101_voc-to-clipart.py
    Metadata: {Training Data: voc-to-clipart}
  - Name: illume-plus_vgg16_cityscapes-to-bdd100k
    In Collection: paper
    Config: configs/paper/illume-plus_vgg16_cityscapes-to-bdd100k.py
    Metadata: {Training Data: cityscapes-to-bdd100k}
  - Name: illume-plus_vgg16_cityscapes-to-foggy
    In Collection: paper
    Config: configs/paper/illume-plus_vgg16_cityscapes-to-foggy.py
    Metadata: {Training Data: cityscapes-to-foggy}
  - Name: illume-plus_vgg16_sim10k-to-cityscapes
    In Collection: paper
    Config: configs/paper/illume-plus_vgg16_sim10k-to-cityscapes.py
    Metadata: {Training Data: sim10k-to-cityscapes}
  - Name: illume_r101_voc-to-clipart
    In Collection: paper
    Config: configs/paper/illume_r101_voc-to-clipart.py
    Metadata: {Training Data: voc-to-clipart}
  - Name: illume_r101_voc-to-watercolor
    In Collection: paper
    Config: configs/paper/illume_r101_voc-to-watercolor.py
    Metadata: {Training Data: voc-to-watercolor}
  - Name: illume_vgg16_cityscapes-to-bdd100k
    In Collection: paper
    Config: configs/paper/illume_vgg16_cityscapes-to-bdd100k.py
    Metadata: {Training Data: cityscapes-to-bdd100k}
  - Name: illume_vgg16_cityscapes-to-foggy
    In Collection: paper
    Config: configs/paper/illume_vgg16_cityscapes-to-foggy.py
    Metadata: {Training Data: cityscapes-to-foggy}
  - Name: illume_vgg16_kitti-to-cityscapes
    In Collection: paper
    Config: configs/paper/illume_vgg16_kitti-to-cityscapes.py
    Metadata: {Training Data: kitti-to-cityscapes}
  - Name: illume_vgg16_sim10k-to-cityscapes
    In Collection: paper
    Config: configs/paper/illume_vgg16_sim10k-to-cityscapes.py
    Metadata: {Training Data: sim10k-to-cityscapes}
  - Name: oracle_r101_voc-to-clipart
    In Collection: paper
    Config: configs/paper/oracle_r101_voc-to-clipart.py
    Metadata: {Training Data: voc-to-clipart}
  - Name: oracle_r101_voc-to-watercolor
    In Collection: paper
    Config: configs/paper/oracle_r101_voc-to-watercolor.py
    Metadata: {Training Data: voc-to-watercolor}
  - Name: oracle_vgg16_cityscapes-to-bdd100k
    In Collection: paper
    Config: configs/paper/oracle_vgg16_cityscapes-to-bdd100k.py
    Metadata: {Training Data: cityscapes-to-bdd100k}
  - Name: oracle_vgg16_cityscapes-to-foggy
    In Collection: paper
    Config: configs/paper/oracle_vgg16_cityscapes-to-foggy.py
    Metadata: {Training Data: cityscapes-to-foggy}
  - Name: oracle_vgg16_kitti-to-cityscapes
    In Collection: paper
    Config: configs/paper/oracle_vgg16_kitti-to-cityscapes.py
    Metadata: {Training Data: kitti-to-cityscapes}
  - Name: oracle_vgg16_sim10k-to-cityscapes
    In Collection: paper
    Config: configs/paper/oracle_vgg16_sim10k-to-cityscapes.py
    Metadata: {Training Data: sim10k-to-cityscapes}
  - Name: source-only_r101_voc-to-clipart
    In Collection: paper
    Config: configs/paper/source-only_r101_voc-to-clipart.py
    Metadata: {Training Data: voc-to-clipart}
  - Name: source-only_r101_voc-to-watercolor
    In Collection: paper
    Config: configs/paper/source-only_r101_voc-to-watercolor.py
    Metadata: {Training Data: voc-to-watercolor}
  - Name: source-only_vgg16_cityscapes-to-bdd100k
    In Collection: paper
    Config: configs/paper/source-only_vgg16_cityscapes-to-bdd100k.py
    Metadata: {Training Data: cityscapes-to-bdd100k}
  - Name: source-only_vgg16_cityscapes-to-foggy
    In Collection: paper
    Config: configs/paper/source-only_vgg16_cityscapes-to-foggy.py
    Metadata: {Training Data: cityscapes-to-foggy}
  - Name: source-only_vgg16_kitti-to-cityscapes
    In Collection: paper
    Config: configs/paper/source-only_vgg16_kitti-to-cityscapes.py
    Metadata: {Training Data: kitti-to-cityscapes}
  - Name: source-only_vgg16_sim10k-to-cityscapes
    In Collection: paper
    Config: configs/paper/source-only_vgg16_sim10k-to-cityscapes.py
    Metadata: {Training Data: sim10k-to-cityscapes}
  - Name: illume_r50_amazon-to-dslr
    In Collection: office31
    Config: configs/office31/illume_r50_amazon-to-dslr.py
    Metadata: {Training Data: Office-31}
  - Name: illume_r50_amazon-to-webcam
    In Collection: office31
    Config: configs/office31/illume_r50_amazon-to-webcam.py
    Metadata: {Training Data: Office-31}
  - Name: illume_r50_dslr-to-amazon
    In Collection: office31
    Config: configs/office31/illume_r50_dslr-to-amazon.py
    Metadata: {Training Data: Office-31}
  - Name: illume_r50_dslr-to-webcam
    In Collection: office31
    Config: configs/office31/illume_r50_dslr-to-webcam.py
    Metadata: {Training Data: Office-31}
  - Name: illume_r50_webcam-to-amazon
    In Collection: office31
    Config: configs/office31/illume_r50_webcam-to-amazon.py
    Metadata: {Training Data: Office-31}
  - Name: illume_r50_webcam-to-dslr
    In Collection: office31
    Config: configs/office31/illume_r50_webcam-to-dslr.py
    Metadata: {Training Data: Office-31}
  - Name: source-only_r50_amazon-to-dslr
    In Collection: office31
    Config: configs/office31/source-only_r50_amazon-to-dslr.py
    Metadata: {Training Data: Office-31}
  - Name: source-only_r50_amazon-to-webcam
    In Collection: office31
    Config: configs/office31/source-only_r50_amazon-to-webcam.py
    Metadata: {Training Data: Office-31}
  - Name: source-only_r50_dslr-to-amazon
    In Collection: office31
    Config: configs/office31/source-only_r50_dslr-to-amazon.py
    Metadata: {Training Data: Office-31}
  - Name: source-only_r50_dslr-to-webcam
    In Collection: office31
    Config: configs/office31/source-only_r50_dslr-to-webcam.py
    Metadata: {Training Data: Office-31}
  - Name: source-only_r50_webcam-to-amazon
    In Collection: office31
    Config: configs/office31/source-only_r50_webcam-to-amazon.py
    Metadata: {Training Data: Office-31}
  - Name: source-only_r50_webcam-to-dslr
    In Collection: office31
    Config: configs/office31/source-only_r50_webcam-to-dslr.py
    Metadata: {Training Data: Office-31}
  - Name: da-faster_r18
    In Collection: recipes
    Config: configs/recipes/da-faster_r18.py
    Metadata: {Training Data: your own}
  - Name: da-faster_r50-fpn
    In Collection: recipes
    Config: configs/recipes/da-faster_r50-fpn.py
    Metadata: {Training Data: your own}
  - Name: da-faster_vgg16
    In Collection: recipes
    Config: configs/recipes/da-faster_vgg16.py
    Metadata: {Training Data: your own}
  - Name: illume-plus_base
    In Collection: recipes
    Config: configs/recipes/illume-plus_base.py
    Metadata: {Training Data: your own}
  - Name: illume-plus_r18
    In Collection: recipes
    Config: configs/recipes/illume-plus_r18.py
    Metadata: {Training Data: your own}
  - Name: illume-plus_r50-fpn
    In Collection: recipes
    Config: configs/recipes/illume-plus_r50-fpn.py
    Metadata: {Training Data: your own}
  - Name: illume-plus_small
    In Collection: recipes
    Config: configs/recipes/illume-plus_small.py
    Metadata: {Training Data: your own}
  - Name: illume-plus_vgg16
    In Collection: recipes
    Config: configs/recipes/illume-plus_vgg16.py
    Metadata: {Training Data: your own}
  - Name: illume_r18
    In Collection: recipes
    Config: configs/recipes/illume_r18.py
    Metadata: {Training Data: your own}
  - Name: illume_r50-fpn
    In Collection: recipes
    Config: configs/recipes/illume_r50-fpn.py
    Metadata: {Training Data: your own}
  - Name: illume_small
    In Collection: recipes
    Config: configs/recipes/illume_small.py
    Metadata: {Training Data: your own}
  - Name: illume_vgg16
    In Collection: recipes
    Config: configs/recipes/illume_vgg16.py
    Metadata: {Training Data: your own}
  - Name: mean-teacher_r18
    In Collection: recipes
    Config: configs/recipes/mean-teacher_r18.py
    Metadata: {Training Data: your own}
  - Name: mean-teacher_r50-fpn
    In Collection: recipes
    Config: configs/recipes/mean-teacher_r50-fpn.py
    Metadata: {Training Data: your own}
  - Name: mean-teacher_vgg16
    In Collection: recipes
    Config: configs/recipes/mean-teacher_vgg16.py
    Metadata: {Training Data: your own}
  - Name: plain_r18
    In Collection: recipes
    Config: configs/recipes/plain_r18.py
    Metadata: {Training Data: your own}
  - Name: plain_r50-fpn
    In Collection: recipes
    Config: configs/recipes/plain_r50-fpn.py
    Metadata: {Training Data: your own}
  - Name: plain_small
    In Collection: recipes
    Config: configs/recipes/plain_small.py
    Metadata: {Training Data: your own}
  - Name: plain_vgg16
    In Collection: recipes
    Config: configs/recipes/plain_vgg16.py
    Metadata: {Training Data: your own}
  - Name: source-only_base
    In Collection: recipes
    Config: configs/recipes/source-only_base.py
    Metadata: {Training Data: your own}
  - Name: source-only_r18
    In Collection: recipes
    Config: configs/recipes/source-only_r18.py
    Metadata: {Training Data: your own}
  - Name: source-only_r50-fpn
    In Collection: recipes
    Config: configs/recipes/source-only_r50-fpn.py
    Metadata: {Training Data: your own}
  - Name: source-only_small
    In Collection: recipes
    Config: configs/recipes/source-only_small.py
    Metadata: {Training Data: your own}
  - Name: source-only_vgg16
    In Collection: recipes
    Config: configs/recipes/source-only_vgg16.py
    Metadata: {Training Data: your own}
  - Name: illume_demo
    In Collection: demo
    Config: configs/demo/illume_demo.py
    Metadata: {Training Data: rendered scenes}
  - Name: illume_retinanet_demo
    In Collection: demo
    Config: configs/demo/illume_retinanet_demo.py
    Metadata: {Training Data: rendered scenes}
  - Name: illume_rtmdet_demo
    In Collection: demo
    Config: configs/demo/illume_rtmdet_demo.py
    Metadata: {Training Data: rendered scenes}
  - Name: source-only_demo
    In Collection: demo
    Config: configs/demo/source-only_demo.py
    Metadata: {Training Data: rendered scenes}
  - Name: source-only_retinanet_demo
    In Collection: demo
    Config: configs/demo/source-only_retinanet_demo.py
    Metadata: {Training Data: rendered scenes}
  - Name: source-only_rtmdet_demo
    In Collection: demo
    Config: configs/demo/source-only_rtmdet_demo.py
    Metadata: {Training Data: rendered scenes}
