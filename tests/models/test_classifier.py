import pytest
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config
from PIL import Image

from mmillume.datasets.class_folders import ClassFolders
from mmillume.datasets.paired import pack_labels
from mmillume.errors import UserError
from mmillume.models.batch import Batch
from mmillume.paths import CONFIGS

PIPELINE = [
    dict(type="LoadImageFromFile", color_type="unchanged"),
    dict(type="PrepareImage", short_side=64),
    dict(type="PackDetInputs"),
]


@pytest.fixture
def model():
    config = Config.fromfile(CONFIGS / "_base_/paper/classifier.py").model
    config.update(classes=("red", "blue"), pretrained_weights=None, channels=64)
    config.backbone.update(depth=18, base_channels=8, frozen_stages=-1)
    for block, channels in zip(config.neck.blocks, (8, 16)):
        block.channels = channels
    return MODELS.build(config).eval()


@pytest.fixture
def folders(tmp_path):
    for file in ("images/blue/1.png", "images/blue/2.png", "Red/1.png"):
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32)).save(tmp_path / file)
    return tmp_path


def test_labels_follow_the_configs_order_not_the_alphabet(folders):
    dataset = ClassFolders(str(folders), ("red", "blue"), PIPELINE)
    labels = [dataset[i]["data_samples"].gt_instances.labels.tolist() for i in range(3)]
    assert labels == [[0], [1], [1]]


def test_unknown_folders_and_loose_images_are_errors(folders):
    with pytest.raises(UserError, match="unknown class 'Red'"):
        ClassFolders(str(folders), ("blue",), PIPELINE)
    assert len(ClassFolders(str(folders), ("blue",), PIPELINE, drop_others=True)) == 2
    Image.new("RGB", (8, 8)).save(folders / "loose.png")
    with pytest.raises(UserError, match=r"loose\.png is in no class's folder"):
        ClassFolders(str(folders), ("red", "blue"), PIPELINE)


def test_class_loss_is_the_sources_alone_and_domain_losses_are_reversed(model, folders):
    dataset = ClassFolders(str(folders), model.classes, PIPELINE)
    truth = pack_labels([dataset[i]["data_samples"] for i in range(2)])
    images = torch.randn(4, 3, 64, 64, requires_grad=True)
    batch = Batch(images, torch.full((4, 2), 64), truth, torch.tensor(1.0))
    losses = model.batch_loss(batch)

    # A new SAFM block is an identity, so this is a plain ResNet.
    logits = model.head(model.bottleneck(model.backbone(images[:2])[0].mean(dim=(2, 3))))
    torch.testing.assert_close(losses["loss_cls"], F.cross_entropy(logits, torch.tensor([0, 1])))

    reversed_ = model.reversal
    model.reversal = reversed_._replace(strength=-reversed_.strength)
    plain = model.batch_loss(batch)
    for name in ("loss_pixel1", "loss_pixel2", "loss_instance"):
        first, second = (
            torch.autograd.grad(result[name], images, retain_graph=True)[0]
            for result in (losses, plain)
        )
        assert first[2:].abs().max() > 0
        torch.testing.assert_close(first, -second, atol=0, rtol=1e-5)


def test_a_prediction_does_not_depend_on_the_rest_of_the_batch(model):
    images = [torch.randint(256, (3, *size)) for size in [(40, 64), (96, 50), (40, 64)]]

    def scores(inputs):
        samples = [DetDataSample(metainfo=dict(img_shape=image.shape[1:])) for image in inputs]
        found = model.test_step(dict(inputs=inputs, data_samples=samples))
        assert all(sample.pred_label == sample.pred_score.argmax() for sample in found)
        return torch.stack([sample.pred_score for sample in found])

    torch.testing.assert_close(scores(images), torch.cat([scores([image]) for image in images]))
