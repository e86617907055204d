import pytest

from mmillume.errors import UserError
from mmillume.inference.predictor import deployed_pipeline


@pytest.mark.parametrize(("ann_file", "side"), [(None, 300), ("val.json", 800)])
def test_the_test_size_counts_only_where_it_was_scored(ann_file, side, tiny_config):
    config = tiny_config({"test_dataloader.dataset.ann_file": ann_file})
    config.test_dataloader.dataset.pipeline[1].update(short_side=800, intensity_range=(0, 9))
    target = config.train_dataloader.dataset.target.pipeline
    target[1].update(short_side=300, intensity_range=(0, 4095))
    target.insert(2, dict(type="RandomFlip", prob=0.5))
    _, prepare, pack = deployed_pipeline(config)
    assert (prepare["short_side"], prepare["intensity_range"]) == (side, (0, 4095))
    assert pack["type"] == "PackDetInputs"


def test_another_way_of_loading_is_refused(tiny_config):
    config = tiny_config()
    config.test_dataloader.dataset.pipeline[1] = dict(type="Resize", scale=(64, 64))
    with pytest.raises(UserError, match="PrepareImage"):
        deployed_pipeline(config)
