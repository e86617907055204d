import pickle
import subprocess
import sys

import pytest

from mmillume import __version__, cli
from mmillume.paths import TOOLS

SCRIPTS = {path.stem.removesuffix("_images"): path for path in TOOLS.glob("*.py")}
NAMES = sorted(SCRIPTS)


@pytest.fixture
def mmillume(monkeypatch, tmp_path):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mmillume", *map(str, arguments)])
        cli.main()

    monkeypatch.chdir(tmp_path)
    return run


def test_it_lists_every_tool_with_a_summary(mmillume, capsys):
    mmillume()
    rows = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()[2:]]
    assert [name for name, _ in rows] == NAMES


def test_version(mmillume, capsys):
    mmillume("--version")
    assert capsys.readouterr().out.strip() == __version__


@pytest.mark.parametrize("name", NAMES)
def test_help_needs_no_torch(name):
    command = [sys.executable, "-X", "importtime", SCRIPTS[name], "-h"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.startswith(f"usage: mmillume {name}")
    assert "torch" not in result.stderr.split()


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["trian"], "no tool 'trian'.*train"),
        (["train", "absent.py"], "^error: No config absent.py"),
        (["train", "illume_demo", "--cfg-options", "resume"], "^error: .*KEY=VALUE.*'resume'"),
    ],
)
def test_a_mistake_gives_one_message(mmillume, arguments, message):
    with pytest.raises(SystemExit, match=message):
        mmillume(*arguments)


def test_a_missing_desktop_library_gives_the_remedy():
    def tool():
        raise ImportError("libGL.so.1: cannot open shared object file", name="cv2")

    with pytest.raises(SystemExit, match=r"libGL.*opencv-python-headless==\d"):
        cli.run_tool(tool)
    with pytest.raises(ModuleNotFoundError):
        cli.run_tool(lambda: __import__("no_such_module"))


def test_test_saves_and_draws_detections(mmillume, run_config, trained_checkpoint, tmp_path):
    run_config(tmp_path / "run", {"visualizer.name": str(tmp_path)}).dump(tmp_path / "tiny.py")
    mmillume("test", "tiny.py", trained_checkpoint, "--out", "found.pkl", "--show-dir", "drawn")
    results = pickle.loads((tmp_path / "found.pkl").read_bytes())
    assert sorted(result["img_id"] for result in results) == list(range(13))
    assert any(len(result["pred_instances"]["bboxes"]) for result in results)
    assert len(list(tmp_path.glob("run/*/drawn/*.png"))) == 13


def test_a_repeated_option_gathers_or_is_refused(capsys):
    parser = cli.Parser(prog="tool")
    parser.add_argument("--one")
    parser.add_argument("--many", nargs="+", default=["default"])
    for _ in range(2):
        args = parser.parse_args(["--many", "a", "--one", "x", "--many", "b", "c"])
        assert (args.one, args.many) == ("x", ["a", "b", "c"])
    with pytest.raises(SystemExit):
        parser.parse_args(["--one", "x", "--on", "y"])
    assert capsys.readouterr().err == "error: --one can be given only once. See `tool -h`.\n"
