"""Train on your folders, say whether adapting helped, and export the better model."""

from pathlib import Path

from mmillume.cli import Parser, add_options_argument, parse_options, run_tool
from mmillume.configure.options import Options, add_options
from mmillume.errors import one_line


def main() -> None:
    parser = Parser(prog="mmillume adapt", description=__doc__)
    add_options(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the folder to fill, or to continue in")
    add("--seed", type=int, default=0, help="random seed (0)")
    add("--force", action="store_true", help="start anew if DIR was begun with other options")
    add_options_argument(parser)
    args = parser.parse_args()
    options = Options.from_args(args)

    from mmillume.workflow.adapt import run_project

    with one_line():
        changes = {"randomness.seed": args.seed} | parse_options(args.cfg_options)
        run_project(options, Path(args.out).expanduser(), changes, args.force)


if __name__ == "__main__":
    run_tool(main)
