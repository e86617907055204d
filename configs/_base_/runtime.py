custom_imports = dict(imports=["mmillume.plugin"])
default_scope = "mmdet"
runner_type = "UDARunner"

default_hooks = dict(
    runtime_info=dict(type="DeferredRuntimeInfoHook"),
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type="SafeCheckpointHook"),
    visualization=dict(type="DetVisualizationHook"),
)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

# Scores named after a class, such as AP50/glossy, are not averaged.
log_processor = dict(
    by_epoch=False,
    window_size=50,
    mean_pattern=r"^(?!.*(AP|AP50|precision|recall)/).*(loss|time|acc|grad_norm|pseudo)",
)
visualizer = dict(type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")])
env_cfg = dict(dist_cfg=dict(backend="nccl"))
randomness = dict(seed=0)
weights = None  # any detector's, to start from; load_from takes only this model's own
load_from = None
resume = False
