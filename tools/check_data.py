"""Check a config's data, decode every image and draw a sheet of samples."""

import argparse
from pathlib import Path

from mmillume.cli import add_config_arguments, load_config, run_tool


def main() -> None:
    parser = argparse.ArgumentParser(prog="mmillume check_data", description=__doc__)
    add_config_arguments(parser)
    parser.add_argument("--out", help="the sheet, a PNG file (work_dirs/CONFIG/samples.png)")
    parser.add_argument("--no-decode", action="store_true", help="skip decoding every image")
    args = parser.parse_args()

    from mmillume.datasets.checks import check_config

    config = load_config(args)
    sheet = args.out or Path(config.work_dir, "samples.png")
    for line in check_config(config, sheet, decode_images=not args.no_decode):
        print(line, flush=True)


if __name__ == "__main__":
    run_tool(main)
