# NOT COMPARABLE with the other Clipart configs, which score all 1,000 images: this one trains on
# the train half and scores the test half.
_base_ = "source-only_r101_voc-to-clipart.py"

train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/clipart/train.json",
            img_dir="data/prepared/clipart/images",
        )
    )
)
val_dataloader = dict(dataset=dict(ann_file="data/prepared/clipart/test.json"))
test_dataloader = val_dataloader
