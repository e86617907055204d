import itertools
import json

import pytest
from mmengine import Config

from mmillume.errors import UserError
from mmillume.evaluation.runs import Run, final_scores
from mmillume.experiments.published import OFFICE31_TASKS
from mmillume.experiments.table import results_table

SIM10K = "illume_vgg16_sim10k-to-cityscapes"


@pytest.fixture
def write_run(tmp_path):
    """Write the files of a ten-step run that the table reads, given its scores by step."""
    numbers = itertools.count()

    def write(scores, name=SIM10K, seed=0, folder=None, **overrides):
        number = next(numbers)
        folder = tmp_path / (folder or f"runs/{number}")
        rcnn = dict(score_thr=0.0, nms=dict(iou_threshold=0.3))
        config = Config(
            dict(
                model=dict(classes=("car",), test_cfg=dict(rcnn=rcnn)),
                train_cfg=dict(max_iters=10),
                val_dataloader=dict(dataset=dict(ann_file="val.json", ignore_crowd=False)),
                val_evaluator=dict(protocol="11-point"),
                randomness=dict(seed=seed),
                work_dir=str(folder),
                resume=False,
                load_from=None,
            )
        )
        config.merge_from_dict(overrides)
        logs = folder / f"20270101_{number:06}/vis_data"
        logs.mkdir(parents=True)
        for path in (logs / "config.py", folder / f"{name}.py"):
            path.write_text("".join(f"{k} = {v!r}\n" for k, v in config.to_dict().items()))
        records = [{"loss": 1.0, "step": max(scores)}]
        records += [dict(found, time=0.1, step=step) for step, found in scores.items()]
        (logs / "scalars.json").write_text("".join(f"{json.dumps(r)}\n" for r in records))
        return folder

    return write


def car(score):
    return {"AP50": score, "AP50/car": score}


def test_last_step_mean_and_spread_beside_the_papers_row(write_run, tmp_path):
    for seed, score in enumerate([40, 42, 47]):
        write_run({5: car(99), 10: car(score)}, seed=seed)
    write_run({10: car(30)}, name="mine")
    table = results_table([tmp_path, tmp_path / "runs"])
    assert "11-point AP50 (VOC 2007), IoU above 0.5; score threshold 0; NMS 0.3" in table
    assert "crowds counted; difficult objects ignored" in table
    assert [line for line in table.splitlines() if line.startswith("|")] == [
        "| Config | Steps | Seeds | car | mAP50 |",
        "| --- | ---: | ---: | ---: | ---: |",
        f"| {SIM10K} | 10 | 3 | 43.0 ± 3.6 | 43.0 ± 3.6 |",
        "| mine | 10 | 1 | 30.0 | 30.0 |",
        f"| *{SIM10K}: the paper's, Table 3* |  |  | *53.1* | *53.1* |",
    ]
    assert "not measured here" in table
    assert "Left out" not in table


def test_unfinished_replaced_and_repeated_runs_do_not_count(write_run, tmp_path):
    write_run({10: car(40)}, folder="a")
    write_run({10: car(90)}, folder="a/earlier/x", seed=5)
    write_run({10: car(90)}, folder="b")
    killed = write_run({5: car(90)}, folder="c", seed=1)
    with next(killed.glob("*/vis_data/scalars.json")).open("a") as log:
        log.write('{"AP50": 9')
    table = results_table([tmp_path])
    assert "| 10 | 1 | 40.0 | 40.0 |" in table
    assert "b repeats seed 0" in table
    assert "c has no final score (step 5 of 10)" in table
    assert final_scores(killed) is None
    with pytest.raises(UserError, match=r"(?s)no finished run.*--resume"):
        results_table([killed])
    with pytest.raises(UserError, match="not a folder"):
        results_table([tmp_path / "absent"])


def test_a_resumed_run_keeps_its_seed_and_its_row(write_run, tmp_path):
    write_run({10: car(40)})
    write_run({5: car(1)}, folder="resumed", seed=1)
    folder = write_run({10: car(44)}, folder="resumed", resume=True, load_from="iter_5.pth")
    assert Run(folder).seed == 1
    assert "| 10 | 2 | 42.0 ± 2.8 |" in results_table([tmp_path])
    write_run({7: {}}, folder="resumed", resume=True)  # taken back to an earlier checkpoint
    assert final_scores(folder) is None


