import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from mmillume.datasets.benchmarks import convert
from mmillume.datasets.benchmarks.cityscapes import NAMES, mask_boxes

STREET = [
    ("car", 0, 50, 96, 64, "crowd"),
    ("person", 25, 5, 30, 40),
    ("car", 10, 10, 50, 30),
    ("train", 70, 32, 96, 44),
    ("bicycle", 60, 20, 61, 30),
]


def converted(dataset, split):
    """Read a split with pycocotools, as {image's stem: [(class, x1, y1, x2, y2, flag)]}."""
    out = Path("data/prepared", dataset)
    coco = COCO(out / f"{split}.json")
    assert 0 not in coco.anns
    files = [image["file_name"] for image in coco.imgs.values()]
    assert (out / f"{split}.txt").read_text().splitlines() == files
    result = {}
    for id_, image in coco.imgs.items():
        with Image.open(out / "images" / image["file_name"]) as file:
            assert file.size == (image["width"], image["height"])
        result[Path(image["file_name"]).stem] = boxes = []
        for entry in coco.imgToAnns[id_]:
            x, y, width, height = entry["bbox"]
            flags = ["crowd"] * entry["iscrowd"] + ["difficult"] * entry["difficult"]
            name = coco.cats[entry["category_id"]]["name"]
            boxes.append((name, x, y, x + width, y + height, *flags))
    return result


def test_cityscapes(download, tool):
    download("cityscapes")
    printed = tool("prepare", "cityscapes")
    assert "train: 2 images (published: 2,975), 1 without objects" in printed
    assert "val: 2 images (published: 500)" in printed
    assert "not be comparable" in printed
    assert converted("cityscapes", "val") == {
        "lindau_000000_000019_leftImg8bit": STREET,
        "munster_000002_000019_leftImg8bit": [],
    }


@pytest.mark.parametrize(
    ("args", "split", "levels", "published"),
    [
        ([], "train_0.02", ["0.02"], "2,975"),
        (["--fog", "0.01"], "train_0.01", ["0.01"], "2,975"),
        (["--fog", "all"], "train_all", ["0.005", "0.01", "0.02"], "8,925"),
    ],
)
def test_foggy(download, tool, args, split, levels, published):
    shutil.rmtree(download("cityscapes") / "leftImg8bit")
    assert f"(published: {published})" in tool("prepare", "foggy", *args)
    assert converted("foggy", split) == {
        f"{scene}_000019_leftImg8bit_foggy_beta_{level}": boxes
        for scene, boxes in [("aachen_000000", STREET), ("bonn_000001", [])]
        for level in levels
    }


@pytest.mark.parametrize("seed", range(5))
def test_mask_boxes_are_the_extents_of_the_pixels(seed):
    values = np.array([0, 24, 24000, 26003, 29001, 33999], np.uint16)
    mask = np.random.default_rng(seed).choice(values, (5, 7), p=[0.5, *[0.1] * 5])
    expected = []
    for value, label in [(24, 24), (24000, 24), (26003, 26), (33999, 33)]:
        ys, xs = np.nonzero(mask == value)
        if len(xs):
            expected.append((NAMES[label], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]))
    assert [box[:2] for box in mask_boxes(mask)] == expected


def test_voc(download, tool):
    root = download("VOCdevkit")
    assert "trainval: 3 images (published: 16,551)" in tool("prepare", "voc")
    assert converted("voc", "trainval") == {
        "000005": [("person", 10, 10, 40, 60)],
        "000007": [("dog", 0, 0, 8, 8, "difficult")],
        "2011_003353": [("tvmonitor", 20, 9.5, 60, 50)],
    }
    assert converted("voc", "test") == {"000001": [("cat", 1, 1, 30, 30)]}
    (root / "VOC2007/ImageSets/Main/test.txt").unlink()
    assert "4,952" not in tool("prepare", "voc")


@pytest.mark.parametrize("with_lists", [True, False])
def test_sim10k(download, tool, with_lists):
    root = download("sim10k")
    if not with_lists:
        shutil.rmtree(root / "VOC2012/ImageSets")
    printed = tool("prepare", "sim10k")
    assert "dropped: empty or outside the image 1, motorbike 1, person 1" in printed
    assert converted("sim10k", "train") == {
        "3384645": [("car", 0, 0, 30, 20), ("car", 70, 40, 96, 64)],
        "3384646": [],
    }


def test_clipart(download, tool):
    download("clipart")
    assert "681633840.jpg is 96x64, but its XML says 192x190" in tool("prepare", "clipart")
    train = {"681633840": [("person", 40, 20, 96, 64)]}
    test = {"12": [("person", 0, 0, 30, 40), ("cat", 50, 0, 90, 30, "difficult")]}
    assert converted("clipart", "train") == train
    assert converted("clipart", "test") == test
    assert converted("clipart", "all") == train | test


def test_watercolor(download, tool):
    download("watercolor")
    tool("prepare", "watercolor")
    assert converted("watercolor", "train") == {"1": [("bird", 10, 10, 40, 40)]}
    assert converted("watercolor", "test") == {
        "2": [("person", 0, 0, 30, 60), ("person", 50, 0, 90, 60)]
    }


def test_kitti(download, tool):
    download("kitti")
    tool("prepare", "kitti")
    assert converted("kitti", "train") == {
        "000000": [("car", 10.5, 5.25, 40, 30), ("car", 80, 5, 100, 15, "crowd")],
        "000001": [],
    }


