"""The `opponent` of the single-seat environments, and its seating at the start of an episode."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.errors import RippleValueError
from ..core.types import Array
from ..game.array import GameArray
from ..game.game import ONLY_ROW, Game
from ..game.supervisor import UNSUPERVISED, Supervisor
from .pool import Named, Pool, Spec, load_named_policy
from .seating import NO_POLICY, Seating

Opponent: TypeAlias = Spec | Pool | Sequence[Spec]
LEARNER_LABEL = "learner (you)"


class Lineup:
    """The validated and loaded value of `opponent`: one policy, a list of them, or a pool."""

    def __init__(
        self, opponent: Opponent, players: int, supervisor: Supervisor = UNSUPERVISED
    ) -> None:
        self.given, self._supervisor = opponent, supervisor
        self._others = players - 1
        self._fixed: list[Named] = []
        if isinstance(opponent, str) or not isinstance(opponent, Sequence | Pool):
            self._fixed = [load_named_policy(opponent)] * self._others
        elif not isinstance(opponent, Pool):
            if len(opponent) != self._others:
                raise RippleValueError(
                    f"{players} players need one opponent or {self._others}, not {len(opponent)}"
                )
            self._fixed = [load_named_policy(member) for member in opponent]
        supervisor.check_opponents_allowed(
            member.policy for member in self._fixed or self._members()
        )

    def _members(self) -> list[Named]:
        """Return the current members of the pool, or nothing if the opponent is not a pool."""
        pool = self.given
        return [Named(name, pool[name]) for name in pool] if isinstance(pool, Pool) else []

    def draw(self, games: GameArray, rows: Array) -> tuple[list[Named], Array]:
        """Choose the opponents of these games.

        Returns a list of policies, and an array of indices into it. That has a row for each game,
        and a column for each place from the learner's left onwards.
        """
        pool = self.given
        if not isinstance(pool, Pool):
            return self._fixed, np.arange(self._others)[None].repeat(len(rows), 0)
        drawn = games.draw_opponents(rows, np.array(list(pool.probabilities.values())))
        members = self._members()
        self._supervisor.check_opponents_allowed(member.policy for member in members)
        return members, drawn[:, None].repeat(self._others, 1)

    def names(self, games: GameArray, rows: Array, named: list[Named], drawn: Array) -> list[str]:
        """Return the name of the opponent on the learner's left, in each game.

        A population such as `habits-v0` names the member that it has drawn, unless it is in a pool.
        """
        first: Any = self._fixed[0].policy if self._fixed else None
        if hasattr(first, "_names_at"):
            members: list[str] = first._names_at(games, rows)
            return members
        return [named[index].name for index in drawn.tolist()]

    def labels(self, drawn_name: str) -> list[str]:
        """Return the name at each place from the learner's left, given the name that was drawn."""
        return [member.name for member in self._fixed] or [drawn_name] * self._others


class Opponents:
    """The opponents of one learner in each of some games."""

    def __init__(
        self, lineup: Lineup, games: int, players: int, record_moves: bool = False
    ) -> None:
        self.seating = Seating(games, players)
        self.feed = self.seating.watch_moves() if record_moves else None  # for the learner
        self.lineups = np.full(games, lineup, object)  # for each game's next episode
        self._seated = self.lineups.copy()  # for each game's current episode
        self.names = np.full(games, "", object)  # of the next seat, in each game's current episode

    def seat_labels(self, row: int, learner: int) -> list[str]:
        """Return a label for each seat of a game, for rendering. The learner's says so."""
        by_place = [LEARNER_LABEL, *self._seated[row].labels(self.names[row])]
        return by_place[-learner:] + by_place[:-learner]

    def replace(self, rows: Array, lineup: Lineup) -> None:
        """Use another lineup in these games, from their next episodes on."""
        self.lineups[rows] = lineup
        self.seating.refresh()

    def start(self, games: GameArray, rows: Array, learners: Array) -> None:
        """Seat the opponents at games that have just been dealt. `learners` are the free seats."""
        lineups, seats = self.lineups[rows], np.arange(games.seats)
        self._seated[rows] = lineups
        for lineup in dict.fromkeys(lineups.tolist()):
            has_lineup = lineups == lineup
            group, players = rows[has_lineup], games.players[rows[has_lineup], None]
            named, by_place = lineup.draw(games, group)
            self.names[group] = lineup.names(games, group, named, by_place[:, 0])
            # Each seat's distance from the learner. It is 0 for the learner, and for an empty seat.
            places = np.where(seats < players, (seats - learners[has_lineup, None]) % players, 0)
            chosen = np.where(
                places, by_place[np.arange(len(group))[:, None], places - 1], NO_POLICY
            )
            self.seating.start(games, group, [member.policy for member in named], chosen)

    def start_one(self, game: Game, learner: int) -> None:
        """Like `start`, for one game, without the cost of grouping games by lineup."""
        named, by_place = self.lineups[0].draw(game._as_array(), ONLY_ROW)
        self._seated[0] = self.lineups[0]
        chosen = [NO_POLICY, *by_place[0].tolist()]
        self.names[:] = self.lineups[0].names(game._as_array(), ONLY_ROW, named, by_place[:, 0])
        by_seat = chosen[-learner:] + chosen[:-learner]
        self.seating.start(game._as_array(), ONLY_ROW, [member.policy for member in named], by_seat)
