import pickle

import numpy as np
import pytest
from PIL import Image, ImageOps

from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.unlabelled import UnlabelledImages
from mmillume.errors import UserError

BOX = (8, 4, 24, 20)
SCENE = {"a.png": ((80, 40), [("cat", BOX), ("dog", (40, 0, 80, 40))])}


def named(*names):
    return {"a.png": ((80, 40), [(name, (left, 4, 24, 20)) for left, name in enumerate(names)])}


def test_boxes_are_resized_for_training_only(write_scene, open_labelled, image_pipeline):
    paths = write_scene(SCENE)
    for test_mode, box in ((False, [4, 2, 12, 10]), (True, [8, 4, 24, 20])):
        item = open_labelled(paths, pipeline=image_pipeline(20), test_mode=test_mode)[0]
        sample = item["data_samples"]
        assert item["inputs"].shape == (3, 20, 40)
        assert sample.gt_instances.bboxes[0].tolist() == box
        assert (sample.ori_shape, sample.scale_factor) == ((40, 80), (0.5, 0.5))


def test_stock_transforms_move_the_boxes(write_scene, open_labelled, image_pipeline):
    pipeline = image_pipeline(20)
    pipeline.insert(2, dict(type="RandomFlip", prob=1.0))
    stock = [
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations", box_type=None),
        dict(type="Resize", scale=(40, 20)),
        *pipeline[2:],
    ]
    paths = write_scene(SCENE)
    for steps in (pipeline, stock):
        sample = open_labelled(paths, pipeline=steps)[0]["data_samples"]
        assert sample.gt_instances.bboxes[0].tolist() == [28, 2, 36, 10]


def test_labels_follow_the_config_in_any_case(write_scene, open_labelled):
    paths = write_scene(named("Dog", "CAT", "dog ", "Ve\u0301lo"))
    assert open_labelled(paths, ("vélo", "dog", "cat")).labels.tolist() == [1, 2, 1, 0]


def test_select_and_rename(write_scene, open_labelled):
    paths = write_scene(named("van", "tree", "car"))
    dataset = open_labelled(paths, ["car"], rename={"Van": "car"}, drop_others=True)
    assert dataset.labels.tolist() == [0, 0]
    assert dataset.notes == ["boxes of other classes dropped (tree): 1"]


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["cat", "dog", "dogg"], {}, r"a\.xml has the unknown class 'dogg'. Did you mean 'dog'"),
        (["cats", "dog"], {}, "no class 'cat'. Did you mean 'cats'"),
        (["cats", "dog"], dict(test_mode=True, drop_others=True), "Did you mean 'cats'"),
        (["cat", "dog"], dict(rename={"cat": "dgo"}), "not in `classes`. Did you mean 'dog'"),
        (["cat", "dog"], dict(classes=("cat", "Cat")), "names a class twice"),
        (["cat"], dict(classes="cat"), "must be a list"),
    ],
)
def test_class_mistakes(names, options, message, write_scene, open_labelled):
    with pytest.raises(UserError, match=message):
        open_labelled(write_scene(named(*names), "voc"), **options)


def test_validation_may_lack_a_class(write_scene, open_labelled):
    assert open_labelled(write_scene(named("dog"), "voc"), test_mode=True).labels.tolist() == [1]


@pytest.mark.parametrize(
    ("options", "ignored"),
    [({}, [2, 3]), (dict(ignore_crowd=False), [3]), (dict(ignore_difficult=False), [2])],
)
def test_ignore_regions(options, ignored, write_scene, open_labelled):
    objects = [("cat", BOX), ("dog", (2, 0, 9, 9), "crowd"), ("dog", (3, 0, 9, 9), "difficult")]
    paths = write_scene({"a.png": ((80, 40), objects)})
    sample = open_labelled(paths, **options)[0]["data_samples"]
    assert sample.ignored_instances.bboxes[:, 0].tolist() == ignored
    assert len(sample.gt_instances) == 3 - len(ignored)


