"""From a spec to a policy."""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from ripple_env.policies.baselines import Greedy, Random
from ripple_env.policies.protocol import Policy, checked_policy

from .heuristic import Heuristic
from .neural import Champion, NeuralPolicy
from .sb3 import load_zip
from .search import Search

RUN_FILE, BEST_FILE, LATEST_FILE = "run.json", "best.npz", "policy.npz"

# A released version never changes. A bare name stands for the newest.
VERSIONS: dict[str, Callable[[int], Policy]] = {
    "random": Random,
    "greedy": lambda seed: Greedy(),
    "heuristic-v0": lambda seed: Heuristic(),
    "champion-v0": lambda seed: Champion(),
    "search-v0": lambda seed: Search(),
}
NEWEST = {version.partition("-")[0]: version for version in VERSIONS}


def version_of(spec: str) -> str | None:
    """The version that a built-in name stands for; None for any other spec."""
    return spec if spec in VERSIONS else NEWEST.get(spec)


def locate(spec: str) -> tuple[Path | None, str]:
    """The file, if any, behind a spec that is not built in, and the attribute that it names."""
    path = Path(spec).expanduser()
    if spec and path.is_dir():
        if not (path / RUN_FILE).is_file():
            raise ValueError(f"{path} is not a training run: it has no {RUN_FILE}")
        for name in (BEST_FILE, LATEST_FILE):
            if (path / name).is_file():
                return path / name, ""
        raise ValueError(f"the run {path} has not saved a policy yet")
    if path.is_file():
        if path.suffix == ".py":
            raise ValueError(f"name the policy in {spec}, as in {spec}:Agent")
        return path, ""
    source, _, attribute = spec.rpartition(":")
    if not source or not attribute:
        raise ValueError(
            f"unknown policy {spec!r}: choose from {', '.join(NEWEST)}, or give a run folder, "
            "a policy file, module:attribute or file.py:attribute"
        )
    if not source.endswith(".py"):
        return None, attribute
    if not (path := Path(source).expanduser()).is_file():
        raise ValueError(f"cannot load {spec}: there is no file {source}")
    return path, attribute


def load(spec: str | os.PathLike[str], seed: int = 0, *, trust: bool = False) -> Policy:
    """Load a name, a run folder, a policy file, `module:attribute` or `file.py:attribute`.

    `seed` is for a policy's own chance moves. `trust` admits an SB3 `.zip`, which can run code.
    """
    if isinstance(spec, str) and (version := version_of(spec)):
        return VERSIONS[version](seed)
    spec = os.fspath(spec)
    path, attribute = locate(spec)
    if path is not None and not attribute:
        return load_zip(path, trust) if path.suffix == ".zip" else NeuralPolicy.load(path)
    try:
        module = _import_file(path) if path else importlib.import_module(spec.rpartition(":")[0])
        found = getattr(module, attribute)
        if isinstance(found, type) or (callable(found) and not hasattr(found, "act")):
            found = found()
        policy = checked_policy(found)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot load {spec}: {type(error).__name__}: {error}") from error
    return policy


def _import_file(path: Path) -> ModuleType:
    """Import a file once for each version of its text. As with a script, it may import siblings."""
    path = path.resolve()
    source = path.read_bytes()
    name = "ripple_policy_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
