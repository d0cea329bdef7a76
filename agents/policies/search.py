"""`search`: expectimax over the champion's values, using only what one seat can see.

Where the champion is in doubt, each of its likely moves is followed for a few more moves. The
champion chooses for every seat, every card that could come is weighted by its true odds, and the
champion's critic values the leaves. Nothing is timed, so results repeat.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ripple_env.core.cards import RANKS
from ripple_env.core.checks import check_int
from ripple_env.core.types import Array
from ripple_env.encodings.features import FEATURES
from ripple_env.engine import rewards
from ripple_env.engine import state as s
from ripple_env.game.array import GameArray
from ripple_env.game.planning import branch
from ripple_env.policies.protocol import BuiltInPolicy

from ..luck import Luck
from ..networks.slots.layers import MARGIN_GOAL, WIN_GOAL
from .champions import CLASSES

BUDGET = 64
MAX_BUDGET = 100_000
CANDIDATES = 3
MIN_PROBABILITY = 0.02  # of a candidate, under the champion's policy
PRIOR = 0.3 / rewards.POINTS_PER_REWARD  # what a unit of the champion's log-probability is worth
DEPTH = 6
_LEAVES_AT_ONCE = 16_384


class _Nodes(NamedTuple):
    """The frontier of the search, with a row for each position."""

    games: GameArray
    actions: Array  # about to be played
    candidate: Array  # the move at the root that led here
    odds: Array
    win_value: Array  # for the searcher


class Search(BuiltInPolicy):
    """The `search` policy: expectimax over the champion's values.

    Args:
        budget: The approximate limit on leaves for each candidate move.
    """

    name = "search-v0"
    network_version = "champion-v0"

    def __init__(self, budget: int = BUDGET) -> None:
        self._budget = check_int("budget", budget, RANKS, MAX_BUDGET)
        self._champion = CLASSES[Search.network_version]()
        if self._budget != BUDGET and type(self) is Search:
            self.name = f"{self.name} (budget {self._budget})"

    def _choose(self, observations: Array, masks: Array) -> Array:
        step = max(1, _LEAVES_AT_ONCE // self._budget)
        actions = np.zeros(len(observations), np.int64)
        for start in range(0, len(observations), step):
            actions[start : start + step] = self._search(
                observations[start : start + step], masks[start : start + step]
            )
        return actions

    def _search(self, cards: Array, masks: Array) -> Array:
        """Choose an action for each "cards" observation, searching where there are candidates."""
        roots = GameArray.from_cards(cards)
        logits, values = self._champion.evaluate(FEATURES.from_cards(cards))
        legal = roots.observe("cards", roots.all_rows)["action_mask"] & masks
        log_probs = log_softmax(np.where(legal, logits, np.finfo(np.float32).min), axis=1)
        threshold = np.maximum(np.log(MIN_PROBABILITY), np.sort(log_probs)[:, -CANDIDATES, None])
        likely = (log_probs >= threshold) & (legal > 0)
        in_doubt = (likely.sum(axis=1) > 1) & (cards[:, s.PHASE] != s.FLIP)
        games, actions = map(np.ascontiguousarray, np.nonzero(likely & in_doubt[:, None]))

        scores = np.where(likely, PRIOR * log_probs, -np.inf).astype(np.float64)
        if len(games):
            candidates = np.arange(len(games))
            nodes = _Nodes(
                roots.take(games),
                actions,
                candidates,
                np.ones(len(games)),
                values[games, 0, WIN_GOAL],
            )
            scores[games, actions] += self._expected_values(nodes, cards[games, s.OBSERVER])
        choices: Array = scores.argmax(axis=1)
        return choices

    def _expected_values(self, nodes: _Nodes, searchers: Array) -> Array:
        """Search from the candidate moves, and return each one's value to its searcher."""
        total = np.zeros(len(searchers))
        for depth in range(1, DEPTH + 1):
            games, parents, _, odds, result = branch(
                nodes.games, nodes.games.all_rows, nodes.actions
            )
            odds, scored = odds * nodes.odds[parents], result.round_over
            candidate, win_value = nodes.candidate[parents], nodes.win_value[parents]
            seats, value = searchers[candidate], np.zeros(len(games))

            # The next round is beyond the search, so its odds of winning stay as they were.
            rows = np.flatnonzero(scored)
            if len(rows):
                margins = games.last_round_rewards(rows, rewards.MARGIN_REWARD)
                luck = Luck().of_scoring(games, rows)
                margins += games.rewards_for_points(rows, luck, rewards.MARGIN_REWARD)
                value[rows] = margins[np.arange(len(rows)), seats[rows]] + win_value[rows]

            actions, deeper = np.zeros(len(games), np.int64), np.zeros(len(games), np.bool_)
            rows = np.flatnonzero(~scored)
            if len(rows):
                observations = games.observe("features", rows)
                logits, values = self._champion.evaluate(observations["observation"])
                places = ((seats - games.movers) % games.players)[rows]
                own_values = values[np.arange(len(rows)), places]
                value[rows] = own_values[:, MARGIN_GOAL] + own_values[:, WIN_GOAL]
                win_value[rows] = own_values[:, WIN_GOAL]
                actions[rows] = np.where(observations["action_mask"], logits, -np.inf).argmax(
                    axis=1
                )
                branches = np.count_nonzero(games.chances(rows, actions[rows]), axis=1).clip(1)
                deeper[rows] = (depth < DEPTH) & (odds[rows] * self._budget >= branches)

            np.add.at(total, candidate[~deeper], (odds * value)[~deeper])
            rows = np.flatnonzero(deeper)
            if not len(rows):
                break
            nodes = _Nodes(
                games.take(rows), actions[rows], candidate[rows], odds[rows], win_value[rows]
            )
        return total
