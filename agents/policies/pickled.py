"""A study's `.pkl`: a pickled policy, and after it a line of JSON that names its Python."""

import json
import platform
from pathlib import Path
from typing import Any

from ripple_env.core.errors import BadValue
from ripple_env.core.files import check_format
from ripple_env.policies.protocol import Policy, checked_policy

from ..stored import read_json
from ..user_code import pickling
from ..user_code.imports import admit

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
        about = _from_its_study(path)
    check_format(path, about.get("format_version"), FORMAT_VERSION)
    theirs, ours = about.get("python"), platform.python_version()
    if theirs and _COMPILED_CODE in content and theirs.split(".")[:2] != ours.split(".")[:2]:
        raise BadValue(
            f"{path} holds code that was compiled by Python {theirs}, which Python {ours} cannot "
            f"run: play it with Python {theirs.rpartition('.')[0]}"
        )
    try:
        return checked_policy(pickling.loads(content))
    except ModuleNotFoundError as error:
        raise BadValue(
            f"{path} needs the module {error.name!r}: install it, or add its folder to PYTHONPATH"
        ) from None
    except Exception as error:  # whatever unpickling a damaged or foreign file raises
        raise BadValue(f"cannot load {path} as a pickled policy: {error!r}") from None


def _from_its_study(path: Path) -> dict[str, Any]:
    """Ripple 0.2 wrote the pickle alone, without the classes of modules beside the algorithm."""
    about: dict[str, Any] = {"format_version": FORMAT_VERSION}
    folder = path.absolute().parents[1] if path.absolute().parent.name == "policies" else None
    if folder is None or not (folder / "study.json").is_file():
        return about
    study = read_json(folder / "study.json")
    for run in study.get("runs", []):
        if run.get("policy") == f"policies/{path.name}":
            pythons = [each["python"] for each in study["versions"]]
            about["python"] = pythons[0] if len(set(pythons)) == 1 else None
            source = run["algorithm"].rpartition(":")[0]
            if file := next(filter(Path.is_file, (Path(source), folder.parent / source)), None):
                admit(file.resolve())
    return about