@pytest.mark.parametrize("form", ["coco", "voc", "yolo"])
def test_boxes_are_clipped_and_dropped(form, write_scene, open_labelled, objects_of):
    good = [(left, 0, 20, 20) for left in range(9)]
    boxes = [(-5, 4, 90, 20), (10, 10, 10, 20), (85, 0, 95, 9), (30, 30, 20, 20), *good]
    kept = [("cat", box) for box in [(0, 4, 80, 20), (20, 20, 30, 30), *good]]
    scene = {"0.png": ((40, 80), []), "a.png": ((80, 40), [("cat", box) for box in boxes])}
    paths = write_scene(scene, form)
    if form == "voc":  # the corners themselves change places, with their offsets
        xml = paths[0] / "a.xml"
        written = "<xmin>31</xmin><ymin>31</ymin><xmax>20</xmax><ymax>20</ymax>"
        swapped = "<xmin>30</xmin><ymin>30</ymin><xmax>21</xmax><ymax>21</ymax>"
        xml.write_text(xml.read_text().replace(written, swapped))
    dataset = open_labelled(paths, ["cat"])
    assert objects_of(dataset) == {"0.png": [], "a.png": kept}
    assert dataset.notes == [
        "boxes clipped to the image: 1",
        "empty boxes dropped: 2",
        "boxes drawn from another corner: 1",
        "images with no objects: 1",
    ]
    dataset = open_labelled(paths, ["cat"], drop_empty=True)
    assert objects_of(dataset) == {"a.png": kept}


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("frame", ["upright", "stored"])
def test_boxes_stay_on_their_pixels_under_exif(frame, orientation, write_scene, open_labelled):
    images, scene = {}, {}
    for file, turn in (("a.png", orientation), ("b.png", 6)):
        image = images[file] = Image.new("L", (80, 40))
        image.paste(255, BOX)
        image.getexif()[274] = turn
        seen = ImageOps.exif_transpose(image) if frame == "upright" else image
        scene[file] = seen.size, [("cat", seen.getbbox())]
    paths = write_scene(scene)
    for file, image in images.items():
        image.save(paths[1] / file, exif=image.getexif())
    item = open_labelled(paths, ["cat"])[0]
    white = Image.fromarray(item["inputs"][0].numpy()).getbbox()
    assert white == ImageOps.exif_transpose(images["a.png"]).getbbox()
    assert tuple(item["data_samples"].gt_instances.bboxes[0].tolist()) == white


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), r"a\.png is missing"),
        (lambda path: path.write_text("<html>"), r"Cannot read the image .*a\.png"),
        (lambda path: Image.new("L", (40, 80)).save(path), r"a\.png is 40x80, but .* says 80x40"),
    ],
)
def test_image_mistakes(damage, message, write_scene, open_labelled):
    paths = write_scene(SCENE)
    damage(paths[1] / "a.png")
    with pytest.raises(UserError, match=message):
        open_labelled(paths)


def test_a_cut_off_image_is_named_when_it_is_read(write_scene, open_labelled):
    paths = write_scene(SCENE)
    (paths[1] / "a.png").write_bytes((paths[1] / "a.png").read_bytes()[:200])
    dataset = open_labelled(paths)
    with pytest.raises(UserError, match=r"Cannot decode the image .*a\.png"):
        dataset[0]


def test_lazy_init_touches_no_file(image_pipeline):
    dataset = LabelledImages(None, None, ["cat", "dog"], image_pipeline(), lazy_init=True)
    assert dataset.metainfo["classes"] == ("cat", "dog")
    assert len(set(dataset.metainfo["palette"])) == 2
    with pytest.raises(UserError, match="ann_file is not set"):
        len(dataset)


def test_workers_get_flat_arrays(write_scene, open_labelled, objects_of):
    dataset = open_labelled(write_scene({f"{n}.png": SCENE["a.png"] for n in range(20)}))
    for value in vars(dataset).values():
        if isinstance(value, np.ndarray):
            assert value.dtype != object
        elif isinstance(value, list | dict):
            assert len(value) < 20
    assert objects_of(pickle.loads(pickle.dumps(dataset))) == objects_of(dataset)


