import json

import cv2
import pytest
import torch
from mmdet.registry import MODELS, RUNNERS
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.optim import OptimWrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

import mmillume.plugin  # noqa: F401
from mmillume.engine.optimizer import GuardedOptimWrapper
from mmillume.engine.step import TrainingStep
from mmillume.paths import CONFIGS
from mmillume.recipe.recipe import Recipe

CLASSES = ("red", "blue")

# Laid over the ResNet-18 recipes, this makes a step take milliseconds.
TINY = dict(
    classes=CLASSES,
    pretrained_weights=None,
    speed=dict(bf16=False),
    backbone=dict(base_channels=16, stem_channels=16, frozen_stages=-1, zero_init_residual=False),
    neck=dict(
        blocks=[
            dict(after="layer1", channels=16, loss="least_squares", hidden=(8,), max_keys=32),
            dict(after="layer2", channels=32, hidden=(8,), max_keys=32),
        ]
    ),
    instance_alignment=dict(proposals=4, hidden=(8,)),
    rpn_head=dict(in_channels=64, feat_channels=16, anchor_generator=dict(scales=[1, 2])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=64, roi_layer=dict(output_size=3)),
        bbox_head=dict(in_channels=64, fc_out_channels=32, roi_feat_size=3),
    ),
    train_cfg=dict(
        rpn=dict(sampler=dict(num=32)),
        rpn_proposal=dict(nms_pre=100, max_per_img=24),
        rcnn=dict(sampler=dict(num=16)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=100, max_per_img=24), rcnn=dict(max_per_img=10)),
)

# The same for the default model.
TINY_FUSED = TINY | dict(
    backbone=TINY["backbone"] | dict(dino=dict(width=128, depth=2, side=4), taps=(1, 2)),
    neck=dict(
        blocks=[
            dict(after="inject.0", channels=32, loss="least_squares", hidden=(8,), max_keys=32),
            dict(after="inject.1", channels=64, hidden=(8,), max_keys=32),
        ],
        fpn=dict(in_channels=[32, 64], out_channels=64),
    ),
)


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True)
def seeded_in_mmdet_scope():
    init_default_scope("mmdet")
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMILLUME_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def exact_cudnn():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.fixture(scope="session")
def tiny_config():
    """Make the config of a tiny ILLUME++, given overrides as ``--cfg-options`` takes them."""
    shipped = Config.fromfile(CONFIGS / "recipes/illume-plus_r18.py").to_dict()
    # It starts from random weights, which the rates for a pretrained trunk would hardly move.
    shipped |= Config.fromfile(CONFIGS / "_base_/schedules/short.py").to_dict()
    shipped |= Config.fromfile(CONFIGS / "_base_/recipes/plus.py").to_dict()  # every ingredient
    del shipped["referee"]

    def make(overrides=None):
        config = Config(Config(shipped).to_dict())
        config.merge_from_dict({"model": TINY})
        config.merge_from_dict(overrides or {})
        return config

    return make


@pytest.fixture(scope="session")
def tiny_model(tiny_config):
    """Make a tiny detector, given overrides of ``model``. Its weights are the same each time."""

    def make(**overrides):
        torch.manual_seed(0)
        model = MODELS.build(tiny_config({"model": overrides}).model)
        model.init_weights()
        return model

    return make


@pytest.fixture(scope="session")
def shrink_default():
    """Overrides that make the default's config quick, and need no download."""
    model = {key: value for key, value in TINY_FUSED.items() if key != "classes"}
    return {"model": model, "val_dataloader.num_workers": 0}


@pytest.fixture(scope="session")
def fused_model():
    """Make a tiny model of the default's kind. Its weights are the same each time."""

    def make():
        config = Config.fromfile(CONFIGS / "recipes/illume-plus_small.py")
        config.merge_from_dict({"model": TINY_FUSED})
        torch.manual_seed(0)
        model = MODELS.build(config.model)
        model.init_weights()
        return model

    return make


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    """The file of a DINOv2 with two layers, two heads and random weights."""
    shapes = {
        "embeddings.cls_token": (1, 1, 128),
        "embeddings.position_embeddings": (1, 1 + 4 * 4, 128),
    }
    layers = {"embeddings.patch_embeddings.projection": (128, 3, 14, 14), "layernorm": (128,)}
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        shapes |= {f"{layer}.layer_scale{n}.lambda1": (128,) for n in (1, 2)}
        layers |= {f"{layer}.norm{n}": (128,) for n in (1, 2)}
        layers |= {f"{layer}.mlp.fc1": (512, 128), f"{layer}.mlp.fc2": (128, 512)}
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{layer}.attention.{part}"] = (128, 128)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    generator, path = torch.Generator().manual_seed(0), tmp_path_factory.mktemp("dino") / "w.pth"
    weights = {name: 0.2 * torch.randn(size, generator=generator) for name, size in shapes.items()}
    torch.save(weights, path)
    return str(path)


