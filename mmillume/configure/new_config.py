"""Writes a short config for a user's own data."""

from pathlib import Path
from typing import Any, NamedTuple

from mmdet.datasets.transforms import PackDetInputs
from mmengine import Config

from mmillume.configure.config_source import Variable, assignments
from mmillume.configure.frames import Frames, usual_frame
from mmillume.configure.given_data import GivenData, read_given
from mmillume.configure.known_classes import choose_partner
from mmillume.configure.mirrors import mirror_classes
from mmillume.configure.options import Options
from mmillume.configure.stock import stock_config, with_weights
from mmillume.configure.suggest import suggest
from mmillume.datasets.base import ImageFiles
from mmillume.datasets.checks import check_data, intensity_range
from mmillume.datasets.labelled import LabelledImages
from mmillume.datasets.labels.classes import did_you_mean
from mmillume.datasets.paired import PairedDataset
from mmillume.datasets.resize import Resize
from mmillume.datasets.transforms import PrepareImage
from mmillume.errors import UserError
from mmillume.models.coco_detr import COCO_DETR
from mmillume.outputs import check_outputs
from mmillume.paths import CONFIGS, atomic_write

DEFAULT_RECIPE = "illume-plus_small"
_PACKAGE = "mmillume::"
_USES_TARGET_LABELS = "# Training uses labelled target images: see `target_labels` below.\n"
_NO_FLIPS = "# Some classes are mirror images of each other, so `augment` does not flip.\n"


class NewConfig(NamedTuple):
    text: str  # the config's source
    lines: list[str]  # what was found and chosen, for the user


def new_config(out: str | Path, options: Options, force: bool = False) -> list[str]:
    """Write ``make_config``'s config to ``out``, and return its lines."""
    if Path(out).suffix != ".py":
        raise UserError(f"{out} must be the name of a .py file.")
    check_outputs([out], [options.model], force)
    text, lines = make_config(options)
    try:
        with atomic_write(out) as partial:
            partial.write_text(text, "utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {out} ({error.strerror}). Choose another place.") from None
    return lines


def make_config(given: Options) -> NewConfig:
    """Check the data, and make a config for it that inherits a shipped one."""
    stock = given.model or (given.weights == COCO_DETR and not given.base)
    recipe = None if stock else _find_recipe(given.base or DEFAULT_RECIPE)
    data = read_given(given)
    source, target, val = data.labelled["source"], data.target, data.labelled.get("val")

    def resize_source() -> Resize:
        return Resize(**_derive(given, recipe, source, source)[1])

    frames = Frames(source, target, (given.source_frames, given.target_frames), resize_source)
    choices = dict(source=frames.source, target=frames.target)
    for name in data.labelled.keys() - {"source"}:
        choices[name] = frames.like_target(name.replace("_", " "), data.labelled[name])
    stand_ins = frames.stand_in(source, frames.source), frames.stand_in(target, frames.target)
    base, size, settings, derived = _derive(given, recipe, *stand_ins)
    settings |= {"train_cfg.max_iters": given.steps} if given.steps else {}

    datasets: dict[str, ImageFiles] = {"target": target, **data.labelled}
    ranges = {name: intensity_range(dataset) for name, dataset in datasets.items()}
    target_range = next(filter(None, (ranges[name] for name in ranges if name != "source")), None)
    prepared = {}
    for name, dataset in datasets.items():
        prepared[name] = frames.resizing(choices[name], size)
        if "tile" not in prepared[name] and not frames.target.cut:
            prepared[name]["frame"] = tuple(usual_frame(target).tolist())
        if values := ranges[name] if name == "source" else target_range:
            prepared[name]["intensity_range"] = values
        dataset.prepare = PrepareImage(**prepared[name])
    paired = PairedDataset(source, target, data.labelled.get("target_labels"))
    lines = check_data(paired, val, data.classes)
    lines += [line for name in datasets if (line := choices[name].line)]

    notes = _USES_TARGET_LABELS * bool(given.target_labels)
    inherited = Config.fromfile(CONFIGS / base.removeprefix(_PACKAGE))
    if (inherited.get("augment") or {}).get("flip") and (pairs := mirror_classes(source)):
        settings["augment.flip"], notes = 0, notes + _NO_FLIPS
        named = "; ".join(f"{first} and {second}" for first, second in pairs)
        lines.append(f"Flips are off, since these classes look like mirror images: {named:.200}.")
    name = Path(base if recipe else given.model or COCO_DETR).stem
    lines += [
        *derived,
        f"{name}: {settings['train_cfg.max_iters']:,} steps of "
        f"{settings['train_dataloader.batch_size']} images, "
        f"at most {size['long_side']}x{size['short_side']}",
    ]
    return NewConfig(notes + _source_text(base, data, prepared, settings), lines)


def _derive(
    given: Options, recipe: str | None, source: LabelledImages, target: ImageFiles
) -> tuple[str, dict[str, Any], dict[str, Any], list[str]]:
    """Return the config to inherit, ``PrepareImage``'s size, settings, and lines for the user."""
    classes = source.classes
    if recipe is None:
        return stock_config(given.model, classes, source, target, given.weights, given.attention)
    base = Config.fromfile(CONFIGS / recipe)
    lines: list[str] = []
    size, settings = suggest(base, source, target)
    if given.weights:
        settings, lines = with_weights(base, settings, given.weights, classes)
    if base.get("average") and base.model.backbone.type == "DinoResNet":
        partner, said = choose_partner(source)
        settings, lines = settings | partner, lines + said
    return _PACKAGE + recipe, size, settings, lines


def _find_recipe(name: str) -> str:
    """Return the recipe's path among the shipped configs."""
    recipes = sorted(path.stem for path in (CONFIGS / "recipes").glob("*.py"))
    name = name.removesuffix(".py")
    if name not in recipes:
        raise UserError(
            f"There is no recipe {name!r}.{did_you_mean(name, recipes)} "
            f"--base takes {', '.join(recipes)}."
        )
    return f"recipes/{name}.py"


def _source_text(base: str, data: GivenData, prepared: dict[str, dict], settings: dict) -> str:
    """Write the config. ``prepared`` has each dataset's ``PrepareImage``, the target's first."""
    variables: dict[str, Any] = {"classes": tuple(data.classes)}

    def pipeline(name: str) -> Variable:
        own = name in prepared and prepared[name] != prepared["target"]
        variable = f"{name}_pipeline" if own else "pipeline"
        variables[variable] = _pipeline(prepared[name if own else "target"])
        return Variable(variable)

    def labelled(name: str) -> dict:
        return data.arguments[name] | dict(classes=Variable("classes"), pipeline=pipeline(name))

    target = dict(img_dir=data.target.img_dir, pipeline=pipeline("target"))
    paired = dict(source=labelled("source"), target=target)
    if "target_labels" in data.labelled:
        paired["target_labels"] = dict(type="LabelledImages") | labelled("target_labels")
    settings = {
        "model.classes": Variable("classes"),
        **settings,
        "train_dataloader.dataset": paired,
        "val_dataloader.dataset": labelled("val"),
        "test_dataloader": Variable("val_dataloader"),
    }
    return "\n".join(map(assignments, [{"_base_": base}, variables, settings]))


def _pipeline(prepare: dict[str, Any]) -> list[dict]:
    # MMDetection's own inference reaches the model's `predict` through these steps alone.
    pack = dict(meta_keys=(*PackDetInputs().meta_keys, "window")) if "tile" in prepare else {}
    return [
        dict(type="LoadImageFromFile", color_type="unchanged"),
        dict(type="PrepareImage", **prepare),
        dict(type="PackDetInputs", **pack),
    ]
