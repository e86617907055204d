"""Write a config for your own labelled source and unlabelled target images."""

import shlex

from mmillume.cli import Parser, run_tool
from mmillume.configure.options import Options, add_options


def main() -> None:
    parser = Parser(prog="mmillume new_config", description=__doc__)
    add_options(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the config, a .py file")
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    args = parser.parse_args()
    options = Options.from_args(args)

    from mmillume.configure.new_config import new_config

    lines = new_config(args.out, options, args.force)
    out = shlex.quote(args.out)
    print(*lines, f"Wrote {args.out}. Next:", sep="\n")
    print(f"  mmillume check_data {out}\n  mmillume train {out}")


if __name__ == "__main__":
    run_tool(main)
