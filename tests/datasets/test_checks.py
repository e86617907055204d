import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from mmillume.datasets.checks import check_data, check_scored
from mmillume.datasets.paired import PairedDataset
from mmillume.datasets.unlabelled import UnlabelledImages
from mmillume.errors import UserError

CLASSES = ("cat", "dog")
OBJECTS = [("cat", (8, 4, 24, 20)), ("cat", (0, 0, 4, 4))]
SCENE = {f"{number}.bmp": ((80, 40), OBJECTS) for number in range(3)}


def pair(source, target=None):
    return SimpleNamespace(source=source, target=target)


def test_description(write_scene, open_labelled):
    source = open_labelled(write_scene(SCENE, names=CLASSES))
    assert check_data(pair(source), None, CLASSES) == [
        "source: 3 images, typically 80x40",
        "source: 6 boxes: cat 6",
        "source: WARNING: no boxes of dog",
        "source: boxes under 8 px after resizing, hard to detect: 3",
    ]


def test_the_head_must_have_the_datas_classes(write_scene, open_labelled):
    paths = write_scene(SCENE, names=CLASSES)
    source, stock = open_labelled(paths), SimpleNamespace(metainfo=dict(classes=CLASSES))
    assert check_data(pair(stock, object()), stock, CLASSES) == []
    for dataset in (source, stock):
        with pytest.raises(UserError, match=r"\('dog', 'cat'\), but the source data's"):
            check_data(pair(dataset), None, CLASSES[::-1])
    with pytest.raises(UserError, match="the validation data's"):
        check_data(pair(source), open_labelled(paths, CLASSES[::-1], test_mode=True), CLASSES)


def test_a_size_set_in_one_pipeline_only(write_scene, open_labelled, image_pipeline):
    source = open_labelled(write_scene(SCENE), ["cat"], image_pipeline(20))
    val = open_labelled(
        write_scene(SCENE, folder="val"), ["cat"], image_pipeline(600), test_mode=True
    )
    assert "resize to different sides" in check_data(pair(source), val, ["cat"])[-1]


def test_shared_images_are_found_by_content(write_scene, open_labelled):
    source = open_labelled(write_scene(SCENE), ["cat"])
    val = open_labelled(write_scene(SCENE, folder="val"), ["cat"], test_mode=True)
    assert not any("WARNING" in line for line in check_data(pair(source), val, ["cat"]))
    shutil.copy(source.path(0), val.path(2))
    almost = cv2.imread(source.path(1))
    almost[-1, 0] += 1
    cv2.imwrite(val.path(1), almost)
    warning = check_data(pair(source), val, ["cat"])[-1]
    assert "1 of the validation images are also source images" in warning
    assert val.path(2) in warning
    assert "3 of the target" in check_data(pair(source, source), None, ["cat"])[-1]


def test_deep_images_need_a_range(write_scene, open_labelled, image_pipeline, tmp_path):
    source = open_labelled(write_scene(SCENE), ["cat"])
    (folder := tmp_path / "target").mkdir()
    cv2.imwrite(str(folder / "a.png"), np.arange(4000, dtype=np.uint16).reshape(50, 80))
    with pytest.raises(UserError, match=r"a\.png has more .* intensity_range=\(0, 4095\)"):
        check_data(pair(source, UnlabelledImages(str(folder), image_pipeline())), None, ["cat"])
    target = UnlabelledImages(str(folder), image_pipeline(intensity_range=(0, 4095)))
    assert "target: 1 image, typically 80x50" in check_data(pair(source, target), None, ["cat"])


@pytest.mark.parametrize("suffix", [".bmp", ".jpg"])
def test_labelled_target_images_are_never_scored_on(suffix, write_scene, open_labelled):
    source, few = (open_labelled(write_scene(SCENE, folder=name), ["cat"]) for name in "ab")
    scene = {f"other{suffix}": SCENE["0.bmp"]}
    val = open_labelled(write_scene(scene, folder="val"), ["cat"], test_mode=True)
    paired = PairedDataset(source, None, few)
    assert paired.metainfo["target_labels"] == 3
    cv2.imwrite(val.path(0), cv2.rectangle(few.read(1), (30, 9), (36, 15), (255,) * 3, -1))
    assert "uses target labels: 3 images" in check_data(paired, val, ["cat"])[-1]
    cv2.imwrite(val.path(0), few.read(1))
    with pytest.raises(UserError, match=f"also labelled target images.*other{suffix}"):
        check_data(paired, val, ["cat"])


@pytest.mark.parametrize(
    "step",
    [
        dict(type="RandomFlip", prob=1.0),
        dict(type="RandomFlip", prob=0.01, direction="vertical"),
        dict(type="RandomCrop", crop_size=(20, 20)),
        dict(type="Resize", scale_factor=2.0),  # it forgets that PrepareImage has resized
        dict(type="Rotate", level=10),
        dict(type="RandomShift", prob=0.8),
    ],
)
def test_a_step_that_moves_objects_is_not_scored(step, write_scene, open_labelled, image_pipeline):
    np.random.seed(0)
    load, prepare, pack = image_pipeline(30)
    val = open_labelled(write_scene(SCENE), ["cat"], [load, prepare, step, pack], test_mode=True)
    with pytest.raises(UserError, match=f"{step['type']} in the test pipeline moves"):
        check_scored(val)


def test_mmdetections_usual_test_pipeline_is_scored(write_scene, open_labelled):
    pipeline = [
        dict(type="LoadImageFromFile"),
        dict(type="Resize", scale=(133, 80), keep_ratio=True),
        dict(type="Pad", size_divisor=32),
        dict(type="LoadAnnotations"),
        dict(type="PackDetInputs"),
    ]
    check_scored(val := open_labelled(write_scene(SCENE), ["cat"], pipeline, test_mode=True))
    assert val[0]["data_samples"].gt_instances.bboxes.tolist() == [[*box] for _, box in OBJECTS]


def test_a_validation_set_in_training_mode(write_scene, open_labelled):
    with pytest.raises(UserError, match="needs test_mode=True"):
        check_scored(open_labelled(write_scene(SCENE), ["cat"]))
