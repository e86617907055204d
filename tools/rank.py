"""Rank the checkpoints of one or more runs without target labels."""

import json
from pathlib import Path

from mmillume.cli import Parser, run_tool
from mmillume.inference.arguments import add_device, count
from mmillume.outputs import check_outputs, stamp
from mmillume.paths import atomic_write


def main() -> None:
    parser = Parser(prog="mmillume rank", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN_DIR", help="work folders")
    parser.add_argument("--json", metavar="FILE", help="also write the ranking here")
    parser.add_argument("--max-images", type=count, default=200, help="target images to use (200)")
    add_device(parser)
    parser.add_argument("--force", action="store_true", help="replace a FILE that is no ranking")
    args = parser.parse_args()

    from mmillume.analysis.ranking import files_read, rank

    if args.json:
        check_outputs([args.json], files_read(args.runs), args.force, refresh="rank")
    ranking = rank(args.runs, args.max_images, args.device)
    for entry in ranking:
        print(f"{entry['score']:6.2f}  {entry['checkpoint']}")
    if args.json:
        ranking[0]["about"] = stamp("rank")
        with atomic_write(args.json) as file:
            file.write_text(json.dumps(ranking, indent=2) + "\n")


if __name__ == "__main__":
    run_tool(main)
