"""Time a config against its baseline and stock MMDetection, or count its GPU memory."""

import argparse
import json

from mmillume.cli import Parser, add_config_arguments, load_config, run_tool
from mmillume.outputs import check_outputs, stamp
from mmillume.paths import atomic_write, find_config


def size(text: str) -> tuple[int, int]:
    width, height = map(int, text.lower().split("x"))
    if not (32 <= width <= 16384 and 32 <= height <= 16384):
        raise argparse.ArgumentTypeError(f"sides must be from 32 to 16384 pixels, not {text}")
    return width, height


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main() -> None:
    parser = Parser(prog="mmillume benchmark", description=__doc__)
    add_config_arguments(parser)
    parser.add_argument("--json", metavar="FILE", help="also write the results here")
    parser.add_argument("--steps", type=count, help="steps to time (100 on a GPU, 10 on a CPU)")
    parser.add_argument(
        "--images",
        type=size,
        nargs="+",
        default=(),
        metavar="WxH",
        help="make up PNGs of these sizes (default: the config's data, if it is there)",
    )
    parser.add_argument(
        "--against",
        nargs="*",
        choices=["baseline", "stock_tuned", "stock"],
        default=["baseline", "stock_tuned", "stock"],
        help="the columns to time beside the config's own (default: all)",
    )
    parser.add_argument(
        "--count-memory", action="store_true", help="time nothing; count GPU memory, with no GPU"
    )
    parser.add_argument("--force", action="store_true", help="replace FILE, whatever it holds")
    args = parser.parse_args()
    if args.json:
        check_outputs([args.json], [find_config(args.config)], args.force, refresh="benchmark")

    from mmillume.experiments.benchmark import benchmark, format_results
    from mmillume.experiments.memory import count_memory, format_memory

    if args.count_memory:
        results = count_memory(load_config(args), args.images)
        print(format_memory(results))
    else:
        results = benchmark(load_config(args), args.steps, args.images, args.against)
        print(format_results(results))
    if args.json:
        with atomic_write(args.json) as file:
            file.write_text(json.dumps({"about": stamp("benchmark"), **results}, indent=2) + "\n")


if __name__ == "__main__":
    run_tool(main)
