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
from .architectures import USER_NETWORK, Architecture, instantiate_network
from .heads import WithValues
from .signature import PLAIN, Signature, check_encoding
from .trainable import Trainable

_BUNDLING_ADVICE = (
    "A policy file holds only the modules that import statements bring in, and the data files "
    'beside the network that it names, as in files = ["config.json"]. Name what it needs, and '
    "open those in its constructor, or by Path(__file__)"
)


@checks.preserving_generators()
def validate_network(
    given: Any,
    bundle_code: bool = True,
    *,
    players: int | None = None,
    signature: Signature = PLAIN,
    env_encoding: str | None = None,
) -> Architecture:
    """Check that a user's network can be trained and saved, and return its architecture.

    Args:
        given: A spec or a class.
        bundle_code: Also copy its source, for policy files to hold, and test-load that copy.
        players: For a new model, its largest table. The signature is then read from the class.
        signature: What is already known of how to call it, from an environment or saved weights.
        env_encoding: That environment's encoding. The class then need not name one.
    """
    maker = _resolve_network(given)
    spec = given if isinstance(given, str) else getattr(maker, "__name__", repr(maker))
    network = instantiate_network(maker, spec)
    if players is not None:
        signature = signature.for_network(network, spec, players)
    encoding = getattr(network, "encoding", env_encoding)
    if not isinstance(encoding, str) or encoding not in ENCODINGS:
        raise RippleValueError(
            f"{spec} needs an `encoding` attribute, which is one of "
            f"{', '.join(map(repr, ENCODINGS))}, not {encoding!r}"
        )
    check_encoding(spec, encoding, env_encoding or encoding)

    live = WithValues(network, encoding, spec, signature)
    checks.run_trial_update(live)
    copy = WithValues(instantiate_network(maker, spec), encoding, spec, signature)
    copy.load_arrays(live.to_arrays())
    checks.check_copy(live, copy)
    if not bundle_code:
        return Architecture(USER_NETWORK, encoding, maker=maker, signature=signature)
    return replace(_bundle(given, live), maker=maker)


def _bundle(given: Any, live: WithValues) -> Architecture:
    """Return an architecture that holds a network's source and data, once that is seen to load."""
    code = _collect_code(given)
    data = _data_files(live.network, code, live.name)
    with_data = replace(code, files={**code.files, **data}, data=tuple(data), spec=None, paths={})
    bundled = Architecture(
        USER_NETWORK, live.encoding, with_data.without_secrets(), signature=live.signature
    )
    result = _test_load(bundled, live, _import_root(code))
    if isinstance(result, str):
        raise RippleValueError(
            f"{live.name} would not play once its policy file is moved: {result}. "
            f"{_BUNDLING_ADVICE}"
        )
    return result


@checks.preserving_generators()
def minimise_stored_code(architecture: Architecture) -> Architecture:
    """Remove any secrets from a stored network's code, and any files that it does not need.

    Only code that does not list its data files can have spare ones. Each is found by test-loading
    the code without it.
    """
    if architecture.code is None:
        return architecture
    code = architecture.code.without_secrets()
    architecture = replace(architecture, code=code)
    if code.data is not None:
        return architecture

    live: Any = architecture.build(0)
    data = [name for name in code.files if not name.endswith(".py")]
    for left_out in [None, *data]:
        files = {name: content for name, content in code.files.items() if name != left_out}
        smaller = replace(code, files=files, data=tuple(name for name in data if name in files))
        result = _test_load(replace(architecture, code=smaller), live, Path.cwd())
        if not isinstance(result, str):
            architecture, code = result, result.code or code
        elif left_out is None:
            break  # it fails even with every file, so it needs something from outside
    return architecture


def build_seeded(architecture: Architecture, width: int) -> Trainable:
    """Build a module whose initial weights follow torch's seed, even if its own code sets one.

    A user's network is built twice. The first build keeps its own seeding, for any fixed tensors.
    The second has seeding disabled, and supplies the weights.
    """
    if not architecture.is_user_network:
        return architecture.build(width)
    with checks.preserving_generators():
        module = architecture.build(width, live=True)
    seed = torch.initial_seed()
    with ExitStack() as stack:
        for name in ("torch.manual_seed", "numpy.random.seed", "random.seed"):
            stack.enter_context(patch(name, lambda *_, **__: torch.default_generator))
        module.load_arrays(architecture.build(width, live=True).to_arrays())
    if torch.initial_seed() != seed:
        raise RippleValueError(
            f"{architecture} seeds torch as it is built, so `seed=` would have no effect: "
            "remove that"
        )
    return module


