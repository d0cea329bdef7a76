"""Makes `agents` and `agents.x` other names for `ripple_agents` and `ripple_agents.x`."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGE = "ripple_agents"


class _AliasImporter:
    """An import hook that answers `import agents.x` with the module `ripple_agents.x`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name.startswith(f"{self._name}.") else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        real = _PACKAGE + module.__name__.removeprefix(self._name)
        sys.modules[module.__name__] = importlib.import_module(real)


def install(name: str) -> None:
    """Make `name` an alias of the package, and of all its submodules."""
    sys.modules[name] = sys.modules[_PACKAGE]
    sys.meta_path.insert(0, _AliasImporter(name))
