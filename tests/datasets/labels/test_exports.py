"""Files and layouts as labelling tools write them."""

import json
import math

import pytest
from shapely import affinity, box

from mmillume.datasets.labels import read_labels
from mmillume.errors import UserError

BOLT, NUT = ("bolt", 8, 10, 32, 30), ("nut", 44, 15, 72, 45)
ROW, NUT_ROW = "0 0.25 0.4 0.3 0.4", "1 0.725 0.6 0.35 0.6"
NAMES = "names: [bolt, nut]\n"


def coco(*files, boxes=([8, 10, 24, 20],), **extra):
    """Every image has every box, as a bolt. A box may be a whole annotation."""
    entries = [entry if isinstance(entry, dict) else dict(bbox=entry) for entry in boxes]
    return json.dumps(
        dict(
            images=[dict(id=number, file_name=file) for number, file in enumerate(files)],
            annotations=[
                dict(image_id=number, category_id=1, **entry, **extra)
                for number in range(len(files))
                for entry in entries
            ],
            categories=[dict(id=1, name="bolt")],
        )
    )


def voc(corners=(9, 11, 32, 30), name="bolt", head="", tail=""):
    values = "".join(f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), corners))
    item = f"<object><name>{name}</name><bndbox>{values}</bndbox>{tail}</object>"
    return f"<annotation>{head}{item}</annotation>"


def stating(form, paths):
    """Return the files of a label set that states these paths, and its ann_file."""
    if form == "coco":
        return {"labels.json": coco(*paths)}, "labels.json"
    return {"data.yaml": NAMES + "train: list.txt", "list.txt": "\n".join(paths)}, "data.yaml"


@pytest.mark.parametrize("form", ["coco", "yolo"])
@pytest.mark.parametrize(
    ("stated", "actual"),
    [
        ("..\\..\\tool\\media\\upload\\7\\a.png", "a.png"),
        ("/data/upload/7/a.png", "batch/a.png"),
        ("/data/upload/7/0a1b2c3d-a.png", "a.png"),
        ("/data/upload/7/0a1b2c3d-a.png", "0a1b2c3d-a.png"),
        ("/data/local-files/?d=day%5Ca%20b.png", "day/a b.png"),
        ("https://example.org/bucket/a.png?signature=x/y", "a.png"),
        ("C:\\Users\\me\\Pictures\\Day\\A.PNG", "day/a.png"),
        ("data/images/day/a.png", "day/a.png"),
        ("a.png", "default/a.png"),
        ("a.jpg", "a.png"),
    ],
)
def test_paths_from_another_machine(stated, actual, form, tree, read):
    files, ann_file = stating(form, [stated])
    tree(files, f"images/{actual}", {f"labels/{actual[:-4]}.txt": ROW})
    assert read(ann_file, "images") == {f"images/{actual}": [BOLT]}


@pytest.mark.parametrize("form", ["coco", "yolo"])
@pytest.mark.parametrize(
    ("stated", "actual", "message"),
    [
        (["1.png"], ["a/1.png", "b/1.png"], r"1\.png fits both"),
        (["day/1.png"], ["night/1.png"], "night/1.png is in another folder"),
        (["/old/cam1/1.png"], ["cam2/1.png"], "cam2/1.png is in another folder"),
        (["/old/day/1.png"], ["day/2.png", "1.png"], "in another folder"),
        (["/old/day/1.png", "/old/night/2.png"], ["night/1.png", "night/2.png"], "another folder"),
        (["/old/day/1.png", "/old/night/1.png"], ["1.png"], "would share"),
        (["1.png", "1.jpg"], ["1.jpg"], "would share"),
    ],
)
def test_labels_never_go_to_a_namesake(stated, actual, message, form, tree, read):
    files, ann_file = stating(form, stated)
    tree(files, *(f"images/{file}" for file in actual), {"labels/1.txt": ROW})
    with pytest.raises(UserError, match=message):
        read(ann_file, "images")


def test_the_given_folder_beats_the_original_place(tree, read, tmp_path):
    tree("clear/a.png", "foggy/a.png", {"labels.json": coco(str(tmp_path / "clear/a.png"))})
    assert read("labels.json", "foggy") == {"foggy/a.png": [BOLT]}


