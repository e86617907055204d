"""The ``mmillume`` command, and what the scripts in ``tools/`` share."""

import argparse
import ast
import difflib
import inspect
import io
import os
import runpy
import signal
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from mmillume import __version__
from mmillume.errors import UserError, one_line
from mmillume.ops.heap import keep_freed_memory
from mmillume.paths import TOOLS, find_config

if TYPE_CHECKING:
    from mmengine import Config


_MORE_KEYS = (
    "title",
    "weights",
    "activation_checkpointing",
    "efficient_conv_bn_eval",
    "model_wrapper_cfg",
)


class Parser(argparse.ArgumentParser):
    """Every tool's parser: a mistake gives one line, and a repeated option loses no value.

    An option that takes any number of values gathers them. Any other is refused the second time.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.given: set[argparse.Action] = set()
        for name in (None, "store"):
            self.register("action", name, _Store)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self.given.clear()
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message.rstrip('.')}. See `{self.prog} -h`.\n")


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        if self in parser.given:
            if self.nargs not in ("+", "*"):
                parser.error(f"{option} can be given only once")
            values = [*getattr(namespace, self.dest), *values]
        parser.given.add(self)
        setattr(namespace, self.dest, values)


def main() -> None:
    """List the tools, or run the one named first."""
    # A script named select.py would hide the standard library's module from its neighbours.
    tools = {path.stem.removesuffix("_images"): path for path in sorted(TOOLS.glob("*.py"))}
    name = sys.argv[1] if len(sys.argv) > 1 else "-h"
    if name == "--version":
        print(__version__)
    elif name in ("-h", "--help"):
        print("usage: mmillume TOOL [ARGS ...]    (`mmillume TOOL -h` describes one)\n")
        for tool, path in tools.items():
            about = ast.get_docstring(ast.parse(path.read_bytes())) or ""
            print(f"  {tool:<12}{about.splitlines()[0]}")
    elif script := tools.get(name.replace("-", "_")):
        del sys.argv[1]
        runpy.run_path(str(script), run_name="__main__")
    else:
        sys.exit(f"mmillume: no tool {name!r}. The tools are: {', '.join(tools)}.")


def run_tool(tool: Callable[[], None]) -> None:
    """Call a tool's ``main``, and report a user's mistake as one message."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # No file name that a label file spells could be opened, and Python decides this at start.
        os.execve(
            sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"}
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    keep_freed_memory()
    if not sys.warnoptions:  # what these say of each other, no user can act on
        warnings.filterwarnings("ignore", module=r"(mmdet|mmcv|mmengine|torch)\.")
    try:
        tool()
    except (UserError, OSError) as error:
        if os.environ.get("MMILLUME_TRACEBACK"):
            raise
        sys.exit(f"error: {error}")
    except KeyboardInterrupt as stop:
        print(str(stop) or "Interrupted.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal", signal.SIGINT))
    except ImportError as error:
        if error.name != "cv2" or ".so" not in error.msg:
            raise
        from importlib.metadata import version

        sys.exit(
            f"error: OpenCV lacks a desktop library ({error}). On a server, run `pip install "
            f"--force-reinstall --no-deps opencv-python-headless=={version('opencv-python')}`."
        )


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``CONFIG`` and ``--cfg-options``, which ``load_config`` reads."""
    parser.add_argument("config", help="a config file, or the name of a shipped one")
    add_options_argument(parser)


def add_options_argument(parser: argparse.ArgumentParser) -> None:
    """Add ``--cfg-options``, which ``parse_options`` reads."""
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="override settings, for example train_cfg.max_iters=100",
    )


def add_runner_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that mim and the launchers pass to ``train`` and ``test``."""
    parser.add_argument("--work-dir", help="folder for logs and checkpoints (work_dirs/CONFIG)")
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0, help=argparse.SUPPRESS)


def parse_options(options: list[str]) -> dict:
    """Turn ``--cfg-options`` into values by dotted key. This imports torch."""
    from mmengine import DictAction

    if malformed := [option for option in options if "=" not in option]:
        raise UserError(f"--cfg-options takes KEY=VALUE, but got {malformed[0]!r}.")
    keys = [option.partition("=")[0] for option in dict.fromkeys(options)]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise UserError(f"--cfg-options gives {repeated[0]} two values.")
    parsed = argparse.Namespace()
    DictAction(["--cfg-options"], "options")(argparse.ArgumentParser(), parsed, options)
    return parsed.options


def apply_options(config: "Config", options: dict) -> "Config":
    """Merge in ``options``, but no top-level key that nothing reads. Deeper ones fail later."""
    from mmengine.runner import Runner

    from mmillume.recipe.recipe import Recipe

    known = {*config, *inspect.signature(Runner).parameters, *Recipe.KEYS, *_MORE_KEYS}
    for key in options:
        if (first := key.partition(".")[0]) not in known:
            near = [
                f" Did you mean {name!r}?" for name in difflib.get_close_matches(first, known, 1)
            ]
            raise UserError(f"--cfg-options: the config has no {first!r}.{''.join(near)}")
    config.merge_from_dict(options)
    return config


def load_config(args: argparse.Namespace) -> "Config":
    """Read the config that ``args`` names, with its overrides. This imports torch."""
    from mmengine import Config

    path = find_config(args.config)
    with one_line():
        config = apply_options(Config.fromfile(path), parse_options(args.cfg_options))
    config.launcher = getattr(args, "launcher", "none")
    config.work_dir = (
        getattr(args, "work_dir", None) or config.get("work_dir") or f"work_dirs/{path.stem}"
    )
    return config


def build_runner(config: "Config") -> Any:
    """The runner for a config of ours. This imports torch."""
    from mmdet.registry import RUNNERS

    if "runner_type" not in config or "model" not in config:
        raise UserError(
            f"{config.filename} is not a whole mmillume config. `mmillume new_config` writes one, "
            "and takes an MMDetection config as --model."
        )
    return RUNNERS.build(config)
