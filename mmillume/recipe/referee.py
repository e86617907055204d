"""A frozen foundation model that settles which class a teacher's detection is."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmillume.errors import UserError
from mmillume.models.dino import Dino
from mmillume.ops.boxes import Boxes, class_members, same_object
from mmillume.ops.graphs import shapes_may_vary
from mmillume.ops.roi_align import roi_align
from mmillume.recipe.once import Once

_STRIDE = 16  # images shrink so that a patch covers this many pixels


class Referee(nn.Module):
    """The config's ``referee``.

    A teacher often finds an object in the target but mistakes its class, or spreads its score over
    several so that none becomes a label. DINOv2's features change far less between domains. The
    referee compares them with each class's mean over the source's objects, and moves score between
    the classes that the teacher offers for one object. It adds no box, and no score to an object.

    Args:
        weights: A DINOv2's name on Hugging Face, or its ``model.safetensors``.
        temperature: A class that is this much more similar, in cosine, becomes e times as likely.
    """

    sums: Tensor  # (C, D) the features of each class's source objects

    def __init__(
        self,
        num_classes: int,
        device: torch.device,
        dtype: torch.dtype,
        weights: str = "timm/vit_small_patch14_dinov2.lvd142m",
        temperature: float = 0.1,
    ) -> None:
        super().__init__()
        try:
            dino = Dino.pretrained(weights, "referee.weights")
        except UserError as error:
            raise UserError(f"{error} Or train without a referee: referee = None.") from error
        # As a function, not a module, so that its weights stay out of checkpoints.
        self.dino = dino.requires_grad_(False).to(device, dtype).forward
        self.dtype = dtype
        self.once = Once(self._cells, dino, _STRIDE, dtype) if device.type == "cpu" else None
        self.temperature = temperature
        self.register_buffer("sums", torch.zeros(num_classes, dino.width, device=device))

    def learn(self, images: Tensor, sizes: Tensor, truth: Boxes) -> None:
        """Add the objects of these source images to their classes' means."""
        members = class_members(truth.labels, len(self.sums))
        self.sums.add_(members @ self._describe(images, sizes, truth).flatten(0, 1))

    def forward(self, images: Tensor, sizes: Tensor, found: Boxes) -> Boxes:
        """``found``, with each object's total score shared out anew among its classes."""
        similarity = self._describe(images, sizes, found) @ F.normalize(self.sums, dim=1).T
        # A class with no source object so far is not held back.
        known = self.sums.any(dim=1)
        nearest = torch.where(known, similarity, -1).amax(dim=2, keepdim=True)
        evidence = torch.where(known, (similarity - nearest) / self.temperature, 0).exp()
        # (N, G, G): for the box of each detection, the evidence for the class of each other one.
        labels = found.labels.clamp(min=0)[:, None].expand(-1, found.labels.shape[1], -1)
        offers = (
            same_object(found.xyxy, found.xyxy)
            * torch.where(found.labels >= 0, found.scores, 0)[:, None]
        )
        weighed = offers * evidence.gather(2, labels)
        share = weighed.diagonal(dim1=1, dim2=2) / weighed.sum(dim=2).clamp(min=1e-30)
        return found._replace(scores=share * offers.sum(dim=2).clamp(max=1))

    def _describe(self, images: Tensor, sizes: Tensor, boxes: Boxes) -> Tensor:
        """Unit features (N, G, D) of the boxes' middles, which hold the least background."""
        corners = boxes.xyxy.unflatten(2, (2, 2))
        middles = corners.lerp(corners.mean(dim=2, keepdim=True), 0.5).flatten(2)
        images = F.pad(images, (0, -images.shape[3] % _STRIDE, 0, -images.shape[2] % _STRIDE))
        if self.once is not None and shapes_may_vary(images):
            features = self.once.cells(images, sizes, _STRIDE, _grid(images))
        else:
            features = self._cells(images).permute(0, 3, 1, 2)
        pooled = roi_align(features.float(), middles, _STRIDE, 1, 0)
        return F.normalize(pooled.reshape(*boxes.labels.shape, -1), dim=2)

    def _cells(self, images: Tensor) -> Tensor:
        return self.dino(images.to(self.dtype), _grid(images)).permute(0, 2, 3, 1)


def _grid(images: Tensor) -> list[int]:
    return [length // _STRIDE for length in images.shape[2:]]
