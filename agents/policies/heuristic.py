"""`heuristic`: rules of thumb with tuned weights.

A grid's *outlook* is a guess at its final score, from the odds that each column ends as a pair.
The policy makes the move that lowers its outlook most, allowing for the ripple that the move may
start, for what it hands to the next seat, and for whether it goes out.
"""

from typing import Any, NamedTuple

import numpy as np

from ripple_env.core.actions import DISCARD, DRAW_STOCK, TAKE_PILE
from ripple_env.core.cards import COLUMNS, MAX_PLAYERS, MEAN_POINTS, NO_CARD, RANKS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import state as s
from ripple_env.engine.jit import copy, inline, kernel, scratch, subroutine
from ripple_env.engine.moves import allows_ripple
from ripple_env.engine.scoring import LINK_BONUS, matches, pair_kind, points, score
from ripple_env.policies.protocol import BuiltInPolicy


class Weights(NamedTuple):
    """The heuristic's tuned parameters."""

    hidden_odds: float  # that a column with no card showing ends as a pair
    half_odds: float  # the same, with one card showing
    mismatch_odds: float  # the same, with two that do not match
    hidden_cost: float  # the points that a face-down card is assumed to have
    stranger_link: float  # with block_party="same": the worth of neighbours that share no rank
    ripple: float  # the worth of a chance to ripple on
    gift: float  # the cost of discarding a card that pairs for the next seat
    going_out: float  # the worth of ending the round, for each face-down card of the others
    impatience: float  # and for each turn so far
    pile_bias: float  # how far a pile must beat the stock


# From `python -m ripple_agents.training.tune_heuristic`.
ANY_BLOCKS = Weights(
    hidden_odds=0.17,
    half_odds=0.45,
    mismatch_odds=0.56,
    hidden_cost=6.88,
    stranger_link=0.29,
    ripple=2.09,
    gift=6.15,
    going_out=3.68,
    impatience=0.57,
    pile_bias=0.36,
)
SAME_BLOCKS = Weights(
    hidden_odds=0.35,
    half_odds=0.5,
    mismatch_odds=0.38,
    hidden_cost=7.87,
    stranger_link=0.1,
    ripple=4.15,
    gift=3.52,
    going_out=2.84,
    impatience=0.36,
    pile_bias=-0.35,
)

_OPENING = np.array([1, 2, 3, 0, 4, 5, 6, 7, 8, 9])  # the slots to flip, in order of preference


class Heuristic(BuiltInPolicy):
    """The `heuristic` policy. It has one set of weights for each Block Party rule."""

    name = "heuristic-v0"

    def __init__(self, any_blocks: Weights = ANY_BLOCKS, same_blocks: Weights = SAME_BLOCKS):
        self._weights = [Weights(*map(float, weights)) for weights in (any_blocks, same_blocks)]

    def _choose(self, observations: Array, masks: Array) -> Array:
        actions = np.empty(len(observations), np.int64)
        _choose_all(observations, masks, self._weights[0], self._weights[1], actions)
        return actions


@inline
def _column_shows(cards: Array, grid: Array, column: int, card: int) -> Any:
    """Return whether either face-up card of a column matches `card`."""
    return matches(cards, card, grid[column]) | matches(cards, card, grid[column + COLUMNS])


@subroutine
def _outlook(cards: Array, grid: Array, weights: Weights) -> float:
    """Estimate a grid's final score, from the odds that each column ends as a pair."""
    total = previous = 0.0
    for column in range(COLUMNS):
        top, bottom = grid[column], grid[column + COLUMNS]
        down = (top == NO_CARD) + (bottom == NO_CARD)
        odds = (weights.mismatch_odds, weights.half_odds, weights.hidden_odds)[down]
        if pair_kind(cards, grid, column) != NO_CARD:
            odds = 1.0
        link = odds * previous
        if cards[s.SAME_RANK_BLOCKS] and column:
            shared = _column_shows(cards, grid, column - 1, top) | _column_shows(
                cards, grid, column - 1, bottom
            )
            link *= 1.0 if shared else weights.stranger_link
        total += (1 - odds) * (points(top) + points(bottom) + down * weights.hidden_cost)
        total -= LINK_BONUS * link
        previous = odds
    return total


