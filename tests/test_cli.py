import argparse
import os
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


@pytest.mark.parametrize(
    "text, options, message",
    [
        ("x = (", [], r"mine\.py: .*never closed at line 2"),
        ("x = y", [], r"mine\.py, line 2: name 'y' is not defined"),
        ("custom_imports = dict(imports=['absent'])", [], r"mine\.py: .*absent"),
        ("", ["teachr=None"], "no 'teachr'. Did you mean 'teacher'"),
        ("", ["title=a", "title=b"], "title two values"),
        ("", ["param_scheduler.9.end=1"], "In --cfg-options: .*9"),
        ("", ["model.backbone.type=Net"], "config's model: there is no type 'Net'"),
        ("", ["model.backbone.dept=3"], "config's model: ResNet has no setting 'dept'"),
        ("", ["train_cfg.max_iter=5"], "train_cfg: UDATrainLoop has no setting 'max_iter'"),
        ("", ["train_dataloader.dataset.source=None"], "source"),
        ("", ["optim_wrapper.optimizer.lr=-1"], "optim_wrapper: Invalid learning rate"),
        ("", ["teacher.treshold=0.5"], "recipe: Teacher has no setting 'treshold'"),
        ("", ["model.rpn_head.in_channels=3"], "RuntimeError: .*channels"),
        ("", ["work_dir=mine.py/run"], r"mine\.py is a file"),
        ("", ["load_from=absent.pth"], r"absent\.pth: No such file"),
    ],
)
def test_a_mistake_in_a_config_gives_one_line(mmillume, base, tmp_path, text, options, message):
    (tmp_path / "mine.py").write_text(f"_base_ = {str(base)!r}\n{text}")
    with pytest.raises(SystemExit, match=rf"^error: .*{message}.*\Z"):
        mmillume("train", "mine.py", *(["--cfg-options", *options] if options else []))


@pytest.fixture(scope="module")
def base(run_config, tmp_path_factory):
    path = tmp_path_factory.mktemp("base") / "base.py"
    run_config("run").dump(path)
    return path


@pytest.mark.parametrize(
    "text, message",
    [("_base_ = 'gone.py'", r"mine\.py: .*gone\.py"), ("x = 1", "not a whole mmillume config")],
)
def test_so_does_a_config_that_is_not_whole(mmillume, tmp_path, text, message):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(SystemExit, match=rf"^error: .*{message}.*\Z"):
        mmillume("test", "mine.py", "model.pth")


def test_names_that_are_not_ascii_work_in_an_ascii_locale(tmp_path):
    (tmp_path / "Straße.txt").write_text("found")
    (tmp_path / "tool.py").write_text(
        "from mmillume.cli import run_tool\n"
        "run_tool(lambda: print('Stra\\xdfe', open('Stra\\xdfe.txt').read()))"
    )
    ascii_only = os.environ | dict(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    printed = subprocess.check_output([sys.executable, "tool.py"], cwd=tmp_path, env=ascii_only)
    assert printed.decode() == "Straße found\n"


@pytest.mark.parametrize("name", NAMES)
def test_no_option_of_any_tool_keeps_only_its_last_value(mmillume, monkeypatch, name):
    def inspect(parser, *arguments):
        parsers = [parser]
        for each in parsers:
            assert isinstance(each, cli.Parser)
            for action in each._actions:
                assert type(action) is not argparse._StoreAction
                if isinstance(action, argparse._SubParsersAction):
                    parsers += action.choices.values()
        sys.exit("inspected")

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", inspect)
    with pytest.raises(SystemExit, match="inspected"):
        mmillume(name)


def test_a_missing_desktop_library_gives_the_remedy():
    def tool():
        raise ImportError("libGL.so.1: cannot open shared object file", name="cv2")

    with pytest.raises(SystemExit, match=r"libGL.*opencv-python-headless==\d"):
        cli.run_tool(tool)
    with pytest.raises(ModuleNotFoundError):
        cli.run_tool(lambda: __import__("no_such_module"))


def test_test_saves_and_draws_detections(mmillume, run_config, trained_checkpoint, tmp_path):
    run_config(tmp_path / "run", {"visualizer.name": str(tmp_path)}).dump(tmp_path / "tiny.py")
    mmillume(
        "test", "tiny.py", trained_checkpoint.parent, "--out", "found.pkl", "--show-dir", "drawn"
    )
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
