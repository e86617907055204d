"""Time a config's training and inference against MMDetection's stock heads."""

import argparse
import json

from mmillume.cli import add_config_arguments, load_config, run_tool
from mmillume.paths import atomic_write


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.lower().split("x"))
    if not (32 <= width <= 16384 and 32 <= height <= 16384):
        raise argparse.ArgumentTypeError(f"sides must be from 32 to 16384 pixels, not {text}")
    return width, height


def main() -> None:
    parser = argparse.ArgumentParser(prog="mmillume benchmark", description=__doc__)
    add_config_arguments(parser)
    parser.add_argument("--json", metavar="FILE", help="also write the results here")
    parser.add_argument("--steps", type=int, help="steps to time (100 on a GPU, 10 on a CPU)")
    parser.add_argument(
        "--images",
        type=size,
        nargs="+",
        default=(),
        metavar="WxH",
        help="make up PNGs of these sizes (default: the config's data, if it is there)",
    )
    args = parser.parse_args()

    from mmillume.experiments.benchmark import benchmark, format_results

    results = benchmark(load_config(args), args.steps, args.images)
    print(format_results(results))
    if args.json:
        with atomic_write(args.json) as file:
            file.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    run_tool(main)
