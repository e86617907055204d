import subprocess
import sys
from pathlib import Path

import pytest
from mmengine import Config

from mmillume.compat import startup
from mmillume.paths import CONFIGS


def run_python(code, folder, *flags):
    command = [sys.executable, *flags, "-c", code]
    return subprocess.check_output(command, cwd=folder, text=True).split()


def test_starting_python_imports_only_the_hooks(tmp_path):
    modules = run_python("import sys; print(*sys.modules)", tmp_path)
    assert "mmillume.compat.startup" in modules
    assert not {"torch", "numpy", "mmcv", "mmengine", "mmillume.compat.mmcv_ops"} & set(modules)


def test_an_mmcv_with_its_own_operators_keeps_them(tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv/__init__.py").touch()
    (tmp_path / "mmcv/_ext.py").write_text("nms = 'own'")
    assert run_python("import mmcv._ext; print(mmcv._ext.nms)", tmp_path) == ["own"]


def test_a_notebook_that_has_not_run_the_pth_file_works(tmp_path):
    (tmp_path / "mine.py").write_text("_base_ = 'mmillume::demo/illume_demo.py'")
    code = (
        f"import sys; sys.path[:] = {[str(CONFIGS.parent), *sys.path]!r}\n"
        "import mmengine, mmillume.plugin\n"
        "print(*mmengine.Config.fromfile('mine.py').model.classes)"
    )
    assert run_python(code, tmp_path, "-S") == ["car", "person"]


def test_mmengine_finds_the_operators_and_pkgutil_stays_as_it_is(tmp_path):
    code = (
        "import pkgutil; from mmengine.utils.dl_utils import mmcv_full_available\n"
        "print(mmcv_full_available(), hasattr(pkgutil, 'find_loader'))"
    )
    assert run_python(code, tmp_path) == ["True", "False"]


def test_a_second_install_adds_nothing():
    before = list(sys.meta_path)
    startup.install()
    assert sys.meta_path == before


def inherit(folder, base):
    Path(folder, "mine.py").write_text(f"_base_ = {base!r}")
    return Config.fromfile(folder / "mine.py")


def test_the_prefix_gives_the_shipped_config_with_no_scope(tmp_path):
    shipped = Config.fromfile(CONFIGS / "demo/illume_demo.py")
    assert inherit(tmp_path, "mmillume::demo/illume_demo.py").to_dict() == shipped.to_dict()


def test_other_packages_keep_their_prefix(tmp_path):
    config = inherit(tmp_path, "mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")
    assert (config.model.type, config.model._scope_) == ("FasterRCNN", "mmdet")


def test_an_unknown_config_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"demo.absent\.py"):
        inherit(tmp_path, "mmillume::demo/absent.py")
