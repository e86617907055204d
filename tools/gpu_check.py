"""Run all that only a GPU can show, in under nine minutes and with no network."""

import sys

from mmillume.cli import Parser, run_tool
from mmillume.experiments.gpu_check import STAGES, gpu_check
from mmillume.outputs import check_outputs


def main() -> None:
    parser = Parser(prog="mmillume gpu_check", description=__doc__)
    parser.add_argument("--json", default="work_dirs/gpu-check.json", metavar="FILE")
    parser.add_argument("--rehearse", action="store_true", help="take the same path on a CPU")
    parser.add_argument("--only", nargs="+", choices=STAGES, default=[], help="run these stages")
    parser.add_argument("--force", action="store_true", help="replace FILE, whatever it holds")
    args = parser.parse_args()
    check_outputs([args.json], force=args.force, refresh="gpu_check")
    passed = gpu_check(args.json, args.rehearse, args.only)
    print(f"{'Passed' if passed else 'Failed'}. The details are in {args.json}.")
    sys.exit(not passed)


if __name__ == "__main__":
    run_tool(main)
