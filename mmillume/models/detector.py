"""The domain-adaptive two-stage detector."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmdet.models.detectors import TwoStageDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.logging import MessageHub
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmillume.datasets.paired import TARGET, pack_labels
from mmillume.errors import UserError
from mmillume.models.adaptive import AdaptiveModel
from mmillume.models.batch import Batch, image_sizes, to_instances
from mmillume.models.heads import roi_stage, rpn_stage, stock_reason
from mmillume.models.heads.common import classifier_of, plain_nms
from mmillume.ops.boxes import Boxes
from mmillume.ops.graphs import GraphCache

PSEUDO = "pseudo_"  # the prefix of the losses on a teacher's labels


@MODELS.register_module()
class UDADetector(AdaptiveModel, TwoStageDetector):
    """Faster R-CNN that learns boxes from source images and aligns them with target images.

    ``classes`` sizes the box head. ``neck`` is a ``SAFMNeck``. ``adaptation`` holds the arguments
    of ``AdaptiveModel.set_up``, and the others are ``TwoStageDetector``'s.
    """

    def __init__(
        self,
        classes: Sequence[str],
        backbone: dict,
        neck: dict,
        rpn_head: dict,
        roi_head: dict,
        test_cfg: dict,
        train_cfg: dict | None = None,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
        **adaptation: Any,
    ) -> None:
        if not classes or isinstance(classes, str):
            raise UserError("Set model.classes to the class names, for example ('car', 'person').")
        roi_head = copy.deepcopy(roi_head)
        heads = roi_head["bbox_head"]
        for head in heads if isinstance(heads, list) else [heads]:
            if head.setdefault("num_classes", len(classes)) != len(classes):
                raise UserError(
                    f"The box head has num_classes={head['num_classes']}, but there are "
                    f"{len(classes)} classes. Leave num_classes out; model.classes sets it."
                )
        super().__init__(
            backbone=backbone,
            neck=neck,
            rpn_head=rpn_head,
            roi_head=roi_head,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
            data_preprocessor=data_preprocessor,
            init_cfg=init_cfg,
        )
        if train_cfg and not plain_nms(train_cfg.get("rpn_proposal")):
            self.rpn_head.unsupported = "train_cfg.rpn_proposal has no ordinary NMS"
        self.set_up(classes, classifier_of(self.roi_head).in_features, **adaptation)
        self.rpn_head.bitmask_nms = self.speed.bitmask_nms

    def batch_loss(self, batch: Batch) -> dict[str, Tensor]:
        """Detection losses on the labelled images, and domain losses on all of them."""
        truths = [batch.truth] if batch.pseudo is None else [batch.truth, batch.pseudo]
        levels, verdicts = self.features(
            batch.images, batch.sizes, self.reversal.at(batch.progress)
        )
        rpn_losses, proposals = rpn_stage(self.rpn_head).loss_and_propose(
            levels, batch.sizes, truths, self.train_cfg.get("rpn_proposal", self.test_cfg.rpn)
        )
        # The same label-free choice in both domains, or objects would be aligned with background.
        top = proposals.first(self.aligned_proposals)
        roi_losses, instances = roi_stage(self.roi_head).loss_and_embed(
            levels, batch.sizes, proposals, truths, top if self.aligned_proposals else None
        )
        losses = {
            prefix + name: value
            for prefix, first, second in zip(("", PSEUDO), rpn_losses, roi_losses)
            for name, value in (first | second).items()
        }
        return losses | self.domain_losses(batch, verdicts, instances, top.labels >= 0)

    def detect(self, images: Tensor, sizes: Tensor, fixed_shapes: bool = True) -> Boxes:
        """Detections in pixels of the normalised ``images`` (N, 3, H, W), best first.

        Without ``fixed_shapes``, the box head skips the proposals' padding.
        """
        levels, _ = self.features(images, sizes)
        rpn = rpn_stage(self.rpn_head)
        _, proposals = rpn.loss_and_propose(levels, sizes, [], self.rpn_head.test_cfg)
        if not fixed_shapes:
            proposals = proposals.first(max(1, int((proposals.labels >= 0).sum(dim=1).max())))
        return roi_stage(self.roi_head).detect(levels, sizes, proposals)

    def embed(self, levels: Sequence[Tensor], sizes: Tensor, boxes: Boxes) -> Tensor:
        """The box head's last hidden layer (N, G, C) for ``boxes``, given ``features``' levels."""
        _, hidden = roi_stage(self.roi_head).loss_and_embed(levels, sizes, boxes, [], boxes)
        assert hidden is not None
        return hidden

    def pretrained_parts(self) -> list[nn.Module]:
        heads = [m for m in self.roi_head.modules() if hasattr(m, "imagenet_names")]
        shared = [self.roi_head.shared_head] if self.roi_head.with_shared_head else []
        return [self.backbone, *shared, *heads]

    def head_problem(self) -> str | None:
        return stock_reason(self.rpn_head) or stock_reason(self.roi_head)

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
        # Convolutions see padding, so images that would get more of it than alone run alone.
        # So do all on a CPU, where one image's maps stay in the cache and a batch's do not.
        together = batch_inputs.is_cuda and shapes.count(shapes[0]) == len(shapes)
        step = len(shapes) if together else 1
        sizes = image_sizes(batch_data_samples, batch_inputs.device)
        parts = [
            self.infer(batch_inputs[i : i + step, :, :height, :width], sizes[i : i + step])
            for i, (height, width) in list(enumerate(shapes))[::step]
        ]
        results: list[InstanceData] = [found for part in parts for found in to_instances(part)]
        if rescale:
            factors = torch.tensor([[*sample.scale_factor] * 2 for sample in batch_data_samples])
            for found, factor in zip(results, factors.float().to(batch_inputs.device)):
                found.bboxes.div_(factor)
        return self.add_pred_to_datasample(batch_data_samples, results)

    @torch.no_grad()
    def infer(self, images: Tensor, sizes: Tensor) -> Boxes:
        """``detect`` at the speed that the device allows."""
        with self.speed.inference(images.device):
            if self.training or self.graph_problem():
                return self.detect(images, sizes, fixed_shapes=False)
            settings = repr((self.rpn_head.test_cfg, self.roi_head.test_cfg))
            found = self.graphs.run(self.detect, [images, sizes], settings)
        return Boxes(*(field.clone() for field in found))

    def _apply(self, function: Callable, *args: Any, **kwargs: Any) -> "UDADetector":
        self.graphs = GraphCache()  # moving the weights leaves old graphs pointing at nothing
        return super()._apply(function, *args, **kwargs)
