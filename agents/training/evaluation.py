"""Evaluate a run on held-out deals, and decide which of its policies is the best."""

import itertools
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
from .ppo import RipplePPO

BASELINES, FIRST_WEIGHTS = ("greedy", "heuristic"), "its first weights"
_EVALUATIONS = 25  # at most, in a run
_ATTACK_EVALUATIONS = 4  # at least, so that an attack's curve shows whether it was still rising
_STEPS_PER_EVALUATION = 400_000  # at least
_STEPS_PER_ROUND = 1200  # of training, for each round of evaluation: that costs a few per cent
_MIN_ROUNDS, _MAX_ROUNDS = 240, 4800
_FINE_TUNING_FACTOR = 8  # for the fewest rounds, since its policies are close to each other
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
        """The learner's steps since the last evaluation."""
        evaluations = self._model.evaluations
        return self._model.num_timesteps - (int(evaluations[-1]["steps"]) if evaluations else 0)

    def is_due(self, progress: float) -> bool:
        """Return whether to evaluate now, given the share of the run that is done."""
        steps, evaluations = self._model.num_timesteps, self._model.evaluations
        every = self._settings.evaluate_every
        if every:
            return steps // every > (steps - self.steps_since_last) // every
        progress_since_last = abs(progress - (evaluations[-1]["progress"] if evaluations else 0))
        if TARGET in self._deciding_opponents and progress_since_last >= 1 / _ATTACK_EVALUATIONS:
            return True
        return (
            progress_since_last >= 1 / _EVALUATIONS
            and self.steps_since_last >= _STEPS_PER_EVALUATION
        )

    def evaluate(self, policy: Any, progress: float) -> bool:
        """Append to the model's evaluations, and return whether this policy is now the best."""
        model, pairings = self._model, list(itertools.product(self.opponents, self.tables))
        with model.group.stopwatch("evaluation"):  # the workers split the pairings
            own_results = [
                (name, self._margin(policy, name, rules, self.steps_since_last))
                for name, rules in pairings[model.group.rank :: model.group.size]
            ]
            results = list(itertools.chain(*model.group.all_gather(own_results)))
        margins = {
            opponent: np.mean(
                [margin for name, margin in results if name == opponent], axis=0
            ).tolist()
            for opponent in self.opponents
        }
        past_scores = self._past_scores()
        model.evaluations.append(
            {"steps": model.num_timesteps, "progress": progress, "margins": margins}
        )
        for name, (margin, *_) in margins.items():
            model.logger.record(f"margin/{name}", margin)
        # A later policy is usually better, so it takes over unless it is measurably worse. But
        # trained first weights are as likely to be the better, so it has to outscore those.
        mean, _, high = np.mean([margins[name] for name in self._deciding_opponents], axis=0)
        return not past_scores or bool(
            high >= max(past_scores) and (mean > past_scores[0] or not self._fine_tunes)
        )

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

    def _margin(self, policy: Any, name: str, rules: Rules, steps: int) -> list[float]:
        """Return the margin against one opponent, over more rounds if `steps` is larger."""
        if name == FIRST_WEIGHTS and not self._model.num_timesteps:
            return [0.0, 0.0, 0.0]
        opponent, min_rounds = self.opponents[name], _MIN_ROUNDS
        if self._fine_tunes and name in self._deciding_opponents and not opponent.is_slow:
            min_rounds *= _FINE_TUNING_FACTOR
        games = int(np.clip(steps / _STEPS_PER_ROUND / len(self.tables), min_rounds, _MAX_ROUNDS))
        seed = derive_seed(self._settings.seed, "validation")
        return corrected_margin(quick_pairing(policy, opponent, rules, games, seed))

    def _past_scores(self) -> list[float]:
        """Return each earlier evaluation's mean margin against the deciding opponents."""
        margins = (evaluation["margins"] for evaluation in self._model.evaluations)
        return [
            float(np.mean([by_opponent[name][0] for name in self._deciding_opponents]))
            for by_opponent in margins
            if set(self._deciding_opponents) <= by_opponent.keys()
        ]
