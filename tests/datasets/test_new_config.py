import runpy
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS, MODELS
from mmengine import Config
from PIL import Image

import mmillume.plugin  # noqa: F401
from mmillume.paths import CONFIGS, TOOLS

OBJECTS = [("cat", (8, 4, 40, 36)), ("dog", (50, 10, 120, 90))]
SCENE = {"a.png": ((128, 96), OBJECTS), "b.jpg": ((128, 96), OBJECTS[:1])}


@pytest.fixture
def tool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(TOOLS / f"{name}.py"), run_name="__main__")

    return run


@pytest.fixture
def new_config(tool, tmp_path):
    def run(source, *args, val=None, target_size=(128, 96), base="illume_r18"):
        if not (target := tmp_path / "target").exists():
            target.mkdir()
            Image.new("RGB", target_size).save(target / "t.jpg")
        args += ("--val", val[0], "--val-images", val[1]) if val else ()
        args += ("--base", base) if base else ()
        args += ("--source", source[0], "--source-images", source[1], "--target", "target")
        tool("new_config", *args, "--out", "my.py")
        return Config.fromfile("my.py")

    return run


def source_of(config):
    return DATASETS.build(config.train_dataloader.dataset.source)


def anchor_sides(config):
    generator = config.model.rpn_head.anchor_generator
    return [scale * stride for scale in generator.scales for stride in generator.strides]


@pytest.mark.parametrize("form", ["coco", "voc", "yolo"])
def test_folders_to_checked_data(form, write_scene, new_config, tool, objects_of, capsys):
    shouting = {"v.png": ((96, 128), [("DOG", (1, 2, 30, 40))])}
    config = new_config(write_scene(SCENE, form), val=write_scene(shouting, form, folder="val"))
    assert config.model.classes == ("cat", "dog")
    assert Path("my.py").read_text().count("'cat'") == 1
    assert Path(config.train_dataloader.dataset.target.img_dir).is_absolute()
    assert objects_of(source_of(config)) == {"a.png": OBJECTS, "b.jpg": OBJECTS[:1]}
    tested = DATASETS.build(config.test_dataloader.dataset)
    assert objects_of(tested) == {"v.png": [("dog", (1, 2, 30, 40))]}

    tool("check_data", "my.py")
    assert "source: all 2 images decode" in capsys.readouterr().out
    with Image.open("work_dirs/my/samples.png") as sheet:
        colours = {colour for _, colour in sheet.getcolors(10**7)}
    assert set(tested.metainfo["palette"]) <= colours


def test_check_data_lists_every_undecodable_image(write_scene, new_config, tool):
    paths = write_scene(SCENE)
    new_config(paths)
    for path in paths[1].iterdir():
        path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(SystemExit, match=r"Cannot decode .*a\.png.*\nCannot decode .*b\.jpg"):
        tool("check_data", "my.py")


def test_without_validation_and_with_the_data_gone(write_scene, new_config, tmp_path):
    new_config(write_scene(SCENE))
    shutil.rmtree(tmp_path / "data")
    config = Config.fromfile("my.py")
    assert config.val_dataloader.dataset.ann_file is None
    dataset = DATASETS.build(config.test_dataloader.dataset | dict(lazy_init=True))
    assert dataset.metainfo["classes"] == ("cat", "dog")
    assert dataset.prepare.scale(128, 96) == 1


def test_yolo_images_that_have_moved(write_scene, new_config, objects_of, tmp_path):
    ann_file, img_dir = write_scene(SCENE, "yolo")
    config = new_config((ann_file, img_dir.rename(tmp_path / "elsewhere")))
    assert objects_of(source_of(config))["a.png"] == OBJECTS


def test_it_overwrites_only_when_asked(write_scene, new_config, tmp_path):
    (tmp_path / "my.py").write_text("mine = 1")
    with pytest.raises(SystemExit, match="--force"):
        new_config(write_scene(SCENE))
    assert (tmp_path / "my.py").read_text() == "mine = 1"
    assert "mine" not in new_config(write_scene(SCENE), "--force")


def test_classes_are_selected_and_merged(write_scene, new_config):
    objects = [(name, (8, 4, 40, 36)) for name in ("car", "tree", "van", "man")]
    paths = write_scene({"a.png": ((128, 96), objects)})
    config = new_config(paths, "--classes", "man=person", "car", "Van=car")
    assert config.model.classes == ("person", "car")
    assert source_of(config).labels.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (["--classes", "cat", "dgo=cat"], {}, "no class 'dgo'. Did you mean 'dog'"),
        ([], dict(base="illume-r18"), "Did you mean 'illume_r18'"),
    ],
)
def test_mistakes_write_nothing(args, options, message, write_scene, new_config):
    with pytest.raises(SystemExit, match=message):
        new_config(write_scene(SCENE), *args, **options)
    assert not Path("my.py").exists()


