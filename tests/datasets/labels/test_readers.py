import json
import random
from pathlib import Path

import pytest
from pycocotools.coco import COCO

from mmillume.datasets.labels import read_labels
from mmillume.datasets.labels.voc import parse_voc
from mmillume.errors import UserError

FORMATS = ["coco", "voc", "yolo"]
NAMES = ["cat", "no", "007", "R&D <1>", "vélo", "猫", "traffic light"]
SCENE = {
    "a.jpg": ((80, 40), [("cat", (8, 4, 24, 20)), ("dog", (0, 0, 80, 40))]),
    "b.png": ((40, 80), [("dog", (10, 20, 30, 60))]),
}
EXPECTED = {file: objects for file, (_, objects) in SCENE.items()}


def random_scene(rng):
    scene = {}
    for number in range(rng.randint(1, 6)):
        width, height = rng.randint(8, 90), rng.randint(8, 90)
        objects = []
        for _ in range(rng.choice([0, 1, 9]) if number else 3):
            x1, x2 = sorted(value / 4 for value in rng.sample(range(width * 4 + 1), 2))
            y1, y2 = sorted(value / 4 for value in rng.sample(range(height * 4 + 1), 2))
            objects.append((rng.choice(NAMES), (x1, y1, x2, y2)))
        stem = rng.choice(["a b", "été", "v1.2", "deep/er/写真"])
        suffix = rng.choice([".jpg", ".JPG", ".PNG", ".jpeg", ".bmp"])
        scene[f"{stem}{number}{suffix}"] = (width, height), objects
    return scene


def label_files(root):
    return [path for path in root.rglob("*") if path.suffix in (".json", ".xml", ".yaml", ".txt")]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("seed", range(12))
def test_random_scenes_come_back(seed, form, write_scene, open_labelled, objects_of):
    rng = random.Random(seed)
    scene = random_scene(rng)
    paths = write_scene(scene, form, rng.sample(NAMES, len(NAMES)))
    for path in label_files(paths[0].parent):
        mark, ending = rng.choice([b"", b"\xef\xbb\xbf"]), rng.choice([b"\n", b"\r\n"])
        path.write_bytes(mark + path.read_bytes().replace(b"\n", ending))
        for stray in (".DS_Store", f"._{path.name}", "Thumbs.db"):
            (path.parent / stray).write_bytes(b"\0\5\xff")
    (paths[1] / "._a.jpg").write_bytes(b"\0\5")
    classes = sorted({name for _, objects in scene.values() for name, _ in objects})
    rng.shuffle(classes)
    expected = {Path(file).name: objects for file, (_, objects) in scene.items()}
    assert objects_of(open_labelled(paths, classes)) == expected


@pytest.mark.parametrize("form", FORMATS)
def test_damaged_labels_load_or_give_a_user_error(form, write_scene, open_labelled):
    rng = random.Random(0)
    paths = write_scene(SCENE, form)
    files = {path: path.read_bytes() for path in label_files(paths[0].parent)}
    pieces = [b"", b"-", b"nan", b"1e999", b"null", b"[]", b"{}", b'"', b"\xff", b"\\u0000", b"\n"]
    refused = 0
    for _ in range(300):
        path = rng.choice(sorted(files))
        content = files[path]
        at = rng.randrange(len(content))
        path.write_bytes(content[:at] + rng.choice(pieces) + content[at + rng.randint(0, 4) :])
        try:
            dataset = open_labelled(paths)
        except UserError:
            refused += 1
        else:
            assert (dataset.boxes[:, :2] >= 0).all() and (dataset.boxes <= 80).all()
            assert (dataset.boxes[:, 2:] > dataset.boxes[:, :2]).all()
        path.write_bytes(content)
    assert 100 < refused < 300


def test_coco_agrees_with_pycocotools(write_scene):
    ann_file, img_dir = write_scene(random_scene(random.Random(5)))
    ann_file.write_text(json.dumps(json.loads(ann_file.read_bytes())))  # ASCII, for pycocotools
    labels, coco = read_labels(ann_file, img_dir), COCO(ann_file)
    assert len(labels.boxes) == len(coco.anns) > 0
    for number, annotation in coco.anns.items():
        x, y, width, height = annotation["bbox"]
        assert labels.boxes[number].tolist() == [x, y, x + width, y + height]
        assert labels.ids[labels.image[number]] == annotation["image_id"]
        assert labels.names[labels.category[number]] == coco.cats[annotation["category_id"]]["name"]


