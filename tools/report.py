"""Write one self-contained HTML page about one or more runs."""

import sys
from pathlib import Path

from mmillume.cli import Parser, run_tool
from mmillume.inference.arguments import add_device, add_sampling


def main() -> None:
    parser = Parser(prog="mmillume report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN_DIR", help="runs' work folders")
    parser.add_argument("--out", type=Path, default="report.html", help="the page (report.html)")
    parser.add_argument(
        "--before", metavar="CHECKPOINT", help="the model to compare with (a source-only run's)"
    )
    parser.add_argument(
        "--after", metavar="CHECKPOINT", help="the model to show (the best-ranked adapted one)"
    )
    parser.add_argument(
        "--score-all", action="store_true", help="score every checkpoint, if there are test labels"
    )
    add_sampling(parser, images=200, per_class=50)
    add_device(parser)
    parser.add_argument("--force", action="store_true", help="replace a page that is no report")
    args = parser.parse_args()

    from mmillume.analysis.features import Sampling
    from mmillume.analysis.report import write_report

    sampling = Sampling(args.images, args.per_class, args.threshold, args.seed)
    for note in write_report(
        args.runs,
        args.out,
        sampling,
        args.examples,
        args.before,
        args.after,
        args.score_all,
        args.device,
        args.force,
    ):
        print(f"note: {note}", file=sys.stderr)
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    run_tool(main)
