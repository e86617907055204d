import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from mmillume.models.batch import Batch
from mmillume.ops.boxes import EMPTY, IGNORED, UNSURE, Boxes, valid_pixels
from mmillume.recipe.augment import Augment, warp

MEAN, STD = torch.full((3, 1, 1), 110.0), torch.full((3, 1, 1), 58.0)


def one_box_each(xyxy, label=1):
    return Boxes(xyxy[:, None].float(), torch.full((len(xyxy), 1), label), torch.ones(len(xyxy), 1))


def painted(count=40):
    """Padded images of -1, each with a box of +1: labelled in one half, pseudo in the other."""
    sizes = torch.randint(48, 81, (count, 2))
    corners = torch.randint(24, (count, 2))
    xyxy = torch.cat([corners, corners + torch.randint(8, 25, (count, 2))], dim=1)
    images = -valid_pixels(sizes, (80, 96))[:, None].repeat(1, 3, 1, 1).float()
    for image, (x1, y1, x2, y2) in zip(images, xyxy.tolist()):
        image[:, y1:y2, x1:x2] = 1
    truth, pseudo = map(one_box_each, xyxy.chunk(2))
    return Batch(images, sizes, truth, torch.tensor(0.5), pseudo)


@pytest.mark.parametrize(
    "settings",
    [dict(flip=1), dict(scale=(0.5, 0.9)), dict(scale=(1.1, 2)), dict(flip=0.5, scale=(0.7, 1.4))],
    ids=["flip", "shrink", "enlarge and crop", "all"],
)
def test_labels_and_pseudo_labels_follow_their_pixels(settings):
    before = painted()
    after = Augment(**settings)(before, MEAN, STD)
    assert not torch.equal(after.pseudo.xyxy, before.pseudo.xyxy)
    boxes = torch.cat([after.truth.xyxy, after.pseudo.xyxy])[:, 0]
    for image, box in zip(after.images[:, 0], boxes):
        rows, columns = (image > 0).nonzero().T
        if len(rows):
            extent = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            assert_close(extent.float(), box, atol=1, rtol=0)
        else:
            assert (box[2:] - box[:2]).min() < 2
    valid = valid_pixels(after.sizes, (80, 96))
    assert not after.images[:, 0][~valid].any()


def test_a_flip_mirrors_the_image_and_not_its_padding():
    batch = painted(4)
    batch = batch._replace(images=batch.images * torch.rand_like(batch.images))
    flipped = Augment(flip=1)(batch, MEAN, STD).images
    for before, after, width in zip(batch.images, flipped, batch.sizes[:, 1]):
        assert_close(after[..., :width], before[..., :width].flip(-1), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("box", "label", "becomes"),
    [
        ([4, 4, 20, 20], 1, 1),
        ([14, 4, 30, 12], 1, UNSURE),
        ([18, 4, 30, 12], 1, EMPTY),
        ([14, 4, 30, 12], IGNORED, IGNORED),
        ([4, 4, 12, 12], EMPTY, EMPTY),
    ],
)
def test_zooming_crops_pixels_and_objects(box, label, becomes):
    images, truth = torch.randn(1, 3, 32, 32), one_box_each(torch.tensor([box]), label)
    batch = Batch(images, torch.tensor([[32, 32]]), truth, torch.tensor(0))
    zoomed = warp(batch, torch.tensor([False]), torch.tensor([[2.0]]), torch.zeros(1, 2))
    expected = F.interpolate(images, scale_factor=2, mode="bilinear")[..., :32, :32]
    assert_close(zoomed.images, expected)
    assert zoomed.truth.labels.item() == becomes


@pytest.mark.parametrize(
    "settings", [dict(restyle=1), dict(colour=0.4), dict(blur=1), dict(mask=0.3)]
)
def test_other_changes_leave_boxes_and_padding_alone(settings):
    before = painted(8)
    after = Augment(**settings)(before, MEAN, STD)
    assert (after.images - before.images).abs().max() > 0.1
    assert_close(
        (after.sizes, after.truth, after.pseudo), (before.sizes, before.truth, before.pseudo)
    )
    assert not after.images[before.images == 0].any()


def test_restyling_gives_the_source_the_targets_colours():
    images = torch.randn(2, 3, 32, 32) * 0.1
    images[1] = images[1] * 2 + torch.tensor([1, 0, -1])[:, None, None]
    batch = Batch(images, torch.full((2, 2), 32), one_box_each(torch.ones(1, 4)), torch.tensor(0))
    source, target = Augment(restyle=1)(batch, MEAN, STD).images
    assert_close(target, images[1])
    assert_close(*(torch.std_mean(x, dim=(1, 2)) for x in (source, target)), atol=0.02, rtol=0)


def test_masking_blanks_a_share_of_whole_blocks():
    truth = one_box_each(torch.ones(1, 4))
    batch = Batch(torch.ones(9, 3, 128, 128), torch.full((9, 2), 128), truth, torch.tensor(0))
    augment = Augment(mask=0.3, mask_chance=1, mask_block=8)
    assert augment(batch, MEAN, STD).images.min() == 1  # not before there is a teacher
    taught = augment(batch._replace(pseudo=one_box_each(torch.ones(8, 4))), MEAN, STD)
    assert taught.masked.tolist() == [False] + [True] * 8 and taught.images[0].min() == 1
    targets = taught.images[1:]
    assert F.avg_pool2d(targets, 8).unique().tolist() == [0, 1]
    assert targets.mean() == pytest.approx(0.7, abs=0.04)
