"""Looking ahead from what the movers know: every outcome of some moves, with its odds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.actions import ACTIONS
from ..core.cards import NO_CARD
from ..core.errors import RippleValueError
from ..core.seeds import MAX_GAMES
from ..core.types import Array
from ..engine.rewards import MARGIN_REWARD
from .array import GameArray, StepResult


class Branches(NamedTuple):
    """The outcomes of some moves. Each array has one entry for each, by move and then by rank."""

    games: GameArray  # copies, in which the move has been played
    moves: Array  # the index of that move
    cards: Array  # the rank that it revealed, or NO_CARD
    odds: Array
    result: StepResult


def select_moves(games: GameArray, moves: ArrayLike | None) -> tuple[Array, Array]:
    """Check the `moves` of `BatchGame.expand`, and return their rows and actions, sorted."""
    legal = games.action_masks()
    given = None if moves is None else np.asarray(moves)
    if given is None:
        wanted = legal
    elif given.shape == legal.shape and np.isin(given, (0, 1)).all():
        wanted = (given != 0) & games.running[:, None]
    elif given.shape == (len(games),):
        actions = games.check_actions(games.all_rows, given, substitute=True)  # checked below
        wanted = (actions[:, None] == np.arange(ACTIONS)) & games.running[:, None]
    else:
        raise RippleValueError(
            f"moves must be actions of shape ({len(games)},), or a mask of 0s and 1s, "
            f"of shape {legal.shape}, not {given.dtype} of shape {given.shape}"
        )
    _check_size(int(wanted.sum()), "at least ")
    rows, actions = map(np.ascontiguousarray, np.nonzero(wanted))
    if given is not None:
        games.check_legal(rows, actions)
    return rows, actions


def branch(
    games: GameArray,
    rows: Array,
    actions: Array,
    reward: int = MARGIN_REWARD,
    sample: bool = False,
    fairly: bool = False,
) -> Branches:
    """Play legal actions in copies of the games in `rows`, once for each rank they could reveal.

    With `sample`, each action is played once, and reveals the card that lies there. `fairly` leaves
    the other hidden cards uniformly shuffled. A round that ends is scored on the cards as they lie.
    """
    odds = games.chances(rows, actions)
    certain = odds.sum(axis=1) == 0
    odds[certain, 0] = 1
    if sample:
        moves, ranks = np.arange(len(rows)), games.revealed_by(rows, actions).clip(0)
    else:
        _check_size(int(np.count_nonzero(odds)))
        moves, ranks = np.nonzero(odds)
    children, actions = games.take(rows[moves]), actions[moves]
    cards = np.where(certain[moves], NO_CARD, ranks)
    if not sample:
        children.force_cards_unchecked(actions, cards, fairly)
    result = children.step(children.all_rows, actions, reward)
    return Branches(children, moves, cards, odds[moves, ranks], result)


def mean_rewards(branches: Branches, reward: int = MARGIN_REWARD) -> Array:
    """Return each outcome's rewards by seat, averaged over the cards that were still face down."""
    games, ended = branches.games, np.flatnonzero(branches.result.round_over)
    rewards = np.zeros((len(games), games.seats))
    if len(ended):
        scores = games.mean_scores(ended, of_last_round=True)
        rewards[ended] = games.rewards_for_points(ended, scores, reward)
    return rewards


def _check_size(outcomes: int, qualifier: str = "") -> None:
    """Check that this many outcomes fit in one batch."""
    if outcomes > MAX_GAMES:
        raise RippleValueError(
            f"these moves have {qualifier}{outcomes:,} outcomes, but a batch holds at most "
            f"{MAX_GAMES:,} games: expand fewer games or moves at once"
        )
