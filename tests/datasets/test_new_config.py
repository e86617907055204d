import runpy
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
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
    objects = [(name, (x, 4, 40, 36)) for x, name in enumerate(["car", "tree", "van", "man"])]
    paths = write_scene({"a.png": ((128, 96), objects)})
    config = new_config(paths, "--classes", "man=person", "car", "Van=car")
    assert config.model.classes == ("person", "car")
    assert source_of(config).labels.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (["--classes", "cat", "dgo=cat"], {}, "no class 'dgo'. Did you mean 'dog'"),
        (["--ignore", "dgo"], {}, "--ignore: the labels have no class 'dgo'"),
        (["--ignore", "cat", "dog"], {}, "no boxes to learn from"),
        (["--steps", "0"], {}, "--steps must be"),
        (["--model", "mine.py"], {}, "Give one of them"),
        (["--val-images", "night"], {}, "--val-images needs --val"),
        ([], dict(base="illume-r18"), "Did you mean 'illume_r18'"),
    ],
)
def test_mistakes_write_nothing(args, options, message, write_scene, new_config):
    with pytest.raises(SystemExit, match=message):
        new_config(write_scene(SCENE), *args, **options)
    assert not Path("my.py").exists()


def test_names_and_paths_stay_text(write_scene, new_config):
    names = ["{{fileDirname}}", "{{$HOME:x}}", "{{{_base_.model}}}", 'it\'s "a\\b"', "猫", "a=b"]
    objects = [(name, (x, 4, 40, 36)) for x, name in enumerate([*names, "class"])]
    scene = {"a.png": ((128, 96), objects)}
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
    tiny = [("cat", (x, y, x + 5, y + 5)) for x in range(20) for y in range(20)]
    crowded = write_scene({"v.png": ((200, 150), tiny)}, folder="val")
    without, given = new_config(source), new_config(source, "--force", val=crowded)
    for key in ("model", "train_dataloader", "train_cfg", "optim_wrapper"):
        assert without[key] == given[key]


def test_the_default_recipe_and_the_users_steps(write_scene, new_config):
    config = new_config(write_scene(SCENE), "--steps", "12", base=None)
    assert Path("my.py").read_text().startswith("_base_ = 'mmillume::recipes/illume-plus_small.py'")
    assert config.train_cfg.max_iters == 12 and config.teacher and config.augment.flip


def test_sets_in_mixed_formats_and_ignore_regions(write_scene, new_config, objects_of, tmp_path):
    unsure = ("DontCare", (60, 50, 90, 80))
    coco = write_scene({"a.png": ((128, 96), [OBJECTS[0], unsure])}, folder="one")
    voc = write_scene({"b.png": ((128, 96), [("CAT", OBJECTS[0][1])])}, "voc", folder="two")
    yolo = write_scene({"c.png": ((128, 96), OBJECTS[::-1])}, "yolo", folder="three")
    more = "--source", yolo[0], "--source", voc[0], "--source-images", voc[1]
    config = new_config(coco, *more, "--ignore", "dontcare", "--target", "two/*/b.*")
    assert [name.lower() for name in config.model.classes] == ["cat", "dog"]
    paired = DATASETS.build(config.train_dataloader.dataset)
    counts = {name: len(objects) for name, objects in objects_of(paired.source).items()}
    assert counts == {"a.png": 1, "b.png": 1, "c.png": 2} and len(paired.target) == 2
    assert paired.source.boxes[paired.source.ignored].tolist() == [list(unsure[1])]


def test_a_few_target_labels(write_scene, new_config, tmp_path, capsys):
    few, images = write_scene({"t.png": ((128, 96), OBJECTS[1:])}, folder="few")
    images.rename(tmp_path / "target")
    config = new_config(source := write_scene(SCENE), "--target-labels", few)
    assert "uses target labels: 1 image" in capsys.readouterr().out
    assert Path("my.py").read_text().startswith("# Training uses labelled target images")
    paired = DATASETS.build(config.train_dataloader.dataset)
    assert paired.lengths == (2, 1, 1)
    assert paired[3]["data_samples"].gt_instances.labels.tolist() == [1]
    with pytest.raises(SystemExit, match="also labelled target images"):
        new_config(source, "--force", "--target-labels", few, val=(few, "target"))
    write_scene({"t.png": ((128, 96), OBJECTS[1:])}, folder="few")  # another picture of that name
    with pytest.raises(SystemExit, match="Say which with --target-labels-images"):
        new_config(source, "--force", "--target-labels", few)


def test_the_source_is_not_scored_on(write_scene, new_config):
    with pytest.raises(SystemExit, match="same images for --source and --val"):
        new_config(source := write_scene(SCENE), val=source)


def test_flips_go_off_for_mirror_images_whatever_their_names(write_scene, new_config, capsys):
    boxes = [(x, y, x + 28, y + 28) for x in range(0, 128, 32) for y in range(0, 96, 32)]
    objects = [(("cat", "dog")[number % 2], box) for number, box in enumerate(boxes)]
    paths = write_scene(dict.fromkeys(["a.png", "b.png"], ((128, 96), objects)))
    assert new_config(paths).augment.flip == 0.5
    for path in paths[1].iterdir():
        image = cv2.imread(str(path)) // 2
        for name, (left, top, right, _) in objects:
            ends = [(left + 2, top + 14), (right - 3, top + 14)][:: 1 if name == "cat" else -1]
            cv2.arrowedLine(image, *ends, (255, 255, 255), 2, tipLength=0.4)
        cv2.imwrite(str(path), image)
    assert new_config(paths, "--force").augment.flip == 0
    assert "mirror images: cat and dog" in capsys.readouterr().out


def test_the_sheet_replaces_only_a_sheet(write_scene, new_config, tool):
    new_config(paths := write_scene(SCENE))
    for _ in range(2):
        tool("check_data", "my.py", "--out", "sheet.png")
    Path("mine.png").write_text("mine")
    with pytest.raises(SystemExit, match="exists"):
        tool("check_data", "my.py", "--out", "mine.png")
    with pytest.raises(SystemExit, match="is an input"):
        tool("check_data", "my.py", "--out", paths[1] / "a.png", "--force")


def test_the_manuals_config_works(write_scene, tool):
    manual = (CONFIGS.parent / "docs" / "own-data.md").read_text("utf-8")
    text = manual.split("## A config by hand")[1].split("```python\n")[1].split("```")[0]
    assert len(text.splitlines()) <= 15
    scene = {"a.png": ((128, 96), [("car", (8, 4, 40, 36)), ("person", (1, 1, 30, 60))])}
    for name in ("day", "night", "night-val"):
        ann_file, img_dir = write_scene(scene)
        ann_file.rename(f"{name}.json")
        img_dir.rename(name)
    Path("my.py").write_text(text)
    tool("check_data", "my.py")
    assert MODELS.build(Config.fromfile("my.py").model).roi_head.bbox_head.num_classes == 2
