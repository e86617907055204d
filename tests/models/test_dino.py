import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from mmillume.errors import UserError
from mmillume.models.dino import Dino


def torchs_layer(weights, prefix):
    """The same layer as torch's own module, with the layer scales folded into its outputs."""
    layer = nn.TransformerEncoderLayer(128, 2, 512, 0, "gelu", 1e-6, True, norm_first=True)
    own = {name.removeprefix(prefix): value for name, value in weights.items()}
    state = {}
    for kind in ("weight", "bias"):
        parts = [own[f"attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
        state[f"self_attn.in_proj_{kind}"] = torch.cat(parts)
        for new, old in dict(norm1="norm1", norm2="norm2", linear1="mlp.fc1").items():
            state[f"{new}.{kind}"] = own[f"{old}.{kind}"]
        outputs = [("self_attn.out_proj", "attention.output.dense"), ("linear2", "mlp.fc2")]
        for number, (new, old) in enumerate(outputs, 1):
            scale = own[f"layer_scale{number}.lambda1"]
            state[f"{new}.{kind}"] = scale.diag() @ own[f"{old}.{kind}"]
    layer.load_state_dict(state)
    return layer


def test_equals_torchs_transformer(tiny_dino):
    weights, images = torch.load(tiny_dino, weights_only=True), torch.randn(2, 3, 64, 64)
    patches = F.unfold(F.interpolate(images, 56, mode="bilinear"), 14, stride=14).transpose(1, 2)
    name = "embeddings.patch_embeddings.projection"
    patches = F.linear(patches, weights[f"{name}.weight"].flatten(1), weights[f"{name}.bias"])
    tokens = torch.cat([weights["embeddings.cls_token"].expand(2, 1, -1), patches], dim=1)
    tokens = tokens + weights["embeddings.position_embeddings"]
    for index in range(2):
        tokens = torchs_layer(weights, f"encoder.layer.{index}.")(tokens)
    tokens = F.layer_norm(tokens, [128], weights["layernorm.weight"], weights["layernorm.bias"])
    expected = tokens[:, 1:].view(2, 4, 4, 128).permute(0, 3, 1, 2)
    assert_close(Dino.pretrained(tiny_dino, "key")(images, [4, 4]), expected, atol=1e-4, rtol=1e-4)


def test_equals_timms_own_forward_pass_from_a_file_in_its_layout(tiny_dino, tmp_path):
    vit, images = Dino.pretrained(tiny_dino, "key").vit, torch.randn(1, 3, 56, 56)
    torch.save(vit.state_dict(), tmp_path / "timm.pth")
    found = Dino.pretrained(str(tmp_path / "timm.pth"), "key")(images, [4, 4])
    assert_close(found.flatten(2).mT, vit.forward_features(images)[:, 1:], atol=1e-4, rtol=1e-4)


def test_weights_of_another_size_are_refused(tiny_dino):
    with pytest.raises(UserError, match=r"key: .* not a DINOv2 of width 64 and depth 2"):
        Dino(64, 2, 4).load(tiny_dino, "key")
