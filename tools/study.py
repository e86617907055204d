"""Compare the recipes on pairs of domains, as in docs/results.md."""

import argparse
from pathlib import Path

from mmillume.cli import add_options_argument, parse_options, run_tool
from mmillume.experiments.study_plan import PAIRS, SETTINGS, VARIANTS


def main() -> None:
    parser = argparse.ArgumentParser(prog="mmillume study", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds a folder for each pair")
    parser.add_argument("--out", type=Path, help="folder for the runs (work_dirs/study_MODEL)")
    parser.add_argument("--model", choices=SETTINGS, default="vgg16")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    add_options_argument(parser)
    args = parser.parse_args()

    from mmillume.experiments import study

    out = args.out or Path(f"work_dirs/study_{args.model}")
    variants = {name: VARIANTS[name] for name in args.variants}
    options = parse_options(args.cfg_options)
    runs = study.plan(args.data, out, args.model, args.pairs, variants, args.seeds, options)
    study.run_all(runs, args.jobs)
    print(study.tabulate(runs))


if __name__ == "__main__":
    run_tool(main)
