"""Evaluate a run on held-out deals, and decide which of its policies is the best."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ripple_env import Rules
from ripple_env.core.seeds import derive_seed

from ..arena.entrants import Entrant, load_entrant
from ..arena.findings import Pairing
from ..arena.match import corrected_margin, quick_pairing
from ..storage.migrations import TARGET
from .events import is_scalar
from .ppo import RipplePPO

BASELINES, FIRST_WEIGHTS = ("greedy", "heuristic"), "its first weights"
_EVALUATIONS = 25  # at most, in a run
_ATTACK_EVALUATIONS = 4  # at least, so that an attack's curve shows whether it was still rising
_STEPS_PER_EVALUATION = 400_000  # at least
_STEPS_PER_ROUND = 1200  # of training, for each round of evaluation: that costs a few per cent
_MIN_ROUNDS, _MAX_ROUNDS = 240, 4800
_FINE_TUNING_FACTOR = 8  # for the fewest rounds, since its policies are close to each other
# Quick evaluations fill in the curve of a short run. They are too noisy to choose the best policy.
_CURVE_POINTS = 9  # roughly, since evaluations come only between updates
_STEPS_PER_CURVE_POINT = 2000  # at least
_QUICK_ROUNDS = 80
_START: Mapping[str, Any] = {"steps": 0, "progress": 0}  # stands in before the first evaluation
FINAL_ROUNDS = 4000
# An opponent may be slow, so a short run ends with few rounds against it.
_STEPS_PER_FINAL_ROUND, _MIN_FINAL_ROUNDS = 500, 60


class Evaluator:
    """Plays a run's policy against the baselines, and against one other opponent if given.

    `deciding_opponent` maps a name to the run's fixed opponent, or to its initial weights. The
    margin against it decides which policy is the best. If it is empty, the margins against the
    baselines do.
    """

    def __init__(
        self, model: RipplePPO, deciding_opponent: Mapping[str, Entrant], fine_tunes: bool
    ) -> None:
        self._model, self._settings, self._fine_tunes = model, model.settings, fine_tunes
        self.opponents = {name: load_entrant(name) for name in BASELINES} | dict(deciding_opponent)
        self._deciding_opponents = tuple(deciding_opponent) or BASELINES
        self.tables = [replace(rules, rounds=1) for rules in dict.fromkeys(self._settings.tables())]

    @property
    def steps_since_last(self) -> int:
        """The learner's steps since the last full evaluation."""
        return self._model.num_timesteps - int(self._last_full()["steps"])

    def is_due(self, progress: float) -> bool:
        """Return whether a full evaluation is due, given the share of the run that is done."""
        steps, every = self._model.num_timesteps, self._settings.evaluate_every
        if every:
            return steps // every > (steps - self.steps_since_last) // every
        progress_since_last = abs(progress - self._last_full()["progress"])
        if TARGET in self._deciding_opponents and progress_since_last >= 1 / _ATTACK_EVALUATIONS:
            return True
        return bool(
            progress_since_last >= 1 / _EVALUATIONS
            and self.steps_since_last >= _STEPS_PER_EVALUATION
        )

    def is_quick_due(self, progress: float) -> bool:
        """Return whether the curve needs another point, and the run has no schedule of its own."""
        if self._settings.evaluate_every or TARGET in self._deciding_opponents:
            return False
        last = self._model.evaluations[-1] if self._model.evaluations else _START
        return bool(
            abs(progress - last["progress"]) >= 1 / _CURVE_POINTS
            and self._model.num_timesteps - last["steps"] >= _STEPS_PER_CURVE_POINT
        )

    def evaluate(self, policy: Any, progress: float) -> bool:
        """Make a full evaluation, and return whether this policy is now the best."""
        past_scores = self._past_scores()
        rounds = {name: self._full_rounds(name) for name in self.opponents}
        margins = self._play(policy, rounds)
        self._store(margins, progress, is_quick=False)
        # A later policy is usually better, so it takes over unless it is measurably worse. But
        # trained first weights are as likely to be the better, so it has to outscore those.
        mean, _, high = np.mean([margins[name] for name in self._deciding_opponents], axis=0)
        return not past_scores or bool(
            high >= max(past_scores) and (mean > past_scores[0] or not self._fine_tunes)
        )

    def evaluate_quickly(self, policy: Any, progress: float) -> None:
        """Add a point to the curve. An opponent that is slow, or may cost money, is left out."""
        names = [
            name
            for name, opponent in self.opponents.items()
            if not (opponent.is_slow or opponent.is_text)
        ]
        margins = self._play(policy, dict.fromkeys(names, _QUICK_ROUNDS))
        self._store(margins, progress, is_quick=True)

    def final_pairings(self, policy: Any) -> Iterator[tuple[Rules, str, Pairing]]:
        """Play a finished policy on new deals, against greedy and any fixed opponent."""
        seed = derive_seed(self._settings.seed, "final evaluation")
        for rules in self.tables:
            for name in dict.fromkeys(["greedy", self._settings.opponent or "greedy"]):
                rounds = FINAL_ROUNDS if name == "greedy" else self._affordable_rounds()
                yield rules, name, quick_pairing(policy, self.opponents[name], rules, rounds, seed)

    def final_champion_margins(self, policy: Any) -> Iterator[tuple[Rules, list[float]]]:
        """Play a finished policy against the champion, and yield its margin at each table size."""
        seed = derive_seed(self._settings.seed, "final evaluation")
        rounds = min(FINAL_ROUNDS, 4 * self._affordable_rounds())
        for rules in self.tables:
            pairing = quick_pairing(policy, self._settings.champion, rules, rounds, seed)
            yield rules, corrected_margin(pairing)

    def _affordable_rounds(self) -> int:
        """Return a number of final rounds that is cheap beside the run's own length."""
        steps = self._model.num_timesteps
        return min(FINAL_ROUNDS, steps // _STEPS_PER_FINAL_ROUND + _MIN_FINAL_ROUNDS)

    def _full_rounds(self, name: str) -> int:
        """Return the rounds of a full evaluation against an opponent: more, after more steps."""
        min_rounds = _MIN_ROUNDS
        is_deciding = name in self._deciding_opponents
        if self._fine_tunes and is_deciding and not self.opponents[name].is_slow:
            min_rounds *= _FINE_TUNING_FACTOR
        rounds = self.steps_since_last / _STEPS_PER_ROUND / len(self.tables)
        return int(np.clip(rounds, min_rounds, _MAX_ROUNDS))

    def _play(self, policy: Any, rounds: Mapping[str, int]) -> dict[str, list[float]]:
        """Play these rounds against each opponent, and average the margins over the tables."""
        group, pairings = self._model.group, list(itertools.product(rounds, self.tables))
        with group.stopwatch("evaluation"):  # the workers split the pairings
            own_results = [
                (name, self._margin(policy, name, rules, rounds[name]))
                for name, rules in pairings[group.rank :: group.size]
            ]
            results = list(itertools.chain(*group.all_gather(own_results)))
        return {
            opponent: np.mean(
                [margin for name, margin in results if name == opponent], axis=0
            ).tolist()
            for opponent in rounds
        }

    def _margin(self, policy: Any, name: str, rules: Rules, rounds: int) -> list[float]:
        """Return the margin against one opponent at one table, on the validation deals."""
        if name == FIRST_WEIGHTS and not self._model.num_timesteps:
            return [0.0, 0.0, 0.0]
        seed = derive_seed(self._settings.seed, "validation")
        return corrected_margin(quick_pairing(policy, self.opponents[name], rules, rounds, seed))

    def _store(self, margins: Mapping[str, list[float]], progress: float, is_quick: bool) -> None:
        """Store an evaluation with the last update's metrics, and log its margins."""
        model = self._model
        if model.evaluations and model.evaluations[-1]["steps"] == model.num_timesteps:
            model.evaluations.pop()  # a run that is stopped may evaluate a quick point again
        metrics = {
            name: float(value)
            for name, value in model.logger.name_to_value.items()
            if is_scalar(value) and math.isfinite(value)
        }
        model.evaluations.append(
            {
                "steps": model.num_timesteps,
                "progress": progress,
                "margins": margins,
                "quick": is_quick,
                "metrics": metrics,
            }
        )
        for name, (margin, *_) in margins.items():
            model.logger.record(f"margin/{name}", margin)

    def _last_full(self) -> Mapping[str, Any]:
        """Return the last full evaluation, or the start of the run if there has been none."""
        latest_first = reversed(self._model.evaluations)
        return next((point for point in latest_first if not point["quick"]), _START)

    def _past_scores(self) -> list[float]:
        """Return each earlier full evaluation's mean margin against the deciding opponents."""
        margins = (point["margins"] for point in self._model.evaluations if not point["quick"])
        return [
            float(np.mean([by_opponent[name][0] for name in self._deciding_opponents]))
            for by_opponent in margins
            if set(self._deciding_opponents) <= by_opponent.keys()
        ]