@pytest.mark.parametrize(
    ("label", "content", "source"),
    [
        ("xml/cam1/1.xml", voc(head="<filename>1.png</filename>"), "xml"),
        ("xml/cam1/1.xml", voc(), "xml/cam1"),
        ("labels/cam1/1.txt", ROW, "labels"),
    ],
)
def test_a_label_file_stays_with_its_own_folder(label, content, source, tree, read):
    tree("images/cam1/2.png", "images/cam2/1.png", {label: content, "classes.txt": "bolt"})
    with pytest.raises(UserError, match=r"cam1/1.* in another folder"):
        read(source, "images")
    tree("images/cam1/1.png")
    assert read(source, "images")["images/cam1/1.png"] == [BOLT]


LAYOUTS = {
    "CVAT, COCO": (
        "x/images/default/a.png",
        {"x/annotations/instances_default.json": coco("a.png")},
    ),
    "CVAT, Darknet": (
        "x/obj_train_data/a.png",
        {
            "x/obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names",
            "x/obj.names": "bolt\r\nnut\r\n\r\n",
            "x/train.txt": "data/obj_train_data/a.png",
            "x/obj_train_data/a.txt": ROW,
        },
    ),
    "CVAT, Ultralytics": (
        "x/images/Validation/a.png",
        {
            "x/data.yaml": "Validation: Validation.txt\npath: .\nnames:\n  0: bolt",
            "x/Validation.txt": "data/images/Validation/a.png",
            "x/labels/Validation/a.txt": ROW + " 17",
        },
    ),
    "CVAT, VOC": ("x/JPEGImages/a.png", {"x/Annotations/a.xml": voc(), "x/labelmap.txt": "a:::"}),
    "Label Studio, COCO": ("x/images/a.png", {"x/result.json": coco("/data/upload/1/a.png")}),
    "Label Studio, YOLO": (
        "x/images/a.png",
        {"x/labels/0a1b2c3d__a.txt": ROW, "x/classes.txt": "bolt", "x/notes.json": "{}"},
    ),
    "Roboflow, COCO": ("x/a_png.rf.12.jpg", {"x/_annotations.coco.json": coco("a_png.rf.12.jpg")}),
    "Roboflow, Darknet": ("x/a.jpg", {"x/a.txt": ROW, "x/_darknet.labels": "bolt"}),
    "Roboflow, Ultralytics": (
        "x/train/images/a.jpg",
        {
            "x/data.yaml": NAMES + "train: ../train/images\nval: ../valid/images",
            "x/train/labels/a.txt": ROW,
            "train/images/neighbour.jpg": None,
            "train/labels/neighbour.txt": NUT_ROW,
        },
    ),
    "labelImg, VOC": ("x/a.png", {"x/a.xml": voc(head="<filename>old.png</filename>")}),
    "labelImg, YOLO": ("x/a.png", {"x/a.txt": ROW, "x/classes.txt": "bolt", "x/README.txt": "Hi"}),
    "Windows' letter case": (
        "x/Images/Train/IMG_1.JPG",
        {"x/data.yaml": NAMES + "train: images\\train", "x/LABELS/train/img_1.TXT": ROW},
    ),
    "a stale path": (
        "x/data/train/images/a.png",
        {
            "x/data.yaml": NAMES + "path: D:\\project\\data\ntrain: train/images",
            "x/data/train/labels/a.txt": ROW,
        },
    ),
    "a stale split": (
        "x/train/images/a.png",
        {"x/data.yaml": NAMES + "train: /content/set/train/images", "x/train/labels/a.txt": ROW},
    ),
    "a split of files": (
        "x/images/a.avif",
        {"x/data.yaml": NAMES + "train: [images/a.avif]", "x/labels/a.txt": ROW},
    ),
    "labels named after the whole file": (
        "x/images/a.png",
        {"x/data.yaml": NAMES + "train: images", "x/labels/a.png.txt": ROW},
    ),
}


@pytest.mark.parametrize("tool", LAYOUTS)
def test_an_export_needs_no_other_argument(tool, tree, read):
    tree(*LAYOUTS[tool])
    assert read("x") == {LAYOUTS[tool][0]: [BOLT]}


def test_a_labels_folder_leaves_other_splits_alone(tree, read):
    tree("images/train/a.png", "images/train/b.png", "images/val/a.png")
    tree({"labels/train/a.txt": ROW, "classes.txt": "bolt"})
    expected = {"images/train/a.png": [BOLT], "images/train/b.png": []}
    assert read("labels/train", "images") == read("labels/train") == expected


def test_folders_that_number_their_classes_differently(tree, read):
    tree("x/day/a.png", {"x/day/a.txt": ROW, "x/day/classes.txt": "bolt\nnut"})
    tree("x/dusk/a.png", {"x/dusk/a.txt": "1" + ROW[1:], "x/dusk/classes.txt": "nut\nbolt"})
    with pytest.raises(UserError, match="number the classes differently"):
        read("x")
    assert read("x/*") == {"x/day/a.png": [BOLT], "x/dusk/a.png": [BOLT]}


