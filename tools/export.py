"""Write a trained detector as one self-contained file, and as an ONNX model."""

from mmillume.cli import Parser, run_tool


def main() -> None:
    parser = Parser(prog="mmillume export", description=__doc__)
    parser.add_argument("checkpoint", help="a checkpoint, or a run's folder for its last one")
    parser.add_argument(
        "--out", default="model.pth", help="the file (model.pth); the .onnx file goes beside it"
    )
    parser.add_argument("--config", help="use this config, not the one stored in the checkpoint")
    parser.add_argument("--no-onnx", action="store_true", help="write only the .pth file")
    parser.add_argument(
        "--stock",
        action="store_true",
        help="write a plain checkpoint for the MMDetection config that --model named",
    )
    parser.add_argument(
        "--no-partner", action="store_true", help="leave out COCO's DETR: faster, but less accurate"
    )
    parser.add_argument("--force", action="store_true", help="replace files that exist")
    args = parser.parse_args()

    from mmillume.inference.export import export
    from mmillume.inference.predictor import read_config

    config, onnx = read_config(args.config), not args.no_onnx
    kept = dict(stock=args.stock, partner=not args.no_partner)
    for line in export(args.checkpoint, args.out, config, onnx, args.force, **kept):
        print(line, flush=True)


if __name__ == "__main__":
    run_tool(main)
