"""Adapt a tiny detector from clear to foggy streets on a CPU, with no download."""

from pathlib import Path

from mmillume.cli import Parser, add_options_argument, parse_options, run_tool
from mmillume.errors import one_line


def main() -> None:
    parser = Parser(prog="mmillume demo", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="random seed of training (default: 0)")
    parser.add_argument("--steps", type=int, help="steps for each model (default: the config's)")
    parser.add_argument(
        "--work-dir",
        type=Path,
        default="work_dirs/demo",
        help="folder for both runs and the picture (default: %(default)s)",
    )
    add_options_argument(parser)
    args = parser.parse_args()
    if args.seed < 0 or (args.steps is not None and args.steps < 1):
        parser.error("--seed must be 0 or more, and --steps 1 or more")

    from mmillume.demo import run_demo

    with one_line():
        run_demo(args.work_dir, args.seed, args.steps, parse_options(args.cfg_options))


if __name__ == "__main__":
    run_tool(main)
