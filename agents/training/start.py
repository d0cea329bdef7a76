"""What a run starts from: its network, its first weights and its opponent.

A run's folder may be someone else's. So a spec that it stores runs code only if this command names
it again, or with `--trust`.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ripple_env import Rules
from ripple_env.core.errors import BadValue, UserCodeError
from ripple_env.core.types import Array

from ..arena.entrants import Entrant, entered
from ..modules import architectures, own
from ..modules.architectures import CODE_GROUP, SLOTS, Architecture
from ..policies.loading import PICKLES, RUNS_ITS_CODE, check_trust, load, locate, version_of
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy, TrainedNetwork
from ..policies.versions import pinned
from .folder import Checkpoint
from .settings import SPECS, Settings, flag


class Named(NamedTuple):
    """What this command says itself, as against what a folder says."""

    network: str | None = None
    opponent: str | None = None
    init: str | None = None
    trust: bool = False
    changed: str | None = None


class Start(NamedTuple):
    settings: Settings  # with the encoding and the width of the network
    architecture: Architecture
    weights: Mapping[str, Array] | None = None


def fresh(settings: Settings, named: Named) -> Start:
    """For a new run. With `--init` and no other choice, the network is the one that it names."""
    specs = {name: _vouched(name, settings, named) for name in SPECS}
    asked = None
    if specs["network"] is not None:
        asked = own.named_by(specs["network"])
        if settings.encoding not in (None, asked.encoding):
            raise BadValue(
                f"--encoding {settings.encoding} does not fit {settings.network}, "
                f"whose encoding is {asked.encoding!r}"
            )
    elif settings.encoding is not None:
        if settings.encoding not in architectures.BUILT_IN:
            raise BadValue(
                f"--encoding is {' or '.join(architectures.BUILT_IN)} for our own networks, "
                f"not {settings.encoding!r}: for another, give a --network"
            )
        asked = architectures.BUILT_IN[settings.encoding]
    if specs["init"] is None:
        return Start(replace(settings, encoding=(asked or SLOTS).encoding), asked or SLOTS)

    first = _trained(specs["init"], settings)
    found = first.architecture
    if asked is None and found.code is not None:
        check_trust(settings.init, named.trust, RUNS_ITS_CODE)
        ModulePolicy.of(first, settings.init)  # which checks its logits
    elif asked is not None and (asked.name, asked.encoding) != (found.name, found.encoding):
        on = f", on {found.encoding!r}" if found.code else ""
        raise BadValue(f"--init {settings.init} does not fit {asked}: it is {found}{on}")
    settings = replace(settings, encoding=found.encoding, width=first.width)
    return Start(settings, asked or own.trimmed(found), first.weights)


def resumed(settings: Settings, checkpoint: Checkpoint, named: Named) -> Start:
    """A run goes on with its own copy of its code."""
    meta = SLOTS.stored()[0] | checkpoint.meta  # Ripple 0.2 had only that one
    kept = architectures.stored_in("the checkpoint", meta, checkpoint.groups.get(CODE_GROUP, {}))
    if named.network is not None and kept.code is None:
        raise BadValue(f"this run trains {kept}, not {named.network}")
    if named.network is not None and kept.code is not None:
        own.check_unchanged(kept.code, named.network)
    elif kept.code is not None and not named.trust:
        raise BadValue(f"this run {RUNS_ITS_CODE}. If you trust its source, pass --trust")
    if named.init is not None and named.changed is None:
        if "init" in meta:
            is_same = digest(_trained(named.init, settings).weights) == meta["init"]
        else:  # Ripple 0.3 kept only the spec
            is_same = named.init == settings.init
        if not is_same:
            raise BadValue(
                f"--init {named.init} does not have the weights that this run began from. Go on "
                "with --resume alone, or start again in another --out"
            )
    return Start(settings, kept)


def opponent_of(settings: Settings, named: Named, has_played: bool) -> Entrant | None:
    if settings.opponent is None:
        return None
    spec = named.opponent or settings.opponent
    if _kind_of(spec, settings) != _kind_of(settings.opponent, settings):
        raise BadValue(f"cannot resume with --opponent {spec}: the run has {settings.opponent}")
    try:
        # A policy file is only data, and it plays only if it proves to be the run's own opponent.
        if named.opponent is None and not (has_played and _weights_file(spec)):
            _vouched("opponent", settings, named)
        return entered(spec, named.trust, settings.champion)
    except BadValue as error:
        if named.opponent is not None or isinstance(error, UserCodeError | _Unvouched):
            raise
        raise BadValue(
            f"give this run's --opponent again, as it is found from here: {error}"
        ) from None


def digest(weights: Mapping[str, Any]) -> str:
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()


def _kind_of(spec: str, settings: Settings) -> str | None:
    """What stays the same however a spec's path is spelled."""
    attribute = spec.rpartition(":")[2]
    return version_of(pinned(spec, settings.champion)) or (
        attribute if ":" in spec and attribute.isidentifier() else None
    )


class _Unvouched(BadValue):
    pass


def _vouched(name: str, settings: Settings, named: Named) -> str | None:
    spec: str | None = getattr(named, name) or getattr(settings, name)
    if spec is None or getattr(named, name) or named.trust or version_of(spec):
        return spec
    raise _Unvouched(
        f"this run has {flag(name)} {spec}, which a folder may not load by itself: give "
        f"{flag(name)} again, or --trust"
    )


def _weights_file(spec: str) -> Path | None:
    path, attribute = (None, "") if version_of(spec) else locate(spec)
    return path if path and not attribute and path.suffix not in PICKLES else None


def _trained(spec: str, settings: Settings) -> TrainedNetwork:
    """The weights that a spec stands for. The code that a file may hold is not run."""
    spec = pinned(spec, settings.champion)
    if (path := _weights_file(spec)) is not None:
        return TrainedNetwork.read(path)
    policy = None if Path(spec).suffix in PICKLES else load(spec)
    if not isinstance(policy, NeuralPolicy):
        raise BadValue(
            f"--init needs a trained network of ours, such as a run or champion, not {spec}"
        )
    weights = policy.weights_for(Rules(settings.players[0], **settings.rules))
    return TrainedNetwork(SLOTS, len(weights["slot"]), weights, {})