def test_other_settings_get_a_row_and_other_protocols_a_table(write_run, tmp_path):
    write_run({10: car(40)})
    write_run({10: car(50)}, seed=1, **{"model.domain_weight": 2})
    write_run({10: car(60) | {"AP": 33}}, name="x", **{"val_evaluator.protocol": "coco"})
    table = results_table([tmp_path])
    assert f"| (1) {SIM10K} | 10 | 1 | 40.0 |" in table
    assert f"| (2) {SIM10K} | 10 | 1 | 50.0 |" in table
    assert f"- (2) {SIM10K}: model.domain_weight=2" in table
    assert table.count("###") == 2
    assert "| x | 10 | 1 | 60.0 | 60.0 | 33.0 |" in table


def test_clipart_oracle_is_marked_as_not_comparable(write_run, tmp_path):
    key = "val_dataloader.dataset.ann_file"
    whole = write_run({10: car(40)}, name="a", **{key: "data/prepared/clipart/all.json"})
    write_run({10: car(50)}, name="b", **{key: "data/prepared/clipart/test.json"})
    assert "Not comparable" not in results_table([whole])
    assert "Not comparable" in results_table([tmp_path]).split("###")[2]


def test_names_stay_text_and_a_class_without_objects_has_a_dash(write_run):
    folder = write_run({10: car(40)}, **{"model.classes": ("car", "<b>|_x_\n")})
    table = results_table([folder])
    assert r"| car | \<b\>\|\_x\_ | mAP50 |" in table
    assert "| 40.0 | – | 40.0 |" in table
    assert "paper" not in table  # the paper's row is for other classes


def test_office31_directions_share_a_row(write_run, tmp_path):
    for seed in (0, 1):
        for number, task in enumerate(OFFICE31_TASKS):
            write_run({10: {"top1": 10 * number + 2 * seed}}, f"illume_r50_{task}", seed)
    write_run({10: {"top1": 70}}, "source-only_r50_dslr-to-webcam")
    rows = [line for line in results_table([tmp_path]).splitlines() if line.startswith("|")]
    assert rows[0] == "| Config | Steps | Seeds | A→W | D→W | W→D | A→D | D→A | W→A | Avg |"
    cells = " | ".join(f"{mean}.0 ± 1.4" for mean in (1, 11, 21, 31, 41, 51, 26))
    assert rows[2] == f"| illume_r50 | 10 | 2 | {cells} |"
    assert rows[3] == "| source-only_r50 | 10 | 1 | – | 70.0 | – | – | – | – | – |"
    assert rows[4].startswith("| *illume_r50: the paper's, Table 6* |  |  | *96.2* |")


def test_a_saved_config_is_never_run(write_run, tmp_path):
    write_run({10: car(40)})
    folder = write_run({10: car(50)}, name="other")
    with next(folder.glob("*/vis_data/config.py")).open("a") as config:
        config.write(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    assert "is not plain data" in results_table([tmp_path])
    assert not (tmp_path / "ran").exists()


def test_a_model_without_a_box_head_or_nms_and_a_run_with_target_labels(write_run):
    settings = {"model.detector.test_cfg.max_per_img": 300}
    settings["train_dataloader.dataset.target_labels.ann_file"] = "few.json"
    table = results_table([write_run({10: car(40)}, name="detr", **settings)])
    assert "score threshold 0; no NMS" in table
    assert "| detr (uses target labels) | 10 | 1 | 40.0 |" in table


def test_a_resume_replaces_the_steps_that_it_repeats(tmp_path):
    def write_log(folder, stamp, lines, tail=""):
        path = folder / f"20270101_{stamp}/vis_data/scalars.json"
        path.parent.mkdir(parents=True)
        path.write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)

    first = [{"loss": 9, "step": step} for step in (10, 20, 30)]
    write_log(tmp_path, "000001", [*first, {"AP50": 7, "step": 10}, {"AP50": 8, "step": 30}])
    write_log(tmp_path, "000002", [{"loss": 1, "step": 20}], tail='{"loss": 2, "st')
    write_log(tmp_path / "earlier/x", "000003", first)
    assert Run(tmp_path).curves == {"loss": {10: 9, 20: 1}, "AP50": {10: 7}}
