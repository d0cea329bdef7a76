"""Which network a run trains, and the weights that it starts from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ripple_env import Rules
from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array

from ..modules import architectures
from ..modules.architectures import CODE_GROUP, SLOTS, Architecture
from ..policies.loading import RUNS_ITS_CODE, check_trust, load, locate, version_of
from ..policies.neural import NeuralPolicy, TrainedNetwork
from ..policies.versions import pinned
from ..user_code.fingerprint import listed
from .folder import Checkpoint
from .settings import Settings


class Start(NamedTuple):
    settings: Settings  # with the encoding and the width of the network
    architecture: Architecture
    weights: Mapping[str, Array] | None = None


def fresh(settings: Settings, trust: bool) -> Start:
    """For a new run. With `--init` and no other choice, the network is the one that it names."""
    asked = None
    if settings.network is not None:
        asked = architectures.named_by(settings.network)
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
    if settings.init is None:
        return Start(replace(settings, encoding=(asked or SLOTS).encoding), asked or SLOTS)

    rules = Rules(settings.players[0], **settings.rules)
    first = _trained(pinned(settings.init, settings.champion), rules)
    found = first.architecture
    if asked is None and found.code is not None:
        check_trust(settings.init, trust, RUNS_ITS_CODE)
    elif asked is not None and (asked.name, asked.encoding) != (found.name, found.encoding):
        raise BadValue(
            f"--init {settings.init} does not fit {asked}: it is {found}"
            + f", on {found.encoding!r}" * (found.code is not None)
        )
    settings = replace(settings, encoding=found.encoding, width=first.width)
    return Start(settings, asked or found, first.weights)


def resumed(settings: Settings, checkpoint: Checkpoint, named: str | None, trust: bool) -> Start:
    """A run goes on with its own copy of its code. `named` is this command's `--network`."""
    meta = SLOTS.stored()[0] | checkpoint.meta  # Ripple 0.2 had only that one
    kept = architectures.stored_in("the checkpoint", meta, checkpoint.groups.get(CODE_GROUP, {}))
    if named is not None:
        now = architectures.named_by(named)
        assert now.code is not None
        if kept.code is None:
            raise BadValue(f"this run trains {kept}, not {named}")
        if changed := kept.code.differences(now.code):
            raise BadValue(
                f"{named} has changed since this run began: {listed(changed)}. Go on with the "
                "run's own copy, by --resume and --trust without --network, or start a new run"
            )
    elif kept.code is not None and not trust:
        raise BadValue(f"this run {RUNS_ITS_CODE}. If you trust its source, pass --trust")
    return Start(settings, kept)


def _trained(spec: str, rules: Rules) -> TrainedNetwork:
    """The weights that a spec stands for. The code that a file may hold is not run."""
    path, attribute = (None, "") if version_of(spec) else locate(spec)
    if path is not None and not attribute and path.suffix not in (".zip", ".pkl"):
        return TrainedNetwork.read(path)
    policy = load(spec)
    if not isinstance(policy, NeuralPolicy):
        raise BadValue(f"--init needs a trained network, such as a run or champion, not {spec}")
    weights = policy.weights_for(rules)
    return TrainedNetwork(SLOTS, len(weights["slot"]), weights, {})
