"""Score a checkpoint on a config's test set."""

from mmillume.cli import (
    Parser,
    add_config_arguments,
    add_runner_arguments,
    build_runner,
    load_config,
    run_tool,
)
from mmillume.errors import one_line
from mmillume.outputs import check_outputs


def main() -> None:
    parser = Parser(prog="mmillume test", description=__doc__)
    add_config_arguments(parser)
    parser.add_argument(
        "checkpoint", help="the checkpoint to score, or a run's folder for its last"
    )
    add_runner_arguments(parser)
    parser.add_argument("--out", metavar="FILE.pkl", help="save the detections, as mmdet does")
    parser.add_argument("--force", action="store_true", help="replace FILE.pkl if it exists")
    parser.add_argument(
        "--show-dir", help="draw labels and detections in WORK_DIR/TIMESTAMP/SHOW_DIR"
    )
    args = parser.parse_args()
    if args.out and not args.out.endswith((".pkl", ".pickle")):
        parser.error("--out takes a .pkl file. For JSON, use `mmillume detect`")

    check_outputs([args.out] if args.out else [], [args.checkpoint], args.force)
    config = load_config(args)

    from mmdet.evaluation import DumpDetResults

    config.load_from, config.resume = args.checkpoint, False
    if args.show_dir:
        drawing = dict(type="DetVisualizationHook", draw=True, test_out_dir=args.show_dir)
        config.merge_from_dict({"default_hooks.visualization": drawing})
    with one_line():
        runner = build_runner(config)
        if args.out:
            runner.test_evaluator.metrics.append(DumpDetResults(args.out))
        runner.test()


if __name__ == "__main__":
    run_tool(main)
