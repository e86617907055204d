"""Detect objects in images and videos; write pictures, COCO-format results and a data set."""

import sys

from mmillume.cli import Parser, run_tool
from mmillume.inference.arguments import add_device, score, tile


def main() -> None:
    parser = Parser(prog="mmillume detect", description=__doc__)
    parser.add_argument("model", help="an exported .pth or .onnx file, a checkpoint, or a run")
    parser.add_argument("path", nargs="+", help="images, videos, folders, globs or list files")
    parser.add_argument("--out", default="detections", help="the output folder (detections)")
    parser.add_argument(
        "--format",
        choices=["coco", "yolo", "voc"],
        help="also write the images and their objects as a data set",
    )
    parser.add_argument(
        "--threshold",
        type=score,
        help="the least score of an object, in pictures and data sets (the export's for each "
        "class, or else 0.5)",
    )
    parser.add_argument(
        "--min-score", type=score, default=0.0, help="the least score in results.json (0)"
    )
    parser.add_argument(
        "--tile",
        type=tile,
        metavar="{auto,on,off,SCALE}",
        help="cut large frames into windows, at the learnt scale or this one (auto: by content)",
    )
    parser.add_argument("--no-pictures", dest="pictures", action="store_false", help="draw nothing")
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
    parser.add_argument("--config", help="the run's config, if the model has modules of your own")
    add_device(parser)
    parser.add_argument("--float32", action="store_true", help="do not use bf16 on a CPU")
    parser.add_argument("--force", action="store_true", help="replace earlier results in --out")
    args = parser.parse_args()

    from mmillume.inference.detect import detect

    outcome = detect(**vars(args))
    print(
        f"Wrote {args.out}. Images: {outcome.images:,}. Objects: {outcome.objects:,}, "
        f"at the thresholds {outcome.thresholds}."
    )
    if outcome.data_set:
        print(f"The data set's labels: {outcome.data_set}")
    for note in outcome.notes:
        print(f"note: {note}", file=sys.stderr)
    if outcome.failures:
        sys.exit("\n".join(f"error: {failure}" for failure in outcome.failures))


if __name__ == "__main__":
    run_tool(main)
