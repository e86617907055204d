"""Pick the target images most worth labelling, with the model's boxes as a start."""

import shlex

from mmillume.cli import Parser, run_tool
from mmillume.inference.arguments import add_device, count


def main() -> None:
    parser = Parser(prog="mmillume select", description=__doc__)
    add = parser.add_argument
    add("run", help="a folder that `adapt` or `train` filled, or a checkpoint")
    add("--out", required=True, metavar="DIR", help="the folder for the images and their boxes")
    add("--count", type=count, default=20, help="images to pick (20)")
    add("--format", choices=["coco", "yolo", "voc"], default="coco", help="of the labels (coco)")
    add("--max-images", type=count, default=2000, help="pick among this many, at random (2,000)")
    add_device(parser)
    args = parser.parse_args()

    from mmillume.workflow.selection import select

    labels = select(args.run, args.out, args.count, args.format, args.max_images, args.device)
    print(f"Wrote {args.count:,} images and the model's boxes to {args.out}.")
    print(f"Correct the boxes, then train with --target-labels {shlex.quote(str(labels))}")


if __name__ == "__main__":
    run_tool(main)
