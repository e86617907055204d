import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch.testing import assert_close

from mmillume.errors import UserError
from mmillume.models import pretrained
from mmillume.models.pretrained import load_pretrained
from mmillume.models.vgg import VGG16, VGGBBoxHead

RESNET18 = dict(
    backbone=dict(base_channels=64, stem_channels=64),
    neck=dict(blocks=[]),
    rpn_head=dict(in_channels=256),
)


def saved(folder, weights, name="weights.pth"):
    (save_file if name.endswith("safetensors") else torch.save)(weights, folder / name)
    return str(folder / name)


@pytest.fixture
def backbone(tiny_model):
    return tiny_model().backbone


def test_a_resnet_and_its_shared_head_equal_torchvisions(tiny_model, tmp_path):
    reference = torchvision.models.resnet18().eval()
    for name, value in reference.state_dict().items():
        if "running" in name:
            value.uniform_(0.5, 1)
    model = tiny_model(
        pretrained_weights=saved(tmp_path, reference.state_dict(), "model.safetensors"),
        roi_head=dict(shared_head=dict(type="ResLayer", depth=18)),
        **RESNET18,
    ).eval()
    images = torch.randn(1, 3, 32, 32)
    expected = torch.nn.Sequential(*list(reference.children())[:-2])(images)
    actual = model.roi_head.shared_head.layer4(model.backbone(images)[0])
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("library", ["torchvision", "timm"])
def test_vgg_with_fc6_and_fc7_equals_torchvisions(library, tmp_path):
    trunk = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])[:-1]
    fc6, fc7 = torch.nn.Conv2d(512, 8, 2), torch.nn.Conv2d(8, 8, 1)
    for parameter in trunk.parameters():  # or the input would fade away
        parameter.data *= 2.5
    weights = trunk.state_dict(prefix="features.")
    if library == "timm":
        weights |= fc6.state_dict(prefix="pre_logits.fc1.") | fc7.state_dict(
            prefix="pre_logits.fc2."
        )
    else:
        dense = fc6.state_dict(prefix="classifier.0.") | fc7.state_dict(prefix="classifier.3.")
        weights |= {k: v.flatten(1) if v.dim() == 4 else v for k, v in dense.items()}
    net, head = VGG16(), VGGBBoxHead(8, in_channels=512, roi_feat_size=2, num_classes=2).eval()
    load_pretrained([net, head], saved(tmp_path, weights))
    images = torch.randn(1, 3, 32, 32)
    hidden = fc7(fc6(trunk(images)).relu()).relu().flatten(1)
    assert_close(net(images)[0], trunk(images))
    assert_close(head(net(images)[0])[0], head.fc_cls(hidden))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("layer2.0.bn1.running_var", None, r"has no layer2\.0\.bn1\.running_var"),
        ("conv1.weight", torch.zeros(1, 3, 7, 7), r"conv1\.weight .* has the shape \(1, 3, 7, 7\)"),
        ("layer1.2.conv1.weight", torch.zeros(16, 16, 3, 3), "deeper network"),
    ],
)
def test_a_key_that_fails_to_load_is_an_error(backbone, tmp_path, key, value, message):
    weights = {k: v for k, v in (backbone.state_dict() | {key: value}).items() if v is not None}
    with pytest.raises(UserError, match=message):
        load_pretrained([backbone], saved(tmp_path, weights))


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
@pytest.mark.parametrize("content", [None, b"", b"<html>Not found</html>"])
def test_an_absent_or_damaged_file_is_named(backbone, tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=name):
        load_pretrained([backbone], str(tmp_path / name))


def test_a_name_is_fetched_from_the_hub(backbone, tmp_path, monkeypatch):
    weights = {key: (value + 1).contiguous() for key, value in backbone.state_dict().items()}
    files = {("timm/tiny", "model.safetensors"): saved(tmp_path, weights, "model.safetensors")}
    monkeypatch.setattr(pretrained, "hf_hub_download", lambda *name: files[name])
    load_pretrained([backbone], "timm/tiny")
    assert torch.equal(backbone.conv1.weight, weights["conv1.weight"])
    with pytest.raises(UserError, match=r"timm/absent.*model\.pretrained_weights"):
        load_pretrained([backbone], "timm/absent")
