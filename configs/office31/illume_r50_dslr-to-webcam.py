_base_ = ["../_base_/paper/classifier.py", "../_base_/datasets/office31.py"]

model = dict(classes=_base_.classes)
train_dataloader = dict(
    dataset=dict(
        source=dict(img_dir="data/office31/dslr"), target=dict(img_dir="data/office31/webcam")
    )
)
val_dataloader = dict(dataset=dict(img_dir="data/office31/webcam"))
test_dataloader = val_dataloader
