"""Miniature copies of the benchmarks' official layouts, with their known oddities."""

import json
import runpy
import sys

import numpy as np
import pytest
from PIL import Image

from mmillume.paths import TOOLS

SIZE = (96, 64)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_image(path, size=SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.effect_mandelbrot(size, (-2, -1, 1, 1), 20).convert("RGB").save(path)


def cityscapes(root):
    busy = np.full(SIZE[::-1], 7, np.uint16)  # road
    busy[10:30, 10:50] = 26000  # a car ...
    busy[5:40, 25:30] = 24001  # ... cut in two by a person
    busy[50:55, 0:5] = busy[58:64, 90:96] = 26  # two groups of cars
    busy[0:4, 60:70], busy[0:4, 70:80] = 29000, 30000  # a caravan and a trailer
    busy[20:30, 60] = 33002  # a bicycle one pixel wide, whose value is past int16
    busy[32:44, 70:96] = 31000  # a train at the right edge
    scenes = {
        "train/aachen/aachen_000000_000019": busy,
        "train/bonn/bonn_000001_000019": np.zeros_like(busy),
        "val/lindau/lindau_000000_000019": busy,
        "val/munster/munster_000002_000019": np.zeros_like(busy),
        "test/berlin/berlin_000000_000019": np.zeros_like(busy),
    }
    for scene, mask in scenes.items():
        write_image(root / f"leftImg8bit/{scene}_leftImg8bit.png")
        for level in ("0.005", "0.01", "0.02"):
            write_image(root / f"leftImg8bit_foggy/{scene}_leftImg8bit_foggy_beta_{level}.png")
        write_image(root / f"gtFine/{scene}_gtFine_labelIds.png")
        Image.fromarray(mask).save(root / f"gtFine/{scene}_gtFine_instanceIds.png")


def element(name, box, extra="<difficult>0</difficult>", tag="object"):
    corners = "".join(f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), box))
    return f"<{tag}><name>{name}</name>{extra}<bndbox>{corners}</bndbox></{tag}>"


def voc_image(root, stem, *objects, size=SIZE, stated=SIZE):
    write_image(root / f"JPEGImages/{stem}.jpg", size)
    sides = "<size><width>{}</width><height>{}</height></size>".format(*stated) if stated else ""
    write(root / f"Annotations/{stem}.xml", f"<annotation>{sides}{''.join(objects)}</annotation>")


def voc_lists(root, **lists):
    for name, entries in lists.items():
        write(root / f"ImageSets/Main/{name}.txt", entries)


DIFFICULT = "<difficult>1</difficult>"


def voc(root):
    old, new = root / "VOC2007", root / "VOC2012"
    head = element("head", (12, 12, 20, 20), "", tag="part")
    voc_image(old, "000005", element("person", (11, 11, 40, 60), head))
    voc_image(old, "000007", element("Dog", (1, 1, 8, 8), DIFFICULT), size=(64, 96), stated=None)
    voc_image(old, "000001", element("cat", (2, 2, 30, 30)))
    voc_lists(old, trainval="000005\n000007\n", test="000001\n")
    voc_image(new, "2011_003353", element("tvmonitor", (21, 10.5, 60, 50), ""))
    voc_image(new, "2012_000001", element("person", (1, 1, 9, 9)))  # in no list
    voc_lists(new, trainval="2011_003353\n")


def sim10k(root):
    root = root / "VOC2012"
    voc_image(
        root,
        "3384645",
        element("car", (0, 0, 30, 20)),
        element("car", (71, 41, 120, 70)),
        element("car", (50, 10, 49, 30)),
        element("motorbike", (5, 30, 20, 50)),
    )
    voc_image(root, "3384646", element("person", (5, 30, 20, 50)))
    voc_lists(root, trainval10k="3384645.jpg\r\n3384646\r\n\r\n", trainval50k="3384645\n999\n")


def clipart(root):
    voc_image(
        root,
        "681633840",
        element("person", (41, 21, 150, 120)),
        element("dog", (101, 101, 180, 180)),
        stated=(192, 190),
    )
    voc_image(
        root, "12", element("person", (0, 0, 30, 40)), element("cat", (51, 1, 90, 30), DIFFICULT)
    )
    voc_lists(root, train="681633840\n", test="12\n")


