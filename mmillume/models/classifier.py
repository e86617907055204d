"""ILLUME for image classification."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models.adaptive import AdaptiveModel
from mmillume.models.alignment import Verdict
from mmillume.models.batch import Batch, image_sizes
from mmillume.ops.boxes import valid_pixels


@MODELS.register_module()
class UDAClassifier(AdaptiveModel):
    """A backbone with SAFM blocks, average pooling, one hidden layer and a linear classifier.

    The instance discriminator reads the hidden layer, as it does in the detector's box head.
    ``channels`` is the width of the backbone's last output. ``adaptation`` holds the arguments of
    ``AdaptiveModel.set_up``. An image's label is that of its first box; see ``ClassFolders``.
    """

    def __init__(
        self,
        classes: Sequence[str],
        backbone: dict,
        neck: dict,
        channels: int,
        hidden: int = 256,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
        **adaptation: Any,
    ) -> None:
        if not classes or isinstance(classes, str):
            raise UserError("Set model.classes to the names of the source's folders.")
        super().__init__(data_preprocessor, init_cfg)
        self.backbone = MODELS.build(backbone)
        self.neck = MODELS.build(neck)
        self.bottleneck = nn.Sequential(nn.Linear(channels, hidden), nn.ReLU())
        self.head = nn.Linear(hidden, len(classes))
        self.set_up(classes, hidden, **adaptation)

    def class_layers(self, count: int) -> nn.Module:
        return nn.ModuleDict({"head": nn.Linear(self.head.in_features, count)})

    def embed_images(
        self, images: Tensor, sizes: Tensor, strength: Tensor | None = None
    ) -> tuple[Tensor, list[Verdict]]:
        """The hidden layer (N, C), pooled over unpadded pixels only, and the neck's verdicts."""
        levels, verdicts = self.features(images, sizes, strength)
        last = levels[-1]
        valid = valid_pixels(sizes, last.shape[2:], round(images.shape[-1] / last.shape[-1]))
        weights = valid / valid.sum(dim=(1, 2), keepdim=True)
        return self.bottleneck((last * weights[:, None]).sum(dim=(2, 3))), verdicts

    def batch_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Cross-entropy on the source images, and domain losses on all of them."""
        strength = self.reversal.at(batch.progress)
        hidden, verdicts = self.embed_images(batch.images, batch.sizes, strength)
        logits = self.head(hidden[: batch.num_source]).float()
        labels = batch.truth.labels[:, 0].clamp(min=-1)  # negative if a crop has lost the box
        count = (labels >= 0).sum().clamp(min=1)
        losses = {
            "loss_cls": F.cross_entropy(logits, labels, ignore_index=-1, reduction="sum") / count,
            "acc": 100 * (logits.argmax(dim=1) == labels).sum() / count,
        }
        instances = hidden[:, None]
        valid = torch.ones_like(instances[..., 0], dtype=torch.bool)
        return losses | self.domain_losses(batch, verdicts, instances, valid)

    @torch.no_grad()
    def predict(self, images: Tensor, samples: list[DetDataSample]) -> list[DetDataSample]:
        """Add ``pred_score`` (classes,) and ``pred_label`` to each sample."""
        sizes = image_sizes(samples, images.device)
        scores = images.new_empty(len(images), len(self.classes))
        # Convolutions see padding, so each size runs apart, without any.
        for size in sizes.unique(dim=0):
            alike = (sizes == size).all(dim=1)
            hidden, _ = self.embed_images(images[alike, :, : size[0], : size[1]], sizes[alike])
            scores[alike] = self.head(hidden).softmax(dim=1)
        for sample, score in zip(samples, scores):
            sample.pred_score, sample.pred_label = score, score.argmax()
        return samples

    def forward(self, inputs: Tensor, data_samples: list[DetDataSample], mode: str) -> Any:
        """MMEngine's entry point, for ``mode="predict"``. ``UDARunner`` calls ``batch_loss``."""
        if mode != "predict":
            raise UserError("UDAClassifier trains only with runner_type='UDARunner'.")
        return self.predict(inputs, data_samples)
