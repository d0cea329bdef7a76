"""The keywords of the single-seat environments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..core.checks import true_or_false, whole_number
from ..core.rules import rules_from
from ..core.types import Array, Observation
from ..encodings import ENCODINGS
from ..game.options import KEYWORDS, Options
from ..game.records import stacked_deck
from ..game.supervisor import UNSUPERVISED, Supervisor
from ..policies import feed
from ..policies.opponents import Lineup, Opponent
from ..render import Renderer


class ResetOptions(NamedTuple):
    deck: Array
    lineup: Lineup | None


class SeatSettings:
    """The keywords, checked. `RippleEnv` describes them."""

    def __init__(
        self,
        *,
        opponent: Opponent = "greedy",
        seat: int | None = None,
        reward: str = "margin",
        encoding: str = "features",
        flat: bool = False,
        luck: bool = False,
        opponent_moves: bool = False,
        on_illegal: str = "substitute",
        render_mode: str | None = None,
        _supervisor: Supervisor = UNSUPERVISED,
        **rules: Any,
    ) -> None:
        self.rules = rules_from(rules, (*KEYWORDS, "opponent", "seat", "flat", "luck", feed.KEY))
        self.options = Options(reward, encoding, on_illegal, luck)
        self.opponent_moves = true_or_false(feed.KEY, opponent_moves)
        self.flat = true_or_false("flat", flat)
        self.seat = None if seat is None else whole_number("seat", seat, 0, self.rules.players - 1)
        self.renderer = Renderer(render_mode)
        self.first_lineup = Lineup(opponent, self.rules.players, _supervisor)
        self.supervisor = _supervisor

    def observation_space(self) -> spaces.Space[Any]:
        encoding = ENCODINGS[self.options.encoding]
        if not self.opponent_moves:
            return encoding.box() if self.flat else encoding.space()
        parts = {**encoding.space(), feed.KEY: feed.moves_space(self.rules.players)}
        if self.flat:
            return spaces.flatten_space(spaces.Tuple([parts["observation"], parts[feed.KEY]]))
        return spaces.Dict(list(parts.items()))  # a list keeps its order

    def presented(self, seen: Observation) -> Any:
        """An observation, or a batch of them, in the form of `observation_space`."""
        if not self.flat:
            return seen
        if not self.opponent_moves:
            return seen["observation"]
        moves = seen[feed.KEY].reshape(*seen["observation"].shape[:-1], -1)
        return np.concatenate([seen["observation"], moves], axis=-1)

    def new_lineup(self, opponent: Opponent) -> Lineup:
        self.supervisor.allow_new_opponent()
        return Lineup(opponent, self.rules.players, self.supervisor)

    def reset_options(self, options: Mapping[str, Any] | None) -> ResetOptions:
        options = self.options.reset_options(options, ["deck", "opponent"])
        if options.get("deck") is not None:
            self.supervisor.allow("a stacked deck")
        lineup = self.new_lineup(options["opponent"]) if "opponent" in options else None
        return ResetOptions(stacked_deck(options.get("deck"), self.rules), lineup)
