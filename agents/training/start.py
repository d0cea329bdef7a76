"""What a run starts from: its network, its first weights, its opponent and its algorithm.

A run's folder may be someone else's. So a spec that it stores runs code only if this call names it
again, or with `--trust`.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ripple_env.core.errors import BadType, BadValue, UserCodeError
from ripple_env.core.types import Array
from ripple_env.policies.protocol import unwrapped
from ripple_env.tasks import EVERY_TASK

from ..arena.entrants import Entrant, identified
from ..networks import own
from ..networks.architectures import CODE_GROUP, OURS, SLOTS, Architecture, stored_in
from ..policies.loading import PICKLES, RUNS_ITS_CODE, check_trust, load, locate, version_of
from ..policies.modular import ModulePolicy
from ..policies.neural import NeuralPolicy, TrainedNetwork
from ..policies.versions import pinned
from ..storage.folder import reading
from ..storage.migrations import TARGET
from ..storage.resuming import KEEP
from ..user_code.importing import class_from
from .folder import Checkpoint
from .optimiser import Soap
from .request import Request
from .settings import FROM_PYTHON, Settings, flag

_OWN_GAMES = (
    "players",
    "opponent",
    "init",
    "env",
    "steps",
    "self_play",
    "snapshot_every",
    "win_weight",
)


@dataclass(frozen=True)
class Start:
    settings: Settings  # with the encoding and the width of the network
    architecture: Architecture
    weights: Mapping[str, Array] | None = None
    opponent: Entrant | None = None
    steps: int = 0
    stored_optimiser: Mapping[str, Any] | None = None

    def optimiser(
        self, kind: Any, keywords: Mapping[str, Any] | None
    ) -> tuple[Any, Mapping[str, Any]]:
        """The one that is given, or else a resumed run's own if torch has it, or else SOAP."""
        if kind is None and self.stored_optimiser is not None:
            name = self.stored_optimiser["name"]
            kind = Soap if name == Soap.__name__ else getattr(torch.optim, name, Soap)
            keywords = self.stored_optimiser["keywords"] if keywords is None else keywords
        if not (isinstance(kind := kind or Soap, type) and issubclass(kind, torch.optim.Optimizer)):
            raise BadType(f"optimizer_class must be a class of torch optimiser, not {kind!r}")
        if "lr" in (keywords or {}):
            raise BadValue(
                "optimizer_kwargs cannot have lr, which follows a schedule: give learning_rate"
            )
        return kind, keywords or {}


def without_a_folder(task: Any, flags: dict[str, Any]) -> Start:
    """For `RipplePPO`'s own keywords. `train` has made its start already."""
    flags = {name: value for name, value in flags.items() if value is not None}
    if (begun := flags.pop("_start", None)) is not None:
        if flags or task is not None:
            names = ", ".join(flags) or "a task"
            raise BadValue(
                f"the algorithm sets {names} itself, which the run has to know: give it to train"
            )
        assert isinstance(begun, Start)
        return begun
    for name in flags.keys() & {
        "minutes",
        "evaluate_every",
        "algorithm",
        "out",
        "resume",
        "workers",
    }:
        raise BadType(f"{name} is about a run, so it is for ripple_agents.train, and not RipplePPO")
    request = Request(flags, trust=flags.pop("trust", False))
    if task is None:
        settings = Settings.of(flags)
    else:
        if (spec := EVERY_TASK.get(str(getattr(task, "name", None)))) is None:
            raise BadType(f"RipplePPO plays its own games, or a study's task, and not {task!r:.60}")
        if fixed := flags.keys() & {*_OWN_GAMES, *asdict(spec.rules)}:
            raise BadValue(f"a task has its own games and budget, so it takes no {min(fixed)}")
        usual = {} if flags.keys() & {"network", "encoding"} else {"encoding": spec.encodings[0]}
        rules = {name: value for name, value in asdict(spec.rules).items() if value is not None}
        settings = Settings.of(flags | usual | rules | {"steps": task.steps})
    return fresh(settings.fitted(flags), request, carried=False)


def fresh(settings: Settings, request: Request, carried: bool = True) -> Start:
    """For a new run. With `--init` and no other choice, the network is the one that it names."""
    network, init = (_vouched(name, settings, request) for name in ("network", "init"))
    opponent, asked = _opponent(settings, request, has_played=False), None
    if network is not None:
        asked = Architecture.ours(network) if _is_ours(network) else own.named_by(network, carried)
        if settings.encoding not in (None, asked.encoding):
            raise BadValue(
                f"--encoding {settings.encoding} does not fit {settings.network}, "
                f"whose encoding is {asked.encoding!r}"
            )
        if asked.is_users and "width" in request.flags:
            raise BadValue(
                f"--width is for our own networks: {settings.network} decides its own size"
            )
    elif settings.encoding is not None:
        asked = Architecture.for_encoding(settings.encoding)
    if init is None:
        asked = asked or SLOTS[0]
        return Start(replace(settings, encoding=asked.encoding), asked, None, opponent)

    first = _trained(init, settings)
    found = first.architecture
    if network is None and found in SLOTS and asked in SLOTS:  # an encoding names no version
        asked = found
    if asked is None and found.is_users and isinstance(init, str | os.PathLike):
        check_trust(settings.init, request.trust, RUNS_ITS_CODE)
        ModulePolicy.of(first, settings.init)  # which checks its logits
    elif asked is not None and (asked.name, asked.encoding) != (found.name, found.encoding):
        on = f", on {found.encoding!r}" if found.is_users else ""
        raise BadValue(f"--init {settings.init} does not fit {asked}: it is {found}{on}")
    if request.flags.get("width", first.width) != first.width:
        raise BadValue(
            f"--width {settings.width} does not fit --init {settings.init}, "
            f"whose width is {first.width}"
        )
    if asked is None and found.is_users and found.code is None:
        asked = own.named_by(found.maker, carried)
    settings = replace(settings, encoding=found.encoding, width=first.width)
    return Start(settings, asked or own.trimmed(found), first.weights, opponent)


