"""Print finished runs as Markdown tables, with mean and spread over seeds."""

from mmillume.cli import Parser, run_tool


def main() -> None:
    parser = Parser(prog="mmillume table", description=__doc__)
    parser.add_argument(
        "folders",
        nargs="*",
        default=["work_dirs"],
        metavar="FOLDER",
        help="run folders, or folders to search for them (work_dirs)",
    )
    args = parser.parse_args()

    from mmillume.experiments.table import results_table

    print(results_table(args.folders))


if __name__ == "__main__":
    run_tool(main)