def watercolor(root):
    voc_image(root, "1", element("bird", (11, 11, 40, 40)))
    voc_image(root, "2", element("person", (1, 1, 30, 60)), element("person", (51, 1, 90, 60)))
    voc_image(root, "3", element("person", (1, 1, 1, 1)), stated=SIZE[::-1])
    voc_lists(root, train="1\n", test="2\n", extra="3\n")


def kitti(root):
    def line(name, box):
        return f"{name} 0.00 0 -1.58 {box} 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"

    write_image(root / "training/image_2/000000.png", (124, 38))
    write_image(root / "training/image_2/000001.png", (122, 37))
    write_image(root / "testing/image_2/000000.png")
    objects = {"Car": "10.50 5.25 40.00 30.00", "Van": "50 5 70 30", "DontCare": "80 5 100 15"}
    write(root / "training/label_2/000000.txt", "".join(line(*item) for item in objects.items()))
    write(root / "training/label_2/000001.txt", line("Person_sitting", "1 1 9 9") + "\n")


def bdd100k(root, layout="bdd100k_labels_images_{}.json"):
    def label(category, *box, **attributes):
        corners = dict(zip(("x1", "y1", "x2", "y2"), box))
        return dict(category=category, attributes=attributes, box2d=corners)

    new = "det" in layout
    labels = [
        label("car", 10.5, 20.25, 39, 49),
        label("pedestrian" if new else "person", 50, 10, 59, 39),
        label("motorcycle" if new else "motor", 60, 40, 95, 63),
        label("bicycle" if new else "bike", 0, 0, 9, 9),
        label("train", 0, 50, 30, 60),
        label("traffic light", 80, 0, 85, 10),
    ]
    if new:
        labels += [label("other vehicle", 70, 0, 79, 9), label("rider", 20, 0, 39, 9, crowd=True)]
    else:
        labels += [dict(category="lane", poly2d=[[1, 2, "L"]]), dict(category="area", box2d=None)]
    frames = {
        "0a-00": dict(attributes=dict(timeofday="daytime"), labels=labels),
        "0a-01": dict(attributes=dict(timeofday="daytime")),
        "0a-02": dict(attributes=dict(timeofday="daytime"), labels=None),
        "0a-03": dict(attributes=dict(timeofday="night"), labels=labels),
        "0a-04": dict(attributes=dict(timeofday="dawn/dusk"), labels=labels),
    }
    for part in ("train", "val"):
        path = root / "labels" / layout.format(part)
        for stem, frame in frames.items():
            write_image(root / f"images/100k/{part}/{stem}.jpg")
            if not path.suffix:
                objects = [dict(timestamp=10000, objects=frame.get("labels"))]
                content = dict(name=stem, attributes=frame["attributes"], frames=objects)
                write(path / f"{stem}.json", json.dumps(content))
        if path.suffix:
            write_image(root / f"images/100k/{part}/0a-05.jpg")  # in no label file
            write(path, json.dumps([dict(f, name=f"{stem}.jpg") for stem, f in frames.items()]))


def office31(root):
    for domain in ("amazon/images", "dslr/images", "webcam"):
        for name in ("back_pack", "bike", "trash_can"):
            write_image(root / f"{domain}/{name}/frame_0001.jpg")


LAYOUTS = {
    "cityscapes": cityscapes,
    "VOCdevkit": voc,
    "sim10k": sim10k,
    "clipart": clipart,
    "watercolor": watercolor,
    "kitti": kitti,
    "bdd100k": bdd100k,
    "office31": office31,
}


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Return a function that unpacks a miniature under data/, in a fresh working folder."""
    monkeypatch.chdir(tmp_path)

    def unpack(folder, *args):
        LAYOUTS[folder](tmp_path / "data" / folder, *args)
        return tmp_path / "data" / folder

    return unpack


@pytest.fixture
def tool(monkeypatch, capsys):
    """Return a function that runs ``mmillume NAME ARGS`` in this process, and gives its output."""

    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        capsys.readouterr()
        runpy.run_path(str(TOOLS / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run
