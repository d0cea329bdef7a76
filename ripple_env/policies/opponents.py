"""The `opponent` of the single-seat environments, and its seating at the start of an episode."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..core.errors import BadValue
from ..core.types import Array
from ..game.array import GameArray
from ..game.game import ONLY_ROW, Game
from ..game.supervisor import UNSUPERVISED, Supervisor
from .pool import Named, Pool, Spec, named_policy
from .seating import NO_POLICY, Seating

Opponent: TypeAlias = Spec | Pool | Sequence[Spec]


class Lineup:
    """A value of `opponent`, checked and loaded."""

    def __init__(
        self, opponent: Opponent, players: int, supervisor: Supervisor = UNSUPERVISED
    ) -> None:
        self.given, self._supervisor = opponent, supervisor
        self._others = players - 1
        self._fixed: list[Named] = []
        if isinstance(opponent, str) or not isinstance(opponent, Sequence | Pool):
            self._fixed = [named_policy(opponent)] * self._others
        elif not isinstance(opponent, Pool):
            if len(opponent) != self._others:
                raise BadValue(
                    f"{players} players need one opponent or {self._others}, not {len(opponent)}"
                )
            self._fixed = [named_policy(each) for each in opponent]
        supervisor.allow_opponents(each.policy for each in self._fixed or self._members())

    def _members(self) -> list[Named]:
        """Those of a pool, as it is now."""
        pool = self.given
        return [Named(name, pool[name]) for name in pool] if isinstance(pool, Pool) else []

    def draw(self, games: GameArray, rows: Array) -> tuple[list[Named], Array]:
        """Some policies, and which of them sits at each place from the learner's left onwards."""
        if not isinstance(pool := self.given, Pool):
            return self._fixed, np.arange(self._others)[None].repeat(len(rows), 0)
        drawn = games.draw_opponents(rows, np.array(list(pool.probabilities.values())))
        members = self._members()
        self._supervisor.allow_opponents(each.policy for each in members)
        return members, drawn[:, None].repeat(self._others, 1)

    def names(self, games: GameArray, rows: Array, named: list[Named], drawn: Array) -> list[str]:
        """Of the next seat in each game. A population that is no pool's member names its own."""
        if self._fixed and hasattr(first := self._fixed[0].policy, "_names_at"):
            members: list[str] = first._names_at(games, rows)
            return members
        return [named[index].name for index in drawn.tolist()]


class Opponents:
    """The opponents of one learner in each of some games."""

    def __init__(self, lineup: Lineup, games: int, players: int, watched: bool = False) -> None:
        self.seating = Seating(games, players)
        self.feed = self.seating.watch_moves() if watched else None  # for the learner
        self.lineups = np.full(games, lineup, object)  # for each game's next episode
        self.names = np.full(games, "", object)  # of the next seat, in each game's current episode

    def replace(self, rows: Array, lineup: Lineup) -> None:
        self.lineups[rows] = lineup
        self.seating.refresh()

    def start(self, games: GameArray, rows: Array, learners: Array) -> None:
        """Seat the opponents at games that have just been dealt. `learners` are the free seats."""
        lineups, seats = self.lineups[rows], np.arange(games.seats)
        for lineup in dict.fromkeys(lineups.tolist()):
            theirs = lineups == lineup
            group, players = rows[theirs], games.players[rows[theirs], None]
            named, by_place = lineup.draw(games, group)
            self.names[group] = lineup.names(games, group, named, by_place[:, 0])
            places = (seats - learners[theirs, None]) % players * (seats < players)
            chosen = np.where(
                places, by_place[np.arange(len(group))[:, None], places - 1], NO_POLICY
            )
            self.seating.start(games, group, [each.policy for each in named], chosen)

    def start_one(self, game: Game, learner: int) -> None:
        """`start` for one game, without the cost of sorting games by lineup."""
        named, by_place = self.lineups[0].draw(game._as_array(), ONLY_ROW)
        chosen = [NO_POLICY, *by_place[0].tolist()]
        self.names[:] = self.lineups[0].names(game._as_array(), ONLY_ROW, named, by_place[:, 0])
        by_seat = chosen[-learner:] + chosen[:-learner]
        self.seating.start(game._as_array(), ONLY_ROW, [each.policy for each in named], by_seat)