@pytest.fixture(scope="session")
def make_step():
    """Make a ``TrainingStep`` with SGD for a model, given ``Recipe``'s arguments."""

    def make(model, max_steps=10, lr=0.01, **recipe):
        sgd = torch.optim.SGD(model.train().parameters(), lr=lr, momentum=0.9)
        optimizer = GuardedOptimWrapper(OptimWrapper(sgd, clip_grad=dict(max_norm=10)), fuse=True)
        return TrainingStep(Recipe(model, **recipe), optimizer, seed=0, max_steps=max_steps)

    return make


@pytest.fixture(scope="session")
def make_items():
    """Make dataset items: red and blue rectangles on noise, with the source's images first."""

    def make(sizes=((64, 96),) * 4, objects=3, seed=0):
        generator, items = torch.Generator().manual_seed(seed), []
        for index, size in enumerate(sizes):
            image = torch.randint(64, 192, (3, *size), generator=generator, dtype=torch.uint8)
            room = torch.tensor(size[::-1]) - 32
            corners = (torch.rand(objects, 2, generator=generator) * room).long()
            sides = torch.randint(12, 33, (objects, 2), generator=generator)
            xyxy = torch.cat([corners, corners + sides], dim=1)
            labels = torch.randint(2, (objects,), generator=generator)
            for (x1, y1, x2, y2), label in zip(xyxy.tolist(), labels.tolist()):
                image[2 - 2 * label, y1:y2, x1:x2] = 255
            meta = dict(img_id=index, img_path=f"{index}.png", img_shape=size, ori_shape=size)
            meta.update(scale_factor=(1, 1), domain=("source", "target")[2 * index >= len(sizes)])
            sample = DetDataSample(metainfo=meta)
            sample.gt_instances = InstanceData(bboxes=xyxy.float(), labels=labels)
            items.append({"inputs": image, "data_samples": sample})
        return items

    return make


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory, make_items):
    """A folder with source/, target/ and val/ images of mixed sizes, and a COCO file for each."""
    root = tmp_path_factory.mktemp("data")
    sizes = [(64, 64), (64, 96), (58, 64), (90, 60)]
    categories = [dict(id=index, name=name) for index, name in enumerate(CLASSES)]
    for seed, (split, count) in enumerate([("source", 22), ("target", 7), ("val", 13)]):
        (root / split).mkdir()
        images, boxes = [], []
        for index, item in enumerate(make_items((sizes * 6)[:count], objects=2, seed=seed)):
            cv2.imwrite(str(root / split / f"{index}.png"), item["inputs"].permute(1, 2, 0).numpy())
            images.append(dict(id=index, file_name=f"{index}.png"))
            truth = item["data_samples"].gt_instances
            for (x1, y1, x2, y2), label in zip(truth.bboxes.tolist(), truth.labels.tolist()):
                bbox = [x1, y1, x2 - x1, y2 - y1]
                boxes.append(dict(id=len(boxes), image_id=index, category_id=label, bbox=bbox))
        coco = dict(images=images, annotations=boxes, categories=categories)
        (root / f"{split}.json").write_text(json.dumps(coco))
    return root


@pytest.fixture(scope="session")
def run_config(tiny_config, tiny_data):
    """Make the config of a six-step run on ``tiny_data``, given its folder and overrides."""
    pipeline = [
        dict(type="LoadImageFromFile", color_type="unchanged"),
        dict(type="PrepareImage", short_side=64, enlarge=False),
        dict(type="PackDetInputs"),
    ]

    def images(split):
        return dict(img_dir=str(tiny_data / split), pipeline=pipeline)

    def labelled(split):
        return dict(images(split), ann_file=str(tiny_data / f"{split}.json"), classes=CLASSES)

    def make(work_dir, overrides=None):
        paired = dict(source=labelled("source"), target=images("target"))
        config = tiny_config(
            dict(
                work_dir=str(work_dir),
                train_cfg=dict(max_iters=6),
                train_dataloader=dict(batch_size=4, dataset=paired),
                val_dataloader=dict(num_workers=0, dataset=labelled("val")),
                test_dataloader=dict(num_workers=0, dataset=labelled("val")),
            )
        )
        config.merge_from_dict(overrides or {})
        return config

    return make


@pytest.fixture(scope="session")
def on_cpu():
    """Call a runner's method ("train" or "test") with no GPU in sight; return it and the result."""

    def call(config, method, *hooks):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            runner = RUNNERS.build(config)
            for hook in hooks:
                runner.register_hook(hook, "LOWEST")
            return runner, getattr(runner, method)()

    return call


@pytest.fixture(scope="session")
def trained_checkpoint(tmp_path_factory, run_config, on_cpu):
    """The last checkpoint of a tiny ILLUME that has learnt to find some of the rectangles."""
    folder = tmp_path_factory.mktemp("trained")
    recipe = {"augment": None, "teacher": None, "optim_wrapper.optimizer.lr": 0.03}
    recipe["model.backbone.norm_eval"] = False  # it starts from random weights
    on_cpu(run_config(folder, {"train_cfg.max_iters": 200, **recipe}), "train")
    return folder / "iter_200.pth"
