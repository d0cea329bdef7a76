"""What a user's file imports, as its text tells. None of it is run."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from ripple_env.core.errors import BadValue

from .files import is_installed


def modules_named(name: str, beside: Path | None = None) -> Iterator[Path]:
    """The files that `import name` runs. With `beside`, the name is relative to that folder."""
    parts, folders = name.split("."), [beside] if beside else []
    if beside is None:
        top = parts.pop(0)
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):  # such as `__main__`
            return
        if spec is not None and spec.has_location:
            yield Path(str(spec.origin))
        folders = [Path(each) for each in (spec and spec.submodule_search_locations) or ()]
    for part in parts:
        places = (each / end for each in folders for end in (f"{part}/__init__.py", f"{part}.py"))
        yield from list(filter(Path.is_file, places))[:1]
        folders = [each / part for each in folders]


def imports_of(path: Path) -> tuple[set[Path], set[str]]:
    """The user's own modules that a file imports anywhere in its text, and the libraries' names."""
    own, libraries = set(), set()
    for level, name in _imports(path):
        for file in modules_named(name, path.parents[level - 1] if level else None):
            if not is_installed(str(file)):
                own.add(file)
            elif not level:
                libraries.add(name.partition(".")[0])
    return own, libraries


def imported_siblings(path: Path) -> dict[str, Path]:
    """The modules and packages beside a file that it imports, directly or through each other."""
    siblings: dict[str, Path] = {}
    unread = [path]
    while unread:
        for name in (name.partition(".")[0] for level, name in _imports(unread.pop()) if not level):
            places = path.parent / name / "__init__.py", path.parent / f"{name}.py"
            if name not in siblings and (found := next(filter(Path.is_file, places), None)):
                siblings[name] = found
                unread += sorted(found.parent.rglob("*.py")) if found == places[0] else [found]
    return siblings


def check_siblings(path: Path) -> None:
    """Refuse a file if an import of a sibling would go elsewhere. Its folder is on `sys.path`.

    Python keeps one module of each name in a process, so two folders cannot each have a `config`.
    """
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


def _imports(path: Path) -> Iterator[tuple[int, str]]:
    """The number of leading dots, and the name, of each module that the file may import."""
    try:
        tree = ast.parse(path.read_bytes() if path.suffix == ".py" else b"")
    except (SyntaxError, ValueError, OSError):  # importing it will say so, with a traceback
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            package = f"{node.module}." if node.module else ""
            yield from ((node.level, package + alias.name) for alias in node.names)
