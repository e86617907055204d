"""One self-contained HTML page about one or more runs."""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup
from matplotlib.figure import Figure
from PIL import Image

from mmillume import __version__
from mmillume.analysis import charts
from mmillume.analysis.analyze import Analysis, short_names
from mmillume.analysis.features import Sampling
from mmillume.analysis.mistakes import Mistakes
from mmillume.analysis.ranking import rank
from mmillume.analysis.run_folder import ShownRun
from mmillume.errors import UserError
from mmillume.evaluation.runs import SCORE, step_of
from mmillume.inference.predictor import Predictor, dataset_configs
from mmillume.outputs import check_outputs, stamp
from mmillume.paths import atomic_write, run_checkpoints

_PSEUDO = "pseudo_labels/"


class Decision(NamedTuple):
    """What ``adapt`` has already worked out about a baseline's and an adapted run."""

    verdict: str
    ranking: list[dict]
    chosen: Path
    thresholds: list[float]


def write_report(
    run_dirs: Sequence[Path],
    out: Path,
    sampling: Sampling,
    examples: int = 3,
    before: str | None = None,
    after: str | None = None,
    score_all: bool = False,
    device: str | None = None,
    force: bool = False,
    decision: Decision | None = None,
) -> list[str]:
    """Write the page. A part that cannot be made says why; those reasons are returned too.

    Where there are test labels, each run's last checkpoint and the best-ranked one are scored
    unless the log has their scores, and with ``score_all`` so are the others.
    """
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise UserError(f"--out must name an .html file, not {out}.")
    check_outputs([out], force=force, refresh="report")
    runs = [
        ShownRun(folder, name, charts.series_colour(number))
        for number, (folder, name) in enumerate(zip(run_dirs, short_names(run_dirs)))
    ]
    first, second = (Predictor(path, device=device) if path else None for path in (before, after))
    page: dict[str, Any] = dict(runs=runs, problems={}, ranking=[], pictures=None, mistakes=None)
    saved = [folder for folder in run_dirs if run_checkpoints(folder)]
    with _optional("ranking", page["problems"]):
        ranked = decision.ranking if decision else rank(saved, sampling.images, device)
        page["ranking"] = _ranking(runs, ranked)
    with _optional("pictures", page["problems"]):
        models = _before_and_after(runs, page["ranking"], first, second, device)
        analysis = Analysis(models, sampling, examples)
        page["pictures"] = _pictures(analysis)
        if (target := analysis.domains[1]).labelled:
            model = Predictor(
                decision.chosen if decision else analysis.subject.path, None, device, True
            )
            page["mistakes"] = _mistakes(Mistakes(model, target, decision and decision.thresholds))
            page["mistakes"]["model"] = short_names([model.path], 2)[0]
    # Only now that the ranking and the choice of models are fixed.
    scored = [(run, path) for run in runs for path in run.checkpoints[0 if score_all else -1 :]]
    for run, path in scored + [(row["run"], row["path"]) for row in page["ranking"][:1]]:
        with _optional("scores beyond the logs", page["problems"]):
            run.score(path, device)
    page |= _logged(runs)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    html = environment.get_template("report.html").render(
        page, sampling=sampling, decision=decision, stamp=stamp("report"), version=__version__
    )
    with atomic_write(out) as partial:
        partial.write_text(html, encoding="utf-8", errors="replace")
    return [f"The report has no {part}: {reason}" for part, reason in page["problems"].items()]


@contextmanager
def _optional(part: str, problems: dict[str, str]) -> Iterator[None]:
    """The logs are worth a page even where the data has moved or no checkpoint exists yet."""
    try:
        yield
    except UserError as error:
        problems[part] = str(error)


