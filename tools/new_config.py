"""Write a config for your own labelled source and unlabelled target images."""

import argparse
import shlex

from mmillume.cli import run_tool


def main() -> None:
    parser = argparse.ArgumentParser(prog="mmillume new_config", description=__doc__)
    add = parser.add_argument
    add("--source", required=True, metavar="LABELS", help="COCO JSON, VOC XML folder or data.yaml")
    add("--source-images", metavar="DIR", help="their images (a YOLO data.yaml names its own)")
    add("--target", required=True, metavar="DIR", help="unlabelled target images, nested or not")
    add("--val", metavar="LABELS", help="labels of other target images, to score on")
    add("--val-images", metavar="DIR", help="their images")
    add(
        "--classes",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="keep only these classes, in this order; OLD=NEW renames or merges",
    )
    add(
        "--base",
        metavar="RECIPE_MODEL",
        help="such as illume_r18 or source-only_r50-fpn "
        "(default: illume-plus_r50-fpn with a GPU, illume-plus_r18 without)",
    )
    add("--out", required=True, metavar="FILE", help="the config to write, a .py file")
    add("--force", action="store_true", help="replace FILE if it exists")
    args = parser.parse_args()
    if args.val_images and not args.val:
        parser.error("--val-images needs --val")

    from mmillume.configure.new_config import LabelledFolder, new_config

    source = LabelledFolder(args.source, args.source_images)
    val = LabelledFolder(args.val, args.val_images) if args.val else None
    lines = new_config(args.out, source, args.target, val, args.base, args.classes, args.force)
    out = shlex.quote(args.out)
    print(*lines, f"Wrote {args.out}. Next:", sep="\n")
    print(f"  mmillume check_data {out}\n  mmillume train {out}")


if __name__ == "__main__":
    run_tool(main)
