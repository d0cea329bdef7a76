"""Where the training games are played: in one batch, or in PettingZoo environments."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

import ripple_env
from ripple_env import Rules
from ripple_env.core.types import Array, Observation
from ripple_env.game.array import GameArray


class BatchSource:
    def __init__(self, rules: Sequence[Rules], seeds: Array, encoding: str) -> None:
        self.games, self.encoding = GameArray.dealt(rules, seeds), encoding

    def observe(self, rows: Array, out: Observation) -> None:
        """Write the movers' observations into `out`."""
        self.games.observe(self.encoding, rows, out=out)

    def step(self, actions: Array) -> tuple[Array, Array]:
        """Move in every game. Return the margin rewards by seat, and where a round ended."""
        result = self.games.step(self.games.all_rows, actions)
        return result.rewards, result.round_over

    def deal(self, rows: Array) -> None:
        self.games.deal(rows)


class AecSource(BatchSource):
    """The environments play. `games` only mirrors them, for the opponents and the luck."""

    def __init__(self, rules: Sequence[Rules], seeds: Array, encoding: str) -> None:
        super().__init__(rules, seeds, encoding)
        self._envs = [
            ripple_env.env(**asdict(rules[row % len(rules)]), encoding=encoding)
            for row in range(len(seeds))
        ]
        for env, seed in zip(self._envs, seeds.tolist(), strict=True):
            env.reset(seed=seed)

    def observe(self, rows: Array, out: Observation) -> None:
        for index, row in enumerate(rows):
            env = self._envs[row]
            for key, array in env.observe(env.agent_selection).items():
                out[key][index] = array

    def step(self, actions: Array) -> tuple[Array, Array]:
        rewards = np.zeros((len(actions), self.games.seats))
        round_over = np.zeros(len(actions), np.bool_)
        for row, env in enumerate(self._envs):
            rounds = len(env.game.history)
            env.step(actions[row])
            rewards[row, : env.num_agents] = list(env.rewards.values())
            round_over[row] = len(env.game.history) > rounds
            self._mirror(row)
        return rewards, round_over

    def deal(self, rows: Array) -> None:
        for row in rows:
            self._envs[row].reset()
            self._mirror(row)

    def _mirror(self, row: int) -> None:
        self.games.put(row, self._envs[row].game._as_array())


SOURCES = {"batch": BatchSource, "aec": AecSource}
