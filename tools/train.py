"""Train a model from a config."""

from mmillume.cli import (
    Parser,
    add_config_arguments,
    add_runner_arguments,
    build_runner,
    load_config,
    run_tool,
)
from mmillume.errors import one_line


def main() -> None:
    parser = Parser(prog="mmillume train", description=__doc__)
    add_config_arguments(parser)
    add_runner_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="latest",
        metavar="CHECKPOINT",
        help="continue from this checkpoint, or from the latest one in the work folder",
    )
    parser.add_argument("--weights", help="start from this checkpoint, run folder or hub model")
    parser.add_argument("--seed", type=int, help="random seed (default: the config's)")
    args = parser.parse_args()

    config = load_config(args)
    if args.resume:
        config.resume = args.resume
    if args.weights:
        config.weights = args.weights
    if args.seed is not None:
        config.merge_from_dict({"randomness.seed": args.seed})
    with one_line():
        build_runner(config).train()


if __name__ == "__main__":
    run_tool(main)
