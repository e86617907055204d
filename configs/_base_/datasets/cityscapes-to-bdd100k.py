# Needs `mmillume prepare cityscapes` and `mmillume prepare bdd100k`.
_base_ = "benchmark.py"

classes = ("person", "rider", "car", "truck", "bus", "motorcycle", "bicycle")
train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/cityscapes/train.json",
            img_dir="data/prepared/cityscapes/images",
            classes=classes,
        ),
        target=dict(
            list_file="data/prepared/bdd100k/train.txt",
            img_dir="data/prepared/bdd100k/images",
        ),
    )
)
val_dataloader = dict(
    dataset=dict(
        ann_file="data/prepared/bdd100k/val.json",
        img_dir="data/prepared/bdd100k/images",
        classes=classes,
        ignore_crowd=True,  # the ignore regions of the 2020 labels; those of 2018 have none
    )
)
test_dataloader = val_dataloader
