"""Scoring a config's partner, COCO's DETR, by itself and with no training at all."""

import torch
from mmdet.registry import DATASETS, METRICS, MODELS
from mmengine import Config, DefaultScope
from torch import Tensor

from mmillume.datasets.paired import pack_labels
from mmillume.evaluation.observed import shuffled
from mmillume.models.batch import to_instances
from mmillume.models.partner import SOURCE_IMAGES
from mmillume.ops.boxes import Boxes
from mmillume.recipe.frozen import frozen_features


def score_partner(config: Config) -> dict[str, float]:
    """Its scores on the validation set, with its classes matched on the source as in a run."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with DefaultScope.overwrite_default_scope("mmdet"):
        source = DATASETS.build(config.train_dataloader.dataset.source)
        dataset = DATASETS.build(config.val_dataloader.dataset)
        metric, model = METRICS.build(config.val_evaluator), MODELS.build(config.model).to(device)
    model.partner.load_own_weights()
    frozen_features(model)

    def inputs(item: dict) -> tuple[Tensor, Tensor]:
        sizes = torch.tensor([item["inputs"].shape[1:]], device=device)
        return model.normalise(item["inputs"][None].to(device), sizes), sizes

    for index in shuffled(len(source))[:SOURCE_IMAGES]:
        truth = pack_labels([(item := source[index])["data_samples"]])
        model.partner.learn(*inputs(item), Boxes(*(field.to(device) for field in truth)))
    metric.dataset_meta = dataset.metainfo
    for index in range(len(dataset)):
        sample = (item := dataset[index])["data_samples"]
        sample.pred_instances = to_instances(model.partner(*inputs(item)))[0].cpu()
        sample.pred_instances.bboxes /= torch.tensor(sample.scale_factor * 2)
        metric.process(None, [sample.to_dict()])
    return metric.evaluate(len(dataset))
