# Trains on the target's own labels.
_base_ = "source-only_r101_voc-to-watercolor.py"

train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/watercolor/train.json",
            img_dir="data/prepared/watercolor/images",
        )
    )
)
