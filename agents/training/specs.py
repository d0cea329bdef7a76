"""Load what the settings name: the network, the initial weights, the opponent and the algorithm.

A run's folder may have come from someone else. So a spec that it stores is allowed to run code only
if this call names it again, or with `trust`.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ripple_env import Pool
from ripple_env.core.errors import RippleValueError, UserCodeError
from ripple_env.policies.protocol import unwrap_policy

from ..arena.entrants import Entrant, load_entrant
from ..networks import own
from ..networks.architectures import BUILT_IN, CODE_GROUP, SLOTS, Architecture, read_architecture
from ..networks.signature import Signature
from ..policies.loading import PICKLE_SUFFIXES, RUNS_ITS_CODE, check_trust, load, locate, version_of
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy, TrainedNetwork
from ..policies.versions import pin_champion
from ..storage.folder import reporting_damage
from ..storage.migrations import TARGET, began_from
from ..storage.resuming import KEEP
from ..user_code.importing import resolve_class
from .env_games import EnvGames
from .folder import Checkpoint
from .optimiser import Soap
from .settings import FROM_PYTHON, SEQUENCE_LENGTH, Settings


def load_for_new_model(
    settings: Settings, bundle_code: bool, games: EnvGames | None = None, workers: int = 1
) -> Settings:
    """Return the settings with their specs loaded into `given`.

    There, "network" is an `Architecture`. If they were given, "init" is a `TrainedNetwork`, and
    "opponent" is an `Entrant`. With `init` and no other choice, the network is that of `init`.

    Args:
        settings: As the user gave them.
        bundle_code: Copy the source of a user's network, for policy files to hold.
        games: The user's environment, if the model is to train on one.
        workers: The number of workers, which affects the sizes for a network with memory.
    """
    settings = settings.with_objects(opponent=load_opponent(settings, has_played=False))
    settings = _load_network(settings, bundle_code, games)
    architecture = settings.given["network"]
    if not architecture.signature.is_recurrent and settings.sequence_length is not None:
        raise RippleValueError(
            f"`sequence_length=` is for a network with memory, not {architecture}"
        )
    if architecture.signature.is_recurrent and settings.sequence_length is None:
        settings = replace(settings, sequence_length=SEQUENCE_LENGTH)
        settings = settings.with_default_sizes(workers=workers)
    return settings


def _load_network(settings: Settings, bundle_code: bool, games: EnvGames | None) -> Settings:
    """Load the architecture and any initial weights, and check that they fit each other."""
    network, init = _require_trust("network", settings), _require_trust("init", settings)
    requested = _requested_architecture(network, settings, bundle_code, games)
    if init is None:
        requested = requested or Architecture.for_encoding(games.encoding if games else "features")
        return replace(settings, encoding=requested.encoding).with_objects(network=requested)

    initial = _load_weights(init, settings)
    saved = initial.architecture
    if network is None and saved in SLOTS and requested in SLOTS:  # an encoding names no version
        requested = saved
    if requested is None and saved.is_user_network and isinstance(init, str | os.PathLike):
        check_trust(settings.init, settings.trust, RUNS_ITS_CODE)
        ModulePolicy.of(initial, settings.init)  # this checks its logits
    elif requested is not None and (requested.name, requested.encoding) != (
        saved.name,
        saved.encoding,
    ):
        detail = f", on {saved.encoding!r}" if saved.is_user_network else ""
        raise RippleValueError(
            f"`init={settings.init}` does not fit {requested}: it is {saved}{detail}"
        )
    if "width" in settings.given and settings.width != initial.width:
        raise RippleValueError(
            f"`width={settings.width}` does not fit `init={settings.init}`, "
            f"whose width is {initial.width}"
        )
    if requested is None and saved.is_user_network and saved.code is None:
        requested = own.validate_network(saved.maker, bundle_code, signature=saved.signature)
    settings = replace(settings, encoding=saved.encoding, width=initial.width)
    return settings.with_objects(network=requested or own.minimise_stored_code(saved), init=initial)


def _requested_architecture(
    network: Any, settings: Settings, bundle_code: bool, games: EnvGames | None
) -> Architecture | None:
    """Return the architecture that `network` or the encoding selects, or None if neither does."""
    if network is None:
        return None if settings.encoding is None else Architecture.for_encoding(settings.encoding)
    if _is_built_in(network):
        requested = Architecture.built_in(network)
    elif games is None:
        requested = own.validate_network(network, bundle_code, players=max(settings.players))
    else:
        signature = Signature(env_space=games.env.observation_space, env_sample=games.sample())
        requested = own.validate_network(
            network,
            bundle_code,
            players=games.rules.players,
            signature=signature,
            env_encoding=games.encoding,
        )
    if settings.encoding not in (None, requested.encoding):
        raise RippleValueError(
            f"`encoding={settings.encoding}` does not fit {settings.network}, "
            f"whose encoding is {requested.encoding!r}"
        )
    if requested.is_user_network and "width" in settings.given:
        raise RippleValueError(
            f"`width=` is for the built-in networks: {settings.network} decides its own size"
        )
    return requested


def load_for_checkpoint(settings: Settings, checkpoint: Checkpoint, folder: Path) -> Settings:
    """Load a resumed run's specs, as `load_for_new_model` does, and find its optimiser.

    The run continues with its stored copy of a user's network, or with the user's own class if that
    is given again and is unchanged.
    """
    meta = checkpoint.meta
    given = dict(settings.given)
    network = given.get("network")
    init = given.pop("init", None)
    saved = read_architecture("the checkpoint", meta, checkpoint.groups.get(CODE_GROUP, {}))
    code = saved.code
    if network is None:
        if saved.is_user_network and not settings.trust:
            raise RippleValueError(
                f"this run {RUNS_ITS_CODE}. If you trust its source, pass `trust=True`"
            )
    elif code is None or _is_built_in(network):
        if network != saved.name:
            raise RippleValueError(f"this run trains {saved}, not {network}")
    elif code.pickled:
        # Use the class that is given, and not the stored pickle, which may hold anything.
        saved = own.validate_network(network, signature=saved.signature)
    else:
        saved = replace(saved, maker=own.require_unchanged(code, network))
    if init is not None and settings.changed != KEEP:
        weights_hash = hash_weights(_load_weights(init, settings).weights)
        if not began_from(meta, weights_hash, is_same_spec=init == settings.init):
            raise RippleValueError(
                f"`init={init}` does not have the weights that this run began from. Continue "
                "with `resume=` alone, or start again in another `out=`"
            )
    opponent = load_opponent(settings, checkpoint.has_played)
    with reporting_damage(folder):
        name, keywords = meta["optimiser"]["name"], meta["optimiser"]["keywords"]
    # The run's optimiser is a default. Restoring the checkpoint refuses any other.
    optimizer_class = getattr(torch.optim, name, Soap)
    settings = replace(
        settings, given=given, optimizer_class=optimizer_class, optimizer_kwargs=keywords
    )
    return settings.with_objects(network=saved, opponent=opponent)


def load_algorithm(settings: Settings) -> Any:
    """Return the user's subclass, or a partial of it, or None for `RipplePPO` itself."""
    given = _require_trust("algorithm", settings)
    return resolve_class(given, "give a class as file.py:Name or module:Name")


