"""One call from folders to a detector and a verdict: ``mmillume adapt``."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmdet.registry import RUNNERS
from mmengine import Config

from mmillume.analysis.features import Sampling
from mmillume.analysis.ranking import in_order, observe_all
from mmillume.analysis.report import Decision, write_report
from mmillume.configure.options import Names, Options
from mmillume.errors import Interrupted
from mmillume.evaluation.runs import Run, final_scores, step_of
from mmillume.evaluation.thresholds import choose_thresholds
from mmillume.evaluation.verdict import judge
from mmillume.inference.export import export
from mmillume.outputs import lock_folder, stamp
from mmillume.paths import atomic_write, find_checkpoint, run_checkpoints
from mmillume.recipe.baseline import shared_steps
from mmillume.workflow.project import MODELS, Project

_SAMPLING = Sampling(images=60, per_class=40)


def adapt(
    source: Names,
    target: Names,
    out: str | Path,
    *,
    seed: int = 0,
    cfg_options: dict[str, Any] | None = None,
    force: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Train an adapted model and its baseline in ``out``, compare them, and export the better.

    Called again, it continues where it stopped. Returns what ``out/summary.json`` holds.

    Args:
        source: The labels of the source images: COCO, VOC or YOLO.
        target: The unlabelled images.
        cfg_options: Changes to the config, by dotted key.
        force: Start anew although ``out`` was begun with other options. Its files are kept.
        options: Those of ``mmillume adapt``, with underscores: ``source_images``, ``steps``, ...
    """
    changes = {"randomness.seed": seed} | (cfg_options or {})
    return run_project(Options(source, target, **options), Path(out).expanduser(), changes, force)


def run_project(options: Options, out: Path, changes: dict[str, Any], force: bool) -> dict:
    """``adapt``, given the config's ``changes`` by dotted key."""

    def say(line: str) -> None:
        print(line, flush=True)

    project = Project(out, changes)
    project.check(options, force)
    with lock_folder(out):
        for line in project.open(options):
            say(line)
        try:
            _train_both(project)
        except Interrupted as stop:
            saved = str(stop).partition(" To continue")[0]
            raise Interrupted(f"{saved} Run the same command to continue.", stop.signal) from None
        summary = project.current_summary() or _conclude(project, say)
    for line in _closing_lines(project, summary):
        say(line)
    return summary


def _train_both(project: Project) -> None:
    config = project.config("adapted")
    shared = shared_steps(config)
    config.merge_from_dict({"default_hooks.checkpoint.at": [shared]})
    _train(config, "Adapting")
    baseline, burn_in = project.config("baseline"), Path(config.work_dir, f"iter_{shared}.pth")
    if burn_in.exists() and not run_checkpoints(baseline.work_dir):
        baseline.resume = str(burn_in)
    _train(baseline, "Baseline")


def _train(config: Config, title: str) -> None:
    saved = run_checkpoints(config.work_dir)
    scored = config.val_dataloader.dataset.ann_file is None or final_scores(config.work_dir)
    if not (saved and step_of(saved[-1]) == config.train_cfg.max_iters and scored):
        config.update(title=title, log_level="WARNING")
        RUNNERS.build(config).train()


def _conclude(project: Project, say: Callable[[str], None]) -> dict:
    """Judge, export and report. The summary is written last, and so marks the end."""
    say("Comparing the two models without target labels ...")
    paths = {name: find_checkpoint(project.folder / name) for name in MODELS}
    seen = dict(zip(paths, observe_all(list(paths.values()))))
    verdict = judge(seen["baseline"], seen["adapted"])
    winner, config = verdict.winner, project.config("adapted")
    thresholds = choose_thresholds(seen[winner].source).tolist()
    for line in export(paths[winner], project.model, force=True, thresholds=thresholds):
        say(line)

    scores = {"baseline": verdict.baseline, "adapted": verdict.adapted}
    ranking = in_order({paths[name]: score for name, score in scores.items()})
    decision = Decision(
        f"{verdict} model.pth is the {winner} model.", ranking, paths[winner], thresholds
    )
    folders = [path.parent for path in paths.values()]
    for note in write_report(folders, project.report, _SAMPLING, decision=decision):
        say(note)
    summary = {
        "about": stamp("adapt"),
        "verdict": verdict.outcome,
        "explanation": str(verdict),
        "exported": winner,
        "uses_target_labels": bool(config.train_dataloader.dataset.get("target_labels")),
        "thresholds": dict(zip(config.model.classes, thresholds)),
        "models": {
            name: {
                "checkpoint": path.relative_to(project.folder).as_posix(),
                "label_free_score": scores[name],
                "scores": Run(path.parent).scores_at(step_of(path)) or None,
            }
            for name, path in paths.items()
        },
    }
    with atomic_write(project.summary) as partial:
        partial.write_text(json.dumps(summary, indent=2) + "\n")
    return summary


def _closing_lines(project: Project, summary: dict) -> list[str]:
    lines = ["", summary["explanation"]]
    if all(scores := [summary["models"][name]["scores"] for name in MODELS]):
        adapted, baseline = (f"{own['AP50']:.1f}" for own in scores)
        lines.append(
            f"On the --val labels, which played no part in that, their AP50 is {adapted} and "
            f"{baseline}."
        )
    if summary["uses_target_labels"]:
        lines.append("Both models were trained with the target labels that you gave.")
    return [
        *lines,
        f"{project.model} is the {summary['exported']} model. Look at {project.report}, then run:",
        f"  mmillume detect {shlex.quote(str(project.model))} IMAGES",
    ]
