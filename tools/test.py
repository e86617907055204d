"""Score a checkpoint on a config's test set."""

import argparse

from mmillume.cli import add_config_arguments, add_runner_arguments, load_config, run_tool


def main() -> None:
    parser = argparse.ArgumentParser(prog="mmillume test", description=__doc__)
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="the checkpoint to score")
    add_runner_arguments(parser)
    args = parser.parse_args()

    from mmdet.registry import RUNNERS

    config = load_config(args)
    config.load_from, config.resume = args.checkpoint, False
    RUNNERS.build(config).test()


if __name__ == "__main__":
    run_tool(main)
