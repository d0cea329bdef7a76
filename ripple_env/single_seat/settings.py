"""The keywords of the single-seat environments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ..core.checks import check_bool, check_int
from ..core.rules import rules_from_kwargs
from ..core.types import Array, Observation
from ..encodings import ENCODINGS
from ..game.options import KEYWORDS, Options
from ..game.records import check_stacked_deck
from ..game.supervisor import UNSUPERVISED, Supervisor
from ..policies import feed
from ..policies.opponents import Lineup, Opponent
from ..render import Renderer


class ResetOptions(NamedTuple):
    """The validated `options` of a reset."""

    deck: Array
    lineup: Lineup | None


class SeatSettings:
    """The validated keywords of a single-seat environment. `RippleEnv` documents them."""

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
        self.rules = rules_from_kwargs(
            rules, (*KEYWORDS, "opponent", "seat", "flat", "luck", feed.OPPONENT_MOVES_KEY)
        )
        self.options = Options(reward, encoding, on_illegal, luck)
        self.opponent_moves = check_bool(feed.OPPONENT_MOVES_KEY, opponent_moves)
        self.flat = check_bool("flat", flat)
        self.seat = None if seat is None else check_int("seat", seat, 0, self.rules.players - 1)
        self.renderer = Renderer(render_mode)
        self.first_lineup = Lineup(opponent, self.rules.players, _supervisor)
        self.supervisor = _supervisor

    def observation_space(self) -> spaces.Space[Any]:
        """Return the space of one observation, given `flat` and `opponent_moves`."""
        encoding = ENCODINGS[self.options.encoding]
        if not self.opponent_moves:
            return encoding.box() if self.flat else encoding.space()
        parts = {**encoding.space(), feed.OPPONENT_MOVES_KEY: feed.moves_space(self.rules.players)}
        if self.flat:
            return spaces.flatten_space(
                spaces.Tuple([parts["observation"], parts[feed.OPPONENT_MOVES_KEY]])
            )
        return spaces.Dict(list(parts.items()))  # a list keeps its order

    def format_observation(self, observation: Observation) -> Any:
        """Convert an observation, or a batch, to the form of `observation_space`."""
        if not self.flat:
            return observation
        if not self.opponent_moves:
            return observation["observation"]
        moves = observation[feed.OPPONENT_MOVES_KEY].reshape(
            *observation["observation"].shape[:-1], -1
        )
        return np.concatenate([observation["observation"], moves], axis=-1)

    def new_lineup(self, opponent: Opponent) -> Lineup:
        """Validate and load a replacement for the opponent, if the task allows one."""
        self.supervisor.check_new_opponent_allowed()
        return Lineup(opponent, self.rules.players, self.supervisor)

    def reset_options(self, options: Mapping[str, Any] | None) -> ResetOptions:
        """Validate the `options` of a reset."""
        options = self.options.reset_options(options, ["deck", "opponent"])
        if options.get("deck") is not None:
            self.supervisor.check_allowed("a stacked deck")
        lineup = self.new_lineup(options["opponent"]) if "opponent" in options else None
        return ResetOptions(check_stacked_deck(options.get("deck"), self.rules), lineup)
