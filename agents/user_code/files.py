"""Tell a user's files from installed ones, hash them, and find a folder for copies of them."""

import atexit
import functools
import hashlib
import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import ModuleType

import ripple_env

FILE_MODULES = f"{__package__}.file_"  # how the names of files that we import begin
COPIES_PREFIX, COPIES_VARIABLE = "ripple-code-", "RIPPLE_CODE_FOLDER"
_INSTALLED = tuple(
    f"{normalise(str(folder))}{os.sep}"
    for normalise in (os.path.abspath, os.path.realpath)
    for folder in (
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
        Path(ripple_env.__file__).parent,
        Path(__file__).parents[1],
    )
)
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")
# Thousands of modules are loaded, so those already known to be a library's are skipped.
_library_modules: dict[str, ModuleType] = {}


@functools.lru_cache(maxsize=2**14)
def is_installed(path: str) -> bool:
    """Return whether a file is part of Python, a library or Ripple, and so not the user's."""
    in_library = any(f"{folder}{os.sep}" in path for folder in _LIBRARY_FOLDERS)
    return in_library or path.startswith((*_INSTALLED, "<frozen"))


def users_modules() -> dict[str, ModuleType]:
    """Return the imported modules that are the user's own, apart from the main script."""
    modules = {}
    for name, module in sys.modules.copy().items():
        if _library_modules.get(name) is module or name in ("__main__", "__mp_main__"):
            continue
        # Reading `module.__file__` could trigger a lazy module's `__getattr__`.
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str):
            continue
        if is_installed(file):
            _library_modules[name] = module
        elif Path(file).is_absolute():  # torch has modules with a made-up, relative file
            modules[name] = module
    return modules


def content_hash(path: Path) -> str:
    """Return the file's SHA-256, or an empty string if there is no such file."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def copies_folder() -> Path:
    """Return a temporary folder for copies of code.

    A worker is killed and cannot clean up, so it uses its parent's folder.
    """
    borrowed = os.getenv(COPIES_VARIABLE)
    if borrowed and Path(borrowed).is_dir():
        return Path(borrowed)
    folder = tempfile.mkdtemp(prefix=COPIES_PREFIX)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