@inline
def _gift_cost(cards: Array, card: int, weights: Weights) -> float:
    """Return the cost of leaving this card for the next seat."""
    grid = cards[s.SEAT_SIZE :]
    wanted = False
    for column in range(COLUMNS):
        wanted |= _column_shows(cards, grid, column, card) & (
            pair_kind(cards, grid, column) == NO_CARD
        )
    return weights.gift * (wanted and cards[s.CLOSER] != 1)


@inline
def _expected_cost(cards: Array, grid: Array, down: int, weights: Weights) -> float:
    """Return the expected cost of ending the turn with this grid and `down` face-down cards."""
    if cards[s.CLOSER] != s.NOBODY:
        return score(cards, grid) + down * MEAN_POINTS
    if down:
        return _outlook(cards, grid, weights)
    others_down = 0
    for place in range(1, cards[s.PLAYERS]):
        others_down += cards[place * s.SEAT_SIZE + s.FACE_DOWN]
    going_out_bonus = weights.going_out * others_down / (cards[s.PLAYERS] - 1)
    going_out_bonus += weights.impatience * cards[s.TURNS] / cards[s.PLAYERS]
    return float(score(cards, grid) - going_out_bonus)


@subroutine
def _best_placement(cards: Array, card: int, allowed: Array, weights: Weights) -> tuple[int, float]:
    """Return the best of discarding `card` and the `allowed` slots, and its expected cost."""
    grid = scratch(SLOTS, np.int16)
    copy(grid, 0, cards, 0, SLOTS)
    down = cards[s.FACE_DOWN]
    choice, lowest = (
        DISCARD,
        _expected_cost(cards, grid, down, weights) + _gift_cost(cards, card, weights),
    )
    for slot in range(SLOTS):
        if allowed[slot]:
            grid[slot] = card
            cost = _expected_cost(cards, grid, down - (cards[slot] == NO_CARD), weights)
            cost -= weights.ripple * (down > 1 and allows_ripple(cards, 0, slot, card))
            if cost < lowest:  # the gift's cost matters only if this slot may be the best
                cost += _gift_cost(cards, cards[slot], weights)
            if cost < lowest:
                choice, lowest = slot, cost
            grid[slot] = cards[slot]
    return choice, lowest


@inline
def _best_draw(cards: Array, mask: Array, weights: Weights) -> int:
    """Return the action that draws from the stock, or from a pile whose card is better."""
    anywhere, costs = scratch(SLOTS, np.int8), scratch(RANKS, np.float64)
    for slot in range(SLOTS):
        anywhere[slot] = True
    pool, total = 0, 0.0
    for rank in range(RANKS):
        costs[rank] = _best_placement(cards, rank, anywhere, weights)[1]
        pool += s.stock_pool(cards, rank)
        total += s.stock_pool(cards, rank) * costs[rank]
    choice, lowest = DRAW_STOCK, total / pool - weights.pile_bias
    for place in range(MAX_PLAYERS):
        top = cards[place * s.SEAT_SIZE + s.PILE]
        if mask[TAKE_PILE + place] and costs[top] < lowest:
            choice, lowest = TAKE_PILE + place, costs[top]
    return choice


@kernel
def _choose_all(
    observations: Array, masks: Array, any_blocks: Weights, same_blocks: Weights, out: Array
) -> None:
    """Write the heuristic's action for each "cards" observation into `out`."""
    for index in range(len(observations)):
        cards, mask = observations[index], masks[index]
        weights = same_blocks if cards[s.SAME_RANK_BLOCKS] else any_blocks
        if cards[s.PHASE] == s.FLIP:
            for slot in _OPENING:
                out[index] = slot
                if mask[slot]:
                    break
        elif cards[s.PHASE] == s.DRAW:
            out[index] = _best_draw(cards, mask, weights)
        else:
            out[index] = _best_placement(cards, cards[s.HELD], mask, weights)[0]