def test_a_damaged_file_in_a_labels_folder_is_not_passed_over(tree, read):
    tree("a.png", "b.png", {"a.txt": ROW, "b.txt": "0 0.5 0.5", "classes.txt": "bolt"})
    with pytest.raises(UserError, match=r"b\.txt, line 1"):
        read(".")


def test_an_image_that_is_listed_once_for_each_box(tree, read):
    data = json.loads(coco("a.png", "a.png"))
    data["annotations"][1]["bbox"] = [44, 15, 28, 30]
    tree("a.png", {"a.json": json.dumps(data)})
    assert read("a.json") == {"a.png": [BOLT, ("bolt", *NUT[1:])]}
    assert read_labels("a.json").ids == [0]


def test_two_label_files_do_not_share_a_default_folder(tree, read):
    tree("images/1.png", "night/1.png", {"day.json": coco("1.png"), "val.json": coco("1.png")})
    with pytest.raises(UserError, match=r"val\.json needs its images' folder"):
        read("val.json")


def test_a_missing_split_is_not_taken_from_another(tree, read):
    spec = NAMES + "train: images\nval: valid/images"
    tree("images/a.png", {"labels/a.txt": ROW, "data.yaml": spec})
    with pytest.raises(UserError, match=r"its val images, valid/images, are missing"):
        read("data.yaml", split="val")


def test_a_copied_yaml_that_points_at_its_original(tree, read):
    for name in ("first", "second"):
        tree(f"{name}/images/a.png", {f"{name}/labels/a.txt": ROW})
    tree({"second/data.yaml": NAMES + "path: ../first\ntrain: images"})
    with pytest.raises(UserError, match="both under `path`"):
        read("second/data.yaml")


@pytest.mark.parametrize("degrees", [0, 30, 90, 200])
def test_turned_boxes_agree_with_shapely(degrees, tree, read):
    attribute = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    turned = f"<cx>40</cx><cy>25</cy><w>40</w><h>10</h><angle>{math.radians(degrees)}</angle>"
    sets = {
        "a.json": coco("a.png", boxes=[[20, 20, 40, 10]], attributes=dict(rotation=degrees)),
        "cvat/a.xml": voc((21, 21, 60, 30), tail=f"<attributes>{attribute}</attributes>"),
        "ro/a.xml": voc(()).replace("<bndbox></bndbox>", f"<robndbox>{turned}</robndbox>"),
    }
    tree("images/a.png", sets)
    expected = affinity.rotate(box(20, 20, 60, 30), degrees).bounds
    for path in sets:
        assert read(path, "images")["images/a.png"][0][1:] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.json", coco("a.png", boxes=[[32, 30, -24, -20]])),
        ("a.json", coco("a.png", boxes=[[8, 10, 32, 30]], area=480)),
        ("a.json", coco("a.png", area=333)),  # a mask's area
        ("a.json", coco("a.png", boxes=[[]], segmentation=[[8, 10, 32, 10, 9, 30]])),
        ("a.xml", voc((32, 11, 9, 30))),
        ("a.xml", voc((32, 30, 9, 11))),
        ("a.xml", voc(("9,0", "11,0", "32,0", "30,0"))),
    ],
)
def test_other_spellings_of_a_box(file, content, tree, read):
    tree("a.png", {file: content})
    assert read(file) == {"a.png": [BOLT]}


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("GB2312", "螺栓"), ("Shift_JIS", "ボルト"), ("windows-1252", "écrou"), ("UTF-16", "螺栓")],
)
def test_xml_declares_its_encoding(encoding, name, tree, read):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{voc(name=name)}'
    tree("a.png", {"a.xml": text.encode(encoding)})
    assert read("a.xml") == {"a.png": [(name, *BOLT[1:])]}


def test_xml_in_an_undeclared_code_page(tree, read):
    tree("a.png", {"a.xml": voc(head="<folder>Prüfung</folder>").encode("cp1252")})
    with pytest.raises(UserError, match=r"a\.xml .*Save it as UTF-8"):
        read("a.xml")


