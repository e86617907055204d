"""Markdown tables of finished runs: a table for each test set, and a row for each config."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmillume.errors import UserError
from mmillume.evaluation.ap import describe_protocol
from mmillume.evaluation.runs import Run, find_runs
from mmillume.experiments import published

# Settings that may differ between the seeds of one experiment.
_INCIDENTAL = re.compile(
    r"(work_dir|randomness|resume|title|launcher|env_cfg|visualizer|log_\w+|default_hooks\.logger"
    r"|default_hooks\.checkpoint|train_cfg\.val_interval|\w+_dataloader\.num_workers"
    r"|\w+_evaluator\.keep)(\..*)?"
)
_LEGEND = (
    "Scores are in percent, at the last step: the mean over seeds ± their sample standard "
    "deviation."
)
_QUOTED = " Rows in italics are copied from the ILLUME paper, and were not measured here."
_CLIPART_HALF = (
    "**Not comparable** with the paper's Table 4, which scores all 1,000 Clipart images: "
    "this is the test half alone."
)


def results_table(folders: Iterable[str | Path]) -> str:
    """Return Markdown for every finished run at or under ``folders``, and list the others."""
    runs, left_out = [], []
    for run in find_runs(folders):
        try:
            if run.scores:
                runs.append(run)
        except UserError as error:
            left_out.append(f"Left out: {error}")
    if not runs:
        raise UserError("\n".join(["There is no finished run in these folders.", *left_out]))

    experiments, notes = _group(runs)
    office: dict[str, list[Run]] = {}
    tests: dict[str, dict[str, list[Run]]] = defaultdict(dict)
    for label, seeds in experiments.items():
        if label.rpartition("_")[2] in published.OFFICE31_TASKS and "top1" in seeds[0].scores:
            office[label] = seeds
        else:
            tests[_describe_test(seeds[0])][label] = seeds
    parts = [f"{title}\n\n{_test_table(rows)}" for title, rows in sorted(tests.items())]
    if office:
        parts.append(f"### Office-31\n\nTop-1 accuracy.\n\n{_office_table(office)}")
    remarks = "\n".join(f"- {_text(remark)}" for remark in [*notes, *left_out])
    legend = _LEGEND + _QUOTED * any("\n| *" in part for part in parts)
    return "\n\n".join(filter(None, [*parts, legend, remarks]))


def mean_and_spread(values: Sequence[float]) -> str:
    """Format the mean and the sample standard deviation, which one value does not have."""
    if not values:
        return "–"
    spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.1f}{spread}"


def _settings(config: Mapping, prefix: str = "") -> dict[str, Any]:
    """Flatten a config into the settings that can change a score."""
    settings: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            settings |= _settings(value, f"{prefix}{key}.")
        elif not _INCIDENTAL.fullmatch(f"{prefix}{key}"):
            settings[f"{prefix}{key}"] = value
    if config.get("resume"):
        settings["load_from"] = None
    return settings


def _group(runs: Sequence[Run]) -> tuple[dict[str, list[Run]], list[str]]:
    """Gather each experiment's seeds. Runs of one config with other overrides stay apart."""
    variants: dict[str, list[tuple[dict, list[Run]]]] = defaultdict(list)
    notes = []
    for run in runs:
        settings = _settings(run.config)
        seeds = next((seeds for known, seeds in variants[run.name] if known == settings), None)
        if seeds is None:
            variants[run.name].append((settings, [run]))
        elif twin := next((s for s in seeds if run.seed is not None and s.seed == run.seed), None):
            notes.append(f"Left out: {run.folder} repeats seed {run.seed} of {twin.folder}.")
        else:
            seeds.append(run)

    experiments = {}
    for name, group in sorted(variants.items()):
        keys = sorted({key for settings, _ in group for key in settings})
        differ = [key for key in keys if len({repr(s.get(key)) for s, _ in group}) > 1]
        for number, (settings, seeds) in enumerate(group, 1):
            label = name if len(group) == 1 else f"({number}) {name}"
            experiments[label] = seeds
            if len(group) > 1:
                notes.append(f"{label}: " + ", ".join(f"{k}={settings.get(k)!r}" for k in differ))
    return experiments, notes


