"""The study's finished jobs as a Markdown table."""

import json
from collections.abc import Sequence
from statistics import fmean

from mmillume.experiments.study import Job
from mmillume.experiments.study_plan import ADAPTED, BASELINE, ORACLE
from mmillume.experiments.table import mean_and_spread

_LEAST_GAP = 3.0  # a share of a smaller one would be noise


def tabulate(jobs: Sequence[Job]) -> str:
    """AP50 (with its spread and count, given several seeds), AP50-95 and minutes."""
    pairs = list(dict.fromkeys(job.data.name for job in jobs))
    scores: dict[str, dict[str, list[dict]]] = {}
    for job in jobs:
        row = scores.setdefault(job.name, {pair: [] for pair in pairs})
        if job.score_file.exists():
            row[job.data.name].append(json.loads(job.score_file.read_bytes()))

    def cell(seeds: list[dict]) -> str:
        if not seeds:
            return ""
        ap50, ap, seconds = ([seed[key] for seed in seeds] for key in ("AP50", "AP", "seconds"))
        count = f" ({len(seeds)})" * (len(seeds) > 1)
        return f"{mean_and_spread(ap50)}{count} / {fmean(ap):.1f} / {fmean(seconds) / 60:.0f}"

    def gap_closed(pair: str) -> str:
        found = [scores.get(name, {}).get(pair) for name in (BASELINE, ADAPTED, ORACLE)]
        if not all(found):
            return ""
        baseline, adapted, oracle = (fmean(seed["AP50"] for seed in row or ()) for row in found)
        gap = oracle - baseline
        return f"{(adapted - baseline) / gap:.0%}" if gap > _LEAST_GAP else "no gap"

    rows = [["AP50 / AP50–95 / minutes", *pairs], ["---"] * (len(pairs) + 1)]
    rows += [[name, *map(cell, row.values())] for name, row in scores.items()]
    rows += [[f"gap closed by {ADAPTED}", *map(gap_closed, pairs)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
