"""Detect objects in an image, a folder or a video; write pictures and COCO-format results."""

import argparse
import sys

from mmillume.cli import run_tool
from mmillume.inference.arguments import add_device, add_threshold, score


def main() -> None:
    parser = argparse.ArgumentParser(prog="mmillume detect", description=__doc__)
    parser.add_argument("model", help="an exported .pth or .onnx file, a checkpoint, or a run")
    parser.add_argument("path", help="an image, a video, or a folder of them at any depth")
    parser.add_argument("--out", default="detections", help="the output folder (detections)")
    add_threshold(parser)
    parser.add_argument(
        "--min-score", type=score, default=0.0, help="the least score written (all detections)"
    )
    parser.add_argument(
        "--no-pictures", dest="pictures", action="store_false", help="write only the results"
    )
    parser.add_argument(
        "--ids", metavar="JSON", help="number images and classes as this COCO label file does"
    )
    parser.add_argument(
        "--intensity-range",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="black and white in images of more than 8 bits (the target domain's)",
    )
    add_device(parser)
    parser.add_argument("--force", action="store_true", help="replace earlier results in --out")
    args = parser.parse_args()

    from mmillume.inference.detect import detect

    outcome = detect(**vars(args))
    print(f"Wrote {args.out}. Images: {outcome.images:,}. Detections: {outcome.detections:,}.")
    for note in outcome.notes:
        print(f"note: {note}", file=sys.stderr)
    if outcome.failures:
        sys.exit("\n".join(f"error: {failure}" for failure in outcome.failures))


if __name__ == "__main__":
    run_tool(main)
