"""One seat in each of many games, with the opponents inside: the core of both vector adapters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike

from .core.actions import IllegalAction
from .core.rules import rules_from
from .core.seeds import consecutive_seeds, seed_or_random
from .core.types import Array, Observation
from .game.array import GameArray
from .game.game import Game
from .game.options import Options
from .game.records import stacked_deck
from .policies.opponents import SEAT_KEYWORDS, Opponent, checked_seat, opponents_for
from .policies.protocol import ask
from .render import Renderer


class Outcome(NamedTuple):
    """For the learner's seat, an entry a game."""

    rewards: Array
    terminated: Array
    truncated: Array
    illegal_action: Array


class SingleSeatGames:
    """Takes the keywords of `RippleEnv`, and plays the same games from the same seeds."""

    def __init__(
        self,
        games: int,
        *,
        opponent: Opponent | Sequence[Opponent] = "greedy",
        seat: int | None = None,
        reward: str = "margin",
        encoding: str = "features",
        on_illegal: str = "substitute",
        render_mode: str | None = None,
        **rules: Any,
    ) -> None:
        self.rules = rules_from(rules, SEAT_KEYWORDS)
        self.options = Options(reward, encoding, on_illegal)
        self.renderer = Renderer(render_mode)
        self._fixed_seat = checked_seat(seat, self.rules)
        by_place = opponents_for(opponent, self.rules)
        self._policies = list({id(policy): policy for policy in by_place}.values())
        identities = [id(policy) for policy in self._policies]
        # Which policy sits so many places to the learner's left; -1 is the learner.
        self._policy_at = np.array([-1, *(identities.index(id(policy)) for policy in by_place)])
        self.tables = GameArray.dealt([self.rules], consecutive_seeds(None, games))
        self.seats = np.full(games, self._fixed_seat or 0)
        self._ready = False

    def deal(
        self, rows: Array, seeds: Sequence[int | None] | None = None, deck: ArrayLike | None = None
    ) -> None:
        """Start games, each from its seed if it has one, and play until the learner is to move."""
        stacked = stacked_deck(deck, self.rules)
        given = {
            index: seed_or_random(seed)
            for index, seed in enumerate(seeds or ())
            if seed is not None
        }
        self.tables.deal(np.delete(rows, list(given)) if given else rows, None, stacked)
        if given:
            self.tables.deal(rows[list(given)], np.array(list(given.values()), np.uint64), stacked)
        if self._fixed_seat is None:
            self.seats[rows] = self.tables.draw_seats(rows)
        self._play_opponents(rows, np.zeros(len(self.seats)))

    def step(self, actions: ArrayLike, abandoned: Array | None = None) -> Outcome:
        """Play the learner's action, then the opponents', in all but the `abandoned` games."""
        self.check_ready()
        tables, options = self.tables, self.options
        rows = tables.all_rows if abandoned is None else np.flatnonzero(~abandoned)
        actions = tables.checked_actions(tables.all_rows, actions, substitute=True)[rows]
        actions = tables.checked_actions(rows, actions, options.substitute)
        result = tables.step(rows, actions, options.reward)
        if result.illegal_action.any():
            options.note_substitution()
        rewards, illegal_action = np.zeros(len(tables)), np.zeros(len(tables), np.bool_)
        rewards[rows] = result.rewards[np.arange(len(rows)), self.seats[rows]]
        illegal_action[rows] = result.illegal_action
        self._play_opponents(rows, rewards)
        truncated = tables.truncated
        return Outcome(rewards, ~tables.running & ~truncated, truncated, illegal_action)

    def observe(self, rows: Array) -> Observation:
        return self.tables.observe(self.options.encoding, rows, self.seats[rows])

    def action_masks(self) -> Array:
        self.check_ready()
        seen = self.tables.observe("cards", self.tables.all_rows, self.seats)
        return seen["action_mask"].astype(np.bool_)

    def check_ready(self) -> None:
        if not self._ready:
            raise ResetNeeded("there are no games, or an opponent failed: call reset() first")

    def render(self, row: int) -> str | Array | None:
        self.check_ready()
        return self.renderer.render(Game._from_array(self.tables, row))

    def _play_opponents(self, rows: Array, rewards: Array) -> None:
        tables = self.tables
        self._ready = False
        while len(rows := rows[((tables.movers != self.seats) & tables.running)[rows]]):
            to_move = self._policy_at[tables.movers[rows] - self.seats[rows]]
            actions = np.empty(len(rows), np.int64)
            for index, policy in enumerate(self._policies):
                if (theirs := to_move == index).any():
                    actions[theirs] = ask(policy, tables, rows[theirs])
            try:
                paid = tables.step(
                    rows, tables.checked_actions(rows, actions), self.options.reward
                ).rewards
            except IllegalAction as error:
                raise IllegalAction(f"an opponent in {error}") from None
            rewards[rows] += paid[np.arange(len(rows)), self.seats[rows]]
        self._ready = True
