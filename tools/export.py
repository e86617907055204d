"""Write a trained detector as one self-contained file, and as an ONNX model."""

import argparse

from mmillume.cli import run_tool
from mmillume.paths import find_config


def main() -> None:
    parser = argparse.ArgumentParser(prog="mmillume export", description=__doc__)
    parser.add_argument("checkpoint", help="a checkpoint, or a run's folder for its last one")
    parser.add_argument(
        "--out", default="model.pth", help="the file (model.pth); the .onnx file goes beside it"
    )
    parser.add_argument("--config", help="use this config, not the one stored in the checkpoint")
    parser.add_argument("--no-onnx", action="store_true", help="write only the .pth file")
    parser.add_argument("--force", action="store_true", help="replace files that exist")
    args = parser.parse_args()

    from mmengine import Config

    from mmillume.inference.export import export

    config = Config.fromfile(find_config(args.config)) if args.config else None
    for line in export(args.checkpoint, args.out, config, not args.no_onnx, args.force):
        print(line, flush=True)


if __name__ == "__main__":
    run_tool(main)
