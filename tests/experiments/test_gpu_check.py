import json
import sys

from mmillume.experiments import gpu_check
from mmillume.experiments.gpu_stages import Failed, run_cases

# Stands in for the stages: one fails, one hangs after its first case, and the others pass.
WORKER = """
import json, os, pathlib, sys, time
name, out = sys.argv[1:3]
report = pathlib.Path(os.environ["REPORT"])
before = json.loads(report.read_text())["stages"] if report.exists() else {}
done = [stage for stage, result in before.items() if result["status"] != "not run"]
pathlib.Path(out).write_text(json.dumps({"case": {"summary": "fine", "done": done}}))
if name == "memory":
    time.sleep(600)
sys.exit("the reason" if name == "vgg" else 0)
"""


def test_the_check_goes_on_after_a_failure_and_a_hang(monkeypatch, tmp_path):
    monkeypatch.setattr(gpu_check, "_WORKER", [sys.executable, "-S", "-c", WORKER])
    monkeypatch.setattr(gpu_check, "STAGES", {"vgg": 1, "memory": 1, "tests": 19})
    monkeypatch.setenv("REPORT", str(out := tmp_path / "report.json"))
    assert not gpu_check.gpu_check(out, rehearse=False, only=[], seconds=60)
    stages = json.loads(out.read_text())["stages"]
    assert [stage["status"] for stage in stages.values()] == ["failed", "timed out", "passed"]
    assert stages["vgg"]["output"] == "the reason\n"
    assert stages["memory"]["cases"]["case"]["done"] == ["vgg"]
    assert gpu_check.gpu_check(out, rehearse=False, only=["tests"])


def test_a_stage_goes_on_after_a_failed_case(tmp_path):
    def wrong():
        raise Failed("It is wrong.")

    cases = {"wrong": wrong, "broken": lambda: 1 / 0, "fine": lambda: {"summary": "fine"}}
    assert not run_cases(cases, tmp_path / "cases.json")
    assert json.loads((tmp_path / "cases.json").read_text()) == {
        "wrong": {"error": "It is wrong."},
        "broken": {"error": "ZeroDivisionError: division by zero"},
        "fine": {"summary": "fine"},
    }
