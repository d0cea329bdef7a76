"""Making sure that a user's file gets the modules beside it, and not another folder's.

Python keeps one module of each name in a process, so two folders cannot each have a `config`.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from ripple_env.core.errors import BadValue


def imported_siblings(path: Path) -> dict[str, Path]:
    """The modules and packages beside a file that it imports, directly or through each other."""
    siblings: dict[str, Path] = {}
    unread = [path]
    while unread:
        for name in _imported_names(unread.pop()):
            places = path.parent / name / "__init__.py", path.parent / f"{name}.py"
            if name not in siblings and (found := next(filter(Path.is_file, places), None)):
                siblings[name] = found
                unread += sorted(found.parent.rglob("*.py")) if found == places[0] else [found]
    return siblings


def check_siblings(path: Path) -> None:
    """Refuse a file if an import of a sibling would go elsewhere. Its folder is on `sys.path`."""
    for name, sibling in imported_siblings(path).items():
        origin = _origin_of(name)
        if name in sys.stdlib_module_names or origin is None or origin == sibling.resolve():
            continue
        raise BadValue(
            f"cannot load {path}: it imports {name!r} from {sibling}, "
            f"but that name already stands for {origin}. "
            "Rename one, or make each folder a package and give it as package.module:NAME"
        )


def _origin_of(name: str) -> Path | None:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        origin = getattr(importlib.util.find_spec(name), "origin", None)
    return Path(origin).resolve() if origin else None


def _imported_names(path: Path) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # importing it will say so, with a traceback
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
