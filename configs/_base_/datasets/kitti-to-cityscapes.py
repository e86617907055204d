# Needs `mmillume prepare kitti` and `mmillume prepare cityscapes`.
_base_ = "benchmark.py"

classes = ("car",)
train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/kitti/train.json",
            img_dir="data/prepared/kitti/images",
            classes=classes,
            ignore_crowd=True,  # DontCare regions
        ),
        target=dict(
            list_file="data/prepared/cityscapes/train.txt",
            img_dir="data/prepared/cityscapes/images",
        ),
    )
)
val_dataloader = dict(
    dataset=dict(
        ann_file="data/prepared/cityscapes/val.json",
        img_dir="data/prepared/cityscapes/images",
        classes=classes,
    )
)
test_dataloader = val_dataloader
