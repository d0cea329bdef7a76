"""Going through a game move by move: what each move lost, and how lucky each card was."""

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
from .gambles import sort_losses
from .mistakes import KINDS

_POSITIONS_AT_ONCE = 256


class Note(NamedTuple):
    """One move. The arrays are expected margins for the round, of shape (seats,)."""

    number: int  # from 1, in the whole game
    view: View  # the mover's, before the move
    action: int
    choice: int  # the champion's move; on the last turn, the best one
    kind: str  # of loss, if it has one
    exact: bool
    before: Array
    values: dict[int, Array]  # after each legal move, before its card is known
    wins: dict[int, float]  # the mover's chance after each, by the critic; NaN on a last turn
    luck: Array  # of the cards that it brought to light, those turned up for scoring included

    @property
    def loss(self) -> float:
        """It is negative where the critic prefers the move to the champion's."""
        return float((self.values[self.choice] - self.values[self.action])[self.view.seat])


def review(
    analyst: Analyst, game: Game, actions: Sequence[int], first_number: int = 1
) -> Iterator[Note]:
    """A note on each of the actions, as they would be played from this position."""
    game = game.clone()
    for start in range(0, len(actions), _POSITIONS_AT_ONCE):
        part = actions[start : start + _POSITIONS_AT_ONCE]
        yield from _review(analyst, game, part, first_number + start)


def review_last_round(analyst: Analyst, replay: Replay) -> list[Note]:
    """The notes on the round that the replay's last move belongs to."""
    moves = moves_of_round(replay, len(replay.actions) - 1)
    game, actions = game_before(replay, moves.start), replay.actions[moves.start :]
    return list(review(analyst, game, actions, moves.start + 1))


def moves_of_round(replay: Replay, index: int) -> range:
    """The indices of the actions of the round that holds this one."""
    game, rounds = game_before(replay, 0), []
    for action in replay.actions:
        rounds.append(len(game.history))
        game.step(action)
    start = rounds.index(rounds[index])
    return range(start, start + rounds.count(rounds[index]))


def game_before(replay: Replay, index: int) -> Game:
    return replace(replay, actions=replay.actions[:index]).game()


def _review(
    analyst: Analyst, game: Game, actions: Sequence[int], first_number: int
) -> Iterator[Note]:
    views, positions, scored = [], [game._as_array().take(ONLY_ROW)], []
    for action in actions:
        views.append(game.view())
        rounds = len(game.history)
        game.step(action)
        positions.append(game._as_array().take(ONLY_ROW))
        scored.append(len(game.history) > rounds)
    games = GameArray.joined(positions)
    verdicts = analyst.judge_positions(games, np.flatnonzero(games.running))
    rows, played, choices = games.all_rows[:-1], np.array(actions), verdicts.choices[: len(views)]
    of_move, legal = map(np.ascontiguousarray, np.nonzero(games.action_masks()[:-1]))
    margins, wins = np.zeros((2, len(views), ACTIONS, games.seats))
    margins[of_move, legal], wins[of_move, legal] = analyst.judge_moves(games, of_move, legal)
    own, wins = margins[rows, :, games.movers[rows]], wins[rows, :, games.movers[rows]]
    losses, gains = own[rows, choices] - own[rows, played], wins[rows, played] - wins[rows, choices]
    kinds = sort_losses(analyst, games, rows, played, choices, losses, gains)
    for row, (view, action) in enumerate(zip(views, actions, strict=True)):
        after = (
            scored_margins(games, ONLY_ROW + row + 1)[0]
            if scored[row]
            else verdicts.values[row + 1]
        )
        yield Note(
            first_number + row,
            view,
            action,
            choice=int(choices[row]),
            kind=KINDS[kinds[row]],
            exact=bool(verdicts.exact[row]),
            before=verdicts.values[row],
            values={each: margins[row, each] for each in view.legal_actions},
            wins={each: float(wins[row, each]) for each in view.legal_actions},
            luck=after - margins[row, action],
        )