def require_unchanged(stored: Code, given: Any) -> Any:
    """Return the user's class, after checking that its files still equal a run's stored copy."""
    maker, current = _resolve_network(given), _collect_code(given)
    spec = given if isinstance(given, str) else current.attribute
    if (current.module, current.attribute) != (stored.module, stored.attribute):
        raise RippleValueError(f"this run trains {stored.module}:{stored.attribute}, not {spec}")
    changed = [] if bool(current.files) == bool(stored.files) else [spec]
    for name, content in stored.files.items():
        path = current.paths.get(name, _import_root(current) / name)
        if not path.is_file() or redact_file(name, path.read_bytes()) != redact_file(name, content):
            changed.append(name)
    if changed:
        raise RippleValueError(
            f"{spec} has changed since this run began: {join_names(changed)}. Continue with the "
            "run's own copy, by `resume=True` and `trust=True` without `network=`, or start a new "
            "run"
        )
    return maker


def _resolve_network(given: Any) -> Any:
    return resolve_class(given, "`network=` needs file.py:Net or module:Net")


def _collect_code(given: Any) -> Code:
    """Return a network's code: its source files if it is in a module, and otherwise a pickle."""
    module = sys.modules.get(getattr(given, "__module__", ""))
    name = getattr(given, "__qualname__", None)
    if name and getattr(module, name, None) is given:
        assert module is not None
        is_file = module.__name__.startswith(FILE_MODULES)
        given = f"{module.__file__ if is_file else module.__name__}:{name}"
    if isinstance(given, str):
        code = Code.of(given)
        if code.pickled is None:
            return code
    maker = _resolve_network(given)
    return Code.of_object(maker, getattr(maker, "__name__", "a network"), pickling.dumps_by_value)


def _import_root(code: Code) -> Path:
    """Return the folder that the code's modules are imported from, or else the working folder."""
    return next((file.parents[name.count("/")] for name, file in code.paths.items()), Path.cwd())


def _data_files(network: Any, code: Code, spec: str) -> dict[str, bytes]:
    """Read the data files that a network lists in its `files` attribute."""
    names = getattr(network, "files", ())
    root = _import_root(code)
    contents = {}
    if not isinstance(names, list | tuple) or not all(
        isinstance(entry, str | os.PathLike) for entry in names
    ):
        raise RippleValueError(
            f'{spec} must list its data as files = ["config.json"], not {names!r:.60}'
        )
    # An installed library has its own data.
    for name in names if code.files or code.pickled else ():
        path = Path(os.path.normpath((code.file.parent if code.file else root) / name))
        if not (path.is_relative_to(root) and path.is_file()):
            raise RippleValueError(
                f"{spec} names {str(name)!r} in `files`, but that is not a file under {root}"
            )
        contents[path.relative_to(root).as_posix()] = path.read_bytes()
    return contents


def _test_load(architecture: Architecture, live: WithValues, root: Path) -> Architecture | str:
    """Load a bundled network in a new process, and compare its outputs with the live one's.

    Returns the architecture without the modules that were never imported, or else a description of
    what went wrong.
    """
    code = architecture.code
    assert code is not None
    copies_folder()  # made now, so that the worker shares it
    # A path that is written out in full would not be there on another machine.
    absolute_path = re.compile(rb"(?<=['\"])" + re.escape(bytes(root)))
    moved = {name: absolute_path.sub(b"/moved", content) for name, content in code.files.items()}
    relocated = replace(architecture, code=replace(code, files=moved), maker=None)
    with closing(Workers()) as workers:
        result = workers.run(_TestLoadJob(relocated, live.to_arrays(), sys.argv))
    if isinstance(result, str):
        return result
    if not checks.are_close(
        checks.outputs_on_test_positions(live), list(map(torch.as_tensor, result.outputs))
    ):
        return "there it gives other outputs"
    needed = {*result.imported, *(code.data or ())}
    files = {name: content for name, content in code.files.items() if name in needed}
    return replace(architecture, code=replace(code, files=files))


class _TestLoadResult(NamedTuple):
    """A bundled network's outputs in a new process, and the files that it imported there."""

    outputs: list[Array]
    imported: list[str]


@dataclass(frozen=True)
class _TestLoadJob(Job):
    """Runs a bundled network in an empty folder and home, away from the user's modules."""

    architecture: Architecture
    weights: Mapping[str, Array]
    argv: list[str]

    def run(self, status: Array) -> _TestLoadResult | str:
        code = self.architecture.code
        assert code is not None
        empty = copies_folder() / f"empty-{os.getpid()}"
        empty.mkdir()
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
            module: Any = self.architecture.build(0)
            module.load_arrays(self.weights)
            outputs = [output.numpy() for output in checks.outputs_on_test_positions(module)]
            module.update_running_statistics(checks.trial_inputs(module))
        except Exception as error:  # whatever the user's code raises
            cause = error.__cause__ or error
            text = str(cause).replace(f"{code.unpack()}{os.sep}", "")
            if isinstance(cause, RippleError):
                return text
            return f"it raised {type(cause).__name__}: {text}"
        files = {
            getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
        }
        return _TestLoadResult(
            outputs, [name for name in code.files if str(code.unpack() / name) in files]
        )
