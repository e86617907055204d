"""The analyses of one or more checkpoints, as pictures and as JSON."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from matplotlib.figure import Figure
from mmengine import Config
from PIL import Image

from mmillume.analysis.attention import attention_sheet
from mmillume.analysis.charts import to_png
from mmillume.analysis.compare import compare_detections
from mmillume.analysis.distance import distance_chart, measure_alignment
from mmillume.analysis.domains import open_domains
from mmillume.analysis.features import Features, Sampling, collect_features
from mmillume.analysis.tsne import tsne_chart, tsne_points
from mmillume.datasets.drawing import save_picture
from mmillume.errors import UserError
from mmillume.inference.predictor import Predictor
from mmillume.outputs import check_outputs, stamp, written_by
from mmillume.paths import atomic_write


class Analysis:
    """Each public method gives a picture or a chart, and the plain values behind it.

    Args:
        models: By title. The last is the subject: its config names the data, and its attention is
            shown. The others are what it is compared against.
        sampling: What is drawn for ``tsne`` and ``distance``.
        examples: The images shown of each domain.
        labels: Whether to use labelled target images, if the config has any.
    """

    def __init__(
        self,
        models: Mapping[str, Predictor],
        sampling: Sampling,
        examples: int,
        labels: bool = True,
    ) -> None:
        self.models, self.sampling, self.examples = models, sampling, examples
        *others, self.subject = models.values()
        self.classes = self.subject.classes
        for model in models.values():
            model.sharing_features()
        for other in others:
            if other.classes != self.classes:
                raise UserError(
                    f"{other.path} has the classes {list(other.classes)}, but {self.subject.path} "
                    f"has {list(self.classes)}. Compare models of the same classes."
                )
        self.domains = open_domains(self.subject, labels)

    def attention(self) -> tuple[Image.Image, dict]:
        return attention_sheet(self.subject.model, self.domains, self.examples, self.sampling.seed)

    def tsne(self) -> tuple[Figure, dict]:
        results = {
            name: tsne_points(source, target, self.classes, self.sampling.seed)
            for name, (source, target) in self._features.items()
        }
        return tsne_chart(results, self.classes), {"models": results}

    def distance(self) -> tuple[Figure, dict]:
        results = {
            name: measure_alignment(source, target, self.classes)
            for name, (source, target) in self._features.items()
        }
        return distance_chart(results), {"models": results}

    def compare(self) -> tuple[Image.Image, dict]:
        return compare_detections(
            self.models, self.domains[1], self.examples, self.sampling.threshold, self.sampling.seed
        )

    @cached_property
    def _features(self) -> dict[str, list[Features]]:
        return {
            name: [collect_features(own.model, domain, self.sampling) for domain in self.domains]
            for name, own in self.models.items()
        }


def open_models(
    config: Config, checkpoint: str, against: Sequence[str], device: str | None
) -> dict[str, Predictor]:
    """Those ``against``, each with its own stored config, and then ``checkpoint``."""
    models = [*(Predictor(path, None, device) for path in against)]
    models.append(Predictor(checkpoint, config, device))
    return dict(zip(short_names([model.path for model in models], 2), models))


def short_names(paths: Sequence[Path], least: int = 1) -> list[str]:
    """The last ``least`` parts of each path, or as many as tell the paths apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    for length in range(least, max(least, *map(len, parts)) + 1):
        names = [Path(*own[-length:]).as_posix() for own in parts]
        if len(set(names)) == len(names):
            return names
    raise UserError(f"{max(names, key=names.count)} is given twice.")


def write_analyses(
    analysis: Analysis, kinds: Sequence[str], out: Path, force: bool = False
) -> Iterator[str]:
    """Write ``KIND.png`` and ``KIND.json`` for each kind. Yields lines to print."""
    for kind in kinds:  # the JSON file's stamp vouches for its picture
        files = [out / f"{kind}.json", out / f"{kind}.png"]
        check_outputs(files, force=force or written_by(files[0], "analyze"))
    about = {
        "about": stamp("analyze"),
        "checkpoints": {name: str(model.path) for name, model in analysis.models.items()},
        "sampling": analysis.sampling._asdict(),
    }
    for kind in kinds:
        drawn, values = getattr(analysis, kind)()
        with atomic_write(out / f"{kind}.json") as partial:
            partial.write_text(json.dumps(about | values, indent=1))
        save_picture(to_png(drawn) if isinstance(drawn, Figure) else drawn, out / f"{kind}.png")
        yield f"Wrote {out / kind}.png and .json"
        if kind == "distance":
            for name, result in values["models"].items():
                distance, error = result["domain_distance"], result["misalignment_error"]
                yield (
                    f"  {name}: domain distance "
                    + ("not measured" if distance is None else f"{distance:.3f}")
                    + ", misalignment error "
                    + ("not measured" if error is None else f"{error:.1f}%")
                    + f" (target instances: {result['target_instances']})"
                )
