# Trains on the target's own labels.
_base_ = "source-only_vgg16_sim10k-to-cityscapes.py"

train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/cityscapes/train.json",
            img_dir="data/prepared/cityscapes/images",
        )
    )
)
