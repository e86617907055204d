import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmillume.errors import UserError
from mmillume.experiments import study
from mmillume.experiments.study_plan import PAIRS, SETTINGS, VARIANTS


@pytest.fixture
def data(tiny_data, tmp_path):
    for pair in PAIRS:
        folder = shutil.copytree(tiny_data, tmp_path / "data" / pair)
        (folder / "val").rename(folder / "test")
        (folder / "val.json").rename(folder / "test.json")
        (folder / "target.json").rename(folder / "target_oracle.json")
    return tmp_path / "data"


@pytest.mark.parametrize("model", SETTINGS)
def test_only_the_oracle_names_the_targets_labels(data, tmp_path, model):
    for run in study.plan(data, tmp_path, model, ["art", "cells"], VARIANTS, [0], {}):
        named = "target_oracle" in repr(run.config().to_dict())
        assert named == (run.folder.parent.name == "oracle")


def test_a_variant_changes_what_it_names_on_every_pair(data, tmp_path):
    def configs(model, name):
        runs = study.plan(data, tmp_path, model, ["art", "cells"], {name: VARIANTS[name]}, [0], {})
        return [run.config() for run in runs]

    sgd = configs("vgg16", "fair-source-only")[0].optim_wrapper.optimizer
    assert [config.optim_wrapper.optimizer for config in configs("r18", "fair-sgd")] == [sgd] * 2
    assert [config.referee for config in configs("r18", "plus-no-referee")] == [None] * 2
    assert [config.referee for config in configs("vgg16", "plus-referee")] == [{}] * 2
    assert configs("r18", "plus-referee") == []


def test_runs_are_trained_once(data, tmp_path, tiny_config, monkeypatch):
    monkeypatch.setattr(study, "ProcessPoolExecutor", lambda jobs, _: ThreadPoolExecutor(jobs))
    options = {"model": tiny_config().model, "train_cfg.max_iters": 2, "referee": None}
    options |= {"val_dataloader.num_workers": 0, "train_dataloader.num_workers": 0}
    variants = {"illume-plus": VARIANTS["illume-plus"]}
    done, waiting = runs = study.plan(data, tmp_path, "r18", ["cells"], variants, [0, 1], options)
    done.folder.mkdir(parents=True)
    done.score_file.write_text('{"AP50": 12.5}')
    study.run_all(runs)
    assert [path.name for path in done.folder.iterdir()] == ["score.json"]
    assert (waiting.folder / "iter_2.pth").exists()
    assert 0 <= json.loads(waiting.score_file.read_text())["AP50"] <= 100


def test_the_table_has_means_spreads_and_the_gap_closed(data, tmp_path):
    scores = {"fair-source-only": [58, 62], "illume-plus": [75], "oracle": [80]}
    variants = {name: VARIANTS[name] for name in scores}
    runs = study.plan(data, tmp_path, "r18", ["cells", "art"], variants, [0, 1], {})
    for name, values in scores.items():
        for seed, value in enumerate(values):
            (folder := tmp_path / "cells" / name / f"seed{seed}").mkdir(parents=True)
            (folder / "score.json").write_text(json.dumps({"AP50": value}))
    assert study.tabulate(runs).splitlines()[2:] == [
        "| fair-source-only | 60.0 ± 2.8 (2) |  |",
        "| illume-plus | 75.0 (1) |  |",
        "| oracle | 80.0 (1) |  |",
        "| gap closed by illume-plus | 75% |  |",
    ]


def test_a_missing_pair_is_named(tmp_path):
    with pytest.raises(UserError, match=r"stain/source\.json"):
        study.plan(tmp_path, tmp_path, "r18", ["stain"], VARIANTS, [0], {})
