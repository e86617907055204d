# Needs `mmillume prepare voc` and `mmillume prepare clipart`.
# As in the paper, the 1,000 images that are adapted to are also those that are scored.
_base_ = "benchmark.py"

classes = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car"),
    *("cat", "chair", "cow", "diningtable", "dog", "horse", "motorbike"),
    *("person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/voc/trainval.json",
            img_dir="data/prepared/voc/images",
            classes=classes,
        ),
        target=dict(
            list_file="data/prepared/clipart/all.txt",
            img_dir="data/prepared/clipart/images",
        ),
    )
)
val_dataloader = dict(
    dataset=dict(
        ann_file="data/prepared/clipart/all.json",
        img_dir="data/prepared/clipart/images",
        classes=classes,
    )
)
test_dataloader = val_dataloader