def _describe_test(run: Run) -> str:
    """Say what a run was scored on, and how. Only runs that agree on this share a table."""
    dataset, evaluator = run.config["val_dataloader"]["dataset"], run.config["val_evaluator"]
    place = str(dataset.get("ann_file") or dataset.get("img_dir") or dataset.get("type"))
    title = f"### Scored on {_text(place)}\n\n"
    if "top1" in run.scores:
        return f"{title}Top-1 accuracy."
    model = run.config["model"]
    test = model.get("detector", model).get("test_cfg") or {}
    test = test.get("rcnn", test)
    overlap = (test.get("nms") or {}).get("iou_threshold")
    facts = [
        describe_protocol(evaluator.get("protocol", "area")),
        f"score threshold {test.get('score_thr', 0):g}",
        "no NMS" if overlap is None else f"NMS {overlap}",
        *(
            f"{name} {'ignored' if dataset.get(f'ignore_{kind}', True) else 'counted'}"
            for kind, name in [("crowd", "crowds"), ("difficult", "difficult objects")]
        ),
        f"classes: {_text(', '.join(model['classes']))}",
    ]
    warning = f"\n\n{_CLIPART_HALF}" if place.endswith("clipart/test.json") else ""
    return f"{title}{'; '.join(facts)}.{warning}"


def _test_table(experiments: Mapping[str, list[Run]]) -> str:
    first = next(iter(experiments.values()))[0]
    classes = first.config["model"]["classes"]
    if "top1" in first.scores:
        columns = {"top1": "Accuracy"}
    else:
        columns = {f"AP50/{name}": _text(name) for name in classes} | {"AP50": "mAP50"}
        if any("AP" in run.scores for seeds in experiments.values() for run in seeds):
            columns["AP"] = "mAP50-95"
    rows, quoted = [], {}
    for label, seeds in experiments.items():
        values = [[run.scores[key] for run in seeds if key in run.scores] for key in columns]
        steps = seeds[0].config["train_cfg"]["max_iters"]
        if seeds[0].config.get("train_dataloader", {}).get("dataset", {}).get("target_labels"):
            label += " (uses target labels)"
        rows.append([_text(label), f"{steps:,}", str(len(seeds)), *map(mean_and_spread, values)])
        row = published.DETECTION.get(seeds[0].name)
        if row and len(row.by_class) == len(classes):
            quoted[seeds[0].name] = _paper_row(seeds[0].name, row)
    return _markdown(["Config", "Steps", "Seeds", *columns.values()], [*rows, *quoted.values()])


def _office_table(experiments: Mapping[str, list[Run]]) -> str:
    """Put the six directions side by side. The average is over seeds that ran all six."""
    methods: dict[tuple[str, int], dict[str, list[Run]]] = defaultdict(dict)
    for label, seeds in experiments.items():
        method, _, task = label.rpartition("_")
        methods[method, seeds[0].config["train_cfg"]["max_iters"]][task] = seeds
    rows, quoted = [], {}
    for (method, steps), tasks in methods.items():
        columns = [tasks.get(task, []) for task in published.OFFICE31_TASKS]
        runs = [run for column in columns for run in column]
        values = [[run.scores["top1"] for run in column] for column in columns]
        values.append(
            [
                statistics.fmean(run.scores["top1"] for run in runs if run.seed == seed)
                for seed in {run.seed for run in runs}
                if all(any(run.seed == seed for run in column) for column in columns)
            ]
        )
        seeds_text = "/".join(map(str, sorted({len(column) for column in columns if column})))
        rows.append([_text(method), f"{steps:,}", seeds_text, *map(mean_and_spread, values)])
        name = runs[0].name.rpartition("_")[0]
        if row := published.OFFICE31.get(name):
            quoted[name] = _paper_row(name, row)
    tasks_text = ["→".join(d[0].upper() for d in t.split("-to-")) for t in published.OFFICE31_TASKS]
    return _markdown(["Config", "Steps", "Seeds", *tasks_text, "Avg"], [*rows, *quoted.values()])


def _paper_row(name: str, row: published.Published) -> list[str]:
    label = f"*{_text(name)}: the paper's, Table {row.table}*"
    return [label, "", "", *(f"*{score:.1f}*" for score in (*row.by_class, row.mean))]


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    padded = ([*line, *[""] * (len(header) - len(line))] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def _text(text: str) -> str:
    """Escape what Markdown would interpret. An underscore inside a word is plain already."""
    special = r"[\\`*|<>\[\]&~]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))