def test_unlabelled_folder(tmp_path, image_pipeline):
    folder = tmp_path / "target"
    for name in ("b.JPG", "x/y/é a.png", ".git/c.png", "__MACOSX/d.png", "e.gif"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 12)).save(folder / name)
    (folder / "._b.JPG").write_bytes(b"\0")
    (folder / "x" / "loop").symlink_to(folder)
    dataset = UnlabelledImages(str(folder), image_pipeline())
    paths = [dataset[i]["data_samples"].img_path for i in range(len(dataset))]
    assert paths == [str(folder / "b.JPG"), str(folder / "x/y/é a.png")]
    assert dataset.notes == ["unsupported images left out, such as e.gif: 1"]

    (tmp_path / "list.txt").write_bytes("\ufeffx\\y\\é a.png\r\n\r\n".encode())
    listed = UnlabelledImages(str(folder), image_pipeline(), str(tmp_path / "list.txt"))
    assert [listed.path(i) for i in range(len(listed))] == paths[1:]

    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="empty holds no images"):
        UnlabelledImages(str(tmp_path / "empty"), image_pipeline())


def test_an_unlike_class_is_not_suggested(write_scene, open_labelled):
    with pytest.raises(UserError, match=r"unknown class 'OtherVehicle'\. Add it"):
        open_labelled(write_scene(named("DontCare", "OtherVehicle")), ["DontCare"])


def test_an_ignored_class_is_a_region_for_every_class(write_scene, open_labelled):
    paths = write_scene(named("cat", "DontCare", "dog"))
    for test_mode, labels in ((False, [0]), (True, [0, 1])):
        sample = open_labelled(paths, ignore=["dontcare"], test_mode=test_mode)[0]["data_samples"]
        assert sample.gt_instances.labels.tolist() == [0, 1]
        assert sample.ignored_instances.labels.tolist() == labels
        assert sample.ignored_instances.bboxes.tolist() == [[1, 4, 24, 20]] * len(labels)
    with pytest.raises(UserError, match="both `classes` and `ignore`"):
        open_labelled(paths, ignore=["cat"])


@pytest.mark.parametrize("form", ["coco", "voc", "yolo"])
def test_repeated_boxes_count_once(form, write_scene, open_labelled, objects_of):
    objects = [("cat", BOX), ("dog", BOX)]
    scene = {"a.png": ((80, 40), objects * 2), "b.png": ((80, 40), objects)}
    dataset = open_labelled(write_scene(scene, form))
    assert objects_of(dataset) == {"a.png": objects, "b.png": objects}
    assert dataset.notes == ["repeated boxes dropped: 2"]


def test_several_sets_keep_their_ids_apart(write_scene, image_pipeline):
    sets = [write_scene(named(name), folder=name) for name in ("dog", "cat")]
    dataset = LabelledImages(*zip(*sets), ("cat", "dog"), image_pipeline())
    assert dataset.labels.tolist() == [1, 0]
    assert [dataset.get_data_info(index)["img_id"] for index in (0, 1)] == [0, 1]


def test_partial_labels_may_lack_a_class(write_scene, open_labelled):
    paths = write_scene(named("dog"))
    assert open_labelled(paths, partial=True).labels.tolist() == [1]
    with pytest.raises(UserError, match="has no class 'cat'"):
        open_labelled(paths)


@pytest.mark.parametrize(
    "step", [dict(type="RandomFlip", prob=1.0), dict(type="RandomCrop", crop_size=(32, 32))]
)
def test_a_step_that_moves_the_image_is_refused_for_scoring(
    step, write_scene, open_labelled, image_pipeline
):
    pipeline = image_pipeline()
    pipeline.insert(2, step)
    scene = write_scene({"a.png": ((128, 96), [("cat", (8, 4, 40, 36))])})
    with pytest.raises(UserError, match=step["type"]):
        open_labelled(scene, ["cat"], pipeline=pipeline, test_mode=True)[0]