def test_names_and_paths_stay_text(write_scene, new_config):
    names = ["{{fileDirname}}", "{{$HOME:x}}", "{{{_base_.model}}}", 'it\'s "a\\b"', "猫", "a=b"]
    scene = {"a.png": ((128, 96), [(name, (8, 4, 40, 36)) for name in [*names, "class"]])}
    paths = write_scene(scene, folder="it's {{ fileDirname }}")
    config = new_config(paths, "--classes", *names, "class=猫")
    again = Config.fromstring(config.pretty_text, ".py")
    assert config.model.classes == again.model.classes == tuple(names)
    assert source_of(again).labels.tolist() == [0, 1, 2, 3, 4, 5, 4]


def test_each_domain_records_its_intensity_range(write_scene, new_config, tmp_path):
    paths = write_scene({"a.png": SCENE["a.png"]})
    ramp = np.linspace(0, 1, 128 * 96).reshape(96, 128)
    (tmp_path / "target").mkdir()
    cv2.imwrite(str(paths[1] / "a.png"), (ramp * 65535).astype(np.uint16))
    cv2.imwrite(str(tmp_path / "target/t.png"), (ramp * 4095).astype(np.uint16))
    config = new_config(paths)
    paired = DATASETS.build(config.train_dataloader.dataset)
    for index in (0, 1):
        np.testing.assert_allclose(paired[index]["inputs"][0], ramp * 255, atol=0.6)
    assert config.test_dataloader.dataset.pipeline[1].intensity_range == (0, 4095)


@pytest.mark.parametrize("model", ["r18", "r50-fpn", "vgg16"])
def test_300_small_objects_an_image(model, write_scene, new_config):
    grid = [("cell", (x, y, x + 14, y + 14)) for x in range(0, 400, 20) for y in range(0, 300, 20)]
    paths = write_scene({"a.jpg": ((400, 300), grid)})
    config = new_config(paths, target_size=(400, 300), base=f"illume-plus_{model}")
    train, test = config.model.train_cfg, config.model.test_cfg
    assert test.rcnn.max_per_img >= 300 and train.rcnn.sampler.num == 512
    for limits in (train.rpn_proposal, test.rpn):
        assert limits.nms_pre > limits.max_per_img >= 900
    assert any(side == pytest.approx(14, abs=1) for side in anchor_sides(config))


def test_large_images_shrink_less_for_small_objects(write_scene, new_config):
    def configure(side):
        paths = write_scene({"a.jpg": ((2000, 1200), [("cat", (0, 0, side, side * 4))])})
        config = new_config(paths, "--force", target_size=(2000, 1200), base="illume_vgg16")
        return config, source_of(config)[0]["inputs"].shape[2]

    (roomy, width), (tight, larger_width) = configure(200), configure(15)
    assert width == pytest.approx(1000, abs=32) and larger_width == pytest.approx(1600, abs=32)
    assert min(anchor_sides(roomy)) < 400 * width / 2000 < max(anchor_sides(roomy))
    assert 4.0 in roomy.model.rpn_head.anchor_generator.ratios
    assert (roomy.train_dataloader.batch_size, tight.train_dataloader.batch_size) == (4, 2)
    assert tight.optim_wrapper.optimizer.lr == roomy.optim_wrapper.optimizer.lr / 2
    assert tight.train_cfg.max_iters == 2 * roomy.train_cfg.max_iters


def test_validation_labels_change_no_setting(write_scene, new_config):
    source = write_scene(SCENE)
    crowded = write_scene({"v.png": ((900, 700), [("cat", (0, 0, 5, 5))] * 400)}, folder="val")
    without, given = new_config(source), new_config(source, "--force", val=crowded)
    for key in ("model", "train_dataloader", "train_cfg", "optim_wrapper"):
        assert without[key] == given[key]


@pytest.mark.parametrize(("gpu", "depth"), [(False, 18), (True, 50)])
def test_the_default_suits_the_machine(gpu, depth, write_scene, new_config, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    config = new_config(write_scene(SCENE), base=None)
    assert config.model.backbone.depth == depth and config.teacher


def test_the_manuals_config_works(write_scene, tool):
    manual = (CONFIGS.parent / "docs" / "own-data.md").read_text("utf-8")
    text = manual.split("```python\n")[1].split("```")[0]
    assert len(text.splitlines()) <= 15
    scene = {"a.png": ((128, 96), [("car", (8, 4, 40, 36)), ("person", (1, 1, 30, 60))])}
    for name in ("day", "night", "night-val"):
        ann_file, img_dir = write_scene(scene)
        ann_file.rename(f"{name}.json")
        img_dir.rename(name)
    Path("my.py").write_text(text)
    tool("check_data", "my.py")
    assert MODELS.build(Config.fromfile("my.py").model).roi_head.bbox_head.num_classes == 2
