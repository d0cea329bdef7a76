"""What one seat knows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core.actions import Phase, actions_from_bits
from ..core.cards import COLUMNS, MAX_PLAYERS, NO_CARD, RANKS, ROWS, SLOTS
from ..core.rules import Rules
from ..core.types import Array, Observation
from ..encodings import ENCODINGS, get_encoding
from ..engine import state as s
from ..engine.sight import SEAT_ORDER
from .notebook import table_html
from .words import describe_position


@dataclass(frozen=True, eq=False)
class View:
    """A snapshot of a game from one seat. It gives no access to any hidden card.

    Get one from `Game.view`. Seats are absolute, and a view can be the key of a dict.

    Attributes:
        rules: The game's rules.
        seat: Whose view it is.
        current_player: The seat that is to move.
        round: Counted from 0.
        phase: What the mover has to decide.
        grids: Ranks, of shape (players, 2, 5); -1 is face down.
        discards: Each seat's pile, from bottom to top.
        held: The mover's card, or None. One from the stock shows to its holder alone.
        unseen: By rank, the cards that this seat cannot see.
        stock_counts: By rank, the stock once a reshuffle has made it known, or else None. For
            other seats than the mover it still counts a card that is held from the stock.
        stock_size: The number of cards in the stock.
        closer: The seat that has gone out, or None.
        turns: This round's finished turns.
        totals: Each seat's total over the finished rounds.
        legal_actions: Ascending; empty unless this seat is to move.
    """

    rules: Rules
    seat: int
    current_player: int
    round: int
    phase: Phase
    grids: Array
    discards: tuple[tuple[int, ...], ...]
    held: int | None
    unseen: Array
    stock_counts: Array | None
    stock_size: int
    closer: int | None
    turns: int
    totals: tuple[int, ...]
    legal_actions: list[int]
    # The "cards" observation and its masks, as bytes so that nothing can alter them.
    _sight: tuple[bytes, ...]

    @classmethod
    def _of(cls, record: Array, rules: Rules, seat: int) -> Self:
        """Build a seat's view of the game in a one-record array."""
        sight = ENCODINGS["cards"].empty()
        ENCODINGS["cards"].observe_one(record, seat, *sight.values())
        cards = sight["observation"].astype(np.int64)
        values = cards.tolist()
        players = rules.players
        by_seat = SEAT_ORDER[players, -seat % players, :players]
        grids = cards[: s.UNSEEN].reshape(MAX_PLAYERS, -1)[by_seat, :SLOTS]
        is_stock_known = values[s.RESHUFFLED]
        return cls(
            rules=rules,
            seat=seat,
            current_player=(seat + values[s.MOVER]) % players,
            round=values[s.ROUND],
            phase=Phase(values[s.PHASE]),
            grids=grids.reshape(players, ROWS, COLUMNS),
            discards=_piles(record, players),
            held=None if values[s.HELD] == NO_CARD else values[s.HELD],
            unseen=cards[s.UNSEEN : s.UNSEEN + RANKS].copy(),
            stock_counts=cards[s.STOCK_COUNTS : s.STOCK_COUNTS + RANKS].copy()
            if is_stock_known
            else None,
            stock_size=values[s.STOCK_SIZE],
            closer=None if values[s.CLOSER] == s.NOBODY else (seat + values[s.CLOSER]) % players,
            turns=values[s.TURNS],
            totals=tuple(record["totals"][0, :players].tolist()),
            legal_actions=actions_from_bits(record["legal"].item()) if values[s.MOVER] == 0 else [],
            _sight=tuple(array.tobytes() for array in sight.values()),
        )

    def observation(self, encoding: str = "features") -> Observation:
        """Return the observation that the environments give this seat.

        Args:
            encoding: "features", "cards" or "onehot".
        """
        encoder = get_encoding(encoding)
        layout = ENCODINGS["cards"].layout().items()
        observation: Observation = {
            key: np.frombuffer(raw, dtype).copy()
            for (key, (_, dtype)), raw in zip(layout, self._sight, strict=True)
        }
        observation["observation"] = encoder.from_cards(observation["observation"][None])[0]
        return observation

    def __repr__(self) -> str:
        return f"<View from seat {self.seat}. {describe_position(self)}>"

    def _repr_html_(self) -> str:
        return table_html(self)

    def __hash__(self) -> int:
        return hash((self._sight, self.discards))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, View):
            return NotImplemented
        return not self._differences(other)

    def _differences(self, other: "View") -> list[str]:
        """Return the names of the fields in which two views differ."""
        theirs = vars(other)
        return [
            name
            for name, ours in vars(self).items()
            if not (
                np.array_equal(ours, theirs[name])
                if isinstance(ours, np.ndarray) or isinstance(theirs[name], np.ndarray)
                else ours == theirs[name]
            )
        ]


def _piles(record: Array, players: int) -> tuple[tuple[int, ...], ...]:
    """Return each seat's whole pile, from bottom to top."""
    loose, below = record["loose"].tobytes(), record["below"].tobytes()
    piles = []
    for cell in record["pile_cell"].tobytes()[:players]:
        pile = []
        while cell != s.BOTTOM:
            pile.append(loose[cell])
            cell = below[cell]
        piles.append(tuple(reversed(pile)))
    return tuple(piles)
