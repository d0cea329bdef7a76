"""A user's own network: validate it, bundle its source, and test-load that in a new process."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from ripple_env.core.errors import RippleError, RippleValueError
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS

from ..jobs.job import CALL, Job
from ..jobs.processes import Workers
from ..user_code import pickling
from ..user_code.code import Code
from ..user_code.errors import join_names
from ..user_code.files import FILE_MODULES, copies_folder
from ..user_code.importing import resolve_class
from ..user_code.secrets import redact_file
from . import checks
from .architectures import USERS, Architecture, made
from .heads import WithValues
from .signature import PLAIN, Signature, check_encoding
from .trainable import Trainable

_HOW_TO_CARRY = (
    "A policy file holds only the modules that import statements bring in, and the data files "
    'beside the network that it names, as in files = ["config.json"]. Name what it needs, and '
    "open that as it is made, or by Path(__file__)"
)


@checks.keeping_generators()
def named_by(
    given: Any,
    carried: bool = True,
    *,
    players: int | None = None,
    signature: Signature = PLAIN,
    env_encoding: str | None = None,
) -> Architecture:
    """Validate a user's network.

    Args:
        given: A spec or a class.
        carried: Bundle its source, for policy files to hold.
        players: For a new model, its largest table. The class then adds to the signature.
        signature: What is known of it already, from an environment or from saved weights.
        env_encoding: That environment's. The class then need not name one.
    """
    maker = _maker_of(given)
    spec = given if isinstance(given, str) else getattr(maker, "__name__", repr(maker))
    network = made(maker, spec)
    if players is not None:
        signature = signature.for_network(network, spec, players)
    encoding = getattr(network, "encoding", env_encoding)
    if not isinstance(encoding, str) or encoding not in ENCODINGS:
        raise RippleValueError(
            f"{spec} needs an `encoding` attribute, which is one of "
            f"{', '.join(map(repr, ENCODINGS))}, not {encoding!r}"
        )
    check_encoding(spec, encoding, env_encoding or encoding)
    checks.exercise(live := WithValues(network, encoding, spec, signature))
    (copy := WithValues(made(maker, spec), encoding, spec, signature)).adopt(live.export())
    checks.check_copy(live, copy)
    if not carried:
        return Architecture(USERS, encoding, maker=maker, signature=signature)
    code = _code_of(given)
    data = _data_files(network, code, spec)
    whole = replace(code, files={**code.files, **data}, data=tuple(data), spec=None, paths={})
    bundled = Architecture(USERS, encoding, whole.without_secrets(), signature=signature)
    found = _rehearsed(bundled, live, _root_of(code))
    if isinstance(found, str):
        raise RippleValueError(
            f"{spec} would not play once its policy file is moved: {found}. {_HOW_TO_CARRY}"
        )
    return replace(found, maker=maker)


@checks.keeping_generators()
def trimmed(architecture: Architecture) -> Architecture:
    """Clean a stored network's code, which before Ripple 0.5 may hold secrets.

    Ripple 0.3 also copied whatever a network had read or might import. Keep only what it needs.
    """
    if architecture.code is None:
        return architecture
    architecture = replace(architecture, code=(code := architecture.code.without_secrets()))
    if code.data is not None:
        return architecture
    live: Any = architecture.module(0)
    data = [name for name in code.files if not name.endswith(".py")]
    for spare in [None, *data]:
        files = {name: content for name, content in code.files.items() if name != spare}
        fewer = replace(code, files=files, data=tuple(name for name in data if name in files))
        if not isinstance(
            found := _rehearsed(replace(architecture, code=fewer), live, Path.cwd()), str
        ):
            architecture, code = found, found.code or code
        elif spare is None:
            break  # it needs something from outside, so there is no trying it elsewhere
    return architecture


def seeded(architecture: Architecture, width: int) -> Trainable:
    """A new module whose weights torch's seed decides, whatever the user's code seeds."""
    if not architecture.is_users:
        return architecture.module(width)
    with checks.keeping_generators():
        module = architecture.module(
            width, live=True
        )  # any seed of its own serves its fixed tensors
    seed, ignore = torch.initial_seed(), lambda *_, **__: torch.default_generator
    with ExitStack() as stack:
        for name in ("torch.manual_seed", "numpy.random.seed", "random.seed"):
            stack.enter_context(patch(name, ignore))
        module.adopt(architecture.module(width, live=True).export())
    if torch.initial_seed() != seed:
        raise RippleValueError(
            f"{architecture} seeds torch as it is made, so --seed could not: remove that"
        )
    return module


def unchanged(kept: Code, given: Any) -> Any:
    """The user's class, if every file of a stored copy is the user's own, as it is now."""
    maker, now = _maker_of(given), _code_of(given)
    spec = given if isinstance(given, str) else now.attribute
    if (now.module, now.attribute) != (kept.module, kept.attribute):
        raise RippleValueError(f"this run trains {kept.module}:{kept.attribute}, not {spec}")
    changed = [] if bool(now.files) == bool(kept.files) else [spec]
    for name, content in kept.files.items():
        path = now.paths.get(name, _root_of(now) / name)
        if not path.is_file() or redact_file(name, path.read_bytes()) != redact_file(name, content):
            changed.append(name)
    if changed:
        raise RippleValueError(
            f"{spec} has changed since this run began: {join_names(changed)}. Go on with the "
            "run's own copy, by --resume and --trust without --network, or start a new run"
        )
    return maker


def _maker_of(given: Any) -> Any:
    return resolve_class(given, "--network needs file.py:Net or module:Net")


def _code_of(given: Any) -> Code:
    """A class in a module is copied as its source, and any other as a pickle that holds it all."""
    module = sys.modules.get(getattr(given, "__module__", ""))
    if (name := getattr(given, "__qualname__", None)) and getattr(module, name, None) is given:
        assert module is not None
        is_file = module.__name__.startswith(FILE_MODULES)
        given = f"{module.__file__ if is_file else module.__name__}:{name}"
    if isinstance(given, str) and (code := Code.of(given)).pickled is None:
        return code
    maker = _maker_of(given)
    return Code.of_object(maker, getattr(maker, "__name__", "a network"), pickling.dumps_by_value)


def _root_of(code: Code) -> Path:
    """The folder that its modules are imported from, or else the working folder."""
    return next((file.parents[name.count("/")] for name, file in code.paths.items()), Path.cwd())


def _data_files(network: Any, code: Code, spec: str) -> dict[str, bytes]:
    names, root, found = getattr(network, "files", ()), _root_of(code), {}
    if not isinstance(names, list | tuple) or not all(
        isinstance(n, str | os.PathLike) for n in names
    ):
        raise RippleValueError(
            f'{spec} must list its data as files = ["config.json"], not {names!r:.60}'
        )
    for name in names if code.files or code.pickled else ():  # a library brings its own
        path = Path(os.path.normpath((code.file.parent if code.file else root) / name))
        if not (path.is_relative_to(root) and path.is_file()):
            raise RippleValueError(
                f"{spec} names {str(name)!r} in `files`, but that is no file under {root}"
            )
        found[path.relative_to(root).as_posix()] = path.read_bytes()
    return found


def _rehearsed(architecture: Architecture, live: WithValues, root: Path) -> Architecture | str:
    """The architecture without the modules that it never imports, or else what went wrong."""
    code = architecture.code
    assert code is not None
    copies_folder()  # so that the worker borrows it
    # A path that is written out in full would not be there on another machine.
    in_full = re.compile(rb"(?<=['\"])" + re.escape(bytes(root)))
    moved = {name: in_full.sub(b"/moved", content) for name, content in code.files.items()}
    away = replace(architecture, code=replace(code, files=moved), maker=None)
    with closing(Workers()) as workers:
        found = workers.run(_Rehearsal(away, live.export(), sys.argv))
    if isinstance(found, str):
        return found
    if not checks.are_close(checks.outputs(live), list(map(torch.as_tensor, found.outputs))):
        return "there it gives other outputs"
    kept = {*found.imported, *(code.data or ())}
    files = {name: content for name, content in code.files.items() if name in kept}
    return replace(architecture, code=replace(code, files=files))


class _Rehearsed(NamedTuple):
    outputs: list[Array]
    imported: list[str]


@dataclass(frozen=True)
class _Rehearsal(Job):
    """Plays a copy in a new process, in an empty folder and home, away from the user's modules."""

    architecture: Architecture
    weights: Mapping[str, Array]
    argv: list[str]

    def run(self, status: Array) -> _Rehearsed | str:
        code = self.architecture.code
        assert code is not None
        (empty := copies_folder() / f"empty-{os.getpid()}").mkdir()
        os.chdir(empty)
        os.environ["HOME"] = str(empty)
        sys.argv[:] = self.argv
        sys.path[:] = [
            folder
            for folder in sys.path
            if not any(Path(folder, name).is_file() for name in code.files if name.endswith(".py"))
        ]
        status[CALL] = 1
        try:
            module: Any = self.architecture.module(0)
            module.adopt(self.weights)
            outputs = [output.numpy() for output in checks.outputs(module)]
            module.follow_statistics(checks.trial_inputs(module))
        except Exception as error:  # whatever the user's code raises
            cause = error.__cause__ or error
            text = str(cause).replace(f"{code.unpack()}{os.sep}", "")
            return (
                text
                if isinstance(cause, RippleError)
                else f"it raised {type(cause).__name__}: {text}"
            )
        files = {
            getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
        }
        return _Rehearsed(
            outputs, [name for name in code.files if str(code.unpack() / name) in files]
        )
