"""`search`: expectimax over the champion's values, from what one seat can see.

Where the champion is in doubt, each of its likely moves is followed for a few more, with the
champion choosing for every seat and with every card that could come weighed at its true odds.
The champion's critic values the leaves. Nothing is timed, so results repeat.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ripple_env.actions import DRAW_STOCK
from ripple_env.cards import MAX_PLAYERS, NO_CARD, RANKS, SLOTS
from ripple_env.checks import whole_number
from ripple_env.encodings import ENCODINGS, features_of
from ripple_env.engine import entry, rewards
from ripple_env.engine import state as s
from ripple_env.engine.jit import Array, inline, kernel, scratch
from ripple_env.engine.moves import card_revealed_by, move
from ripple_env.engine.restore import IMPOSSIBLE, list_buried, restore
from ripple_env.engine.state import BOTTOM
from ripple_env.policy import BatchedPolicy

from .luck import luck_of_scoring
from .network import MARGIN, WIN
from .neural import Champion

BUDGET, MAX_BUDGET = 64, 100_000
CANDIDATES = 3
LEAST_ODDS = 0.02  # of a candidate, under the champion's policy
PRIOR = 0.3 / rewards.POINTS_PER_REWARD  # what a unit of the champion's log-odds is worth
DEPTH = 6
_LEAVES_AT_ONCE = 16_384


class _Nodes(NamedTuple):
    states: Array
    actions: Array  # about to be played
    candidate: Array  # the move at the root that led here
    odds: Array
    win_value: Array  # for the searcher


class Search(BatchedPolicy):
    """`budget` is about the most leaves for each candidate move."""

    name = "search-v0"
    network_version = Champion.name

    def __init__(self, budget: int = BUDGET) -> None:
        self._budget = whole_number("budget", budget, RANKS, MAX_BUDGET)
        self._champion = Champion()

    def _choose(self, seen: Array, masks: Array) -> Array:
        step = max(1, _LEAVES_AT_ONCE // self._budget)
        actions = np.zeros(len(seen), np.int64)
        for at in range(0, len(seen), step):
            actions[at : at + step] = self._search(seen[at : at + step], masks[at : at + step])
        return actions

    def _search(self, cards: Array, masks: Array) -> Array:
        roots = np.zeros(len(cards), s.STATE)
        if not _restore_all(roots, cards):
            raise ValueError("these observations show cards that no game of Ripple could")
        logits, values = self._champion.evaluate(features_of(cards))
        legal = roots["legal"][:, None] >> np.arange(masks.shape[1]) & masks & 1
        log_odds = log_softmax(np.where(legal, logits, np.finfo(np.float32).min), axis=1)
        cut = np.maximum(np.log(LEAST_ODDS), np.sort(log_odds)[:, -CANDIDATES, None])
        likely = (log_odds >= cut) & (legal > 0)
        in_doubt = (likely.sum(axis=1) > 1) & (cards[:, s.PHASE] != s.FLIP)
        games, actions = map(np.ascontiguousarray, np.nonzero(likely & in_doubt[:, None]))

        scores = np.where(likely, PRIOR * log_odds, -np.inf).astype(np.float64)
        if len(games):
            number = np.arange(len(games))
            nodes = _Nodes(
                _take(roots, games), actions, number, np.ones(len(games)), values[games, 0, WIN]
            )
            scores[games, actions] += self._expect(nodes, cards[games, s.OBSERVER])
        choices: Array = scores.argmax(axis=1)
        return choices

    def _expect(self, nodes: _Nodes, searchers: Array) -> Array:
        """The value of each candidate to its searcher."""
        total = np.zeros(len(searchers))
        for depth in range(1, DEPTH + 1):
            states, parents, odds, scored = _children(nodes)
            candidate, win_value = nodes.candidate[parents], nodes.win_value[parents]
            seats, value = searchers[candidate], np.zeros(len(states))

            # The next round is beyond the search, so its odds of winning stay as they were.
            if len(rows := np.flatnonzero(scored)):
                margins = -luck_of_scoring(states, rows, MAX_PLAYERS) / rewards.POINTS_PER_REWARD
                entry.pay_games(states, rows, rewards.MARGIN, margins)
                value[rows] = margins[np.arange(len(rows)), seats[rows]] + win_value[rows]

            actions, deeper = np.zeros(len(states), np.int64), np.zeros(len(states), np.bool_)
            if len(rows := np.flatnonzero(~scored)):
                seen = ENCODINGS["features"].empty(len(rows))
                entry.see_many_features(
                    states, rows, np.full(len(rows), entry.THE_MOVER), *seen.values()
                )
                logits, values = self._champion.evaluate(seen["observation"])
                tables = states["table"]
                places = (seats[rows] - tables[rows, s.MOVER]) % tables[rows, s.PLAYERS]
                own = values[np.arange(len(rows)), places]
                value[rows], win_value[rows] = own[:, MARGIN] + own[:, WIN], own[:, WIN]
                actions[rows] = np.where(seen["action_mask"], logits, -np.inf).argmax(axis=1)
                deeper[rows] = depth < DEPTH
                deeper &= odds * self._budget >= _branches(states, actions)

            np.add.at(total, candidate[~deeper], (odds * value)[~deeper])
            if not len(rows := np.flatnonzero(deeper)):
                break
            nodes = _Nodes(
                _take(states, rows), actions[rows], candidate[rows], odds[rows], win_value[rows]
            )
        return total


def _take(states: Array, rows: Array) -> Array:
    """`states[rows]`, copied as bytes, which is much quicker."""
    taken: Array = states.view(np.uint8).reshape(len(states), -1)[rows].view(s.STATE)[:, 0]
    return np.ascontiguousarray(taken)


def _branches(states: Array, actions: Array) -> Array:
    out = np.empty(len(states), np.int64)
    _count_branches(states, actions, out)
    return out


def _children(nodes: _Nodes) -> tuple[Array, Array, Array, Array]:
    """The states after each node's action, their parents and odds, and whether a round ended."""
    parents = np.repeat(np.arange(len(nodes.odds)), _branches(nodes.states, nodes.actions))
    states, odds = _take(nodes.states, parents), nodes.odds[parents]
    scored = np.zeros(len(parents), np.bool_)
    _play_branches(states, nodes.actions, odds, scored)
    return states, parents, odds, scored