def _logged(runs: Sequence[ShownRun]) -> dict[str, Any]:
    """The parts of the page that need only the logs."""
    names = list(dict.fromkeys(name for run in runs for name in run.curves))

    def chart(name: str, **options: Any) -> Markup:
        lines = [(run.curves[name], run.colour) for run in runs if name in run.curves]
        return _embed(charts.curve_chart(lines, **options))

    classes = [name.removeprefix(_PSEUDO) for name in names if name.startswith(_PSEUDO)]
    colours = dict(zip(classes, charts.class_colours(len(classes))))
    pseudo = {
        run.title: [
            (run.curves[_PSEUDO + c], colours[c]) for c in classes if _PSEUDO + c in run.curves
        ]
        for run in runs
    }
    scores = [
        n for n in names if SCORE.fullmatch(n) and not n.startswith(("precision/", "recall/"))
    ]
    return {
        "losses": {name: chart(name) for name in names if "loss" in name and "/" not in name},
        "accuracies": {
            name: chart(name, chance=50, ylim=(0, 102)) for name in names if name.startswith("acc_")
        },
        "pseudo": {
            name: _embed(charts.curve_chart(lines)) for name, lines in pseudo.items() if lines
        },
        "class_colours": colours,
        "score_names": scores,
        "score_curves": {
            name: chart(name)
            for name in scores
            if "/" not in name and any(len(run.curves.get(name, ())) > 1 for run in runs)
        },
    }


def _ranking(runs: Sequence[ShownRun], ranked: Sequence[dict]) -> list[dict]:
    """Add each checkpoint's run, step and bar length."""
    owners = {path.resolve(): (run, path) for run in runs for path in run.checkpoints}
    finite = [0, *filter(math.isfinite, (entry["score"] for entry in ranked))]
    rows, span = [], (max(finite) - min(finite)) or 1
    for entry in ranked:
        # A run that is still training may have saved another checkpoint meanwhile.
        if found := owners.get(Path(entry["checkpoint"]).resolve()):
            run, path = found
            bar = max(0, (entry["score"] - min(finite)) / span)
            rows.append(dict(run=run, path=path, step=step_of(path), score=entry["score"], bar=bar))
    return rows


def _before_and_after(
    runs: Sequence[ShownRun],
    ranking: Sequence[dict],
    before: Predictor | None,
    after: Predictor | None,
    device: str | None,
) -> dict[str, Predictor]:
    """Choose the models that were not given, by title.

    After is the best-ranked checkpoint of a run that adapts. Before is the last one of a run on the
    same source that does not, or else the earliest of after's own run.
    """
    if after is None:
        options = [(row["run"], row["path"]) for row in ranking]
        options += [(run, path) for run in runs for path in reversed(run.checkpoints)]
        if not options:
            raise UserError("No run has saved a checkpoint yet.")
        _, path = min(options, key=lambda option: not option[0].adaptation)
        after = Predictor(path, device=device)
    if before is None:
        source = dataset_configs(after.config)[0]
        baselines = [
            run.checkpoints[-1]
            for run in runs
            if run.stored and not run.adaptation and dataset_configs(run.stored)[0] == source
        ]
        others = [path for path in baselines if not path.parent.samefile(after.path.parent)]
        path = [*others, *run_checkpoints(after.path.parent), after.path][0]
        before = after if path.samefile(after.path) else Predictor(path, device=device)
    if before.path.samefile(after.path):
        return {short_names([after.path], 2)[0]: after}
    first, second = (charts.short(name, 32) for name in short_names([before.path, after.path], 2))
    return {f"Before: {first}": before, f"After: {second}": after}


def _pictures(analysis: Analysis) -> dict[str, Any]:
    made = {
        kind: getattr(analysis, kind)() for kind in ("compare", "attention", "tsne", "distance")
    }
    return {
        **{kind: dict(values, picture=_embed(drawn)) for kind, (drawn, values) in made.items()},
        "names": list(analysis.models),
        "labelled": analysis.domains[1].labelled,
    }


def _mistakes(found: Mistakes) -> dict[str, Any]:
    return {
        "table": found.table(),
        "curves": _embed(found.curves()),
        "colours": dict(zip(found.classes, charts.class_colours(len(found.classes)))),
        "confusions": found.confusions(),
        "worst": _embed(found.worst()),
    }


def _embed(drawn: Figure | Image.Image) -> Markup:
    """A chart as inline SVG, or a picture as the address of an image."""
    if isinstance(drawn, Figure):
        return Markup(charts.to_svg(drawn))
    file = io.BytesIO()
    drawn.save(file, "JPEG", quality=88, subsampling=0)
    return Markup("data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode())
