from pathlib import Path

import cv2
import numpy as np
import pytest

from mmillume.datasets import video_frames
from mmillume.datasets.unlabelled import UnlabelledImages
from mmillume.errors import UserError


def scene(seed):
    return cv2.resize(np.random.default_rng(seed).uniform(30, 200, (9, 12, 3)), (192, 144))


def write_video(path, frames):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 20, (192, 144))
    rng = np.random.default_rng(0)
    for frame in frames:
        writer.write((frame + rng.normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8))
    writer.release()
    return str(path)


def numbers(video):
    dataset = UnlabelledImages(video, [])
    return [int(Path(dataset.path(index)).stem[-6:]) for index in range(len(dataset))]


def test_a_still_scene_gives_one_frame_and_a_small_mover_two_a_second(tmp_path):
    still = [scene(0) + step / 4 for step in range(60)]  # it slowly brightens
    moving = [cv2.rectangle(scene(0), (x, 60), (x + 8, 68), (255,) * 3, -1) for x in range(40)]
    assert numbers(write_video(tmp_path / "a.avi", still + moving + still)) == [0, 60, 70, 80, 90]


def test_every_new_shot_is_kept_once(tmp_path):
    frames = [scene(seed) for seed in (0, 1, 1, 2, 0, 3)]
    assert numbers(write_video(tmp_path / "a.avi", frames)) == [0, 1, 3, 5]


def test_a_long_video_is_thinned_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(video_frames, "MOST_FRAMES", 4)
    assert numbers(write_video(tmp_path / "a.avi", map(scene, range(20)))) == [0, 5, 10, 15]


def test_videos_and_images_mix_and_lost_frames_come_back(tmp_path):
    (folder := tmp_path / "more").mkdir()
    cv2.imwrite(str(folder / "b.png"), scene(5).astype(np.uint8))
    write_video(folder / "c.avi", [scene(2)])
    given = [write_video(tmp_path / "a.avi", [scene(0), scene(1)]), str(folder)]
    first = UnlabelledImages(given, [])
    assert len(first) == 4 and first.notes == ["frames taken from 2 videos: 3"]
    Path(first.path(1)).unlink()
    assert abs(UnlabelledImages(given, []).read(1) - scene(1)).mean() < 5


def test_a_broken_video_is_named(tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    with pytest.raises(UserError, match=r"Cannot decode the video .*a\.mp4"):
        UnlabelledImages(str(tmp_path / "a.mp4"), [])
