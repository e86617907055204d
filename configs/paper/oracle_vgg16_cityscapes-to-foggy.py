# Trains on the target's own labels.
_base_ = "source-only_vgg16_cityscapes-to-foggy.py"

train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/foggy/train_0.02.json",
            img_dir="data/prepared/foggy/images",
        )
    )
)
