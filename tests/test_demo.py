from PIL import Image

from mmillume.demo import run_demo


def test_the_demo_shows_adaptation(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    outcomes = run_demo(tmp_path / "demo")
    baseline, adapted = outcomes["source-only"], outcomes["adapted"]
    assert baseline.clear > 50
    assert adapted.foggy > baseline.foggy + 5

    printed = capsys.readouterr().out.split()
    assert {f"{baseline.foggy:.1f}", f"{adapted.foggy:.1f}"} <= set(printed)
    with Image.open(tmp_path / "demo/detections.jpg") as picture:
        assert picture.width > 3 * 384
    for outcome, adapts in ((baseline, False), (adapted, True)):
        (scalars,) = outcome.folder.glob("*/vis_data/scalars.json")
        assert ("pseudo_labels" in scalars.read_text()) == adapts
