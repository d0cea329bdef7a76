"""Every training setting, declared once, for `RipplePPO`, `train` and `ripple-train`.

This module imports nothing heavy, so that `--help` is quick.
"""

import argparse
import math
import os
from collections.abc import Collection, Mapping
from dataclasses import Field, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..policies.versions import CHAMPIONS, NEWEST_CHAMPION

if TYPE_CHECKING:
    from ripple_env import Rules

MAX_AUTO_WORKERS, MAX_WORKERS = 8, 256
DEFAULT_MINUTES = 2.0
PER_MACHINE = ("env", "device", "threads")  # these may differ between the machines of one run
SPECS = ("network", "opponent", "init", "algorithm")  # these name code or files to load
FROM_PYTHON = ", from Python"  # ends the name of an object that was given in place of a spec
ENVS = ("batch", "aec")
# The defaults with `init`. The usual ones would make a trained network forget what it knows.
FINE_TUNING = {"learning_rate": 5e-4, "entropy": 0.008, "barrier": 0.1, "value_weight": 12.0}
SIZES = ("games", "rollout", "batch_size", "epochs")  # their defaults follow the run's length
# From one worker's total steps, to the `SIZES` that suit them. The nearest row is used. A short run
# needs many small updates, and a long one is quicker with large ones.
_SIZES_BY_LENGTH = {
    20_000: (16, 128, 64, 4),
    100_000: (64, 1024, 256, 3),
    400_000: (256, 4096, 512, 3),
    2_000_000: (512, 8192, 1024, 2),
    10_000_000: (1024, 16_384, 2048, 2),
}
SEQUENCE_LENGTH = 32
_SEQUENCES_PER_BATCH = 8  # at least, by default, for a network with memory
_STEPS_PER_GAME = 8  # in a rollout, at least
_STEPS_PER_MINUTE = 2_000_000  # of one worker, roughly. It decides only the sizes of a timed run
_MAX_LENGTH = 10**15  # steps or minutes
_MAX_RENDEZVOUS_SECONDS = 86_400

# The groups of settings. `train` and the command take all three, and `RipplePPO` the first two.
HYPERPARAMETER, MODEL, RUN = "hyperparameters", "the model", "the run"


def _setting(
    group: str,
    default: Any,
    meaning: str,
    *,
    limits: tuple[float, float] | None = None,
    sb3: str | None = None,
    is_saved: bool = True,
    is_flag: bool = True,
    **argparse_keywords: Any,
) -> Any:
    """Declare a setting.

    Args:
        group: `RipplePPO` takes the settings of every group but `RUN`.
        default: Its value if it is not given.
        meaning: Its description in `--help` and in the manual.
        limits: Its lowest and highest values.
        sb3: Its name in Stable-Baselines3.
        is_saved: Whether `run.json` records it. If not, it applies to one call only.
        is_flag: Whether the command has it.
        argparse_keywords: Further keywords for its flag's `add_argument`.
    """
    metadata = {
        "group": group,
        "meaning": meaning,
        "limits": limits,
        "sb3": sb3,
        "is_saved": is_saved,
        "argparse": argparse_keywords if is_flag else None,
    }
    return field(default=default, metadata=metadata)


def _hyperparameter(
    default: Any, low: float, high: float, meaning: str, sb3: str | None = None
) -> Any:
    """Declare a numeric hyperparameter, with its lowest and highest values."""
    return _setting(HYPERPARAMETER, default, meaning, limits=(low, high), sb3=sb3, metavar="N")


def _number_or_word(text: str) -> int | str:
    """Convert the text of `--workers`, which is a number or "auto"."""
    return int(text) if text.isdecimal() else text


