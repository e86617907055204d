"""Train a model from a config."""

from mmillume.cli import Parser, add_config_arguments, add_runner_arguments, load_config, run_tool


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
    parser.add_argument("--seed", type=int, help="random seed (default: the config's)")
    args = parser.parse_args()

    from mmdet.registry import RUNNERS

    config = load_config(args)
    if args.resume == "latest":
        config.resume = "latest"
    elif args.resume:
        config.resume, config.load_from = True, args.resume
    if args.seed is not None:
        config.merge_from_dict({"randomness.seed": args.seed})
    RUNNERS.build(config).train()


if __name__ == "__main__":
    run_tool(main)
