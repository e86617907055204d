"""What every adaptable detector gives the recipe, inference, analysis and MMDetection's tools."""

import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.logging import MessageHub
from mmengine.structures import InstanceData
from torch import Tensor

from mmillume.datasets.paired import TARGET, pack_labels
from mmillume.evaluation.tiles import detect_in_tiles
from mmillume.models.adaptive import AdaptiveModel
from mmillume.models.batch import Batch, image_sizes, to_instances
from mmillume.ops.boxes import Boxes

PSEUDO = "pseudo_"  # the prefix of the losses on a teacher's labels
_BOX_LOSS = re.compile(r"loss_(\w+_)?(bbox|iou|dfl|l1|reg|loc|xy|wh|offset|pts|grid)")


def is_box_loss(name: str) -> bool:
    """Whether the loss of this name teaches coordinates, not classes or objectness."""
    return bool(_BOX_LOSS.search(name))


class AdaptiveDetector(AdaptiveModel, BaseDetector):
    """A subclass implements the properties, ``head_losses``, ``detect`` and ``embed``.

    Images are normalised and padded (N, 3, H, W), ``sizes`` (N, 2) are their unpadded heights and
    widths, and boxes are in their pixels.
    """

    @property
    def finest_stride(self) -> int:
        """The pixels to a cell of the finest feature level."""
        raise NotImplementedError

    @property
    def smallest_anchor(self) -> float:
        """The side of the smallest anchor in pixels, or 0 if the model has no anchors."""
        raise NotImplementedError

    @property
    def test_settings(self) -> dict:
        """The part of ``test_cfg`` that selects the final detections."""
        raise NotImplementedError

    @property
    def softmax_scores(self) -> bool:
        """Whether classes compete with the background, so that a score of 0.5 is an even chance."""
        raise NotImplementedError

    @property
    def nms_iou(self) -> float:
        """The overlap from which two detections of a class are one, even if no NMS is run."""
        return (self.test_settings.get("nms") or {}).get("iou_threshold", 0.7)

    @property
    def score_threshold(self) -> float:
        """The least score of a detection."""
        return self.test_settings.get("score_thr", 0.0)

    def head_losses(
        self, levels: Sequence[Tensor], batch: Batch, truths: Sequence[Boxes], aligned: int
    ) -> tuple[list[dict[str, Tensor]], Tensor | None, Tensor | None]:
        """The losses for each of ``truths``, which label consecutive images from the first on.

        With ``aligned``, also the features (N, K, C) of up to that many of each image's best boxes,
        and which of them (N, K) exist. They are chosen without labels in both domains, or objects
        would be aligned with background.
        """
        raise NotImplementedError

    def detect(self, images: Tensor, sizes: Tensor, fixed_shapes: bool = True) -> Boxes:
        """Detections, best first. Without ``fixed_shapes``, no work is spent on padding."""
        raise NotImplementedError

    def embed(self, levels: Sequence[Tensor], sizes: Tensor, boxes: Boxes) -> Tensor:
        """The features (N, G, C) of ``boxes``, given ``features``' levels."""
        raise NotImplementedError

    def batch_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Detection losses on the labelled images, and domain losses on all of them."""
        truths = [batch.truth] if batch.pseudo is None else [batch.truth, batch.pseudo]
        aligning = self.aligns_in(batch)
        strength = self.reversal.at(batch.progress) if aligning else None
        levels, verdicts = self.features(batch.images, batch.sizes, strength)
        sets, instances, valid = self.head_losses(
            levels, batch, truths, self.aligned_proposals * aligning
        )
        losses = {
            prefix + name: value
            for prefix, named in zip(("", PSEUDO), sets)
            for name, value in named.items()
        }
        return losses | self.domain_losses(batch, verdicts, instances, valid)

    @torch.no_grad()
    def infer(self, images: Tensor, sizes: Tensor) -> Boxes:
        """``detect`` at the speed that the device allows."""
        with self.speed.inference(images.device):
            return self.detect(images, sizes, fixed_shapes=False)

    # MMDetection's interface.

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """The feature levels of images that have no padding."""
        sizes = torch.tensor(batch_inputs.shape[2:], device=batch_inputs.device)
        return self.features(batch_inputs, sizes.expand(len(batch_inputs), 2))[0]

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict:
        """``batch_loss`` for samples; those whose ``domain`` is "target" are unlabelled."""
        in_target = [sample.get("domain") == TARGET for sample in batch_data_samples]
        order = sorted(range(len(in_target)), key=in_target.__getitem__)
        samples = [batch_data_samples[index] for index in order]
        hub = MessageHub.get_current_instance()
        progress = hub.get_info("iter", 1) / hub.get_info("max_iters", 1)
        return self.batch_loss(
            Batch(
                batch_inputs[order],
                image_sizes(samples, batch_inputs.device),
                pack_labels(samples[: in_target.count(False)]),
                batch_inputs.new_tensor(progress),
            )
        )

    @torch.no_grad()
    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        """Add ``pred_instances`` to each sample; they do not depend on the rest of the batch."""
        divisor = self.data_preprocessor.pad_size_divisor
        shapes = [[n + -n % divisor for n in sample.img_shape[:2]] for sample in batch_data_samples]
        tiled = any(sample.get("window") for sample in batch_data_samples)
        # Convolutions see padding, so images that would get more of it than alone run alone.
        # So do all on a CPU, where one image's maps stay in the cache and a batch's do not.
        if batch_inputs.is_cuda and not tiled and shapes.count(shapes[0]) == len(shapes):
            sizes = image_sizes(batch_data_samples, batch_inputs.device)
            results = to_instances(
                self.infer(batch_inputs[..., : shapes[0][0], : shapes[0][1]], sizes)
            )
        else:
            results = list(map(self._predict_frame, batch_inputs, batch_data_samples))
        if rescale:
            factors = torch.tensor([[*sample.scale_factor] * 2 for sample in batch_data_samples])
            for found, factor in zip(results, factors.float().to(batch_inputs.device)):
                found.bboxes.div_(factor)
        return self.add_pred_to_datasample(batch_data_samples, results)

    def _predict_frame(self, padded: Tensor, sample: DetDataSample) -> InstanceData:
        """The detections in one image (3, H, W), window by window if the sample asks for that."""
        height, width = sample.img_shape[:2]
        settings = self.data_preprocessor

        def look(rows: slice, columns: slice) -> InstanceData:
            crop = padded[None, :, rows, columns]
            sizes = torch.tensor([crop.shape[2:]], device=crop.device)
            below, beside = (-side % settings.pad_size_divisor for side in crop.shape[2:])
            crop = F.pad(crop, (0, beside, 0, below), value=settings.pad_value)
            return to_instances(self.infer(crop, sizes))[0]

        def arrays(rows: slice, columns: slice) -> Sequence[Any]:
            found = look(rows, columns).cpu().numpy()
            return found.bboxes, found.labels, found.scores

        if not (window := sample.get("window")):
            return look(slice(height), slice(width))
        fields = map(torch.from_numpy, detect_in_tiles(arrays, (width, height), window))
        return InstanceData(**dict(zip(("bboxes", "labels", "scores"), fields))).to(padded.device)
