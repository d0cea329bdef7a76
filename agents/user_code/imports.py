"""Find what a user's file imports by parsing it, without running any of it."""

import ast
import functools
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from ripple_env.core.errors import RippleValueError

from .files import FILE_MODULES, is_installed


def find_module_files(name: str, folder: Path | None = None) -> Iterator[tuple[Path, Path]]:
    """Yield each file that `import name` would run, with the search folder that it is in.

    With `folder`, only that folder is searched.
    """
    parts = name.split(".")
    roots = [folder] if folder else []
    if folder is None:
        try:
            spec = importlib.util.find_spec(parts[0])
        except (ImportError, ValueError):  # such as `__main__`
            return
        if spec is not None and spec.submodule_search_locations is None and spec.has_location:
            yield Path(str(spec.origin)), Path(str(spec.origin)).parent
        roots = [
            Path(location).parent for location in (spec and spec.submodule_search_locations) or ()
        ]
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        candidates = [
            (root / end, root) for root in roots for end in (f"{stem}/__init__.py", f"{stem}.py")
        ]
        yield from [candidate for candidate in candidates if candidate[0].is_file()][:1]


def source_files(module: ModuleType) -> dict[Path, str]:
    """Return the files of a user's module, and of those that it may import, directly or not.

    Each maps to its path relative to its search folder, as in `pkg/net.py`. A library or a main
    script gives nothing.
    """
    file = Path(vars(module).get("__file__") or "")
    is_library = is_installed(str(file)) and not module.__name__.startswith(FILE_MODULES)
    if module.__name__ == "__main__" or is_library or not file.is_file():
        return {}
    root = file.parents[len((module.__package__ or "").replace(".", " ").split())]
    roots, unread = {file: root}, [file]
    while unread:
        importer = unread.pop()
        for level, name in _imports(importer):
            for path, folder in find_module_files(
                name, importer.parents[level - 1] if level else None
            ):
                if path not in roots and not is_installed(str(path)):
                    roots[path] = roots[importer] if level else folder
                    unread.append(path)
    files = {}
    for path, folder in roots.items():
        relative_path = path.relative_to(folder) if path.is_relative_to(folder) else Path(path.name)
        # A library that is installed from its source, as by `pip install -e`, is not the user's.
        if folder == root or not any(importlib.metadata.distributions(name=relative_path.parts[0])):
            files[path] = relative_path.as_posix()
    return files


def libraries_imported_by(files: Iterable[Path]) -> set[str]:
    """Return the top-level names of the installed modules that these files import."""
    names = {name.partition(".")[0] for file in files for dots, name in _imports(file) if not dots}
    return {
        name for name in names for path, _ in find_module_files(name) if is_installed(str(path))
    }


def files_named_in(source: Path) -> list[Path]:
    """Return the files, beside `source` or in the working folder, that its strings name."""
    names = [node.value for node in _nodes(source) if isinstance(node, ast.Constant)]
    folders = (source.parent, Path.cwd())
    paths = [folder / name for name in names if isinstance(name, str) for folder in folders]
    return list(filter(os.path.isfile, paths))  # unlike pathlib's, this accepts any text


def allow_sibling_imports(file: Path) -> None:
    """Let a file import the modules beside it, as a script can.

    Python keeps one module of each name in a process, so two folders cannot each have a `config`.
    If one of the file's imports would resolve to another folder's module, this raises an error.
    """
    importlib.invalidate_caches()
    unread, seen = [file], set(sys.stdlib_module_names)
    while unread:
        for name in {name for level, name in _imports(unread.pop()) if not level} - seen:
            seen.add(name)
            top = name.partition(".")[0]
            siblings = [path for path, _ in find_module_files(name, file.parent)]
            unread += siblings
            origin = next(find_module_files(top), [None])[0]
            if siblings and origin and top not in sys.stdlib_module_names:
                sibling = next(find_module_files(top, file.parent), [origin])[0]
                if origin.resolve() != sibling.resolve():
                    raise RippleValueError(
                        f"cannot load {file}: it imports {top!r} from {sibling}, but that name "
                        f"already stands for {origin}. Rename one, or make each folder a package "
                        "and give it as package.module:NAME"
                    )
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))


def _nodes(path: Path) -> Iterable[ast.AST]:
    """Return the import statements and constants of a file, or nothing if it cannot be parsed."""
    try:
        return _parse(path.read_bytes() if path.suffix.lower() == ".py" else b"")
    except (SyntaxError, ValueError, OSError):  # importing it will say so, with a traceback
        return []


@functools.lru_cache(maxsize=256)
def _parse(source: bytes) -> list[ast.AST]:
    """Return the import statements and the constants in some source code."""
    kinds = (ast.Import, ast.ImportFrom, ast.Constant)
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]


def _imports(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number of leading dots, and the name, of each module that the file may import."""
    for node in _nodes(path):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            package = f"{node.module}." if node.module else ""
            yield from ((node.level, package + alias.name) for alias in node.names)
