import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pycocotools.coco import COCO

from mmillume.errors import UserError
from mmillume.experiments import few_labels, study
from mmillume.experiments.study_plan import VARIANTS
from mmillume.experiments.study_table import tabulate
from mmillume.workflow.selection import select


@pytest.fixture
def data(tiny_data, tmp_path):
    for pair in ("one", "two"):
        folder = shutil.copytree(tiny_data, tmp_path / "data" / pair)
        (folder / "val").rename(folder / "test")
        (folder / "val.json").rename(folder / "test.json")
        (folder / "target.json").rename(folder / "target_oracle.json")
    return tmp_path / "data"


def test_only_the_oracle_names_the_targets_labels(data, tmp_path):
    for job in study.plan(data, tmp_path, "small", ["one"], VARIANTS, [0], {}):
        assert ("target_oracle" in repr(job.config().to_dict())) == (job.name == "oracle")
        given = job.config().train_dataloader.dataset.get("target_labels")
        assert bool(given) == job.name.endswith(("-random-labels", "-selected-labels"))


def test_jobs_are_done_once_and_share_their_burn_in(data, tmp_path, shrink_default, monkeypatch):
    monkeypatch.setattr(study, "worker_pool", ThreadPoolExecutor)
    options, names = (
        shrink_default | {"train_cfg.max_iters": 3},
        ["illume-plus", "fair-source-only"],
    )
    jobs = study.plan(
        data, tmp_path, "small", ["two"], [*names, "oracle", "coco-detr"], [0], options
    )
    *trained, done, without_coco_classes = jobs
    done.folder.mkdir(parents=True)
    done.score_file.write_text('{"AP50": 12.5}')
    study.run_all(jobs)
    assert os.listdir(done.folder) == ["score.json"] and not without_coco_classes.folder.exists()
    for job in trained:
        assert sorted(path.name for path in job.folder.glob("*.pth")) == [
            "iter_2.pth",
            "iter_3.pth",
        ]
        assert 0 <= json.loads(job.score_file.read_text())["AP50"] <= 100


def test_a_few_labels_are_the_oracles_for_the_images_chosen(
    data, tmp_path, shrink_default, monkeypatch
):
    monkeypatch.setattr(study, "worker_pool", ThreadPoolExecutor)
    monkeypatch.setattr(few_labels, "COUNT", 2)
    options = shrink_default | {"train_cfg.max_iters": 3}
    names = ["fair-random-labels", "plus-selected-labels"]
    jobs = study.plan(data, tmp_path, "small", ["one"], names, [0], options)
    study.run_all(jobs)
    oracle = COCO(data / "one" / "target_oracle.json")
    for job in jobs:
        given = COCO(job.labels_file)
        assert len(given.imgs) == 2 and job.score_file.exists()
        assert sorted(given.anns) == sorted(oracle.getAnnIds(imgIds=list(given.imgs)))
    selected = COCO(select(jobs[1].selector().folder, tmp_path / "selected", 2))
    assert {image["file_name"] for image in given.imgs.values()} == {
        image["file_name"] for image in selected.imgs.values()
    }


def test_killing_the_study_ends_its_workers():
    script = (
        "import time\n"
        "from mmillume.experiments.workers import worker_pool\n"
        "with worker_pool(1) as pool:\n"
        "    pool.submit(print, 'working', flush=True).result()\n"
        "    pool.submit(time.sleep, 600).result()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"working"
        process.send_signal(signal.SIGKILL)
        assert process.communicate(timeout=60)[0] == b""  # a worker would hold the pipe open


def test_the_table_has_means_spreads_and_the_gap_closed(data, tmp_path):
    scores = {"fair-source-only": [58, 62], "illume-plus": [75], "oracle": [80]}
    jobs = study.plan(data, tmp_path, "r18", None, scores, [0, 1], {})
    for name, values in scores.items():
        for seed, value in enumerate(values):
            (folder := tmp_path / "one" / name / f"seed{seed}").mkdir(parents=True)
            (folder / "score.json").write_text(json.dumps(dict(AP50=value, AP=9, seconds=120)))
    assert tabulate(jobs).splitlines()[2:] == [
        "| fair-source-only | 60.0 ± 2.8 (2) / 9.0 / 2 |  |",
        "| illume-plus | 75.0 / 9.0 / 2 |  |",
        "| oracle | 80.0 / 9.0 / 2 |  |",
        "| gap closed by illume-plus | 75% |  |",
    ]


def test_a_missing_pair_is_named(tmp_path):
    with pytest.raises(UserError, match=r"stain/source\.json"):
        study.plan(tmp_path, tmp_path, "r18", ["stain"], VARIANTS, [0], {})
