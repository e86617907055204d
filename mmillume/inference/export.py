"""One self-contained file that holds a trained detector and nothing else."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmdet.registry import DATASETS, MODELS
from mmengine import Config

from mmillume.datasets.drawing import make_palette
from mmillume.engine.checkpoints import write_checkpoint
from mmillume.errors import UserError
from mmillume.evaluation.observed import score_on_source
from mmillume.evaluation.thresholds import choose_thresholds
from mmillume.inference.arguments import THRESHOLD, describe_thresholds
from mmillume.inference.deployed import changes_features, deployed_config
from mmillume.inference.predictor import Predictor, dataset_configs
from mmillume.inference.stock import write_stock
from mmillume.outputs import check_outputs
from mmillume.paths import find_checkpoint


def export(
    checkpoint: str | Path,
    out: str | Path,
    config: Config | None = None,
    onnx: bool = True,
    force: bool = False,
    thresholds: Sequence[float] | None = None,
    stock: bool = False,
    partner: bool = True,
) -> Iterator[str]:
    """Write ``out`` and, beside it, the ONNX model. Yields a line as each step is done.

    Args:
        thresholds: The least score of each class. By default they are measured on the run's data.
        stock: Write only a plain checkpoint for the MMDetection config that was adapted.
        partner: Whether a COCO detector that works beside the model is kept.
    """
    out, checkpoint = Path(out).expanduser(), find_checkpoint(checkpoint)
    if out.suffix != ".pth" or out.is_dir():
        raise UserError(f"--out must name a .pth file, not {out}. The .onnx file goes beside it.")
    onnx, beside = onnx and not stock, out.with_suffix(".onnx")
    check_outputs([out, beside][: 1 + onnx], [checkpoint], force, stale=[] if onnx else [beside])
    trained = Predictor(checkpoint, config, "cpu")
    if not partner and getattr(trained.model, "detecting_partner", None):
        trained.model.partner.detects = trained.config.model.partner.detects = False
        trained.thresholds = None  # an earlier export's were for both
    if stock:
        yield write_stock(trained, out)
    else:
        yield _set_thresholds(trained, thresholds)
        write_deployed(trained, out)
    beside.unlink(missing_ok=True)  # or another model might stay beside this one
    yield _wrote(out)
    if onnx:
        from mmillume.inference.onnx_writer import onnx_problem, write_onnx

        deployed = Predictor(out, config, "cpu")
        if problem := onnx_problem(deployed):
            yield f"No ONNX model was written: {problem}."
            return
        matched, total = write_onnx(deployed, beside)
        yield (
            f"{_wrote(beside)} Under onnxruntime, {matched} of {total} detections on two test "
            "patterns match PyTorch's."
        )


def write_deployed(trained: Predictor, path: Path) -> None:
    """Save the weights that inference reads, with their config and thresholds."""
    partner = getattr(trained.model, "detecting_partner", None) is not None
    config = deployed_config(trained.config, trained.classes, trained.pipeline, partner)
    weights = trained.model.state_dict()
    blocks = (trained.config.model.get("neck") or {}).get("blocks", ())
    kept = [number for number, block in enumerate(blocks) if changes_features(block)]
    for new, old in enumerate(kept):  # their numbers close up over the dropped blocks
        weights |= trained.model.neck.blocks[old].state_dict(prefix=f"neck.blocks.{new}.")
    meta = {
        "cfg": "".join(f"{key} = {value!r}\n" for key, value in config.to_dict().items()),
        "dataset_meta": {"classes": trained.classes, "palette": make_palette(len(trained.classes))},
        "thresholds": trained.thresholds,
    }
    names = MODELS.build(copy.deepcopy(config.model)).state_dict()
    write_checkpoint(path, {"meta": meta, "state_dict": {name: weights[name] for name in names}})


def _set_thresholds(trained: Predictor, given: Sequence[float] | None) -> str:
    """Give the model its thresholds, unless it has them or its data is gone, and say so."""
    if given is None and trained.thresholds is None:
        source = dataset_configs(trained.config)[0]
        try:
            if not source:
                raise UserError("The config names no training data.")
            labelled = DATASETS.build(source)
            detector = Predictor(trained.path, trained.config, fast=True)  # as `detect` runs it
            scored = score_on_source(detector.sharing_features(), labelled)
            given = choose_thresholds(scored).tolist()
        except UserError as error:
            reason = str(error).splitlines()[0]
            return f"No thresholds are stored, so `detect` will use {THRESHOLD}. {reason}"
    if given is not None:
        if len(given) != len(trained.classes):
            raise UserError(f"{len(given)} thresholds were given for {list(trained.classes)}.")
        trained.thresholds = [float(value) for value in given]
    return f"Thresholds: {describe_thresholds(trained.classes, trained.thresholds or ())}."


def _wrote(path: Path) -> str:
    return f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB)."
