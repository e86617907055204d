"""Convert a downloaded benchmark into the files that the paper's configs read."""

from pathlib import Path

from mmillume.cli import Parser, run_tool

# Each dataset's usual folder under data/, and what that folder holds.
DOWNLOADS = {
    "cityscapes": ("cityscapes", "leftImg8bit/ and gtFine/"),
    "foggy": ("cityscapes", "leftImg8bit_foggy/ and gtFine/"),
    "sim10k": ("sim10k", "VOC2012/"),
    "bdd100k": ("bdd100k", "images/ and labels/"),
    "voc": ("VOCdevkit", "VOC2007/ and VOC2012/"),
    "clipart": ("clipart", "JPEGImages/, Annotations/ and ImageSets/"),
    "watercolor": ("watercolor", "JPEGImages/, Annotations/ and ImageSets/"),
    "kitti": ("kitti", "training/"),
}


def main() -> None:
    parser = Parser(prog="mmillume prepare", description=__doc__)
    datasets = parser.add_subparsers(dest="name", required=True, metavar="DATASET")
    for name, (folder, holds) in DOWNLOADS.items():
        dataset = datasets.add_parser(name, help=f"from data/{folder}, which holds {holds}")
        dataset.add_argument(
            "root",
            nargs="?",
            type=Path,
            default=f"data/{folder}",
            help=f"the folder that holds {holds} (%(default)s)",
        )
        dataset.add_argument(
            "--out",
            type=Path,
            default=f"data/prepared/{name}",
            help="where to write (%(default)s, where the configs look)",
        )
    datasets.choices["foggy"].add_argument(
        "--fog",
        choices=["0.005", "0.01", "0.02", "all"],
        default="0.02",
        help="fog level (%(default)s, the densest)",
    )
    datasets.choices["bdd100k"].add_argument(
        "--release", choices=["2018", "2020"], help="label release (2018 if present, or else 2020)"
    )
    args = parser.parse_args()

    from mmillume.datasets.benchmarks import prepare

    print(prepare(**vars(args)))


if __name__ == "__main__":
    run_tool(main)
