"""Compare the recipes on pairs of domains, as in docs/results.md."""

from pathlib import Path

from mmillume.cli import Parser, add_options_argument, parse_options, run_tool
from mmillume.experiments.study_plan import HEADLINE, MODELS, VARIANTS


def main() -> None:
    parser = Parser(prog="mmillume study", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a folder that holds a folder for each pair")
    add("--out", type=Path, help="folder for the runs (work_dirs/study_MODEL)")
    add("--model", choices=MODELS, default=MODELS[0])
    add("--pairs", nargs="+", metavar="NAME", help="only these folders (default: all)")
    add("--variants", nargs="+", choices=VARIANTS, default=HEADLINE)
    add("--seeds", nargs="+", type=int, default=[0])
    add("--jobs", type=int, default=1, help="runs at a time")
    add_options_argument(parser)
    args = parser.parse_args()
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")

    from mmillume.experiments import study
    from mmillume.experiments.study_table import tabulate

    out = args.out or Path(f"work_dirs/study_{args.model}")
    options = parse_options(args.cfg_options)
    jobs = study.plan(args.data, out, args.model, args.pairs, args.variants, args.seeds, options)
    study.run_all(jobs, args.jobs)
    print(tabulate(jobs))


if __name__ == "__main__":
    run_tool(main)
