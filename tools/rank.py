"""Rank the checkpoints of one or more runs without target labels."""

import argparse
import json
from pathlib import Path

from mmillume.cli import run_tool
from mmillume.paths import atomic_write


def main() -> None:
    parser = argparse.ArgumentParser(prog="mmillume rank", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN_DIR", help="work folders")
    parser.add_argument("--json", metavar="FILE", help="also write the ranking here")
    parser.add_argument("--max-images", type=int, default=200, help="images of each domain (200)")
    parser.add_argument("--device", help="such as cpu or cuda:1 (a GPU if there is one)")
    args = parser.parse_args()

    from mmillume.analysis.ranking import rank

    ranking = rank(args.runs, args.max_images, args.device)
    for entry in ranking:
        print(f"{entry['score']:6.2f}  {entry['checkpoint']}")
    if args.json:
        with atomic_write(args.json) as file:
            file.write_text(json.dumps(ranking, indent=2) + "\n")


if __name__ == "__main__":
    run_tool(main)
