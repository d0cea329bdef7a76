"""How a run is tested, on deals that it never trains on, and which policy is its best."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ripple_env import Rules
from ripple_env.core.seeds import derive_seed

from ..arena.entrants import Entrant, load_entrant
from ..arena.match import corrected_margin, quick_pairing
from ..storage.migrations import TARGET
from .ppo import RipplePPO

BASELINES, FIRST_WEIGHTS = ("greedy", "heuristic"), "its first weights"
_EVALUATIONS = 25  # at most, in a run
_ATTACK_EVALUATIONS = 4  # at least, so that an attack's curve shows whether it was still rising
_STEPS_PER_EVALUATION = 400_000  # at least
_STEPS_PER_ROUND = 1200  # of training, for each round of evaluation: that costs a few per cent
_FEWEST_ROUNDS, _MOST_ROUNDS = 240, 4800
_FINE_TUNING_FACTOR = 8  # for the fewest rounds, since its policies are close to each other


class Evaluator:
    """`judge`, if there is one, decides which policy is best. Otherwise the baselines do."""

    def __init__(self, model: RipplePPO, judge: Mapping[str, Entrant], fine_tunes: bool) -> None:
        self._model, self._settings, self._fine_tunes = model, model.settings, fine_tunes
        self.rivals = {name: load_entrant(name) for name in BASELINES} | dict(judge)
        self._judges = tuple(judge) or BASELINES
        self.tables = [replace(rules, rounds=1) for rules in dict.fromkeys(self._settings.tables())]

    @property
    def steps_since(self) -> int:
        done = self._model.evaluations
        return self._model.num_timesteps - (int(done[-1]["steps"]) if done else 0)

    def is_due(self, progress: float) -> bool:
        steps, done = self._model.num_timesteps, self._model.evaluations
        if every := self._settings.evaluate_every:
            return steps // every > (steps - self.steps_since) // every
        gone = abs(progress - (done[-1]["progress"] if done else 0))
        if TARGET in self._judges and gone >= 1 / _ATTACK_EVALUATIONS:
            return True
        return gone >= 1 / _EVALUATIONS and self.steps_since >= _STEPS_PER_EVALUATION

    def evaluate(self, policy: Any, progress: float) -> bool:
        """Add to the model's evaluations, and say if this policy is now the best."""
        model, pairings = self._model, list(itertools.product(self.rivals, self.tables))
        with model.group.watch("evaluation"):  # the workers share out the pairings
            mine = [
                (name, self._margin(policy, name, rules, self.steps_since))
                for name, rules in pairings[model.group.rank :: model.group.size]
            ]
            found = list(itertools.chain(*model.group.all_gather(mine)))
        margins = {
            rival: np.mean([margin for name, margin in found if name == rival], axis=0).tolist()
            for rival in self.rivals
        }
        before = self._scores()
        model.evaluations.append(
            {"steps": model.num_timesteps, "progress": progress, "margins": margins}
        )
        for name, (margin, *_) in margins.items():
            model.logger.record(f"margin/{name}", margin)
        # A later policy is usually better, so it takes over unless it is measurably worse. But
        # trained first weights are as likely to be the better, so it has to outscore those.
        mean, _, high = np.mean([margins[name] for name in self._judges], axis=0)
        return not before or bool(
            high >= max(before) and (mean > before[0] or not self._fine_tunes)
        )

    def _margin(self, policy: Any, name: str, rules: Rules, steps: int) -> list[float]:
        """The rounds grow with the `steps` since the last evaluation."""
        if name == FIRST_WEIGHTS and not self._model.num_timesteps:
            return [0.0, 0.0, 0.0]
        rival, fewest = self.rivals[name], _FEWEST_ROUNDS
        if self._fine_tunes and name in self._judges and not rival.is_slow:
            fewest *= _FINE_TUNING_FACTOR
        games = int(np.clip(steps / _STEPS_PER_ROUND / len(self.tables), fewest, _MOST_ROUNDS))
        seed = derive_seed(self._settings.seed, "validation")
        return corrected_margin(quick_pairing(policy, rival, rules, games, seed))

    def _scores(self) -> list[float]:
        margins = (evaluation["margins"] for evaluation in self._model.evaluations)
        return [
            float(np.mean([found[name][0] for name in self._judges]))
            for found in margins
            if set(self._judges) <= found.keys()
        ]
