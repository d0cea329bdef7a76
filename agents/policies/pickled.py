"""A study's `.pkl`: a pickled policy, and after it a line of JSON that names its Python."""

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
_MARK = b"\nripple-policy "  # pickle itself stops reading before this
_COMPILED_CODE = b"CodeType"


def policy_file(pickled: bytes) -> bytes:
    about = {"format_version": FORMAT_VERSION, "python": platform.python_version()}
    return pickled + _MARK + json.dumps(about).encode()


def load_pickle(path: Path) -> Policy:
    content = path.read_bytes()
    try:
        about = json.loads(content.rsplit(_MARK, 1)[1])
    except (IndexError, ValueError):
        python, source = migrations.bare_pickle_context(path)
        about = {"format_version": FORMAT_VERSION, "python": python}
        if source is not None:
            allow_sibling_imports(source.resolve())
    check_format_version(path, about.get("format_version"), FORMAT_VERSION)
    if _COMPILED_CODE in content:
        pickling.check_python_version(path, about.get("python"))
    try:
        return check_policy(pickling.loads(content))
    except ModuleNotFoundError as error:
        raise RippleValueError(
            f"{path} needs the module {error.name!r}: install it, or add its folder to PYTHONPATH"
        ) from None
    except Exception as error:  # whatever unpickling a damaged or foreign file raises
        raise RippleValueError(f"cannot load {path} as a pickled policy: {error!r}") from None
