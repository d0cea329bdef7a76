"""The keywords of the single-seat environments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gymnasium import spaces

from ..core.checks import true_or_false, whole_number
from ..core.rules import rules_from
from ..core.types import Array, Observation
from ..encodings import ENCODINGS
from ..game.options import KEYWORDS, Options
from ..game.records import stacked_deck
from ..game.supervisor import UNSUPERVISED, Supervisor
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
        on_illegal: str = "substitute",
        render_mode: str | None = None,
        _supervisor: Supervisor = UNSUPERVISED,
        **rules: Any,
    ) -> None:
        self.rules = rules_from(rules, (*KEYWORDS, "opponent", "seat", "flat", "luck"))
        self.options = Options(reward, encoding, on_illegal, luck)
        self.flat = true_or_false("flat", flat)
        self.seat = None if seat is None else whole_number("seat", seat, 0, self.rules.players - 1)
        self.renderer = Renderer(render_mode)
        self.first_lineup = Lineup(opponent, self.rules.players, _supervisor)
        self.supervisor = _supervisor

    def observation_space(self) -> spaces.Space[Any]:
        encoding = ENCODINGS[self.options.encoding]
        return encoding.box() if self.flat else encoding.space()

    def presented(self, seen: Observation) -> Any:
        """An observation in the form of `observation_space`."""
        return seen["observation"] if self.flat else seen

    def new_lineup(self, opponent: Opponent) -> Lineup:
        self.supervisor.allow_new_opponent()
        return Lineup(opponent, self.rules.players, self.supervisor)

    def reset_options(self, options: Mapping[str, Any] | None) -> ResetOptions:
        options = self.options.reset_options(options, ["deck", "opponent"])
        if options.get("deck") is not None:
            self.supervisor.allow("a stacked deck")
        lineup = self.new_lineup(options["opponent"]) if "opponent" in options else None
        return ResetOptions(stacked_deck(options.get("deck"), self.rules), lineup)
