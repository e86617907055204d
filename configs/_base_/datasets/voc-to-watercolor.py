# Needs `mmillume prepare voc` and `mmillume prepare watercolor`.
_base_ = "benchmark.py"

classes = ("bicycle", "bird", "car", "cat", "dog", "person")
train_dataloader = dict(
    dataset=dict(
        source=dict(
            ann_file="data/prepared/voc/trainval.json",
            img_dir="data/prepared/voc/images",
            classes=classes,
        ),
        target=dict(
            list_file="data/prepared/watercolor/train.txt",
            img_dir="data/prepared/watercolor/images",
        ),
    )
)
val_dataloader = dict(
    dataset=dict(
        ann_file="data/prepared/watercolor/test.json",
        img_dir="data/prepared/watercolor/images",
        classes=classes,
    )
)
test_dataloader = val_dataloader