def edit_json(path, change):
    data = json.loads(path.read_bytes())
    change(data)
    path.write_text(json.dumps(data))


def test_coco_as_other_tools_write_it(write_scene, open_labelled, objects_of):
    def change(data):
        data["annotations"].reverse()
        data["categories"].append(dict(id=99, name="unused supercategory"))
        data["images"][0] |= dict(file_name="..\\images\\a.jpg", width="80", height=40.0)
        del data["images"][1]["width"], data["images"][1]["height"]
        for annotation in data["annotations"]:
            annotation |= dict(image_id=str(annotation["image_id"]), iscrowd="0")
            annotation |= dict(category_id=float(annotation["category_id"]), segmentation=[[1, 2]])
            annotation["bbox"] = [str(value) for value in annotation["bbox"]]
            del annotation["id"]

    paths = write_scene(SCENE)
    edit_json(paths[0], change)
    assert objects_of(open_labelled(paths)) == {k: v[::-1] for k, v in EXPECTED.items()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.pop("categories"), "no list 'categories'"),
        (lambda data: data["categories"][0].update(name=None), "its name is empty"),
        (lambda data: data["images"][1].update(id=0), "id is used twice"),
        (lambda data: data["annotations"][0].update(image_id=77), "no image has the id 77"),
        (lambda data: data["annotations"][0].update(category_id=1), "no category has the id 1"),
        (lambda data: data["annotations"][0].pop("bbox"), "it has no 'bbox'"),
        (lambda data: data["annotations"][0].update(bbox=[1, 2, 3]), "bbox must be"),
        (lambda data: data["annotations"][0].update(bbox=[1, 2, None, 4]), "not a number"),
        (lambda data: [a.update(bbox=[0.1] * 4) for a in data["annotations"]], "as fractions"),
        (lambda data: data.update(annotations=[]), "holds no boxes"),
        (lambda data: data.update(images=[], annotations=[]), "lists no images"),
    ],
)
def test_coco_mistakes(change, message, write_scene, open_labelled):
    paths = write_scene(SCENE)
    edit_json(paths[0], change)
    with pytest.raises(UserError, match=f"labels.json.*{message}"):
        open_labelled(paths)


@pytest.mark.parametrize("form", ["coco", "voc"])
def test_file_names_from_another_system(form, write_scene, open_labelled, objects_of):
    paths = write_scene({"été.jpg": SCENE["a.jpg"]}, form)
    (paths[1] / "été.jpg").rename(paths[1] / "E\u0301te\u0301.JPG")
    assert objects_of(open_labelled(paths)) == {"E\u0301te\u0301.JPG": EXPECTED["a.jpg"]}


def test_yolo_keypoints_and_lost_images(write_scene, open_labelled, objects_of):
    paths = write_scene(SCENE, "yolo")
    paths[0].write_text(paths[0].read_text() + "kpt_shape: [1, 2]\n")
    (paths[0].parent / "labels/a.txt").write_text("0 0.5 0.5 0.5 0.5 0.6 0.6")
    (paths[0].parent / "labels/classes.txt").write_text("cat\ndog")
    (paths[1] / "b.png").unlink()
    dataset = open_labelled(paths)
    assert objects_of(dataset) == {"a.jpg": [("cat", (20, 10, 60, 30))]}
    assert dataset.notes == ["label files with no image: 1"]


def test_voc_parts_fractions_and_missing_fields(tmp_path):
    (tmp_path / "a.xml").write_text(
        """<annotation><object>
          <part><name>head</name>
            <bndbox><xmin>9</xmin><ymin>9</ymin><xmax>10</xmax><ymax>10</ymax></bndbox></part>
          <name> Person </name>
          <bndbox><ymax>50</ymax><xmin>1</xmin><ymin>4.5</ymin><xmax>20</xmax></bndbox>
        </object></annotation>"""
    )
    assert parse_voc(tmp_path / "a.xml")[:2] == (None, [("Person", (0, 3.5, 20, 50), False)])


def test_voc_entities_are_refused(tmp_path):
    (tmp_path / "a.xml").write_text('<!DOCTYPE a [<!ENTITY x "cat">]><annotation>&x;</annotation>')
    with pytest.raises(UserError, match=r"a\.xml declares XML entities"):
        parse_voc(tmp_path / "a.xml")