def resumed(settings: Settings, checkpoint: Checkpoint, request: Request, folder: Path) -> Start:
    """A run goes on with its own copy of its code, or with the user's, if that is the same."""
    meta, network, init = checkpoint.meta, request.flags.get("network"), request.flags.get("init")
    kept = stored_in("the checkpoint", meta, checkpoint.groups.get(CODE_GROUP, {}))
    if network is None:
        if kept.is_users and not request.trust:
            raise BadValue(f"this run {RUNS_ITS_CODE}. If you trust its source, pass --trust")
    elif (code := kept.code) is None or _is_ours(network):
        if network != kept.name:
            raise BadValue(f"this run trains {kept}, not {network}")
    elif code.pickled:
        kept = own.named_by(network)  # and not the stored pickle, which may hold anything
    else:
        kept = replace(kept, maker=own.unchanged(code, network))
    if init is not None and request.changed != KEEP:
        is_same = digest(_trained(init, settings).weights) == meta.get("init")
        if not (is_same or ("init" not in meta and init == settings.init)):
            raise BadValue(
                f"--init {init} does not have the weights that this run began from. Go on "
                "with --resume alone, or start again in another --out"
            )
    opponent = _opponent(settings, request, checkpoint.has_played)
    with reading(folder):
        return Start(settings, kept, None, opponent, int(meta["steps"]), meta["optimiser"])


def algorithm_of(settings: Settings, request: Request) -> Any:
    """The subclass, or a partial of one; None for `RipplePPO` itself."""
    given = _vouched("algorithm", settings, request)
    return class_from(given, "give a class as file.py:Name or module:Name")


def device_for(settings: Settings, local_rank: int) -> str:
    """The workers on a machine share out its GPUs."""
    device = settings.device
    if device in ("auto", "cuda") and torch.cuda.is_available():
        device = f"cuda:{local_rank % torch.cuda.device_count()}"
    if device != "auto":
        try:
            torch.zeros(1, device=device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise BadValue(f"cannot use --device {settings.device}: {cause}") from None
    return device


def digest(weights: Mapping[str, Any]) -> str:
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()


def _is_ours(network: Any) -> bool:
    return isinstance(network, str) and network in OURS


def _opponent(settings: Settings, request: Request, has_played: bool) -> Entrant | None:
    if (stored := settings.opponent) is None:
        return None
    given = request.flags.get("opponent")
    if isinstance(given, str) and _kind_of(given, settings) != _kind_of(stored, settings):
        raise BadValue(f"cannot resume with --opponent {given}: the run has {stored}")
    if isinstance(given, Entrant):
        return given
    if given is not None:
        opponent = identified(given, request.trust, settings.champion)
        with suppress(BadValue):  # an object that cannot be copied plays itself
            opponent = opponent.isolated()
        return opponent
    if stored == TARGET:
        raise BadValue(
            "this run is an attack's attacker: repeat its ripple-exploit command, or start a run "
            "from it with --init and --opponent"
        )
    # A policy file is only data, and it plays only if it proves to be the run's own opponent.
    if ":" in stored or stored.endswith(FROM_PYTHON) or not has_played:
        _vouched("opponent", settings, request)
    try:
        return identified(stored, request.trust, settings.champion)
    except UserCodeError:
        raise
    except BadValue as error:
        raise BadValue(
            f"give this run's --opponent again, as it is found from here: {error}"
        ) from None


def _kind_of(spec: str, settings: Settings) -> str | None:
    """What stays the same however a spec's path is spelled."""
    source, _, attribute = spec.rpartition(":")
    is_code = source and attribute.isidentifier()
    return version_of(pinned(spec, settings.champion)) or (attribute if is_code else None)


def _vouched(name: str, settings: Settings, request: Request) -> Any:
    stored = getattr(settings, name)
    if name in request.flags or stored is None or version_of(stored) or stored in OURS:
        return request.flags.get(name, stored)
    if stored.endswith(FROM_PYTHON):
        raise BadValue(f"this run's {name} is {stored}: resume it with train({name}=...)")
    if not request.trust:
        raise BadValue(
            f"this run has {flag(name)} {stored}, which a folder may not load by itself: give "
            f"{flag(name)} again, or --trust"
        )
    return stored


def _trained(init: Any, settings: Settings) -> TrainedNetwork:
    """The weights that a spec or a policy stands for. The code that a file may hold is not run."""
    policy = unwrapped(init)
    if isinstance(init, str | os.PathLike):
        spec = pinned(os.fspath(init), settings.champion)
        path, attribute = (None, "") if version_of(spec) else locate(spec)
        if path and not attribute and path.suffix not in PICKLES:
            return TrainedNetwork.read(path)
        policy = None if path and path.suffix in PICKLES else load(spec)
    if isinstance(policy, ModulePolicy):
        return TrainedNetwork(policy.architecture, policy.width, policy.weights, {})
    if not isinstance(policy, NeuralPolicy):
        raise BadValue(
            f"--init needs a trained network of ours, such as a run or champion, not {init}"
        )
    weights = policy.weights_for(settings.tables()[0])
    return TrainedNetwork(SLOTS[weights.version], len(weights["slot"]), weights, {})
