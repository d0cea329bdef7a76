"""What a training run is asked to do. It imports nothing heavy, so that `--help` is quick."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from ..policies.versions import CHAMPIONS, NEWEST_CHAMPION

if TYPE_CHECKING:
    from ripple_env import Rules

MOST_AUTOMATIC_WORKERS, MOST_WORKERS = 8, 256
DEFAULT_MINUTES = 2.0
LOCAL = ("env", "device", "threads")  # these may differ between machines
SPECS = ("network", "opponent", "init", "algorithm")  # a folder may not load these by itself
FROM_PYTHON = ", from Python"  # ends the name of an object that was given in place of a spec
ENVS = ("batch", "aec")
# The defaults with `--init`. The usual ones would shake a trained network out of what it knows.
FINE_TUNING = {"learning_rate": 5e-4, "entropy": 0.008, "barrier": 0.1, "value_weight": 12.0}
SIZES = ("games", "rollout", "batch_size", "epochs")  # their defaults follow the run's length
_LONGEST = 10**15  # steps or minutes
# A worker's steps in the run, and the `SIZES` that suit them. The nearest row is taken. A short run
# needs many updates, and a long one is quicker with few.
_BY_LENGTH = {
    20_000: (16, 128, 64, 4),
    100_000: (48, 512, 128, 3),
    400_000: (128, 2048, 256, 2),
    2_000_000: (256, 4096, 512, 2),
    10_000_000: (512, 8192, 512, 1),
    30_000_000: (1024, 16_384, 1024, 1),
}
_STEPS_A_GAME = 8  # in a rollout, at least
_STEPS_A_MINUTE = 2_000_000  # of one worker, roughly. It decides only the sizes of a timed run


def _tunable(default: float, low: float, high: float, meaning: str) -> Any:
    return field(default=default, metadata={"range": (low, high), "help": meaning})


@dataclass(frozen=True)
class Settings:
    rules: dict[str, Any] = field(default_factory=dict)  # every rule but `players`
    players: tuple[int, ...] = (2,)
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    opponent: str | None = None  # None for the league
    init: str | None = None
    env: str = "batch"
    device: str = "cpu"
    threads: int = _tunable(1, 1, 256, "threads for torch; --workers uses cores better")
    width: int = _tunable(32, 2, 256, "units a slot; the trunk has four times as many")
    games: int = _tunable(1024, 1, 65_536, "games played side by side, shared among the workers")
    rollout: int = _tunable(16_384, 2, 1_048_576, "each worker's steps between updates")
    batch_size: int = _tunable(1024, 2, 1_048_576, "each worker's steps in a gradient step")
    epochs: int = _tunable(1, 1, 100, "passes over each rollout")
    learning_rate: float = _tunable(6e-3, 0, 1, "at the start; it falls to nearly 0")
    entropy: float = _tunable(0.05, 0, 1, "the entropy bonus at the start; it falls likewise")
    barrier: float = _tunable(0.3, 0, 10, "the mean log-probability's weight within that bonus")
    value_weight: float = _tunable(80.0, 0, 10_000, "the weight of the critic's error in the loss")
    gae_lambda: float = _tunable(0.7, 0, 1, "GAE's lambda")
    win_weight: float = _tunable(0.4, 0, 100, "the 'win' reward's weight beside 'margin'")
    self_play: float = _tunable(0.85, 0, 1, "the share of league games against its current self")
    snapshot_every: int = _tunable(1_000_000, 1, 10**12, "steps between the league's snapshots")
    evaluate_every: int | None = None  # steps; by default, up to 25 times in a run
    network: str | None = None
    encoding: str | None = None  # None until the network is known
    algorithm: str | None = None  # a subclass of RipplePPO
    champion: str = NEWEST_CHAMPION  # what a bare `champion` stands for in this run

    def __post_init__(self) -> None:
        object.__setattr__(self, "players", tuple(self.players))
        for setting in fields(self):
            value, name = getattr(self, setting.name), flag(setting.name)
            kind, words = _KINDS.get(setting.type, (object, ""))
            if isinstance(value, bool) or not isinstance(value, kind):
                raise _refusal(f"{name} must be {words}, not {value!r}")
            if setting.metadata:
                low, high = setting.metadata["range"]
                if not low <= value <= high:
                    raise _refusal(f"{name} must be from {low} to {high}, not {value}")
        for name, choices in (("env", ENVS), ("champion", CHAMPIONS)):
            if (value := getattr(self, name)) not in choices:
                raise _refusal(f"the {name} must be {' or '.join(choices)}, not {value!r}")
        for name in ("minutes", "steps", "evaluate_every"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise _refusal(f"{flag(name)} must be a positive number, not {value}")
        if self.seed < 0:
            raise _refusal(f"--seed must not be negative, not {self.seed}")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Settings":
        """From the flags that were given, by their names in Python."""
        from ripple_env.core.rules import rules_from

        own = [setting.name for setting in fields(cls) if setting.name not in ("rules", "champion")]
        values = {name: _plain(name, value) for name, value in given.items()}
        rules = {name: values.pop(name) for name in given if name not in own}
        rules_from(rules, tuple(name for name in own if name != "players"))
        if {"minutes", "steps"} <= values.keys():
            raise _refusal("give --steps or --minutes, not both")
        for name in ("minutes", "steps", "evaluate_every"):
            if isinstance(value := values.get(name), int | float) and value > _LONGEST:
                raise _refusal(f"{flag(name)} must be at most {_LONGEST:,}")
        chosen: dict[str, Any] = (FINE_TUNING if "init" in values else {}) | values
        return cls(rules, **chosen).with_every_rule()

    def with_every_rule(self) -> "Settings":
        """With the rules checked at each table size, and defaults for those not given."""
        if not self.players:
            raise _refusal("--players needs a table size, from 2 to 6")
        rules = asdict(self.tables()[0])
        return replace(self, rules={name: rules[name] for name in rules if name != "players"})

    def fitted(
        self, given: Collection[str], steps: float | None = None, workers: int = 1
    ) -> "Settings":
        """With the sizes that suit this many steps, or its own length, unless they were `given`."""
        steps = steps or self.steps or (self.minutes or DEFAULT_MINUTES) * _STEPS_A_MINUTE * workers
        sizes = _sizes_for(
            steps / workers, {name: getattr(self, name) for name in SIZES if name in given}
        )
        sizes["games"] = max(
            min(sizes["games"] * workers, Settings.games), workers, len(self.players)
        )
        if "games" in given:  # each game needs a few steps for its returns
            sizes["rollout"] = max(
                sizes["rollout"], min(self.games // workers * _STEPS_A_GAME, Settings.rollout)
            )
        chosen: dict[str, Any] = {name: sizes[name] for name in sizes if name not in given}
        return replace(self, **chosen)

    def tables(self) -> list["Rules"]:
        from ripple_env import Rules

        return [Rules(players, **self.rules) for players in self.players]

    def by_flag(self) -> dict[str, Any]:
        """The settings that make a run what it is."""
        values = asdict(self) | self.rules
        for name in SPECS:  # what a spec stands for is compared later, however it is spelled
            values[name] = "given" if values[name] else "not given"
        free = (*LOCAL, "rules", "champion", "evaluate_every")
        return {flag(name): values[name] for name in values if name not in free}

    def check_workers(self, workers: int) -> None:
        if workers > self.games:
            raise _refusal(f"{workers} workers cannot share {self.games} games: raise --games")
        if set(self.players[: self.games]) != set(self.players):
            raise _refusal(f"{self.games} games are too few for these --players: raise --games")


TUNABLES = [setting for setting in fields(Settings) if setting.metadata]
_KINDS: dict[Any, tuple[Any, str]] = {
    int: (int, "a whole number"),
    int | None: (int | None, "a whole number"),
    float: (int | float, "a number"),
    float | None: (int | float | None, "a number"),
    str: (str, "text"),
    str | None: (str | None, "text"),
}


def _sizes_for(steps: float, given: Mapping[str, Any]) -> dict[str, int]:
    """For a worker that makes this many steps. A size that is `given` bounds the others."""
    row = min(_BY_LENGTH, key=lambda length: abs(math.log(length / steps)))
    games, rollout, batch_size, epochs = _BY_LENGTH[row]
    if "rollout" in given:
        rollout, games = given["rollout"], games * given["rollout"] // rollout
    else:
        rollout = max(rollout, given.get("batch_size", 0))
    sizes = games, rollout, min(batch_size, rollout), epochs
    return dict(zip(SIZES, sizes, strict=True))


def _plain(name: str, value: Any) -> Any:
    """A keyword's value as `run.json` records it. An object is known there by its name alone."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if name == "players":
        return tuple(value) if isinstance(value, list | tuple | range) else (value,)
    if name not in SPECS or isinstance(value, str | os.PathLike):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    value = getattr(value, "func", value)
    if hasattr(value, "may_be_stateful"):  # an attack's target, which is an entrant already
        return value.label
    return getattr(value, "__qualname__", type(value).__qualname__) + FROM_PYTHON


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _refusal(message: str) -> ValueError:
    from ripple_env.core.errors import BadValue

    return BadValue(message)
