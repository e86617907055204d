"""Check a config's data, decode every image and draw a sheet of samples."""

from pathlib import Path

from mmillume.cli import Parser, add_config_arguments, load_config, run_tool


def main() -> None:
    parser = Parser(prog="mmillume check_data", description=__doc__)
    add_config_arguments(parser)
    parser.add_argument("--out", help="the sheet, a PNG file (work_dirs/CONFIG/samples.png)")
    parser.add_argument("--no-decode", action="store_true", help="skip decoding every image")
    parser.add_argument("--force", action="store_true", help="replace --out, whatever it holds")
    args = parser.parse_args()

    from mmillume.datasets.checks import check_config

    config = load_config(args)
    sheet = args.out or Path(config.work_dir, "samples.png")
    for line in check_config(config, sheet, not args.no_decode, args.force):
        print(line, flush=True)


if __name__ == "__main__":
    run_tool(main)
