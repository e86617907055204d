"""ImageNet weights, by name from Hugging Face or from a file, loaded strictly."""

from collections.abc import Iterable
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from mmillume.errors import UserError


def read_weights(source: str, key: str = "model.pretrained_weights") -> dict[str, Tensor]:
    """Read a ``.safetensors`` or torch file, or download a model such as ``timm/vgg16.tv_in1k``.

    ``key`` is the setting that messages name.
    """
    path = Path(source).expanduser()
    if path.is_file():
        try:
            if path.suffix == ".safetensors":
                return load_file(path)
            weights = torch.load(path, map_location="cpu", weights_only=True)
            return weights.get("state_dict", weights)
        except Exception as error:  # both readers fail in many ways on a file that is not theirs
            raise UserError(
                f"{key}: {source} is damaged, or holds more than tensors. Fetch it again."
            ) from error
    if path.suffix in (".safetensors", ".pth", ".pt", ".bin"):
        raise UserError(f"{key}: there is no file {source}.")
    try:
        return load_file(hf_hub_download(source, "model.safetensors"))
    except Exception as error:  # the hub's errors have no common base across its releases
        raise UserError(
            f"Could not download {source} from Hugging Face ({error}). Fetch its "
            f"model.safetensors elsewhere, and set {key} to that file."
        ) from error


def load_pretrained(parts: Iterable[nn.Module], source: str) -> None:
    """Fill each of ``parts`` from ``source``. A key that is missing or does not fit is an error.

    A part loads whole, under its own key names, unless it has ``imagenet_names``: a map from those
    of its layers that are pretrained to their possible names in the file. A part that
    needs a second file reads it in ``load_own_weights``.
    """
    weights, used = read_weights(source), set()
    for part in parts:
        if load_own := getattr(part, "load_own_weights", None):
            load_own()
        names = getattr(part, "imagenet_names", None)
        for key, tensor in part.state_dict().items():
            layer, _, kind = key.rpartition(".")
            options = [layer] if names is None else names.get(layer)
            if options is None or kind == "num_batches_tracked":
                continue
            found = next((f"{o}.{kind}" for o in options if f"{o}.{kind}" in weights), None)
            if found is None:
                raise UserError(f"{source} has no {options[0]}.{kind}: is it for another network?")
            # timm stores VGG's fc6 and fc7 as convolutions.
            value = weights[found].flatten(1) if tensor.dim() == 2 else weights[found]
            if value.shape != tensor.shape:
                raise UserError(
                    f"{found} in {source} has the shape {tuple(value.shape)}, but the model's "
                    f"{key} has {tuple(tensor.shape)}."
                )
            tensor.copy_(value)
            used.add(found)
    # A deeper network has every key of a shallower one, and more convolutions in the same stages.
    stages = {key.split(".")[0] for key in used}
    for key, value in weights.items():
        if key not in used and key.split(".")[0] in stages and value.dim() == 4:
            raise UserError(f"{source} is for a deeper network: the model has no place for {key}.")
