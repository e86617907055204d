"""One self-contained file that holds a trained detector and nothing else."""

import copy
from collections.abc import Iterator
from pathlib import Path

from mmdet.registry import MODELS
from mmengine import Config

from mmillume.datasets.labelled import make_palette
from mmillume.engine.checkpoints import write_checkpoint
from mmillume.errors import UserError
from mmillume.inference.arguments import check_folder
from mmillume.inference.predictor import Predictor

_BATCHED = {"RPNHead": "BatchedRPNHead", "StandardRoIHead": "BatchedRoIHead"}


def export(
    checkpoint: str | Path,
    out: str | Path,
    config: Config | None = None,
    onnx: bool = True,
    force: bool = False,
) -> Iterator[str]:
    """Write ``out`` and, beside it, the ONNX model. Yields a line as each is done."""
    out = Path(out).expanduser()
    if out.suffix != ".pth" or out.is_dir():
        raise UserError(f"--out must name a .pth file, not {out}. The .onnx file goes beside it.")
    check_folder(out.parent)
    paths = [out, out.with_suffix(".onnx")][: 1 + onnx]
    trained = Predictor(checkpoint, config, "cpu")
    for path in filter(Path.exists, paths):
        if path.samefile(trained.path):
            raise UserError(f"{path} is the checkpoint itself. Choose another --out.")
        if not force:
            raise UserError(f"{path} exists. Choose another --out, or replace it with --force.")
    write_deployed(trained, out)
    yield f"Wrote {out} ({out.stat().st_size / 1e6:.1f} MB)."
    if onnx:
        from mmillume.inference.onnx_model import write_onnx

        paths[1].unlink(missing_ok=True)  # or a failure would leave another model beside this one
        matched, total = write_onnx(Predictor(out, device="cpu"), paths[1])
        yield (
            f"Wrote {paths[1]} ({paths[1].stat().st_size / 1e6:.1f} MB). Under onnxruntime, "
            f"{matched} of {total} detections on two test patterns match PyTorch's."
        )


def write_deployed(trained: Predictor, path: Path) -> None:
    """Save the weights that inference reads, with the config that ``DetInferencer`` needs."""
    config = deployed_config(trained)
    model = MODELS.build(copy.deepcopy(config.model))
    blocks = trained.model.neck.blocks
    attending = [block for block in blocks if block.attention is not None]
    weights = trained.model.state_dict()
    for number, block in enumerate(attending):  # their numbers close up over the dropped blocks
        weights |= block.state_dict(prefix=f"neck.blocks.{number}.")
    classes = trained.classes
    meta = {
        "cfg": "".join(f"{key} = {value!r}\n" for key, value in config.to_dict().items()),
        "dataset_meta": {"classes": classes, "palette": make_palette(len(classes))},
    }
    write_checkpoint(
        path, {"meta": meta, "state_dict": {k: weights[k] for k in model.state_dict()}}
    )


def deployed_config(trained: Predictor) -> Config:
    """The model without its training-only parts, and its pipeline. No path is left in it."""
    model = _without_paths(trained.config.to_dict()["model"])
    for key in ("train_cfg", "instance_alignment", "domain_weight", "reversal"):
        model.pop(key, None)
    # A block without attention only judges features; it never changes them.
    model["neck"]["blocks"] = [
        options
        for options, block in zip(model["neck"].get("blocks", ()), trained.model.neck.blocks)
        if block.attention is not None
    ]
    for head in (model["rpn_head"], model["roi_head"]):  # same weights, and they have an ONNX form
        head["type"] = _BATCHED.get(head["type"], head["type"])
    dataset = dict(
        type="LabelledImages",
        ann_file=None,
        img_dir=None,
        classes=trained.classes,
        pipeline=trained.pipeline,
        test_mode=True,
    )
    return Config(
        dict(
            custom_imports=trained.config.get("custom_imports", dict(imports=["mmillume.plugin"])),
            default_scope="mmdet",
            model=model,
            test_dataloader=dict(dataset=dataset),
            visualizer=dict(type="DetLocalVisualizer", name="visualizer"),
        )
    )


def _without_paths(settings: dict) -> dict:
    """Drop, at any depth, the settings that say where starting weights come from."""
    return {
        key: _without_paths(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in ("pretrained_weights", "pretrained", "init_cfg")
    }
