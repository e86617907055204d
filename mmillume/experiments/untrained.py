"""Scoring a config's COCO labeller by itself, with no training at all."""

import torch
from mmdet.registry import DATASETS, METRICS
from mmengine import Config, DefaultScope

from mmillume.models.batch import to_instances
from mmillume.models.speed import Speed
from mmillume.recipe.frozen import IMAGENET
from mmillume.recipe.labeller import CocoDetector


def score_labeller(config: Config) -> dict[str, float]:
    """The scores of ``config.labeller`` on the config's validation set."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        dataset = DATASETS.build(config.val_dataloader.dataset)
        metric = METRICS.build(config.val_evaluator)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    detector = CocoDetector(config.model.classes, Speed(), device, **config.labeller)
    mean, std = torch.tensor(IMAGENET, device=device).view(2, 3, 1, 1)
    metric.dataset_meta = dataset.metainfo
    for index in range(len(dataset)):
        item = dataset[index]
        image, sample = item["inputs"].to(device).flip(0), item["data_samples"]
        found = detector(((image - mean) / std)[None], torch.tensor([image.shape[1:]]).to(device))
        sample.pred_instances = to_instances(found)[0].cpu()
        sample.pred_instances.bboxes /= torch.tensor(sample.scale_factor * 2)
        metric.process(None, [sample.to_dict()])
    return metric.evaluate(len(dataset))
