"""The config of an exported model."""

from collections.abc import Sequence

from mmengine import Config

_BATCHED = {"RPNHead": "BatchedRPNHead", "StandardRoIHead": "BatchedRoIHead"}
_TRAINING_ONLY = ("train_cfg", "instance_alignment", "domain_weight", "reversal")


def deployed_config(
    config: Config, classes: Sequence[str], pipeline: list[dict], partner: bool
) -> Config:
    """The model and its pipeline, as ``DetInferencer`` needs them. No path is left in it."""
    dataset = dict(
        type="LabelledImages",
        ann_file=None,
        img_dir=None,
        classes=classes,
        pipeline=pipeline,
        test_mode=True,
    )
    return Config(
        dict(
            custom_imports=config.get("custom_imports", dict(imports=["mmillume.plugin"])),
            default_scope="mmdet",
            model=deployed_model(config, partner),
            test_dataloader=dict(dataset=dataset),
            visualizer=dict(type="DetLocalVisualizer", name="visualizer"),
        )
    )


def deployed_model(config: Config, partner: bool) -> dict:
    """``config.model`` without the parts that only training uses, and perhaps its ``partner``."""
    model = _without_paths(config.to_dict()["model"])
    for key in _TRAINING_ONLY + ("partner",) * (not partner):
        model.pop(key, None)
    if model.get("neck"):
        blocks = model["neck"].get("blocks", ())
        model["neck"]["blocks"] = [block for block in blocks if changes_features(block)]
    for name in {"rpn_head", "roi_head"} & model.keys():  # same weights, and an ONNX form
        model[name]["type"] = _BATCHED.get(model[name]["type"], model[name]["type"])
    return model


def changes_features(block: dict) -> bool:
    """Whether a SAFM block's config has attention. One without it only judges the features."""
    return block.get("attention", True)


def _without_paths(settings: dict) -> dict:
    """Drop, at any depth, the settings that say where starting weights come from."""
    return {
        key: _without_paths(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in ("pretrained_weights", "pretrained", "init_cfg")
    }