IMAGES = [f"images/{number}.png" for number in range(10)]
YAML = {"data.yaml": NAMES + "train: images"}


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        (
            {"a.json": coco(*IMAGES, boxes=[[8, 10, 32, 30], [44, 15, 72, 45]])},
            "a.json",
            "10 of 20 boxes reach far outside.*never as x1, y1, x2, y2",
        ),
        (
            {"a.json": coco(*IMAGES, boxes=[[8, 10, 24, 20], [200, 100, 9, 9]])},
            "a.json",
            r"10 of 20 boxes are empty or outside.*\(200, 100\).*80x50.*resized",
        ),
        (
            {f"xml/{n}.xml": voc((44, 30, 28, 15)) for n in range(10)},
            "xml",
            "end before they start",
        ),
        (YAML | {"labels/0.txt": ROW}, "data.yaml", "9 of 10 images have no label file"),
        (
            YAML | {f"labels/{n}.txt": ROW for n in range(3, 13)},
            "data.yaml",
            r"3 label files have no image, such as .*10\.txt",
        ),
    ],
)
def test_many_faults_mean_a_misunderstood_file(files, source, message, tree, read):
    tree(*IMAGES, files)
    with pytest.raises(UserError, match=message + ".*--trust-labels"):
        read(source)
    assert sorted(read(source, trust_labels=True)) == IMAGES


def test_boxes_counted_from_0_at_the_border_are_no_fault(tree, read):
    tree(*IMAGES, {f"xml/{number}.xml": voc((0, 0, 5, 5)) for number in range(10)})
    assert read("xml") == {image: [("bolt", 0, 0, 5, 5)] for image in IMAGES}


def test_sets_in_mixed_formats_match_classes_by_name(tree, read):
    tree("day/a.png", "x/images/a.png", "v/a.png", {"day.json": coco("a.png")})
    tree({"x/data.yaml": "names: [Nut, BOLT]\ntrain: images", "x/labels/a.txt": "1" + ROW[1:]})
    tree({"v/a.xml": voc((45, 16, 72, 45), "nut"), "more/a.xml": voc((45, 16, 72, 45), "nut")})
    nut = ("Nut", *NUT[1:])
    assert read(["day.json", "x/data.yaml", "v", "more"], ["day", None, None, "day"]) == {
        "day/a.png": [BOLT, nut],
        "x/images/a.png": [BOLT],
        "v/a.png": [nut],
    }
    with pytest.raises(UserError, match="2 image folders for 3 label sets"):
        read(["day.json", "v", "more"], ["day", "v"])


@pytest.mark.parametrize(
    ("ann_file", "img_dir"),
    [
        ("[v]/ImageSets/Main/train.txt", None),
        ("[v]/ImageSets/Main/train.txt", "[v]/JPEGImages"),
        ("[v]/ImageSets/Main/bolt_train.txt", None),
        ("[v]/Annotations", "[v]/ImageSets/Main/train.txt"),
        ("[v]/Annotations/day*.xml", None),
        (["[v]/Annotations/day 1.xml", "[v]/Annotations/day 2.xml"], None),
        ("[v]/JPEGImages/day*", None),
        ("[v]/images.txt", None),
        ("[v]/xml.txt", None),
        ("all.json", "[v]/**/day*.png"),
        ("all.json", ["[v]/JPEGImages/day 1.png", "[v]/JPEGImages/day 2.png"]),
        ("all.json", "[v]/images.txt"),
        ("part?.json", "[v]/JPEGImages"),
        ("[v]/data.yaml", "[v]/JPEGImages/day*"),
        ("[v]/labels/day*.txt", None),
    ],
)
def test_globs_and_lists_choose_a_part(ann_file, img_dir, tree, read):
    stems = ["day 1", "night", "day 2"]
    for stem in stems:
        tree(f"[v]/JPEGImages/{stem}.png", {f"[v]/Annotations/{stem}.xml": voc()})
        tree({f"[v]/labels/{stem}.txt": ROW})
    tree(
        {
            "[v]/ImageSets/Main/train.txt": "day 1\r\nday 2\r\n",
            "[v]/ImageSets/Main/bolt_train.txt": "day 1  1\nnight -1\nday 2  0\n",
            "[v]/images.txt": '"C:\\v\\JPEGImages\\day 1.png"\n./JPEGImages/day 2.png',
            "[v]/xml.txt": "Annotations/day 1.xml\nAnnotations/day 2.xml",
            "[v]/data.yaml": NAMES + "train: JPEGImages",
            "all.json": coco(*(f"{stem}.png" for stem in stems)),
            "part1.json": coco("day 1.png"),
            "part2.json": coco("day 2.png"),
        }
    )
    assert read(ann_file, img_dir) == {f"[v]/JPEGImages/day {n}.png": [BOLT] for n in (1, 2)}