def test_voc_finds_images_by_own_name_then_by_filename(write_scene, open_labelled, objects_of):
    folder, img_dir = paths = write_scene(SCENE, "voc")
    for name, stated in (("a", "b.png"), ("b", "C:\\photos\\b.png")):
        text = (folder / f"{name}.xml").read_text()
        text = text.replace("<size>", f"<filename>{stated}</filename><size>")
        (folder / f"{name}.xml").write_text(text)
    (folder / "b.xml").rename(folder / "second.XML")
    (img_dir / "extra.jpg").write_bytes((img_dir / "a.jpg").read_bytes())
    dataset = open_labelled(paths)
    assert objects_of(dataset) == EXPECTED
    assert dataset.notes == ["images with no labels, left out: 1"]


def test_voc_names_repeated_across_folders(write_scene, open_labelled):
    paths = write_scene({"day/1.jpg": SCENE["a.jpg"], "night/1.png": SCENE["b.png"]}, "voc")
    assert open_labelled(paths).starts.tolist() == [0, 2, 3]
    (paths[0] / "day" / "1.xml").rename(paths[0] / "1.xml")
    with pytest.raises(UserError, match=r"1\.xml fits both"):
        open_labelled(paths)


def test_yolo_fractions_give_whole_pixels_back(write_scene, open_labelled):
    paths = write_scene({"a.png": ((363, 90), [("cat", (1, 10, 50, 80))])}, "yolo")
    (paths[0].parent / "labels/a.txt").write_text("0 0.070248 0.500000 0.134986 0.777778")
    assert open_labelled(paths, ["cat"]).boxes.tolist() == [[1, 10, 50, 80]]


def test_yolo_polygons_and_background(write_scene, open_labelled, objects_of):
    paths = write_scene(SCENE, "yolo")
    (paths[0].parent / "labels/a.txt").write_text("\n1.0\t0.5 0.25  0.75 0.5 0.25 1\n\n")
    (paths[0].parent / "labels/b.txt").unlink()
    dataset = open_labelled(paths)
    assert objects_of(dataset) == {"a.jpg": [("dog", (20, 10, 60, 40))], "b.png": []}
    assert "images with no label file, used as background: 1" in dataset.notes
    (paths[0].parent / "labels/a.txt").unlink()
    with pytest.raises(UserError, match=r"No image .* has a label file.*labels/a\.txt"):
        open_labelled(paths)


@pytest.mark.parametrize(
    "splits",
    [
        "train: images/t\nval: images/v",
        "path: ../data\ntrain: [images/t]\nvalid: images\\v",
        "path: /another/machine\ntrain: ../images/t\nval: ../images/v",
        "train: t.txt\nval: v.txt",
    ],
)
def test_yolo_splits(splits, write_scene, open_labelled, objects_of):
    paths = write_scene({"t/a.jpg": SCENE["a.jpg"], "v/b.png": SCENE["b.png"]}, "yolo")
    paths[0].write_text(splits + "\nnames:\n  1: dog\n  0: cat\n")
    (paths[0].parent / "t.txt").write_text("./images/t/a.jpg\n\n")
    (paths[0].parent / "v.txt").write_text(str(paths[1] / "v/b.png"))
    assert objects_of(open_labelled(paths)) == {"a.jpg": EXPECTED["a.jpg"]}
    assert objects_of(open_labelled(paths, test_mode=True)) == {"b.png": EXPECTED["b.png"]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "class 2 is not among"),
        ("0 0.5 0.5 0.1", "expected `class x y"),
        ("0 0.5 0.5 0.1 0.1 -0.9", "sixth column"),
        ("0 40 20 10 10", "must be fractions"),
        ("cat 0.5 0.5 0.1 0.1", "as numbers, not 'cat"),
    ],
)
def test_yolo_mistakes(row, message, write_scene, open_labelled):
    paths = write_scene(SCENE, "yolo")
    (paths[0].parent / "labels/a.txt").write_text(f"\n{row}\n")
    with pytest.raises(UserError, match=rf"a\.txt, line 2: .*{message}"):
        open_labelled(paths)


@pytest.mark.parametrize(
    ("form", "file", "megabytes"),
    [("coco", "labels.json", 2000), ("voc", "xml/a.xml", 50), ("yolo", "labels/a.txt", 50)],
)
def test_label_files_over_the_limit(form, file, megabytes, write_scene, open_labelled):
    paths = write_scene(SCENE, form)
    with (paths[0].parent / file).open("ab") as sparse:
        sparse.truncate(megabytes * 10**6 + 1)
    with pytest.raises(UserError, match=f"{file} is over the limit of {megabytes} MB"):
        open_labelled(paths)
