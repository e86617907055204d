import shutil
from pathlib import Path

import pytest

from mmillume.errors import UserError
from mmillume.outputs import check_outputs, stamp, written_by
from mmillume.paths import find_checkpoint

STORED = Path(__file__).parent / "stored" / "format1"


@pytest.fixture
def theirs(tmp_path):
    (tmp_path / "labels.json").write_text('{"made with": "mmillume"}')
    return tmp_path / "labels.json"


def test_a_file_is_replaced_only_with_force(theirs, tmp_path):
    check_outputs([tmp_path / "new" / "file.json"])
    with pytest.raises(UserError, match=r"labels.json exists.*--force"):
        check_outputs([theirs], refresh="rank")
    check_outputs([theirs], force=True)


def test_an_input_is_never_replaced_under_any_name(theirs, tmp_path):
    (tmp_path / "link.json").symlink_to(theirs)
    with pytest.raises(UserError, match="is an input"):
        check_outputs([tmp_path / "link.json"], [None, tmp_path / "absent", theirs], force=True)


def test_a_tool_refreshes_its_own_file_and_no_other_tool_s(tmp_path):
    page = tmp_path / "page.html"
    page.write_text(f"<!-- {stamp('report')} -->")
    check_outputs([page], refresh="report")
    for tool in ("rank", None):
        with pytest.raises(UserError, match="exists"):
            check_outputs([page], refresh=tool)


def test_only_our_stale_files_are_removed(theirs, tmp_path):
    ours = shutil.copy(STORED / "export.onnx", tmp_path)
    check_outputs([tmp_path / "export.pth"], force=True, stale=[ours])
    with pytest.raises(UserError, match="exists"):
        check_outputs([tmp_path / "export.pth"], stale=[ours])
    with pytest.raises(UserError, match="did not write it"):
        check_outputs([tmp_path / "export.pth"], force=True, stale=[theirs])


def test_our_models_are_known_by_content(tmp_path):
    assert all(map(written_by, [*STORED.glob("*.pth"), STORED / "export.onnx"]))
    shutil.make_archive(str(tmp_path / "theirs"), "zip", STORED, "results.json")
    assert not any(map(written_by, [tmp_path / "theirs.zip", tmp_path, tmp_path / "absent"]))


def test_an_impossible_place_is_refused(theirs, tmp_path):
    with pytest.raises(UserError, match=r"labels.json is a file"):
        check_outputs([theirs / "deep" / "file"])
    with pytest.raises(UserError, match="is a folder"):
        check_outputs([tmp_path], force=True)


def test_a_folder_stands_for_its_last_checkpoint(tmp_path):
    with pytest.raises(UserError, match="holds no iter_N"):
        find_checkpoint(tmp_path)
    for name in ("model.pth", "iter_9.pth", "iter_10.pth"):
        (tmp_path / name).touch()
        assert find_checkpoint(tmp_path) == find_checkpoint(tmp_path / name) == tmp_path / name
