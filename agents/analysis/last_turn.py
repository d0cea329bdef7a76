"""A round's very last turn, solved exactly from what the mover knows.

Nothing that the mover does changes what the others can expect to score, so the best move is the one
with the lowest mean score. A card that comes out of a slot matters only if it can ripple. So the
search takes the mean with that card unknown, and adds what each rank that can ripple would gain.
"""

from typing import Any

import numpy as np

from ripple_env.core.actions import DISCARD, DRAW_STOCK, TAKE_PILE
from ripple_env.core.cards import COLUMNS, NO_CARD, RANKS, SLOTS
from ripple_env.core.types import Array
from ripple_env.engine import state as s
from ripple_env.engine.chance import write_odds
from ripple_env.engine.expectation import count_by_kind, exact_mean_score
from ripple_env.engine.jit import inline, kernel, scratch, subroutine
from ripple_env.engine.moves import allows_ripple, is_last_turn, is_ripple_move
from ripple_env.engine.scoring import kind
from ripple_env.engine.sight import encode_cards
from ripple_env.engine.state import TABLE_SIZE

_CHAINS = 1 << COLUMNS  # a chain ripples into some set of the columns


@subroutine
def _score_in_chain(cards: Array, pool: Array) -> float:
    """Return the mean score when a card has just come out of a slot, unseen, and may ripple.

    The set of slots that a chain has filled decides both the grid and the pool. So the sets are
    solved from the largest down, each as a bit mask over `slots`.
    """
    slots, kinds = scratch(COLUMNS, np.int64), scratch(COLUMNS, np.int64)
    count = 0
    for slot in range(SLOTS):
        if is_ripple_move(cards, 0, slot, cards[s.partner(slot)]):
            slots[count], kinds[count] = slot, kind(cards, cards[s.partner(slot)])
            count += 1
    scores = scratch(_CHAINS, np.float64)
    for filled in range((1 << count) - 1, -1, -1):
        possible = True
        for bit in range(count):
            cards[slots[bit]] = kinds[bit] if filled >> bit & 1 else NO_CARD
            pool[kinds[bit]] -= filled >> bit & 1
            possible &= pool[kinds[bit]] >= 0
        if possible:
            scores[filled] = exact_mean_score(cards, cards, pool)
            for came_out in range(RANKS):
                rippled = np.inf
                for bit in range(count if pool[came_out] else 0):
                    if kinds[bit] == came_out and not filled >> bit & 1:
                        rippled = min(rippled, scores[filled | 1 << bit])
                if rippled < np.inf:
                    odds = pool[came_out] / pool.sum()
                    pool[came_out] -= 1
                    scores[filled] += odds * min(rippled - exact_mean_score(cards, cards, pool), 0)
                    pool[came_out] += 1
        for bit in range(count):
            pool[kinds[bit]] += filled >> bit & 1
    return float(scores[0])


@subroutine
def _score_after(cards: Array, slot: int, card: int, pool: Array) -> float:
    """Return the mover's mean score after putting `card` in `slot`, with any ripple played best."""
    may_ripple, replaced = allows_ripple(cards, 0, slot, card), cards[slot]
    cards[slot] = card
    score = _score_in_chain(cards, pool) if may_ripple else exact_mean_score(cards, cards, pool)
    cards[slot] = replaced
    return score


@subroutine
def _score_holding(cards: Array, card: int, pool: Array) -> float:
    """Return the mover's mean score if it holds `card`, and places or discards it best."""
    lowest = exact_mean_score(cards, cards, pool)
    for slot in range(SLOTS):
        lowest = min(lowest, _score_after(cards, slot, card, pool))
    return lowest


@inline
def _score_drawing(cards: Array, pool: Array) -> float:
    """Return the mover's mean score after drawing from the stock, with best play."""
    odds, score = scratch(RANKS, np.float64), 0.0
    write_odds(cards, DRAW_STOCK, odds)
    from_pool = not cards[s.RESHUFFLED]  # after a reshuffle, the stock's cards are apart
    for rank in range(RANKS):
        if odds[rank]:
            pool[kind(cards, rank)] -= from_pool
            score += odds[rank] * _score_holding(cards, rank, pool)
            pool[kind(cards, rank)] += from_pool
    return score


@inline
def _score_of(cards: Array, action: int, pool: Array) -> Any:
    """Return the mover's mean score after any legal action, with best play."""
    if action >= TAKE_PILE:
        top: Any = np.int64(cards[(action - TAKE_PILE) * s.SEAT_SIZE + s.PILE])
        return _score_holding(cards, top, pool)
    if action == DRAW_STOCK:
        return _score_drawing(cards, pool)
    if action == DISCARD:
        return exact_mean_score(cards, cards, pool)
    held: Any = np.int64(cards[s.HELD])
    return _score_after(cards, action, held, pool)


@kernel
def solve_last_turns(states: Array, rows: Array, solved: Array, mover_scores: Array) -> None:
    """Mark the games that are in a last turn, and write the mover's mean score after each action.

    `mover_scores` has shape (rows, actions). Only the legal actions of solved games are written.
    """
    cards, pool = scratch(TABLE_SIZE, np.int16), scratch(RANKS, np.int64)
    for index in range(len(rows)):
        state = states[rows[index]]
        solved[index] = is_last_turn(state["table"])
        if not solved[index]:
            continue
        encode_cards(state, state["table"][s.MOVER], cards)
        count_by_kind(cards, pool)
        for action in range(mover_scores.shape[1]):
            if state["legal"] >> action & 1:
                mover_scores[index, action] = _score_of(cards, action, pool)
