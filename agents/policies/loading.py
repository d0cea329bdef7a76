"""`load`: turn a spec, which is a name, a path or a user's attribute, into a policy."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ripple_env.core.errors import RippleError, RippleValueError
from ripple_env.core.files import expand_user
from ripple_env.policies.baselines import Greedy, Random
from ripple_env.policies.protocol import Policy, WithAct, check_policy, has_memory, is_built_in
from ripple_env.tasks import TRAINING_OPPONENT

from ..networks.architectures import SLOTS
from ..storage.paths import RUN_FILE, check_inside
from ..user_code.errors import wrap_user_errors
from ..user_code.importing import forget_edited_modules, import_attribute, source_file
from . import adaptive, adaptive_v1, population, random_habits
from .champions import CLASSES
from .heuristic import Heuristic
from .neural import NeuralPolicy, TrainedNetwork
from .pickled import load_pickle
from .sb3 import load_zip
from .search import Search
from .usage import note_loaded

BEST_FILE, LATEST_FILE = "best.npz", "policy.npz"
CHECKPOINT_FILE = "checkpoint.npz"
PICKLE_SUFFIXES = (".zip", ".pkl")
RUNS_ITS_CODE = "holds the code of a user's network, which runs when it loads"


def _ignoring_seed(make: Callable[[], Policy]) -> Callable[[int], Policy]:
    return lambda seed: make()


# Each built-in policy's constructor, which takes a seed. A released version never changes.
VERSIONS: dict[str, Callable[[int], Policy]] = {
    "random": Random,
    "greedy": _ignoring_seed(Greedy),
    "heuristic-v0": _ignoring_seed(Heuristic),
    **{name: _ignoring_seed(champion) for name, champion in CLASSES.items()},
    "search-v0": _ignoring_seed(Search),
}
# The ladder: the policies that have a bare name, which stands for the newest version.
NEWEST = {version.partition("-")[0]: version for version in VERSIONS}
_OTHER_VERSIONS: dict[str, Callable[[int], Policy]] = {
    population.NAME: population.Population,
    random_habits.NAME: lambda seed: WithAct(random_habits.RandomHabits(seed), seed),
    adaptive.NAME: lambda _: WithAct(adaptive.Adaptive()),
    adaptive_v1.NAME: lambda _: WithAct(adaptive_v1.AdaptiveV1()),
}
VERSIONS |= _OTHER_VERSIONS


def version_of(spec: str) -> str | None:
    """Return the version that a built-in name stands for, or None for any other spec."""
    return spec if spec in VERSIONS else NEWEST.get(spec)


def locate(spec: str) -> tuple[Path | None, str]:
    """Return the file behind a spec that is not built in, and the attribute that it names.

    A run's folder gives its best policy file. The file is None for an importable module.
    """
    path = expand_user(spec)
    if spec and path.is_dir():
        if not (path / RUN_FILE).is_file():
            raise RippleValueError(f"{path} is not a training run: it has no {RUN_FILE}")
        for name in (BEST_FILE, LATEST_FILE):
            if (path / name).is_file():
                check_inside(path / name, path)
                return path / name, ""
        raise RippleValueError(f"the run {path} has not saved a policy yet")
    if path.is_file():
        if path.suffix.lower() == ".py":
            raise RippleValueError(f"name the policy in {spec}, as in {spec}:Agent")
        return path, ""
    source, _, attribute = spec.rpartition(":")
    if not source or not attribute:
        raise RippleValueError(
            f"unknown policy {spec!r}: choose from {', '.join([*NEWEST, *_OTHER_VERSIONS])}, "
            "or give a run folder, a policy file, module:attribute or file.py:attribute"
        )
    return source_file(spec), attribute


def load(spec: str | os.PathLike[str], seed: int = 0, *, trust: bool = False) -> Any:
    """Load a policy, as in `load("champion")` or `load("runs/mine")`. It always has `act(view)`.

    Args:
        spec: A built-in name, a run folder, a policy file, an SB3 `.zip`, a study's `.pkl`,
            `module:attribute` or `file.py:attribute`.
        seed: The seed for the moves of `random`, when you call its methods yourself.
        trust: Allow a `.zip`, a `.pkl` or a run of a user's network, which run code as they load.
    """
    version = version_of(spec) if isinstance(spec, str) else None
    if version:
        note_loaded(version)
        return VERSIONS[version](seed)
    spec = os.fspath(spec)
    path, attribute = locate(spec)
    if path is not None and not attribute:
        if path.suffix not in PICKLE_SUFFIXES:
            return _load_network(path, spec, trust)
        check_trust(path, trust, "holds pickles, which can run code when they load")
        policy = load_zip(path) if path.suffix == ".zip" else load_pickle(path)
    else:
        forget_edited_modules()
        policy = instantiate_policy(import_attribute(spec), spec)
    has_act = hasattr(policy, "act") and not (is_built_in(policy) and has_memory(policy))
    return policy if has_act else WithAct(policy)


def load_opponent(spec: str | os.PathLike[str]) -> Any:
    """Load an opponent for an environment or a pool.

    This is `load`, except that a study does not count `heuristic` as a forbidden teacher here,
    since it is the single-seat tasks' own opponent.
    """
    if isinstance(spec, str) and version_of(spec) == TRAINING_OPPONENT:
        return VERSIONS[TRAINING_OPPONENT](0)
    return load(spec)


def load_built_in_network(spec: str | os.PathLike[str]) -> NeuralPolicy:
    """Load a champion, or a run or a policy file of the "features" network. No code is run."""
    spec = os.fspath(spec)
    policy = None
    if version_of(spec):
        policy = load(spec)
    else:
        path, attribute = locate(spec)
        if path and not attribute and path.suffix not in PICKLE_SUFFIXES:
            saved = TrainedNetwork.read(path)
            if saved.architecture in SLOTS:
                policy = NeuralPolicy(saved.weights, saved.meta)
    if not isinstance(policy, NeuralPolicy):
        raise RippleValueError(
            f'{spec} is neither a champion nor a run of the built-in "features" network'
        )
    return policy


def check_trust(source: object, trust: bool, danger: str) -> None:
    """Refuse to load `source` without `trust`. `danger` says what loading it would do."""
    if not trust:
        raise RippleValueError(
            f"{source} {danger}. If you trust its source, pass --trust to a command, or in Python "
            f"give ripple_agents.load({str(source)!r}, trust=True) as the policy or opponent"
        )


def _load_network(path: Path, spec: str, trust: bool) -> Any:
    """Load a policy file. One that holds a user's code needs `trust`."""
    saved = TrainedNetwork.read(path)
    if saved.architecture in SLOTS:
        return NeuralPolicy(saved.weights, saved.meta)
    if saved.architecture.code is not None:
        check_trust(spec, trust, RUNS_ITS_CODE)
    from .modular import ModulePolicy  # it imports torch

    return WithAct(ModulePolicy.of(saved, path))


def instantiate_policy(attribute: Any, spec: str) -> Policy:
    """Return a user's attribute as a policy, calling it first if it is a class or a function."""
    is_policy = hasattr(attribute, "act") or hasattr(attribute, "act_batch")
    if isinstance(attribute, type) or (callable(attribute) and not is_policy):
        with wrap_user_errors(spec):
            attribute = attribute()
    try:
        return check_policy(attribute)
    except RippleError as error:
        raise RippleValueError(f"cannot load {spec}: {error}") from None