@kernel
def _restore_all(states: Array, cards: Array) -> bool:
    buried = scratch(BOTTOM, np.int8)
    for index in range(len(states)):
        if list_buried(cards[index], buried) == IMPOSSIBLE:
            return False
        restore(states[index], cards[index], buried)
    return True


@inline
def _pool(table: Array, action: int, rank: int) -> int:
    return int(s.stock_pool(table, rank) if action == DRAW_STOCK else s.face_down_pool(table, rank))


@kernel
def _count_branches(states: Array, actions: Array, out: Array) -> None:
    for index in range(len(states)):
        out[index] = 1
        if states[index]["legal"] and card_revealed_by(states[index], actions[index]) != NO_CARD:
            out[index] = 0
            for rank in range(RANKS):
                out[index] += _pool(states[index]["table"], actions[index], rank) > 0


@inline
def _exchange(state: s.State, action: int, rank: int) -> None:
    """Make `rank` the card that the action reveals, by exchanging it with one from its pool."""
    table = state["table"]
    old = card_revealed_by(state, action)
    found = False
    if action == DRAW_STOCK or not table[s.RESHUFFLED]:
        for cell in range(table[s.STOCK_SIZE]):
            if not found and state["loose"][cell] == rank:
                state["loose"][cell], found = old, True
    for seat in range(table[s.PLAYERS]):
        for slot in range(SLOTS):
            if not found and state["down"][seat] >> slot & 1 and state["grids"][seat, slot] == rank:
                state["grids"][seat, slot], found = old, True
    if action == DRAW_STOCK:
        state["loose"][table[s.STOCK_SIZE] - 1] = rank
    else:
        state["grids"][table[s.MOVER], action] = rank


@kernel
def _play_branches(states: Array, actions: Array, odds: Array, scored: Array) -> None:
    """Play each action in its run of copies, with another rank coming up in each."""
    pool = scratch(RANKS, np.int64)
    child = 0
    for action in actions:
        by_chance = card_revealed_by(states[child], action) != NO_CARD
        for rank in range(RANKS):
            pool[rank] = _pool(states[child]["table"], action, rank) if by_chance else rank == 0
        for rank in range(RANKS):
            if pool[rank]:
                if by_chance:
                    _exchange(states[child], action, rank)
                odds[child] *= pool[rank] / pool.sum()
                scored[child] = move(states[child], action)
                child += 1
