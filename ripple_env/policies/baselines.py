"""`random` and `greedy`, the fixed baselines."""

from typing import Any

import numpy as np

from ..core.actions import ACTIONS, DISCARD, DRAW_STOCK, TAKE_PILE
from ..core.cards import MAX_PLAYERS, MEAN_POINTS, NO_CARD, RANKS, SLOTS
from ..core.seeds import derive_seed, seed_or_random
from ..core.types import Array, Observation
from ..engine import rng
from ..engine import state as s
from ..engine.jit import copy, inline, kernel, scratch, subroutine
from ..engine.scoring import matches, points, score
from ..engine.sight import encode_action_mask, encode_cards
from ..engine.state import TABLE_SIZE
from ..game.array import GameArray
from ..game.game import Game
from .protocol import BuiltInPolicy, check_batch_array

# Greedy counts in hundredths of a point, so that its ties are exact.
_POINT = 100
_FACE_DOWN = round(MEAN_POINTS * _POINT)
_FIRST_FLIP = 1


class Random(BuiltInPolicy):
    """Plays a uniformly random legal action.

    In an environment or a tournament its moves derive from each game's seed, not from its own.
    """

    name = "random"

    def __init__(self, seed: int | None = 0) -> None:
        self.reset(seed)

    def reset(self, seed: int | None) -> None:
        self._key = np.uint64(derive_seed(seed_or_random(seed), "random"))
        self._moves = 0

    def _checked(self, observations: Observation) -> tuple[Array, Array]:
        masks = check_batch_array(observations, "action_mask", self.encoding)
        return masks, masks  # it looks at nothing else, so any encoding will do

    def _choose(self, observations: Array, masks: Array) -> Array:
        actions = np.empty(len(masks), np.int64)
        _sample_masks(masks, self._key, self._moves, actions)
        self._moves += len(masks)
        return actions

    def _act_in_games(self, games: GameArray, rows: Array) -> Array:
        actions = np.empty(len(rows), np.int64)
        games.run(_sample_games, rows, actions)
        return actions


class Greedy(BuiltInPolicy):
    """Plays the move that most lowers its grid's score right now.

    It counts each face-down card as 5.04 points, which matches nothing.
    """

    name = "greedy"

    def _choose(self, observations: Array, masks: Array) -> Array:
        actions = np.empty(len(observations), np.int64)
        _choose_greedily(observations, masks, actions)
        return actions

    def _act_in_game(self, game: Game) -> int:
        return game._run(_greedy_move_in_game)


@inline
def _sample_legal(mask: Array, bits: rng.Key, legal: Array) -> Any:
    """Return a uniformly random legal action. `legal` is scratch space."""
    count: Any = np.uint8(0)  # unsigned, so that indexing needs no test for a negative
    for action in range(ACTIONS):
        legal[count] = action
        count = np.uint8(count + (mask[action] != 0))
    return legal[rng.below(bits, count)]


@kernel
def _sample_masks(masks: Array, key: rng.Key, first: int, out: Array) -> None:
    """Sample an action for each mask, from position `first` onwards of the stream `key`."""
    legal = scratch(ACTIONS, np.uint8)
    for index in range(len(masks)):
        out[index] = _sample_legal(masks[index], rng.draw(key, first + index), legal)


@kernel
def _sample_games(states: Array, rows: Array, out: Array) -> None:
    """Sample an action for each game, from the game's seed and its number of moves."""
    mask, legal = scratch(ACTIONS, np.int8), scratch(ACTIONS, np.uint8)
    for index in range(len(rows)):
        state = states[rows[index]]
        encode_action_mask(state, state["table"][s.MOVER], mask)
        out[index] = _sample_legal(
            mask, rng.stream(state["seed"], rng.POLICY, state["moves"]), legal
        )


@inline
def _compute_slot_gains(cards: Array, blank: Array, paired: Array) -> None:
    """Write two gains for each slot: from a card of 0 points (`blank`), and from a pair."""
    grid = scratch(SLOTS, np.int16)
    copy(grid, 0, cards, 0, SLOTS)
    now = score(cards, grid)
    for slot in range(SLOTS):
        uncovered = _FACE_DOWN * (cards[slot] == NO_CARD)
        grid[slot] = NO_CARD
        blank[slot] = (now - score(cards, grid)) * _POINT + uncovered
        grid[slot] = cards[s.partner(slot)]
        paired[slot] = (now - score(cards, grid)) * _POINT + uncovered
        grid[slot] = cards[slot]


@inline
def _gain(cards: Array, blank: Array, paired: Array, slot: int, card: int) -> Any:
    """Return the points, in hundredths, that putting this card in this slot would save."""
    makes_pair = matches(cards, card, cards[s.partner(slot)])
    return paired[slot] if makes_pair else blank[slot] - points(card) * _POINT


@inline
def _greedy_placement(cards: Array, mask: Array, blank: Array, paired: Array) -> int:
    """Return the legal slot with the highest gain, or DISCARD if no slot gains."""
    choice, best = DISCARD, 0
    for slot in range(SLOTS):
        gain = _gain(cards, blank, paired, slot, cards[s.HELD])
        if mask[slot] and gain > best:
            choice, best = slot, gain
    return choice


@inline
def _greedy_draw(cards: Array, mask: Array, blank: Array, paired: Array) -> int:
    """Return the pile whose top card gains more than an average unseen card, or the stock."""
    gains = scratch(RANKS, np.int64)
    unseen = best = 0  # `best` is a gain times `unseen`, which spares a division
    for rank in range(RANKS):
        for slot in range(SLOTS):
            gains[rank] = max(gains[rank], _gain(cards, blank, paired, slot, rank))
        unseen += cards[s.UNSEEN + rank]
        best += cards[s.UNSEEN + rank] * gains[rank]
    choice = DRAW_STOCK
    for place in range(MAX_PLAYERS):
        top = cards[place * s.SEAT_SIZE + s.PILE]
        if mask[TAKE_PILE + place] and gains[top] * unseen > best:
            choice, best = TAKE_PILE + place, gains[top] * unseen
    return choice


@subroutine
def _greedy_move(cards: Array, mask: Array) -> int:
    """Return greedy's action for one "cards" observation."""
    if cards[s.PHASE] == s.FLIP:
        slot = _FIRST_FLIP
        while slot < SLOTS - 1 and not mask[slot]:
            slot += 1
        return slot
    blank, paired = scratch(SLOTS, np.int64), scratch(SLOTS, np.int64)
    _compute_slot_gains(cards, blank, paired)
    if cards[s.PHASE] == s.DRAW:
        return _greedy_draw(cards, mask, blank, paired)
    return _greedy_placement(cards, mask, blank, paired)


@kernel
def _choose_greedily(observations: Array, masks: Array, out: Array) -> None:
    for index in range(len(observations)):
        out[index] = _greedy_move(observations[index], masks[index])


@kernel
def _greedy_move_in_game(states: Array) -> int:
    cards, mask = scratch(TABLE_SIZE, np.int16), scratch(ACTIONS, np.int8)
    mover = states[0]["table"][s.MOVER]
    encode_cards(states[0], mover, cards)
    encode_action_mask(states[0], mover, mask)
    return _greedy_move(cards, mask)
