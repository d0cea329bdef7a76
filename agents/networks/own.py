"""A user's own network: checked, copied, and tried as a policy file would be, far from home."""

import errno
import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch

from ripple_env.core.errors import BadValue, Refusal
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS

from ..jobs.job import CALL
from ..jobs.processes import Workers
from ..user_code import FILE_MODULES, class_from, pickling
from ..user_code.code import Code
from ..user_code.files import content_hash, copies_folder
from ..user_code.fingerprint import Fingerprint, listed
from ..user_code.reads import Reads
from . import checks
from .architectures import USERS, Architecture, made
from .heads import WithValues
from .trainable import Trainable

_HOW_TO_CARRY = (
    "A policy file holds only the modules that import statements bring in, and the data files "
    'beside the network that it names, as in files = ["config.json"]. Name what it needs, and '
    "open that as it is made, or by Path(__file__)"
)


@checks.keeping_generators()
def named_by(given: Any, carried: bool = True) -> Architecture:
    """From a spec or a class. If it is to be `carried` in policy files, it has its copy too."""
    maker, reads = _maker_of(given), Reads()
    spec = given if isinstance(given, str) else getattr(maker, "__name__", repr(maker))
    with reads:
        network = made(maker, spec)
        encoding = getattr(network, "encoding", None)
        if not isinstance(encoding, str) or encoding not in ENCODINGS:
            raise BadValue(
                f"{spec} needs an `encoding` attribute, which is one of "
                f"{', '.join(map(repr, ENCODINGS))}, not {encoding!r}"
            )
        checks.exercise(live := WithValues(network, encoding, spec))
        (copy := WithValues(made(maker, spec), encoding, spec)).adopt(live.export())
        checks.check_copy(live, copy)
    if not carried:
        return Architecture(USERS, encoding, maker=maker)
    code = _code_of(given)
    data = _data_files(network, code, spec)
    whole = replace(code, files={**code.files, **data}, data=tuple(data), spec=None, paths={})
    originals = [code.paths[name] for name in code.files]
    read = Fingerprint.of(reads, originals).files
    hidden = [*(path for path in read if not path.endswith(".py")), *map(str, originals)]
    found = _rehearsed(Architecture(USERS, encoding, whole), live, hidden)
    if isinstance(found, str):
        raise BadValue(
            f"{spec} would not play once its policy file is moved: {found}. {_HOW_TO_CARRY}"
        )
    return replace(found, maker=maker)


@checks.keeping_generators()
def trimmed(architecture: Architecture) -> Architecture:
    """Ripple 0.3 copied whatever a network had read or might import. Keep only what it needs."""
    code = architecture.code
    if code is None or code.data is not None:
        return architecture
    live: Any = architecture.module(0)
    data = [name for name in code.files if not name.endswith(".py")]
    for spare in [None, *data]:
        files = {name: content for name, content in code.files.items() if name != spare}
        fewer = replace(code, files=files, data=tuple(name for name in data if name in files))
        if not isinstance(found := _rehearsed(replace(architecture, code=fewer), live, []), str):
            architecture, code = found, found.code or code
        elif spare is None:
            break  # it needs something from outside, so there is no trying it elsewhere
    return architecture


def seeded(architecture: Architecture, width: int) -> Trainable:
    """A new module whose weights the run's seed decides, whatever the user's code seeds."""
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
        raise BadValue(
            f"{architecture} seeds torch as it is made, so --seed could not: remove that"
        )
    return module


def unchanged(kept: Code, given: Any) -> Any:
    """The user's class, if every file of a stored copy is the user's own, as it is now."""
    maker, now = _maker_of(given), _code_of(given)
    spec = given if isinstance(given, str) else now.attribute
    if (now.module, now.attribute) != (kept.module, kept.attribute):
        raise BadValue(f"this run trains {kept.module}:{kept.attribute}, not {spec}")
    changed = [] if bool(now.files) == bool(kept.files) else [spec]
    for name, content in kept.files.items():
        path = now.paths.get(name, _root_of(now) / name)
        if content_hash(str(path)) is None or path.read_bytes() != content:
            changed.append(name)
    if changed:
        raise BadValue(
            f"{spec} has changed since this run began: {listed(changed)}. Go on with the "
            "run's own copy, by --resume and --trust without --network, or start a new run"
        )
    return maker


