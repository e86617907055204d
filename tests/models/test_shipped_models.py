import pytest
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.dataset import pseudo_collate

from mmillume.paths import CONFIGS

# Each keeps its layout, with fewer boxes and, where it costs seconds, a narrower or shallower net.
LIGHTER = {
    "r18": {},
    "r50-fpn": {},
    "r101-c4": {"backbone.depth": 50},
    "vgg16": {"roi_head.bbox_head.fc_out_channels": 64},
}


@pytest.mark.parametrize("name", LIGHTER)
def test_learns_and_detects_on_the_batched_heads(name, make_items):
    config = Config(Config.fromfile(CONFIGS / f"_base_/models/{name}.py").model)
    few = {"train_cfg.rcnn.sampler.num": 8, "test_cfg.rpn.max_per_img": 4}
    config.merge_from_dict({"instance_alignment.proposals": 2, **few, **LIGHTER[name]})
    model = MODELS.build({**config, "classes": ("red", "blue")}).train()
    assert model.head_problem() is None
    data = pseudo_collate(make_items([(64, 96), (60, 60)]))
    total, _ = model.parse_losses(model(**model.data_preprocessor(data, True), mode="loss"))
    total.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    found = model.eval().test_step(pseudo_collate(make_items([(64, 96)])))
    assert len(found[0].pred_instances) > 0
