# Needs `mmillume prepare cityscapes` and `mmillume prepare foggy`.
_base_ = "benchmark.py"

classes = ("person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")
train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/cityscapes/train.json",
            img_dir="data/prepared/cityscapes/images",
            classes=classes,
        ),
        target=dict(
            list_file="data/prepared/foggy/train_0.02.txt",
            img_dir="data/prepared/foggy/images",
        ),
    )
)
val_dataloader = dict(
    dataset=dict(
        ann_file="data/prepared/foggy/val_0.02.json",
        img_dir="data/prepared/foggy/images",
        classes=classes,
    )
)
test_dataloader = val_dataloader