@dataclass(frozen=True)
class Settings:
    """The settings of a model or a training run.

    Make one with `Settings.from_keywords`. A field that takes a spec, such as `opponent`, holds
    only its name. The object that was passed or loaded for it is in `given`. Stored SB3 zips name
    this class and its fields.
    """

    minutes: float | None = _setting(
        RUN, None, f"how long to train ({DEFAULT_MINUTES:g}); with --resume DIR, how much longer"
    )
    out: Path | None = _setting(
        RUN, None, "the run's folder (runs/DATE-TIME)", is_saved=False, metavar="DIR"
    )
    overwrite: bool = _setting(
        RUN, False, "replace another run that is in --out", is_saved=False, action="store_true"
    )
    resume: Path | bool = _setting(
        RUN,
        False,
        "continue this run, or the one in --out, even if it depends on your own code",
        is_saved=False,
        metavar="DIR",
        nargs="?",
        const=True,
    )
    changed: str | None = _setting(
        RUN, None, "resume even though your code has changed", is_saved=False, choices=["keep"]
    )
    algorithm: str | None = _setting(
        RUN, None, "your own subclass of RipplePPO, such as file.py:MyPPO", metavar="SPEC"
    )
    evaluate_every: int | None = _setting(
        RUN, None, "how often to evaluate (up to about 25 times in a run)", metavar="STEPS"
    )
    workers: int | str | None = _setting(
        RUN,
        None,
        "processes on this machine (1, or as many as a resumed run had), or auto: one for each "
        f"core, up to {MAX_AUTO_WORKERS}",
        is_saved=False,
        metavar="N",
        type=_number_or_word,
    )
    rendezvous_timeout: float = _setting(
        RUN, 60, "how long to wait for the other workers", is_saved=False, metavar="SECONDS"
    )
    command: str = _setting(
        RUN, "", "what run.json records of this call (its keywords)", is_saved=False, is_flag=False
    )

    steps: int | None = _setting(
        MODEL, None, "the learner's total steps, over which the schedules anneal"
    )
    seed: int = _setting(
        MODEL, 0, "the seed of the initial weights, the deals and the moves", sb3="seed"
    )
    players: tuple[int, ...] = _setting(
        MODEL,
        (2,),
        "the table size, from 2 to 6; with several, the games are split among them",
        nargs="+",
    )
    opponent: str | None = _setting(
        MODEL, None, "a fixed opponent, in place of the league", metavar="SPEC"
    )
    network: str | None = _setting(
        MODEL, None, "your own torch module, such as file.py:Net; or slots-v1", metavar="SPEC"
    )
    encoding: str | None = _setting(
        MODEL, None, "the built-in network's encoding: features (the default), or onehot"
    )
    init: str | None = _setting(MODEL, None, "start from this network's weights", metavar="SPEC")
    env: str = _setting(
        MODEL, "batch", "batch is fast; aec plays through the PettingZoo environment", choices=ENVS
    )
    device: str = _setting(MODEL, "cpu", "for torch: cpu, cuda, mps or auto", sb3="device")
    trust: bool = _setting(
        MODEL,
        False,
        "allow .zip and .pkl policies, and runs of a user's network, which run code as they load",
        is_saved=False,
        action="store_true",
    )
    optimizer_class: Any = _setting(
        MODEL, None, "a torch optimiser (SOAP)", is_saved=False, is_flag=False
    )
    optimizer_kwargs: Mapping[str, Any] | None = _setting(
        MODEL, None, "its keywords, other than lr", is_saved=False, is_flag=False
    )

    games: int = _hyperparameter(
        1024, 1, 65_536, "parallel games, split among the workers", "n_envs"
    )
    rollout: int = _hyperparameter(
        16_384, 2, 1_048_576, "each worker's steps between updates, in all its games", "n_steps"
    )
    batch_size: int = _hyperparameter(
        1024, 2, 1_048_576, "each worker's steps in a minibatch", "batch_size"
    )
    epochs: int = _hyperparameter(1, 1, 100, "passes over each rollout", "n_epochs")
    learning_rate: float = _hyperparameter(
        6e-3, 0, 1, "the initial learning rate; it falls linearly to 2% of that", "learning_rate"
    )
    entropy: float = _hyperparameter(
        0.05, 0, 1, "the initial entropy coefficient; it falls in the same way", "ent_coef"
    )
    barrier: float = _hyperparameter(
        0.3, 0, 10, "the weight of the legal moves' mean log-probability in the entropy bonus"
    )
    value_weight: float = _hyperparameter(
        80.0, 0, 10_000, "the weight of the critic's error in the loss", "vf_coef"
    )
    gamma: float = _hyperparameter(
        1.0, 0, 1, "the discount at each of the learner's steps", "gamma"
    )
    gae_lambda: float = _hyperparameter(0.7, 0, 1, "GAE's lambda", "gae_lambda")
    clip_range: float = _hyperparameter(0.2, 1e-6, 1e6, "PPO's clipping of the ratio", "clip_range")
    target_kl: float | None = _hyperparameter(
        None, 0, 1e6, "end an update once the KL divergence passes 1.5 times this", "target_kl"
    )
    max_grad_norm: float = _hyperparameter(
        0.5, 0, 1e30, "the gradient is clipped to this norm", "max_grad_norm"
    )
    normalize_advantage: bool = _setting(
        HYPERPARAMETER,
        True,
        "normalise the advantages within each minibatch",
        sb3="normalize_advantage",
        action=argparse.BooleanOptionalAction,
    )
    sequence_length: int | None = _hyperparameter(
        None,
        2,
        4096,
        f"for a network with memory, the steps that a gradient flows back ({SEQUENCE_LENGTH})",
    )
    win_weight: float = _hyperparameter(
        0.4, 0, 100, "the weight of the 'win' reward, which is added to 'margin'"
    )
    self_play: float = _hyperparameter(
        0.85, 0, 1, "the share of league games against the current policy"
    )
    snapshot_every: int = _hyperparameter(
        1_000_000, 1, 10**12, "steps between the league's snapshots"
    )
    width: int = _hyperparameter(
        32, 2, 256, "units for each slot; the trunk has four times as many"
    )
    threads: int = _hyperparameter(1, 1, 256, "threads for torch; more workers use cores better")

    rules: dict[str, Any] = field(default_factory=dict)  # every rule but `players`
    champion: str = NEWEST_CHAMPION  # what a bare `champion` stands for in this run
    # The keywords that were passed.
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "players", tuple(self.players))
        if self.workers not in (None, "auto", *range(1, MAX_WORKERS + 1)):
            raise _value_error(
                f"`workers=` must be from 1 to {MAX_WORKERS}, or auto, not {self.workers!r}"
            )
        for name, declared in FIELDS.items():
            _check_type_and_limits(declared, getattr(self, name))
        for name, choices in (("env", ENVS), ("champion", CHAMPIONS)):
            value = getattr(self, name)
            if value not in choices:
                raise _value_error(f"the {name} must be {' or '.join(choices)}, not {value!r:.60}")
        for name in ("minutes", "steps", "evaluate_every"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise _value_error(f"`{name}=` must be a positive number, not {value}")
        if not 0 < self.rendezvous_timeout <= _MAX_RENDEZVOUS_SECONDS:
            raise _value_error(
                f"`rendezvous_timeout=` must be above 0, and at most {_MAX_RENDEZVOUS_SECONDS}"
            )
        if self.seed < 0:
            raise _value_error(f"`seed=` must not be negative, not {self.seed}")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Settings":
        """Validate a caller's keywords, which may include rules. None means the default."""
        given = {name: value for name, value in keywords.items() if value is not None}
        defaults: dict[str, Any] = FINE_TUNING if "init" in given else {}
        return cls(**defaults).updated(given)

    def updated(self, given: Mapping[str, Any]) -> "Settings":
        """Return these settings with some keywords changed, which then count as given."""
        from ripple_env.core.rules import rules_from_kwargs

        values = {name: _to_field_value(name, value) for name, value in given.items()}
        rules = {name: values.pop(name) for name in given if name not in FIELDS}
        for name in rules.keys() & FROM_SB3.keys():
            raise _value_error(f"unexpected keyword argument {name!r}: here it is {FROM_SB3[name]}")
        rules_from_kwargs(rules, tuple(name for name in FIELDS if name != "players"))
        if {"minutes", "steps"} <= values.keys():
            raise _value_error("give `steps=` or `minutes=`, not both")
        for name in ("minutes", "steps", "evaluate_every"):
            value = values.get(name)
            if isinstance(value, int | float) and value > _MAX_LENGTH:
                raise _value_error(f"`{name}=` must be at most {_MAX_LENGTH:,}")
        changed = replace(self, rules=self.rules | rules, given={**self.given, **given}, **values)
        return changed.with_all_rules()

    def with_objects(self, **objects: Any) -> "Settings":
        """Return these settings with loaded objects for some specs, whose names stay the same."""
        loaded = {name: value for name, value in objects.items() if value is not None}
        return replace(self, given={**self.given, **loaded})

    def without_objects(self) -> "Settings":
        """Return a copy with only the plain values that `run.json` records."""
        saved = self.to_json()
        return Settings(**saved, given={name: saved[name] for name in self.given if name in saved})

    def with_all_rules(self) -> "Settings":
        """Validate the rules at each table size, and fill in those that were not given."""
        if not self.players:
            raise _value_error("`players=` needs a table size, from 2 to 6")
        rules = asdict(self.tables()[0])
        return replace(self, rules={name: rules[name] for name in rules if name != "players"})

    def with_default_sizes(self, steps: float | None = None, workers: int = 1) -> "Settings":
        """Choose the `SIZES` that were not given, to suit `steps` or else the run's length."""
        minutes = self.minutes or DEFAULT_MINUTES
        steps = steps or self.steps or minutes * _STEPS_PER_MINUTE * workers
        given = {name: getattr(self, name) for name in SIZES if name in self.given}
        sizes = _default_sizes(steps / workers, given, self.sequence_length)
        games = min(sizes["games"] * workers, Settings.games)
        sizes["games"] = max(games, workers, len(self.players))
        if "games" in given:  # each game needs a few steps for its returns
            games = self.games // workers
            enough = min(games * _STEPS_PER_GAME, Settings.rollout)
            sizes["rollout"] = max(sizes["rollout"], enough, games * (self.sequence_length or 0))
        chosen: dict[str, Any] = sizes | given
        return replace(self, **chosen)

    def tables(self) -> list["Rules"]:
        """Return the rules at each of the table sizes in `players`."""
        from ripple_env import Rules

        return [Rules(players, **self.rules) for players in self.players]

    def to_json(self) -> dict[str, Any]:
        """Return what `run.json` records."""
        return {name: getattr(self, name) for name in SAVED_NAMES}

    def identity(self) -> dict[str, Any]:
        """Return the settings and rules that two calls must share to be the same run."""
        values = self.to_json() | self.rules
        for name in SPECS:  # a path has many spellings, so its content is compared later
            values[name] = "given" if values[name] else "not given"
        may_differ = (*PER_MACHINE, "rules", "champion", "evaluate_every")
        return {name: values[name] for name in values if name not in may_differ}

    def check_workers(self, workers: int) -> None:
        """Check that there are enough games for the workers, and for each table size."""
        if workers > self.games:
            raise _value_error(f"{workers} workers cannot share {self.games} games: raise `games=`")
        if set(self.players[: self.games]) != set(self.players):
            raise _value_error(
                f"{self.games} games are too few for these `players=`: raise `games=`"
            )


FIELDS = {declared.name: declared for declared in fields(Settings) if declared.metadata}
SAVED_NAMES = (*(name for name in FIELDS if FIELDS[name].metadata["is_saved"]), "rules", "champion")
FROM_SB3 = {
    declared.metadata["sb3"]: name for name, declared in FIELDS.items() if declared.metadata["sb3"]
}
_TYPE_CHECKS: dict[Any, tuple[Any, str]] = {
    int: (int, "a whole number"),
    int | None: (int | None, "a whole number"),
    float: (int | float, "a number"),
    float | None: (int | float | None, "a number"),
    bool: (bool, "True or False"),
    str: (str, "text"),
    str | None: (str | None, "text"),
}


def names_in_groups(*groups: str) -> list[str]:
    """Return the names of the settings in these groups, such as `HYPERPARAMETER`."""
    return [name for name, declared in FIELDS.items() if declared.metadata["group"] in groups]


def describe_default(name: str) -> str:
    """Describe a setting's default for `--help` and the manual. It is empty if there is none."""
    default = FIELDS[name].default
    if name in SIZES:
        return "by the run's length"
    if name in FINE_TUNING:
        return f"{default}; with init, {FINE_TUNING[name]}"
    if default is None or default is False:
        return ""
    return str(default[0] if isinstance(default, tuple) else default)


def first_difference(
    ours: Mapping[str, Any], theirs: Mapping[str, Any], names: Collection[str]
) -> str | None:
    """Return the first of these names at which two results of `Settings.identity` differ."""
    return next((name for name in ours if name in names and ours[name] != theirs.get(name)), None)


def _check_type_and_limits(declared: Field[Any], value: Any) -> None:
    """Validate one setting's value against its field's type and range."""
    name = f"`{declared.name}=`"
    if declared.type in _TYPE_CHECKS:
        expected_type, description = _TYPE_CHECKS[declared.type]
        if not isinstance(value, expected_type) or (
            isinstance(value, bool) and expected_type is not bool
        ):
            raise _value_error(f"{name} must be {description}, not {value!r:.60}")
    if declared.metadata["limits"] and value is not None:
        low, high = declared.metadata["limits"]
        if not low <= value <= high:
            raise _value_error(f"{name} must be from {low} to {high}, not {value}")


def _default_sizes(
    steps: float, given: Mapping[str, Any], sequence_length: int | None
) -> dict[str, int]:
    """Choose the `SIZES` for a worker that makes this many steps, around any given ones."""
    row = min(_SIZES_BY_LENGTH, key=lambda length: abs(math.log(length / steps)))
    games, rollout, batch_size, epochs = _SIZES_BY_LENGTH[row]
    if sequence_length is not None:
        batch_size = max(batch_size, _SEQUENCES_PER_BATCH * sequence_length)
        rollout = max(rollout, 2 * batch_size)
        # A sequence ends with its rollout, so leave room for a whole one in each of two seats.
        games = min(games, rollout // (2 * sequence_length))
    if "rollout" in given:
        rollout, games = given["rollout"], games * given["rollout"] // rollout
    else:
        rollout = max(rollout, given.get("batch_size", 0))
    sizes = games, rollout, min(batch_size, rollout), epochs
    return dict(zip(SIZES, sizes, strict=True))


def _to_field_value(name: str, value: Any) -> Any:
    """Convert a keyword's value for its field. An object in place of a spec becomes its name."""
    from ripple_env.core.files import expand_user

    value = value.tolist() if hasattr(value, "tolist") else value
    if name == "players":
        return tuple(value) if isinstance(value, list | tuple | range) else (value,)
    if name in ("out", "resume") and not isinstance(value, bool):
        return expand_user(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if name not in SPECS or isinstance(value, str | None):
        return value
    value = getattr(value, "func", value)
    if hasattr(value, "may_be_stateful"):  # an `Entrant`, which is how an attack passes its target
        return value.label
    return getattr(value, "__qualname__", type(value).__qualname__) + FROM_PYTHON


def _value_error(message: str) -> ValueError:
    """Make the error for a bad setting. Importing its class sooner would slow `--help`."""
    from ripple_env.core.errors import RippleValueError

    return RippleValueError(message)
