"""Go through a game move by move, and find what each move lost and how lucky each card was."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ripple_env import Game, Replay, View
from ripple_env.core.actions import ACTIONS
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray
from ripple_env.game.game import ONLY_ROW

from .analyst import Analyst, scored_margins
from .gambles import classify_losses
from .mistakes import MISTAKE_KINDS

_POSITIONS_AT_ONCE = 256


class MoveReview(NamedTuple):
    """The analysis of one move. Its arrays are expected margins for the round, by seat."""

    number: int  # from 1, in the whole game
    view: View  # the mover's, before the move
    action: int
    choice: int  # the champion's move; on the last turn, the best one
    kind: str  # of loss, if it has one
    exact: bool
    before: Array
    values: dict[int, Array]  # after each legal move, before its card is known
    wins: dict[int, float]  # the mover's chance after each, by the critic; NaN on a last turn
    luck: Array  # of the cards that it revealed, including any turned up for scoring

    @property
    def loss(self) -> float:
        """The points lost against the champion's move, which are negative for a better move."""
        return float((self.values[self.choice] - self.values[self.action])[self.view.seat])


def review(
    analyst: Analyst, game: Game, actions: Sequence[int], first_number: int = 1
) -> Iterator[MoveReview]:
    """Yield a review of each of the actions, played in turn on a copy of `game`."""
    game = game.clone()
    for start in range(0, len(actions), _POSITIONS_AT_ONCE):
        part = actions[start : start + _POSITIONS_AT_ONCE]
        yield from _review_batch(analyst, game, part, first_number + start)


def review_last_round(analyst: Analyst, replay: Replay) -> list[MoveReview]:
    """Return the reviews of the moves in the round of the replay's last move."""
    moves = moves_of_round(replay, len(replay.actions) - 1)
    game, actions = game_before(replay, moves.start), replay.actions[moves.start :]
    return list(review(analyst, game, actions, moves.start + 1))


def moves_of_round(replay: Replay, index: int) -> range:
    """Return the indices of all the actions in the round of the action at `index`."""
    game, rounds = game_before(replay, 0), []
    for action in replay.actions:
        rounds.append(len(game.history))
        game.step(action)
    start = rounds.index(rounds[index])
    return range(start, start + rounds.count(rounds[index]))


def game_before(replay: Replay, index: int) -> Game:
    """Return the game as it was just before the action at `index`."""
    return replace(replay, actions=replay.actions[:index]).game()


def _review_batch(
    analyst: Analyst, game: Game, actions: Sequence[int], first_number: int
) -> Iterator[MoveReview]:
    """Play the actions on `game`, and review them all with one batch of evaluations."""
    views, positions, scored = [], [game._as_array().take(ONLY_ROW)], []
    for action in actions:
        views.append(game.view())
        rounds = len(game.history)
        game.step(action)
        positions.append(game._as_array().take(ONLY_ROW))
        scored.append(len(game.history) > rounds)
    games = GameArray.joined(positions)
    evaluations = analyst.evaluate_positions(games, np.flatnonzero(games.running))
    rows, played, choices = (
        games.all_rows[:-1],
        np.array(actions),
        evaluations.choices[: len(views)],
    )
    move_rows, legal = map(np.ascontiguousarray, np.nonzero(games.action_masks()[:-1]))
    margins, wins = np.zeros((2, len(views), ACTIONS, games.seats))
    margins[move_rows, legal], wins[move_rows, legal] = analyst.evaluate_moves(
        games, move_rows, legal
    )
    mover_margins, wins = margins[rows, :, games.movers[rows]], wins[rows, :, games.movers[rows]]
    losses, win_chance_gains = (
        mover_margins[rows, choices] - mover_margins[rows, played],
        wins[rows, played] - wins[rows, choices],
    )
    kinds = classify_losses(analyst, games, rows, played, choices, losses, win_chance_gains)
    for row, (view, action) in enumerate(zip(views, actions, strict=True)):
        after = (
            scored_margins(games, ONLY_ROW + row + 1)[0]
            if scored[row]
            else evaluations.values[row + 1]
        )
        yield MoveReview(
            first_number + row,
            view,
            action,
            choice=int(choices[row]),
            kind=MISTAKE_KINDS[kinds[row]],
            exact=bool(evaluations.exact[row]),
            before=evaluations.values[row],
            values={move: margins[row, move] for move in view.legal_actions},
            wins={move: float(wins[row, move]) for move in view.legal_actions},
            luck=after - margins[row, action],
        )
