"""Callbacks for a user's own Stable-Baselines3 training."""

from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from ripple_env import Rules
from ripple_env.core.checks import check_int
from ripple_env.core.errors import RippleTypeError
from ripple_env.core.rules import rules_from_kwargs
from ripple_env.core.seeds import MAX_SEED, derive_seed
from ripple_env.policies.pool import Spec

from ..arena.entrants import load_entrant
from ..arena.findings import Pairing
from ..arena.match import corrected_margin, quick_pairing
from ..arena.tournament import MAX_GAMES
from ..policies.sb3 import from_sb3
from .league import League

_MAX_STEPS = 2**62
_SYNCS_PER_SNAPSHOT = 10


def _wrap_model(model: Any, inputs: dict[str, Any], frozen: bool = False) -> Any:
    """Wrap a model in training as a policy, with its environment's normalisation statistics."""
    return from_sb3(model, frozen, model.get_vec_normalize_env(), **inputs)


class _StepTimer:
    """Tells when the steps have passed another multiple of `every`.

    Its `steps` keep counting across calls of `learn`, each of which resets the model's own count.
    """

    def __init__(self, every: int) -> None:
        self._every = every
        self.steps = 0
        self._last_timesteps = 0

    def start(self, num_timesteps: int) -> None:
        """Note the model's step count at the start of a call of `learn`."""
        self.steps = self.steps or num_timesteps
        self._last_timesteps = num_timesteps

    def is_due(self, num_timesteps: int) -> bool:
        """Count the steps since the last call, and return whether they passed a multiple."""
        before = self.steps
        self.steps += num_timesteps - self._last_timesteps
        self._last_timesteps = num_timesteps
        return self.steps // self._every > before // self._every


class ResultsCallback(BaseCallback):
    """Logs the training episodes' mean `rollout/margin`, `rollout/points` and `rollout/win_rate`.

    Args:
        episodes: The means are over this many of the latest episodes.
    """

    def __init__(self, episodes: int = 1000) -> None:
        super().__init__()
        self._latest: deque[tuple[float, float, float]] = deque(
            maxlen=check_int("episodes", episodes, 1, MAX_GAMES)
        )

    def _on_step(self) -> bool:
        for row in np.flatnonzero(self.locals["dones"]):
            result = self.locals["infos"][row].get("result")
            if result is not None:
                self._on_result(result)
        return True

    def _on_result(self, result: dict[str, Any]) -> None:
        self._latest.append((result["margin"], result["points"], result["win"]))

    def _on_rollout_end(self) -> None:
        if not self._latest:
            return
        columns = zip(*self._latest, strict=True)
        for name, values in zip(("margin", "points", "win_rate"), columns, strict=True):
            self.logger.record(f"rollout/{name}", sum(values) / len(values))


class SelfPlayCallback(ResultsCallback):
    """Records results in a league, adds snapshots of the model, and sends it to the environments.

    It also logs what `ResultsCallback` does.

    Args:
        league: The league, which becomes the environments' opponent.
        every: The steps between snapshots.
        encoding: As in `from_sb3`.
        preprocess: As in `from_sb3`, for a model that trains on a wrapper's observations.
    """

    def __init__(
        self,
        league: League,
        every: int = 200_000,
        *,
        encoding: str | None = None,
        preprocess: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()
        self._inputs = {"encoding": encoding, "preprocess": preprocess}
        if not isinstance(league, League):
            raise RippleTypeError(f"league must be a ripple_agents.League, not {league!r}")
        self.league = league
        every = check_int("every", every, 1, _MAX_STEPS)
        self._snapshot_timer = _StepTimer(every)
        self._sync_timer = _StepTimer(max(every // _SYNCS_PER_SNAPSHOT, 1))

    def _on_training_start(self) -> None:
        # A model that cannot play is refused now, and not at the first snapshot.
        _wrap_model(self.model, self._inputs)
        self._snapshot_timer.start(self.num_timesteps)
        self._sync_timer.start(self.num_timesteps)
        self._sync_league()

    def _on_step(self) -> bool:
        super()._on_step()
        snapshot_due = self._snapshot_timer.is_due(self.num_timesteps)
        if snapshot_due:
            self.league.add_snapshot(_wrap_model(self.model, self._inputs))
        if self._sync_timer.is_due(self.num_timesteps) or snapshot_due:
            self._sync_league()
        return True

    def _on_result(self, result: dict[str, Any]) -> None:
        super()._on_result(result)
        if result["opponent"] in self.league:  # an episode may have begun against someone else
            self.league.record(result)

    def _sync_league(self) -> None:
        """Send the league to the environments, which may be in other processes."""
        self.training_env.env_method("set_wrapper_attr", "opponent", self.league)


class EvaluationCallback(BaseCallback):
    """Plays the model against an opponent during training, and logs how it does.

    It logs `eval/margin`, corrected for luck, and `eval/win_rate`, each with the ends of its 95%
    interval as `_low` and `_high`. `history` has `(steps, Pairing)` for each evaluation, with steps
    that keep counting across calls of `learn`. Give the callback to `plot_runs` to draw its curve.

    Args:
        opponent: A spec or a policy.
        every: The steps between evaluations. There is one more when training ends.
        games: The games in each evaluation.
        seed: The seed of their deals, which are the same each time.
        encoding: As in `from_sb3`.
        preprocess: As in `from_sb3`, for a model that trains on a wrapper's observations.
        rule_options: Fields of `Rules` that are to differ from the training environment's.
    """

    def __init__(
        self,
        opponent: Spec = "champion",
        every: int = 200_000,
        games: int = 1000,
        seed: int = 0,
        *,
        encoding: str | None = None,
        preprocess: Callable[[Any], Any] | None = None,
        **rule_options: Any,
    ) -> None:
        super().__init__()
        self._inputs = {"encoding": encoding, "preprocess": preprocess}
        rules_from_kwargs(rule_options)
        self._opponent, self._rule_options = load_entrant(opponent), rule_options
        self._timer = _StepTimer(check_int("every", every, 1, _MAX_STEPS))
        self._games = check_int("games", games, 1, MAX_GAMES)
        self._seed = derive_seed(check_int("seed", seed, 0, MAX_SEED), "validation")
        self.history: list[tuple[int, Pairing]] = []

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        """The steps and margins of `history`, in the form of `TrainingRun.evaluations`."""
        return [
            {"steps": steps, "margins": {pairing.opponent: corrected_margin(pairing)}}
            for steps, pairing in self.history
        ]

    def _on_training_start(self) -> None:
        _wrap_model(self.model, self._inputs)  # a model that cannot play is refused now
        trained: Rules = self.training_env.get_attr("rules", 0)[0]
        self._rules = rules_from_kwargs(asdict(trained) | self._rule_options)
        self._timer.start(self.num_timesteps)

    def _on_step(self) -> bool:
        if self._timer.is_due(self.num_timesteps):
            self._evaluate()
        return True

    def _on_training_end(self) -> None:
        self._evaluate()

    def _evaluate(self) -> None:
        """Play a frozen copy of the model against the opponent, and log the results."""
        policy = _wrap_model(self.model, self._inputs, frozen=True)
        pairing = quick_pairing(policy, self._opponent, self._rules, self._games, self._seed)
        self.history.append((self._timer.steps, pairing))
        figures = {
            "margin": corrected_margin(pairing),
            "win_rate": [pairing.win_rate, *pairing.win_rate_ci],
        }
        for name, values in figures.items():
            for suffix, value in zip(("", "_low", "_high"), values, strict=True):
                self.logger.record(f"eval/{name}{suffix}", value)
        self.logger.dump(self.num_timesteps)