def device_for(settings: Settings, local_rank: int) -> str:
    """Return a worker's torch device, after testing it. A machine's GPUs are shared by rank."""
    device = settings.device
    if device in ("auto", "cuda") and torch.cuda.is_available():
        device = f"cuda:{local_rank % torch.cuda.device_count()}"
    if device != "auto":
        try:
            torch.zeros(1, device=device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise RippleValueError(f"cannot use `device={settings.device}`: {cause}") from None
    return device


def hash_weights(weights: Mapping[str, Any]) -> str:
    """Return a SHA-256 hash of a network's weights."""
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()


def _is_built_in(network: Any) -> bool:
    return isinstance(network, str) and network in BUILT_IN


def load_opponent(settings: Settings, has_played: bool) -> Entrant | Pool | None:
    """Load the fixed opponent, or return None if the run uses the league.

    `has_played` says that the run already has results against it, which it will be checked against.
    """
    stored = settings.opponent
    if stored is None:
        return None
    given = settings.given.get("opponent")
    if isinstance(given, str) and _spec_identity(given, settings) != _spec_identity(
        stored, settings
    ):
        raise RippleValueError(f"cannot resume with `opponent={given}`: the run has {stored}")
    if isinstance(given, Entrant | Pool):
        return given
    if given is not None:
        opponent = load_entrant(given, settings.trust, settings.champion, with_hashes=True)
        with suppress(RippleValueError):  # an object that cannot be copied plays itself
            opponent = opponent.with_own_instances()
        return opponent
    if stored == TARGET:
        raise RippleValueError(
            "this run is part of an attack: repeat its ripple-exploit command, or start a run "
            "from it with `init=` and `opponent=`"
        )
    # A policy file is only data, and it plays only if it matches the run's record of its opponent.
    if ":" in stored or stored.endswith(FROM_PYTHON) or not has_played:
        _require_trust("opponent", settings)
    try:
        return load_entrant(stored, settings.trust, settings.champion, with_hashes=True)
    except UserCodeError:
        raise
    except RippleValueError as error:
        raise RippleValueError(
            f"give this run's `opponent=` again, as a path from this folder: {error}"
        ) from None


def _spec_identity(spec: str, settings: Settings) -> str | None:
    """Return a spec's version or attribute name, which do not depend on a path's spelling."""
    source, _, attribute = spec.rpartition(":")
    is_code = source and attribute.isidentifier()
    return version_of(pin_champion(spec, settings.champion)) or (attribute if is_code else None)


def _require_trust(name: str, settings: Settings) -> Any:
    """Return a setting's spec or object. One that only the saved run names needs `trust`."""
    stored = getattr(settings, name)
    if name in settings.given or stored is None or version_of(stored) or stored in BUILT_IN:
        return settings.given.get(name, stored)
    if stored.endswith(FROM_PYTHON):
        raise RippleValueError(f"this run's {name} is {stored}: resume it with train({name}=...)")
    if not settings.trust:
        raise RippleValueError(
            f"this run has `{name}={stored}`, which is not loaded just because a folder names it: "
            f"give `{name}=` again, or `trust=True`"
        )
    return stored


def _load_weights(init: Any, settings: Settings) -> TrainedNetwork:
    """Return the weights of a spec or a policy, without running any code that a file holds."""
    policy = unwrap_policy(init)
    if isinstance(init, str | os.PathLike):
        spec = pin_champion(os.fspath(init), settings.champion)
        path, attribute = (None, "") if version_of(spec) else locate(spec)
        if path and not attribute and path.suffix not in PICKLE_SUFFIXES:
            return TrainedNetwork.read(path)
        policy = None if path and path.suffix in PICKLE_SUFFIXES else load(spec)
    if isinstance(policy, ModulePolicy):
        return TrainedNetwork(policy.architecture, policy.width, policy.weights, {})
    if not isinstance(policy, NeuralPolicy):
        raise RippleValueError(
            "`init=` needs a network that Ripple has trained, such as a run or champion, not "
            f"{init}"
        )
    weights = policy.weights_for(settings.tables()[0])
    return TrainedNetwork(SLOTS[weights.version], len(weights["slot"]), weights, {})