def _maker_of(given: Any) -> Any:
    return class_from(given, "--network needs file.py:Net or module:Net")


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
    return Code.of_object(maker, getattr(maker, "__name__", "a network"), pickling.self_contained)


def _root_of(code: Code) -> Path:
    """The folder that its modules are imported from, or else the working folder."""
    return next((file.parents[name.count("/")] for name, file in code.paths.items()), Path.cwd())


def _data_files(network: Any, code: Code, spec: str) -> dict[str, bytes]:
    names, root, found = getattr(network, "files", ()), _root_of(code), {}
    if not isinstance(names, list | tuple) or not all(
        isinstance(n, str | os.PathLike) for n in names
    ):
        raise BadValue(f'{spec} must list its data as files = ["config.json"], not {names!r:.60}')
    for name in names if code.files or code.pickled else ():  # a library brings its own
        path = Path(os.path.normpath((code.file.parent if code.file else root) / name))
        if not (path.is_relative_to(root) and path.is_file()):
            raise BadValue(
                f"{spec} names {str(name)!r} in `files`, but that is no file under {root}"
            )
        found[path.relative_to(root).as_posix()] = path.read_bytes()
    return found


def _rehearsed(
    architecture: Architecture, live: WithValues, hidden: list[str]
) -> Architecture | str:
    """The architecture without the modules that it never imports, or else what went wrong."""
    code = architecture.code
    assert code is not None
    copies_folder()  # so that the worker borrows it
    with closing(Workers()) as workers:
        found = workers.run(
            _Rehearsal(replace(architecture, maker=None), live.export(), frozenset(hidden))
        )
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
class _Rehearsal:
    """Plays a copy in a new process, in an empty folder and home, with the user's files hidden."""

    architecture: Architecture
    weights: Mapping[str, Array]
    hidden: frozenset[str]
    needs_fresh_process = True

    def run(self, status: Array) -> _Rehearsed | str:
        code, seen = self.architecture.code, checks.positions(self.architecture.encoding)
        assert code is not None
        (empty := copies_folder() / f"empty-{os.getpid()}").mkdir()
        os.chdir(empty)
        os.environ["HOME"] = str(empty)
        sys.path[:] = [
            folder for folder in sys.path if not self._offers_hidden_module(folder, code)
        ]
        sys.addaudithook(self._hide)
        status[CALL] = 1
        try:
            module: Any = self.architecture.module(0)
            module.adopt(self.weights)
            outputs = [output.numpy() for output in checks.outputs(module)]
            module.follow_statistics(seen.clone())
        except Exception as error:  # whatever the user's code raises
            cause = error.__cause__ or error
            text = str(cause).replace(f"{code.unpacked()}{os.sep}", "")
            return (
                text if isinstance(cause, Refusal) else f"it raised {type(cause).__name__}: {text}"
            )
        files = {
            getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
        }
        return _Rehearsed(
            outputs, [name for name in code.files if str(code.unpacked() / name) in files]
        )

    def _offers_hidden_module(self, folder: str, code: Code) -> bool:
        return any(str(Path(folder, name)) in self.hidden for name in code.files) or any(
            Path(path).parent == Path(folder)
            for path in self.hidden
            if path.lower().endswith(".py")
        )

    def _hide(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_named = event == "open" and isinstance(arguments[0], str | os.PathLike)
        if is_named and (path := os.path.abspath(arguments[0])) in self.hidden:  # noqa: PTH100
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    def time_limit(self, status: Array) -> None:
        return None

    def blame(self, status: Array, cause: str) -> str:
        return cause
