import json
import shutil
import sys

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer
from mmdet.registry import DATASETS
from mmengine import Config
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmillume import cli
from mmillume.engine.checkpoints import read_checkpoint
from mmillume.errors import UserError
from mmillume.inference.detect import detect
from mmillume.inference.export import export
from mmillume.inference.predictor import Predictor
from mmillume.models import UDADetector


def read(out):
    return [json.loads((out / name).read_text()) for name in ("results.json", "images.json")]


@pytest.fixture
def folder(tmp_path, tiny_data):
    (tmp_path / "in/sub dir").mkdir(parents=True)
    for number, name in enumerate(["a.png", "a.png.jpg", "sub dir/é.PNG"]):
        Image.open(tiny_data / f"val/{number}.png").save(tmp_path / "in" / name)
    return tmp_path / "in"


def test_results_score_as_the_runner_does(exported, tiny_data, run_config, on_cpu, tmp_path):
    labels = tiny_data / "val.json"
    detect(exported, tiny_data / "val", tmp_path / "out", pictures=False, ids=labels)
    truth = COCO()
    truth.dataset = json.loads(labels.read_text()) | {"info": {}}
    for box in truth.dataset["annotations"]:
        box.update(id=box["id"] + 1, iscrowd=0, area=box["bbox"][2] * box["bbox"][3])
    truth.createIndex()
    scoring = COCOeval(truth, truth.loadRes(str(tmp_path / "out/results.json")), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()

    options = {"load_from": str(exported), "test_evaluator.protocol": "coco"}
    _, metrics = on_cpu(run_config(tmp_path / "test", options), "test")
    assert 100 * scoring.stats[1] == pytest.approx(metrics["AP50"], abs=0.01)
    assert metrics["AP50"] > 5
    assert not (tmp_path / "out/pictures").exists()


def test_a_folder_gives_a_picture_each_and_results_that_pycocotools_loads(
    exported, folder, tmp_path
):
    (folder / "notes.txt").touch()
    outcome = detect(exported, folder, out := tmp_path / "out", threshold=0)
    assert "notes.txt" in outcome.notes[0] and not outcome.failures
    loaded = COCO(out / "images.json").loadRes(str(out / "results.json"))
    assert [i["file_name"] for i in loaded.imgs.values()] == ["a.png", "a.png.jpg", "sub dir/é.PNG"]
    assert len(loaded.anns) == outcome.detections > 0
    assert all(loaded.cats[a["category_id"]]["name"] == a["category"] for a in loaded.anns.values())
    pictures = sorted(out.glob("pictures/**/*.jpg"))
    assert [Image.open(path).size for path in pictures] == [(64, 64), (96, 64), (64, 58)]

    detect(exported.with_suffix(".onnx"), folder, tmp_path / "onnx", min_score=0.1)
    wanted = [entry["bbox"] for entry in read(out)[0] if entry["score"] >= 0.1]
    np.testing.assert_allclose([e["bbox"] for e in read(tmp_path / "onnx")[0]], wanted, atol=0.02)


def test_boxes_are_in_the_files_own_pixels(exported, tiny_data, tmp_path):
    small = cv2.imread(str(tiny_data / "val/1.png"))
    cv2.imwrite(str(tmp_path / "large.png"), small.repeat(3, 0).repeat(3, 1))
    boxes = Predictor(exported)(small).boxes * 3
    boxes[:, 2:] -= boxes[:, :2]
    for model in (exported, exported.with_suffix(".onnx")):
        detect(model, tmp_path / "large.png", tmp_path / "out", force=True)
        np.testing.assert_allclose([e["bbox"] for e in read(tmp_path / "out")[0]], boxes, atol=0.02)


@pytest.mark.parametrize("kind", ["16-bit", "rgba", "exif"])
def test_training_detect_and_det_inferencer_see_the_same_pixels(
    kind, trained_checkpoint, tiny_data, tmp_path, monkeypatch
):
    upright, path = cv2.imread(str(tiny_data / "val/1.png")), tmp_path / "target/image.png"
    path.parent.mkdir()
    large = upright.repeat(3, 0).repeat(3, 1)
    if kind == "16-bit":
        cv2.imwrite(str(path), large.astype(np.uint16) * 10 + 1000)
    elif kind == "rgba":
        alpha = np.full(large.shape[:2], 255, np.uint8)
        alpha[:30], upright[:10] = 0, 255
        cv2.imwrite(str(path), np.dstack([large, alpha]))
    else:
        exif = Image.Exif()
        exif[0x0112] = 6
        Image.fromarray(np.rot90(large[..., ::-1]).copy()).save(path, exif=exif)

    # No validation labels, and a test pipeline that nobody has set up.
    config = Config.fromstring(read_checkpoint(trained_checkpoint)["meta"]["cfg"], ".py")
    config.test_dataloader.dataset.ann_file = None
    config.test_dataloader.dataset.pipeline[1].short_side = 600
    paired = config.train_dataloader.dataset
    paired.source.update(ann_file="/gone.json", img_dir="/gone")
    paired.source.pipeline[1].intensity_range = (0, 65535)
    paired.target.pipeline[1].intensity_range = (1000, 3550)
    paired.target.update(img_dir=str(path.parent), cache=False)
    trained_on = DATASETS.build(paired.target)[0]["inputs"]
    assert torch.equal(trained_on, torch.from_numpy(upright).permute(2, 0, 1))

    path = path.rename(tmp_path / path.name)
    (tmp_path / "target").rmdir()
    list(export(trained_checkpoint, tmp_path / "model.pth", config, onnx=False))
    seen, step = [], UDADetector.test_step
    monkeypatch.setattr(
        UDADetector, "test_step", lambda self, data: seen.extend(data["inputs"]) or step(self, data)
    )
    detect(tmp_path / "model.pth", path, tmp_path / "out", tile=False)
    DetInferencer(weights=str(tmp_path / "model.pth"), device="cpu", show_progress=False)(str(path))
    assert [torch.equal(pixels, trained_on) for pixels in seen] == [True, True]


def test_deep_images_with_no_range_get_a_note_and_an_option(exported, tiny_data, tmp_path):
    plain = tiny_data / "val/1.png"
    cv2.imwrite(str(deep := tmp_path / "deep.png"), cv2.imread(str(plain)).astype(np.uint16) * 100)
    assert "--intensity-range" in detect(exported, deep, tmp_path / "a").notes[0]
    assert not detect(exported, deep, tmp_path / "b", intensity_range=(0, 25500)).notes
    detect(exported, plain, tmp_path / "c")
    scaled, wanted = ([e["bbox"] for e in read(tmp_path / name)[0]] for name in "bc")
    assert scaled == wanted


def test_a_video_gives_each_frames_results_and_a_video(exported, tiny_data, tmp_path):
    frames = [cv2.imread(str(tiny_data / f"val/{number}.png")) for number in (1, 5, 9)]
    writer = cv2.VideoWriter(str(tmp_path / "v.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 12, (96, 64))
    for frame in frames:
        writer.write(frame)
    writer.release()
    outcome = detect(exported, tmp_path / "v.avi", out := tmp_path / "out")
    results, index = read(out)
    assert [image["frame"] for image in index["images"]] == [0, 1, 2] and not outcome.notes
    predictor = Predictor(exported)
    for number, frame in enumerate(frames):
        scores = [entry["score"] for entry in results if entry["frame"] == number]
        np.testing.assert_allclose(scores, predictor(frame).scores, atol=1e-5)
    assert [path.name for path in (out / "pictures").glob("[!.]*")] == ["v.avi.mp4"]
    drawn = cv2.VideoCapture(str(out / "pictures/v.avi.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (3, 12)

    whole = (tmp_path / "v.avi").read_bytes()
    (tmp_path / "v.avi").write_bytes(whole[: len(whole) // 2])
    assert "states 3 frames" in detect(exported, tmp_path / "v.avi", out, force=True).notes[0]


def test_bad_files_lose_no_other_results(exported, folder, tmp_path, monkeypatch):
    (folder / "0 empty.jpg").touch()
    (folder / "b cut.png").write_bytes((folder / "a.png").read_bytes()[:200])
    (folder / "c.mp4").write_text("not a video")
    (folder / "d.png").symlink_to("nowhere")
    out = tmp_path / "out"
    monkeypatch.setattr(
        sys, "argv", ["mmillume", "detect", *map(str, [exported, folder, "--out", out])]
    )
    with pytest.raises(SystemExit, match=r"(?s)0 empty\.jpg.*b cut\.png.*c\.mp4.*d\.png"):
        cli.main()
    _, index = read(out)
    assert (len(index["images"]), len(index["info"]["failures"])) == (3, 4)
    assert len(list((out / "pictures").rglob("*.jpg"))) == 3

    with pytest.raises(UserError, match=r"c\.mp4"):  # and a run with no result replaces none
        detect(exported, folder / "c.mp4", out, force=True)
    assert read(out)[1] == index


@pytest.mark.parametrize(("error", "kept"), [(MemoryError, 2), (KeyboardInterrupt, 1)])
def test_a_crash_or_an_interrupt_keeps_results(
    error, kept, exported, folder, tmp_path, monkeypatch
):
    call = Predictor.run

    def fail_on_the_second(self, image):
        if image.shape[1] == 96:
            raise error
        return call(self, image)

    monkeypatch.setattr(Predictor, "run", fail_on_the_second)
    outcome = detect(exported, folder, tmp_path / "out")
    assert "a.png.jpg" in outcome.failures[0]
    assert len({entry["image_id"] for entry in read(tmp_path / "out")[0]}) == kept


def test_inputs_are_never_overwritten(exported, folder, tmp_path):
    (tmp_path / "pictures").mkdir()
    own = shutil.copy(folder / "a.png.jpg", tmp_path / "pictures/a.jpg")
    with pytest.raises(UserError, match="is an input"):
        detect(exported, own.parent, tmp_path, force=True)
    with pytest.raises(UserError, match="did not write it"):
        detect(exported, folder, tmp_path, force=True)
    assert own.read_bytes() == (folder / "a.png.jpg").read_bytes()

    detect(exported, folder, tmp_path / "out")
    with pytest.raises(UserError, match="--force"):
        detect(exported, folder, tmp_path / "out")
    with pytest.raises(UserError, match="is an input"):
        detect(exported, folder, tmp_path / "out", ids=tmp_path / "out/images.json", force=True)


def test_ids_follow_the_label_file_or_the_image_is_refused(exported, folder, tmp_path):
    names = {70: "data\\a.png", 80: "other/é.PNG", 90: "x/a.png.jpg", 91: "y/a.png.jpg"}
    labels = {
        "images": [{"id": key, "file_name": name} for key, name in names.items()],
        "categories": [{"id": 0, "name": "Blue"}, {"id": 7, "name": "RED"}],
    }
    (ids := tmp_path / "labels.json").write_text(json.dumps(labels))
    assert len(detect(exported, folder, tmp_path / "out", ids=ids).failures) == 2
    found = {(e["image_id"], e["category"], e["category_id"]) for e in read(tmp_path / "out")[0]}
    assert found and found <= {(70, "blue", 0), (70, "red", 7)}
    ids.write_text(json.dumps(labels | {"categories": []}))
    with pytest.raises(UserError, match="lacks the model's class 'red'"):
        detect(exported, folder, tmp_path / "other", ids=ids)


def test_mistakes_name_the_file(exported, folder, tmp_path):
    (tmp_path / "empty").mkdir()
    for model, path, options, message in [
        (exported, tmp_path / "gone", {}, "gone does not exist"),
        (exported, tmp_path / "empty", {}, "empty holds no images"),
        (tmp_path / "empty", folder, {}, "empty holds no iter_N"),
        (tmp_path / "gone.onnx", folder, {}, r"gone\.onnx"),
        (exported, folder, {"device": "abacus"}, "abacus"),
        (exported, folder, {"intensity_range": (9, 1)}, "intensity_range"),
        (exported, folder, {"out": folder / "a.png"}, r"a\.png is a file"),
    ]:
        with pytest.raises(UserError, match=message):
            detect(model, path, **{"out": tmp_path / "out", **options})
    assert not (tmp_path / "out").exists()
