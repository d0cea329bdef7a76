"""What a training run is asked to do. It imports nothing heavy, so that `--help` is quick."""

import math
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from ..policies.versions import CHAMPIONS, NEWEST_CHAMPION

MOST_AUTOMATIC_WORKERS, MOST_WORKERS = 8, 256
LOCAL = ("env", "device", "threads")
SPECS = ("network", "opponent", "init")
ENVS = ("batch", "aec")
# The defaults with `--init`. The usual ones would shake a trained network out of what it knows.
FINE_TUNING = {"learning_rate": 5e-4, "entropy": 0.008, "barrier": 0.1}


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
    gae_lambda: float = _tunable(0.7, 0, 1, "GAE's lambda")
    win_weight: float = _tunable(0.4, 0, 100, "the 'win' reward's weight beside 'margin'")
    self_play: float = _tunable(0.85, 0, 1, "the share of league games against its current self")
    snapshot_every: int = _tunable(1_000_000, 1, 10**12, "steps between the league's snapshots")
    network: str | None = None  # a user's, as a spec
    encoding: str | None = None  # None until the network is known
    champion: str = NEWEST_CHAMPION  # what a bare `champion` stands for in this run

    def __post_init__(self) -> None:
        object.__setattr__(self, "players", tuple(self.players))
        for name in (*SPECS, "encoding", "device"):
            if not isinstance(value := getattr(self, name), str | None):
                raise _refusal(f"{flag(name)} must be text, not {value!r}")
        for name, choices in (("env", ENVS), ("champion", CHAMPIONS)):
            if (value := getattr(self, name)) not in choices:
                raise _refusal(f"the {name} must be {' or '.join(choices)}, not {value!r}")
        for name in ("seed", "steps", *(each.name for each in TUNABLES if each.type is int)):
            if not isinstance(value := getattr(self, name), int | None):
                raise _refusal(f"{flag(name)} must be a whole number, not {value!r}")
        for each in TUNABLES:
            (low, high), value = each.metadata["range"], getattr(self, each.name)
            if not low <= value <= high:
                raise _refusal(f"{flag(each.name)} must be from {low} to {high}, not {value}")
        for name in ("minutes", "steps"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise _refusal(f"{flag(name)} must be a positive number, not {value}")
        if self.seed < 0:
            raise _refusal(f"--seed must not be negative, not {self.seed}")

    def with_every_rule(self) -> "Settings":
        """With the rules checked at each table size, and defaults for those not given."""
        from ripple_env import Rules

        rules, *_ = (asdict(Rules(players, **self.rules)) for players in self.players)
        return replace(self, rules={name: rules[name] for name in rules if name != "players"})

    def by_flag(self) -> dict[str, Any]:
        """The settings that make a run what it is. The others may differ between machines."""
        values = asdict(self) | self.rules
        for name in SPECS:  # what a spec stands for is compared later, however it is spelled
            values[name] = "given" if values[name] else "not given"
        unflagged = (*LOCAL, "rules", "champion")
        return {flag(name): values[name] for name in values if name not in unflagged}

    def check_workers(self, workers: int) -> None:
        if workers > self.games:
            raise _refusal(f"{workers} workers cannot share {self.games} games: raise --games")


TUNABLES = [each for each in fields(Settings) if each.metadata]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _refusal(message: str) -> ValueError:
    from ripple_env.core.errors import BadValue

    return BadValue(message)
