"""What ``new_config`` derives for the default model, and for large frames."""

import pytest
from mmengine import Config
from PIL import Image

from mmillume.configure import frames
from mmillume.configure.new_config import make_config
from mmillume.configure.options import Options


@pytest.fixture
def derive(write_scene, tmp_path):
    def run(objects, size=(320, 256), target_size=None, more=None, **options):
        labels, images = write_scene({"a.jpg": (size, objects)} | (more or {}), "coco")
        (tmp_path / "target").mkdir()
        Image.new("RGB", target_size or size).save(tmp_path / "target/t.jpg")
        text, lines = make_config(Options(labels, tmp_path / "target", images, **options))
        config = Config.fromstring(text, ".py")
        paired = config.train_dataloader.dataset
        return config, paired.source.pipeline[1], paired.target.pipeline[1], "\n".join(lines)

    return run


def squares(side, *names):
    return [(name, (4 * n, 0, 4 * n + side, side)) for n, name in enumerate(names)]


@pytest.mark.parametrize("side, sides", [(11, (384, 480)), (40, (256, 320))])
def test_small_images_are_enlarged_only_for_small_objects(derive, side, sides):
    _, prepare, *_ = derive(squares(side, "a"))
    assert (prepare.short_side, prepare.long_side, prepare.enlarge) == (*sides, side == 11)


def test_a_partner_joins_where_coco_has_most_of_the_objects(derive):
    config, *_, said = derive(squares(40, "Cars", "Cars", "kite string"))
    assert config.model.partner.classes == [("Cars", "car")] and "COCO has Cars" in said


def test_and_not_elsewhere(derive):
    assert "partner" not in derive(squares(40, "car", "cell", "cell"))[0].model


def test_one_crowded_image_raises_no_limit(derive):
    crowd = [("a", (n % 50 * 6, n // 50 * 6, n % 50 * 6 + 9, n // 50 * 6 + 9)) for n in range(2000)]
    ordinary = {f"{n}.jpg": ((320, 256), squares(20, "a")) for n in range(100)}
    model = derive(crowd, more=ordinary)[0].model
    assert (model.train_cfg.rpn_proposal.max_per_img, model.test_cfg.rcnn.max_per_img) == (300, 100)


@pytest.mark.parametrize("zoom, tile, words", [(1, 1, "a wider view"), (7, None, "a like scene")])
def test_a_far_larger_target_keeps_its_objects_at_the_sources_size(
    derive, monkeypatch, zoom, tile, words
):
    monkeypatch.setattr(frames, "measure_zoom", lambda *arguments: zoom)
    _, source, target, said = derive(squares(40, "a"), target_size=(2240, 1792))
    assert (source.get("tile"), target.get("tile")) == (None, tile) and words in said
    assert (target.short_side, target.long_side) == (256, 320)


def test_a_source_whose_objects_would_vanish_is_cut_up(derive):
    _, source, target, _ = derive(squares(30, "a"), size=(4000, 3000))
    assert source.tile == target.tile and 30 * source.tile >= 16
