import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from mmillume.datasets import base, cache
from mmillume.datasets.unlabelled import UnlabelledImages


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    usage = SimpleNamespace(free=10**12)
    monkeypatch.setattr(cache.shutil, "disk_usage", lambda path: usage)
    return usage


@pytest.fixture
def decoded(monkeypatch):
    paths, decode = [], base.decode
    monkeypatch.setattr(base, "decode", lambda path: paths.append(path) or decode(path))
    return paths


@pytest.fixture
def folder(tmp_path, image_pipeline):
    def build(count=1, side=60, size=(600, 400), **options):
        (tmp_path / "images").mkdir(exist_ok=True)
        for number in range(count):
            pixels = np.random.default_rng(number).integers(0, 256, (3, 3, 3), np.uint8)
            if not (path := tmp_path / "images" / f"{number}.bmp").exists():
                Image.fromarray(pixels).resize(size).save(path)
        return UnlabelledImages(str(tmp_path / "images"), image_pipeline(side), **options)

    return build


def entries(tmp_path):
    return [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_second_run_decodes_nothing(folder, decoded):
    first, second = folder()[0], folder()[0]
    assert len(decoded) == 1
    assert torch.equal(first["inputs"], second["inputs"])
    assert first["data_samples"].metainfo == second["data_samples"].metainfo


def test_changed_settings_and_files_are_noticed(folder, tmp_path):
    folder()[0]
    assert folder(side=40)[0]["inputs"].shape == (3, 40, 60)
    path = tmp_path / "images/0.bmp"
    old = path.stat()
    while path.stat().st_ctime_ns == old.st_ctime_ns:
        Image.new("RGB", (600, 400), "white").save(path)
        os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert path.stat().st_size == old.st_size
    assert (folder()[0]["inputs"] == 255).all()


@pytest.mark.parametrize("length", [0, 50, 5000])
def test_a_cut_off_entry_is_made_again(length, folder, tmp_path, decoded):
    dataset = folder()
    expected = dataset[0]["inputs"]
    os.truncate(entries(tmp_path)[0], length)
    assert all(torch.equal(dataset[0]["inputs"], expected) for _ in range(2))
    assert len(decoded) == 2


@pytest.mark.parametrize("case", ["off", "cheap", "disk nearly full", "not writable"])
def test_nothing_is_kept(case, folder, tmp_path, disk):
    if case == "disk nearly full":
        disk.free = 10**9
    if case == "not writable":
        (tmp_path / "cache").touch()
    dataset = folder(size=(90, 60) if case == "cheap" else (600, 400), cache=case != "off")
    assert dataset[0]["inputs"].shape == (3, 60, 90)
    assert not entries(tmp_path)


def test_only_idle_entries_make_room(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_SHARDS", 1)
    monkeypatch.setenv("MMILLUME_CACHE_GB", str(2.5 * 60 * 90 * 3 / 10**9))
    dataset = folder(3)
    dataset[0], dataset[1]
    kept = set(entries(tmp_path))
    dataset[2]
    assert len(kept) == 2 and set(entries(tmp_path)) == kept
    for entry in kept:
        os.utime(entry, (0, 0))
    dataset[0], dataset[2]
    assert len(entries(tmp_path)) == 2 and len(kept & set(entries(tmp_path))) == 1


def test_workers_share_it(folder, tmp_path):
    expected = [folder(2, cache=False)[i]["inputs"] for i in range(2)]
    order = [0, 0, 1, 1] * 3
    loader = torch.utils.data.DataLoader(folder(2), None, sampler=order, num_workers=2)
    assert all(torch.equal(item["inputs"], expected[i]) for i, item in zip(order, loader))
    assert len(entries(tmp_path)) == 2
