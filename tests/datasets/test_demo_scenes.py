import numpy as np
import pytest
from mmdet.registry import DATASETS
from mmengine import Config

from mmillume.datasets import demo, demo_scenes
from mmillume.datasets.demo import SceneFolder
from mmillume.datasets.demo_scenes import CLASSES, render_scene
from mmillume.errors import UserError
from mmillume.paths import CONFIGS


def build(root, kind="LabelledScenes", lazy_init=False, **scenes):
    scenes = {"root": str(root), "seed": 5, "count": 4, "fog": False, **scenes}
    return DATASETS.build(dict(type=kind, scenes=scenes, pipeline=[], lazy_init=lazy_init))


def test_a_seed_names_one_scene_and_fog_only_veils_it():
    clear, foggy = (render_scene((0, 1), fog) for fog in (False, True))
    assert np.array_equal(clear.image, render_scene((0, 1), False).image)
    assert not np.array_equal(clear.image, render_scene((1, 0), False).image)
    assert np.array_equal(clear.boxes, foggy.boxes)
    assert foggy.image.std() < clear.image.std() / 2


def test_each_box_fits_what_was_painted(monkeypatch):
    painted = []

    def watched(draw):
        def wrapper(painter):
            before = painter.distance.copy()
            draw(painter)
            rows, columns = np.nonzero(painter.distance != before)
            painted.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])

        return wrapper

    objects = [(watched(draw), extent) for draw, extent in demo_scenes._OBJECTS]
    monkeypatch.setattr(demo_scenes, "_OBJECTS", objects)
    scenes = [render_scene((2, index), False) for index in range(20)]
    assert set(np.concatenate([scene.labels for scene in scenes])) == set(range(len(CLASSES)))
    np.testing.assert_allclose(np.concatenate([scene.boxes for scene in scenes]), painted, atol=1.5)


def test_the_dataset_holds_the_scenes_and_their_labels(tmp_path):
    dataset = build(tmp_path)
    scenes = [render_scene((5, index), False) for index in range(4)]
    assert dataset.metainfo["classes"] == CLASSES
    np.testing.assert_allclose(dataset.boxes, np.concatenate([s.boxes for s in scenes]), atol=1e-3)
    assert np.array_equal(dataset.labels, np.concatenate([s.labels for s in scenes]))
    assert np.abs(dataset.read(3).astype(int) - scenes[3].image).mean() < 5  # JPEG


def test_files_are_rendered_at_first_use_and_once(tmp_path, monkeypatch):
    dataset = build(tmp_path, "UnlabelledScenes", lazy_init=True)
    assert not list(tmp_path.iterdir())
    assert len(dataset) == 4
    assert len(build(tmp_path, count=2)) == 2
    monkeypatch.setattr(demo, "render_scene", None)
    assert len(build(tmp_path)) == 4


def test_an_interrupted_rendering_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(seed, fog):
        if seed[1] == 2:
            raise KeyboardInterrupt
        return render_scene(seed, fog)

    monkeypatch.setattr(demo, "render_scene", interrupt)
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path)
    assert not list(tmp_path.iterdir())


def test_another_rank_may_finish_first(tmp_path, monkeypatch):
    def overtaken(seed, fog):
        monkeypatch.undo()
        SceneFolder(str(tmp_path), 5, 4, False).render()
        return render_scene(seed, fog)

    monkeypatch.setattr(demo, "render_scene", overtaken)
    assert len(build(tmp_path)) == 4
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match=r"Cannot write .*file"):
        build(tmp_path / "file")


def test_the_demo_is_a_fair_comparison_on_separate_streets():
    adapted, baseline = (
        Config.fromfile(CONFIGS / f"demo/{name}_demo.py") for name in ("illume", "source-only")
    )
    paired = adapted.train_dataloader.dataset
    datasets = paired.source, paired.target, adapted.test_dataloader.dataset
    assert len({dataset.scenes.seed for dataset in datasets}) == 3
    adapted.merge_from_dict(
        {"model.neck.blocks": [], "model.instance_alignment": None, "teacher": None}
    )
    assert adapted.to_dict() == baseline.to_dict()
