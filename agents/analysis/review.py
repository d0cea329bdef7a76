"""Going through a game move by move: what each move lost, and how lucky each card was."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ripple_env import Game, Replay, View
from ripple_env.core.types import Array
from ripple_env.game.array import GameArray
from ripple_env.game.game import ONLY_ROW
from ripple_env.render.words import move_offer

from .analyst import Analyst, scored_margins
from .mistakes import MISTAKES, kinds_of

MISTAKE = 0.5  # points: a smaller loss is within the critic's own error
_COSTLIEST = 3
_POSITIONS_AT_ONCE = 256


class Note(NamedTuple):
    """One move. The arrays are expected margins for the round, of shape (seats,)."""

    number: int  # from 1, in the whole game
    view: View  # the mover's, before the move
    action: int
    choice: int  # the champion's move; on the last turn, the best one
    kind: str  # of mistake, if it is one
    exact: bool
    before: Array
    values: dict[int, Array]  # after each legal move, before its card is known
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
    kinds = kinds_of(games, games.all_rows[:-1], np.array(actions), verdicts.choices[: len(views)])
    rows = np.repeat(np.arange(len(views)), [len(view.legal_actions) for view in views])
    legal = np.concatenate([view.legal_actions for view in views])
    after_moves = iter(analyst.judge_moves(games, rows, legal))
    for row, (view, action) in enumerate(zip(views, actions, strict=True)):
        values = {action: next(after_moves) for action in view.legal_actions}
        after = (
            scored_margins(games, ONLY_ROW + row + 1)[0]
            if scored[row]
            else verdicts.values[row + 1]
        )
        choice, exact = int(verdicts.choices[row]), bool(verdicts.exact[row])
        kind, before, luck = MISTAKES[kinds[row]], verdicts.values[row], after - values[action]
        yield Note(first_number + row, view, action, choice, kind, exact, before, values, luck)


def coaching(notes: Sequence[Note], seat: int, names: Sequence[str]) -> str:
    """A seat's costliest moves among the notes on one round, and how lucky it was."""
    own = sorted((note for note in notes if note.view.seat == seat), key=lambda note: -note.loss)
    lost, luck = sum(note.loss for note in own), sum(note.luck[seat] for note in notes)
    lines = [
        f"{names[seat]}: the moves {'lost' if lost >= 0 else 'gained'} {abs(lost):.1f} points, "
        f"and the luck of the cards was worth {luck:+.1f}."
    ]
    mistakes = [note for note in own[:_COSTLIEST] if note.loss >= MISTAKE]
    for note in mistakes:
        played, better = (move_offer(note.view, each, names) for each in (note.action, note.choice))
        lines.append(
            f"  Move {note.number} cost {note.loss:.1f} ({note.kind}): {played}. Better: {better}."
        )
    return "\n".join(lines if mistakes else [*lines, f"  No move cost {MISTAKE} points or more."])
