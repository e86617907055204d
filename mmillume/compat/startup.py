"""Import hooks that must be in place before mmcv or MMEngine is imported.

mmdet's own tools import ``mmcv.ops`` and read the config before any ``custom_imports``, so
``mmillume.pth`` calls ``install`` when Python starts. This module uses the standard library
alone, and does nothing until one of the modules named below is imported.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace


class _StandInOperators:
    """Supplies ``mmcv._ext``. It is the last finder asked, so a compiled mmcv wins."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "mmcv._ext" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from mmillume.compat.mmcv_ops import operator

        vars(module)["__getattr__"] = operator


class _AfterImport:
    """Amends each module in ``_AMENDED`` as soon as it is imported."""

    def find_spec(
        self, name: str, path: list[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _AMENDED else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_extend(module: ModuleType) -> None:
            execute(module)
            _AMENDED[name](module)

        spec.loader.exec_module = execute_and_extend  # type: ignore[method-assign]
        return spec


def _resolve_prefix(module: ModuleType) -> None:
    """Teach MMEngine's ``Config`` the ``mmillume::`` prefix."""
    # MMEngine's own route would stamp a registry scope on every inherited dict. Our parts live in
    # MMDetection's registries, so the path is resolved here and no scope is named.
    upstream = module.Config._get_cfg_path

    def resolve(cfg_path: str, filename: str) -> tuple[str, str | None]:
        package, separator, relative = cfg_path.partition("::")
        if not separator or package != "mmillume":
            return upstream(cfg_path, filename)
        from mmillume.paths import CONFIGS

        return str(CONFIGS / relative), None

    module.Config._get_cfg_path = staticmethod(resolve)


def _amend_mim(module: ModuleType) -> None:
    from mmillume.compat.mim_command import amend

    amend()


def _supply_find_loader(module: ModuleType) -> None:
    """``pkgutil.find_loader`` is gone from Python. This module only compares it with None."""
    from importlib.util import find_spec

    vars(module)["pkgutil"] = SimpleNamespace(find_loader=find_spec)


_AMENDED = {
    "mmengine.config.config": _resolve_prefix,
    "mmengine.utils.dl_utils.misc": _supply_find_loader,
    "mim.cli": _amend_mim,
}


def install() -> None:
    """Add both hooks. A second call changes nothing."""
    if not any(isinstance(finder, _StandInOperators) for finder in sys.meta_path):
        sys.meta_path.append(_StandInOperators())
        sys.meta_path.insert(0, _AfterImport())  # type: ignore[arg-type]
        # In a notebook that was started before the install, no .pth file has called this.
        for name in _AMENDED.keys() & sys.modules.keys():
            _AMENDED[name](sys.modules[name])
