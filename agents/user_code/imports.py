"""What a user's file imports, as its text tells. None of it is run."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from ripple_env.core.errors import BadValue

from .files import is_installed
from .reads import unrecorded


def modules_named(name: str, folder: Path | None = None) -> Iterator[tuple[Path, Path]]:
    """The files that `import name` runs, from `folder` if given, each with its search folder."""
    parts = name.split(".")
    roots = [folder] if folder else []
    if folder is None:
        try:
            spec = importlib.util.find_spec(parts[0])
        except (ImportError, ValueError):  # such as `__main__`
            return
        if spec is not None and spec.submodule_search_locations is None and spec.has_location:
            yield Path(str(spec.origin)), Path(str(spec.origin)).parent
        roots = [Path(each).parent for each in (spec and spec.submodule_search_locations) or ()]
    for depth in range(1, len(parts) + 1):
        stem = "/".join(parts[:depth])
        places = [
            (root / end, root) for root in roots for end in (f"{stem}/__init__.py", f"{stem}.py")
        ]
        yield from [place for place in places if place[0].is_file()][:1]


@unrecorded()
def imports_of(file: Path, root: Path) -> tuple[dict[Path, Path], set[str]]:
    """A file, and the user's modules that it may import, directly or not; and the libraries' names.

    Each module comes with the folder that it is imported from, which for `file` is `root`.
    """
    own, libraries, unread = {file: root}, set(), [file]
    while unread:
        for level, name in _imports(importer := unread.pop()):
            for path, folder in modules_named(name, importer.parents[level - 1] if level else None):
                if is_installed(str(path)):
                    libraries.update([] if level else [name.partition(".")[0]])
                elif path not in own:
                    own[path] = own[importer] if level else folder
                    unread.append(path)
    return own, libraries


@unrecorded()
def admit(file: Path) -> None:
    """Let a file import the modules beside it, as a script can, unless one would go elsewhere.

    Python keeps one module of each name in a process, so two folders cannot each have a `config`.
    """
    importlib.invalidate_caches()
    unread, seen = [file], set(sys.stdlib_module_names)
    while unread:
        for name in {name for level, name in _imports(unread.pop()) if not level} - seen:
            seen.add(name)
            top = name.partition(".")[0]
            siblings = [path for path, _ in modules_named(name, file.parent)]
            unread += siblings
            origin = next(modules_named(top), [None])[0]
            if siblings and origin and top not in sys.stdlib_module_names:
                ours = next(modules_named(top, file.parent), [origin])[0]
                if origin.resolve() != ours.resolve():
                    raise BadValue(
                        f"cannot load {file}: it imports {top!r} from {ours}, but that name "
                        f"already stands for {origin}. Rename one, or make each folder a package "
                        "and give it as package.module:NAME"
                    )
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))


def _imports(path: Path) -> Iterator[tuple[int, str]]:
    """The number of leading dots, and the name, of each module that the file may import."""
    try:
        tree = ast.parse(path.read_bytes() if path.suffix.lower() == ".py" else b"")
    except (SyntaxError, ValueError, OSError):  # importing it will say so, with a traceback
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            package = f"{node.module}." if node.module else ""
            yield from ((node.level, package + alias.name) for alias in node.names)
