"""Draw attention maps, t-SNE, domain distance or detections side by side, with JSON for each."""

from pathlib import Path

from mmillume.cli import Parser, add_config_arguments, load_config, run_tool
from mmillume.inference.arguments import add_device, add_sampling

KINDS = ("attention", "tsne", "distance", "compare")


def main() -> None:
    parser = Parser(prog="mmillume analyze", description=__doc__)
    parser.add_argument("kind", choices=[*KINDS, "all"])
    add_config_arguments(parser)
    parser.add_argument("checkpoint", help="the config's checkpoint, or its run for the last one")
    parser.add_argument(
        "--against",
        nargs="+",
        default=[],
        metavar="CHECKPOINT",
        help="checkpoints or runs to show beside it, such as a source-only one",
    )
    parser.add_argument("--out", type=Path, help="the output folder (RUN/analysis/CHECKPOINT)")
    add_sampling(parser, images=500, per_class=100)
    parser.add_argument(
        "--no-labels",
        action="store_true",
        help="use the unlabelled target images, not the test set",
    )
    add_device(parser)
    parser.add_argument("--force", action="store_true", help="replace files of other programs")
    args = parser.parse_args()

    from mmillume.analysis.analyze import Analysis, open_models, write_analyses
    from mmillume.analysis.features import Sampling

    models = open_models(load_config(args), args.checkpoint, args.against, args.device)
    sampling = Sampling(args.images, args.per_class, args.threshold, args.seed)
    analysis = Analysis(models, sampling, args.examples, not args.no_labels)
    path = analysis.subject.path
    out = args.out or path.parent / "analysis" / path.stem
    for line in write_analyses(
        analysis, KINDS if args.kind == "all" else [args.kind], out, args.force
    ):
        print(line, flush=True)


if __name__ == "__main__":
    run_tool(main)
