"""All that an exact resume needs: taking it from a runner, and giving it back to one."""

from typing import Any

from mmillume.datasets.fingerprint import changes
from mmillume.errors import SHOWN, UserError


def snapshot(runner: Any) -> dict:
    """A checkpoint of the step in hand. Its ``state_dict`` holds the weights that are scored."""
    average = runner.recipe.average
    return {
        "meta": {
            "epoch": 0,
            "iter": runner.iter + 1,
            "seed": runner.seed,
            "cfg": runner.config_text,
            "dataset_meta": runner.train_dataloader.dataset.metainfo,
            "data": runner.data_record,
        },
        "state_dict": (runner.model if average is None else average.model).state_dict(),
        "recipe": runner.recipe.state_dict(),
        "optimizer": runner.optim_wrapper.state_dict(),
    }


def restore(runner: Any, checkpoint: dict, origin: object) -> None:
    """Take up the run in ``checkpoint``, whose ``state_dict`` the model holds already."""
    meta, logger, last = checkpoint["meta"], runner.logger, runner.max_iters
    if "optimizer" not in checkpoint or (
        checkpoint["state_dict"].keys() != runner.model.state_dict().keys()
    ):
        raise UserError(
            f"{origin} lacks the training state of this model, so it cannot be resumed. "
            "Start a new run from it with --weights."
        )
    if meta["iter"] > last:
        raise UserError(
            f"{origin} is from step {meta['iter']:,}, but train_cfg.max_iters is {last:,}. "
            "Raise that, or resume with the config in the run's folder."
        )
    runner.recipe.load_state_dict(checkpoint["recipe"])
    if not runner.optim_wrapper.resume(checkpoint["optimizer"]):
        logger.warning(
            "The checkpoint was trained with another optimiser, so the config's starts without "
            "momentum. The config that it was trained with would continue it exactly."
        )
    if "data" in meta and runner.rank == 0:
        for change in changes(meta["data"], runner.data_record, runner.train_dataloader.dataset):
            logger.warning(f"Since the checkpoint was saved, {change}.")
    runner._seed = meta["seed"]
    runner.train_loop.seek(meta["iter"])
    state = "Resuming" if runner.iter < last else "The run has already finished,"
    logger.info(f"{state} after step {runner.iter:,} of {last:,}.", extra=SHOWN)
