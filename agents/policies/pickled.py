"""A study's `.pkl` file: a pickled policy, followed by a line of JSON with its Python version."""

import json
import platform
from pathlib import Path

from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import check_format_version
from ripple_env.policies.protocol import Policy, check_policy

from ..storage import migrations
from ..user_code import pickling
from ..user_code.imports import allow_sibling_imports

FORMAT_VERSION = 1
_TRAILER_MARK = b"\nripple-policy "  # pickle itself stops reading before this
_COMPILED_CODE = b"CodeType"


def add_trailer(pickled: bytes) -> bytes:
    """Return a `.pkl` file's content, given the pickled policy."""
    trailer = {"format_version": FORMAT_VERSION, "python": platform.python_version()}
    return pickled + _TRAILER_MARK + json.dumps(trailer).encode()


def load_pickle(path: Path) -> Policy:
    """Load a `.pkl` file's policy. This can run any code, so the caller must check trust."""
    content = path.read_bytes()
    try:
        trailer = json.loads(content.rsplit(_TRAILER_MARK, 1)[1])
    except (IndexError, ValueError):
        python, source = migrations.bare_pickle_context(path)
        trailer = {"format_version": FORMAT_VERSION, "python": python}
        if source is not None:
            allow_sibling_imports(source.resolve())
    check_format_version(path, trailer.get("format_version"), FORMAT_VERSION)
    if _COMPILED_CODE in content:
        pickling.check_python_version(path, trailer.get("python"))
    try:
        return check_policy(pickling.loads(content))
    except ModuleNotFoundError as error:
        raise RippleValueError(
            f"{path} needs the module {error.name!r}: install it, or add its folder to PYTHONPATH"
        ) from None
    except Exception as error:  # whatever unpickling a damaged or foreign file raises
        raise RippleValueError(f"cannot load {path} as a pickled policy: {error!r}") from None
