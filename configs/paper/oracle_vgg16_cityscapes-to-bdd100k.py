# Trains on the target's own labels.
_base_ = "source-only_vgg16_cityscapes-to-bdd100k.py"

train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/bdd100k/train.json",
            img_dir="data/prepared/bdd100k/images",
            ignore_crowd=True,
        )
    )
)
