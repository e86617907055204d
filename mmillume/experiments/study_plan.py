"""The variants behind docs/results.md."""

from typing import Any, Literal, NamedTuple

MODELS = ("small", "base", "r18", "r50-fpn", "vgg16")
STOCK_HEADS = {"model.rpn_head.type": "RPNHead", "model.roi_head.type": "StandardRoIHead"}


class Variant(NamedTuple):
    """Changes to the config that ``new_config`` writes for a pair."""

    options: dict[str, Any] = {}  # noqa: RUF012
    recipe: str = "illume-plus"
    adapts: bool = True  # if not, it is that config's fair baseline
    oracle: bool = False  # trains on the target's labels in place of the source's
    after_burn_in: bool = False  # nothing differs before the teacher starts
    labels: Literal["random", "selected"] | None = None  # how a few labelled target images are got


def _attention(*blocks: bool) -> dict[str, bool]:
    return {f"model.neck.blocks.{index}.attention": on for index, on in enumerate(blocks)}


def _taught(**options: Any) -> Variant:
    """A variant that changes only how the target is used. Double underscores stand for dots."""
    return Variant({k.replace("__", "."): v for k, v in options.items()}, after_burn_in=True)


BASELINE, ADAPTED, ORACLE, UNTRAINED = "fair-source-only", "illume-plus", "oracle", "coco-detr"
VARIANTS = {
    ADAPTED: Variant(after_burn_in=True),
    BASELINE: Variant(adapts=False, after_burn_in=True),
    ORACLE: Variant(adapts=False, oracle=True),
    UNTRAINED: Variant(),  # the partner alone, where a pair has one
    # One ingredient less.
    "plus-no-partner": Variant({"model.partner": None}),
    "fair-no-partner": Variant({"model.partner": None}, adapts=False),
    "plus-no-coco-labels": _taught(model__partner__teaches=False),
    "plus-no-alignment": _taught(model__domain_weight=0.0),
    "plus-no-attention": Variant(_attention(False, False)),
    "plus-no-mask": _taught(augment__mask=0),
    "plus-no-quota": _taught(teacher__quota=None),
    "fair-no-balance": Variant({"balance": None}, adapts=False),
    "plus-no-ceiling": _taught(teacher__ceiling=None),
    "plus-no-box-labels": _taught(teacher__learn_boxes=False),
    # One more.
    "plus-own-box-labels": _taught(teacher__learn_boxes=True),
    "plus-restyle": _taught(augment__restyle=0.5),
    "plus-zoom": _taught(teacher__zoom=1.5),
    "plus-referee": Variant({"referee": {}}),
    # With the labels of a few target images.
    "plus-random-labels": Variant(after_burn_in=True, labels="random"),
    "fair-random-labels": Variant(adapts=False, after_burn_in=True, labels="random"),
    "plus-selected-labels": Variant(after_burn_in=True, labels="selected"),
    "fair-selected-labels": Variant(adapts=False, after_burn_in=True, labels="selected"),
    # The paper's method and its ablations.
    "source-only": Variant(recipe="plain"),
    "illume": Variant(recipe="illume"),
    "illume-strength-1": Variant({"model.reversal.strength": 1.0}, "illume"),
    "illume-0-safm": Variant(_attention(False, False), "illume"),
    "illume-1-safm": Variant(_attention(True, False), "illume"),
    "source-only-stock-heads": Variant(STOCK_HEADS, "plain"),
}
HEADLINE = [ADAPTED, BASELINE, ORACLE, UNTRAINED]