@pytest.mark.parametrize(
    "layout",
    [
        "100k/{}",
        "bdd100k_labels_images_{}.json",
        "det_20/det_{}.json",
        "detection20/det_v2_{}_release.json",
    ],
)
def test_bdd100k(download, tool, layout):
    download("bdd100k", layout)
    printed = tool("prepare", "bdd100k")
    assert "val: 3 images (published: 5,258)" in printed
    assert layout.format("val") in printed
    assert "left out" not in printed
    boxes = [
        ("car", 10.5, 20.25, 40, 50),
        ("person", 50, 10, 60, 40),
        ("motorcycle", 60, 40, 96, 64),
        ("bicycle", 0, 0, 10, 10),
    ]
    if "det" in layout:
        boxes += [("car", 70, 0, 80, 10, "crowd"), ("rider", 20, 0, 40, 10, "crowd")]
    assert converted("bdd100k", "val") == {"0a-00": boxes, "0a-01": [], "0a-02": []}


def test_bdd100k_release_can_be_chosen(download, tool):
    root = download("bdd100k")
    with pytest.raises(SystemExit, match=r"det_20/det_\{train,val\}.json"):
        tool("prepare", "bdd100k", "--release", "2020")
    download("bdd100k", "det_20/det_{}.json")
    assert "det_val.json" not in tool("prepare", "bdd100k")
    assert "det_val.json" in tool("prepare", "bdd100k", "--release", "2020")
    (root / "labels/bdd100k_labels_images_val.json").write_text('[{"name": "0a')
    with pytest.raises(SystemExit, match=r"images_val\.json is not a list of frames"):
        tool("prepare", "bdd100k")


def test_absent_archives_are_all_named_and_nothing_is_written(download, tool):
    with pytest.raises(SystemExit, match=r"(?s)trainvaltest_foggy\.zip.*gtFine_trainvaltest\.zip"):
        tool("prepare", "foggy")
    assert not Path("data/prepared").exists()


@pytest.mark.parametrize("damage", ["no image", "no mask", "cut short", "8 bits"])
def test_damaged_files_are_named_and_left_out(download, tool, damage):
    root = download("cityscapes")
    mask = root / "gtFine/val/lindau/lindau_000000_000019_gtFine_instanceIds.png"
    if damage == "no image":
        next(root.glob("leftImg8bit/val/lindau/*")).unlink()
    elif damage == "no mask":
        mask.unlink()
    elif damage == "cut short":
        mask.write_bytes(mask.read_bytes()[:60])
    else:
        Image.new("L", (96, 64), 26).save(mask)
    assert "left out 1" in tool("prepare", "cityscapes")
    report = Path("data/prepared/cityscapes/val.missing.txt")
    assert "lindau_000000_000019" in report.read_text()
    assert list(converted("cityscapes", "val")) == ["munster_000002_000019_leftImg8bit"]

    download("cityscapes")
    assert "left out" not in tool("prepare", "cityscapes")
    assert not report.exists()


def test_split_with_no_image_is_an_error(download, tool):
    (download("clipart") / "Annotations/12.xml").unlink()
    with pytest.raises(SystemExit, match=r"(?s)no usable image of the test split.*12\.xml"):
        tool("prepare", "clipart")


def test_download_elsewhere_is_linked_and_left_alone(download, tool):
    root = download("kitti").rename("elsewhere")
    before = sorted(root.rglob("*"))
    tool("prepare", "kitti", root)
    assert len(converted("kitti", "train")) == 2
    assert sorted(root.rglob("*")) == before
    assert Path("data/prepared/kitti/images").is_symlink()


def test_data_folder_can_move(download, tool):
    download("kitti")
    tool("prepare", "kitti")
    moved = Path("data").rename("moved")
    assert (moved / "prepared/kitti/images/training/image_2/000000.png").is_file()


def test_existing_images_folder_is_never_replaced(download, tool):
    root = download("bdd100k")
    with pytest.raises(SystemExit, match="another --out"):
        tool("prepare", "bdd100k", "--out", root)
    assert (root / "images/100k/val/0a-00.jpg").is_file()


@pytest.mark.parametrize("name", ["train.json", "train.txt"])
def test_a_users_own_labels_are_never_replaced(name, download, tool):
    download("kitti")
    Path(name).write_text("mine")
    with pytest.raises(SystemExit, match=f"{name} is in the way"):
        tool("prepare", "kitti", "--out", ".")
    assert Path(name).read_text() == "mine"


def test_a_disk_without_links_is_refused_before_any_work(download, tool, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(1, "Operation not permitted")

    download("kitti")
    monkeypatch.setattr(Path, "symlink_to", refuse)
    monkeypatch.setitem(convert.READERS, "kitti", lambda root: pytest.fail("it read the download"))
    with pytest.raises(SystemExit, match=r"Cannot make a link.*not permitted"):
        tool("prepare", "kitti")
    assert not Path("data/prepared").exists()


def test_windows_gets_a_junction_which_needs_no_privilege(download, tool, monkeypatch):
    root = download("kitti")
    monkeypatch.setattr(convert, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setitem(sys.modules, "_winapi", SimpleNamespace(CreateJunction=os.symlink))
    monkeypatch.delattr(Path, "symlink_to")
    tool("prepare", "kitti")
    assert os.readlink("data/prepared/kitti/images") == str(root.resolve())
