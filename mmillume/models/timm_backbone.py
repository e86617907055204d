"""Any of timm's backbones, without MMPreTrain."""

from typing import Any

from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor

from mmillume.models.layouts import LAYOUTS


@MODELS.register_module()
class TimmBackbone(BaseModule):
    """Stands in for ``mmpretrain.TIMMBackbone``, with the same state dict.

    ``options`` go to ``timm.create_model``. Weights are fetched in ``init_weights``, so loading a
    checkpoint needs no network.
    """

    def __init__(
        self, model_name: str, pretrained: bool = False, init_cfg: Any = None, **options: Any
    ) -> None:
        super().__init__(init_cfg)
        self.pretrained = pretrained
        self.options = {"features_only": True, **options, "model_name": model_name}
        self.timm_model = self._create(pretrained=False)

    def _create(self, pretrained: bool) -> Any:
        import timm  # here, as it takes a second

        return timm.create_model(pretrained=pretrained, **self.options)

    def init_weights(self) -> None:
        if self.pretrained:
            self.timm_model.load_state_dict(self._create(pretrained=True).state_dict())
        if self.init_cfg:
            super().init_weights()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        layout = LAYOUTS["NHWC" if getattr(self.timm_model, "output_fmt", "") == "NHWC" else "NCHW"]
        return tuple(layout.to_map(level, ()) for level in self.timm_model(images))
