"""The layout of the "features" encoding. It must never change: add a new encoding instead.

    table | the observer's ten placements | six seats, each: ten slots, summary, pile top, second

A seat *wants* a card that would pair one of its unpaired face-up cards. The want is then
(20 + the points saved) / 40, and otherwise 0. A face-up card is *live* while it is unpaired.

With `block_party="same"` a pair can still grow into a block. So there every face-up card is live,
and a seat wants, by at least 0.25, a card that matches a pair of its own beside an unpaired column.
"""

from typing import NamedTuple

from ..core.actions import Phase
from ..core.cards import MAX_PLAYERS, RANKS, SLOTS

BOUND = 4.0  # every feature lies within plus and minus this


class Field(NamedTuple):
    """One named part of an encoding, with the description that the manual shows."""

    name: str
    meaning: str
    size: int = 1


def field_offsets(fields: tuple[Field, ...]) -> list[int]:
    """Return the index at which each field starts, followed by the total size."""
    return [sum(field.size for field in fields[:index]) for index in range(len(fields) + 1)]


CARD_FIELDS = (
    Field("points", "its points / 10"),
    Field("odds", "8 x the chance that the next stock card matches it"),
    Field("my_want", "the observer's want for it"),
    Field("my_ripple", "1 if the observer has a ripple move with it"),
    Field("next_want", "the next seat's want for it"),
    Field("next_ripple", "1 if the next seat has a ripple move with it"),
    Field("later_want", "the highest want among the seats after that"),
    Field("twins", "other matching cards in hand or among the top two of any pile / 4"),
)
(
    CARD_POINTS,
    CARD_ODDS,
    CARD_MY_WANT,
    CARD_MY_RIPPLE,
    CARD_NEXT_WANT,
    CARD_NEXT_RIPPLE,
    CARD_LATER_WANT,
    CARD_TWINS,
    CARD_WIDTH,
) = field_offsets(CARD_FIELDS)

SLOT_FIELDS = (
    Field("face_down", "1 if face down"),
    Field("paired", "1 if part of a pair"),
    Field("points", "the card's points / 10"),
    Field("odds", "if it is live, 8 x the chance that the next stock card matches it"),
    Field("held_matches", "1 if it is live and the held card matches it"),
    Field("top_matches", "1 if it is live and a pile's top card matches it"),
    Field("my_want", "the observer's want for it, if it has another such card that is live"),
    Field("next_want", "the same for the next seat"),
)
(
    SLOT_DOWN,
    SLOT_PAIRED,
    SLOT_POINTS,
    SLOT_ODDS,
    SLOT_HELD,
    SLOT_TOP,
    SLOT_MY_WANT,
    SLOT_NEXT_WANT,
    SLOT_WIDTH,
) = field_offsets(SLOT_FIELDS)

PLACEMENT_FIELDS = (
    Field("gain", "points saved by putting the held card here / 20"),
    Field("pair_want", "the want for a card that would make a pair here"),
    Field("second_matches", "1 if a pile's second card would make a pair here"),
    Field("card_beside", "cards in the neighbouring columns that match this slot's card / 2"),
    Field("held_beside", "cards in the neighbouring columns that match the held card / 2"),
    Field("pairs_beside", "neighbouring columns that are pairs / 2"),
)
(
    PLACE_GAIN,
    PLACE_PAIR_WANT,
    PLACE_SECOND,
    PLACE_CARD_BESIDE,
    PLACE_HELD_BESIDE,
    PLACE_PAIRS_BESIDE,
    PLACEMENT_WIDTH,
) = field_offsets(PLACEMENT_FIELDS)

SEAT_FIELDS = (
    Field("slots", "ten *slot* groups", SLOTS * SLOT_WIDTH),
    Field("present", "1 if someone sits here; all of an empty seat is 0"),
    Field("to_move", "1 for the player to move"),
    Field("closer", "1 for the closer"),
    Field("face_down", "face-down cards / 5"),
    Field("one_left", "1 with exactly one face-down card"),
    Field("pairs", "pairs / 5"),
    Field("score", "the grid's score / 50, a face-down card counting 5.04"),
    Field("total", "the total / the target"),
    Field("lead", "(the lowest other total - this total) / 100"),
    Field("draw_odds", "2 x the chance that it wants the next stock card"),
    Field("draw_want", "2 x its mean want for the next stock card"),
    Field("held_want", "its want for the held card"),
    Field("held_ripple", "1 if it has a ripple move with the held card"),
    Field("top_want", "its highest want for any pile's top card"),
    Field("has_top", "1 if its pile has a card"),
    Field("has_second", "1 if its pile has two or more"),
    Field("top", "a *card* group: its pile's top card", CARD_WIDTH),
    Field("second", "a *card* group: the card under that", CARD_WIDTH),
)
(
    SEAT_SLOTS,
    SEAT_PRESENT,
    SEAT_TO_MOVE,
    SEAT_CLOSER,
    SEAT_FACE_DOWN,
    SEAT_ONE_LEFT,
    SEAT_PAIRS,
    SEAT_SCORE,
    SEAT_TOTAL,
    SEAT_LEAD,
    SEAT_DRAW_ODDS,
    SEAT_DRAW_WANT,
    SEAT_HELD_WANT,
    SEAT_HELD_RIPPLE,
    SEAT_TOP_WANT,
    SEAT_HAS_TOP,
    SEAT_HAS_SECOND,
    SEAT_TOP,
    SEAT_SECOND,
    SEAT_WIDTH,
) = field_offsets(SEAT_FIELDS)

FIELDS = (
    Field("phase", "one-hot: FLIP, DRAW, PLACE, RIPPLE, OVER", len(Phase)),
    Field("holding", "1 if the observer can see a held card"),
    Field("held", "a *card* group: that card", CARD_WIDTH),
    Field("closed", "1 once someone has gone out"),
    Field("fewest_down", "the fewest face-down cards of any other seat / 5"),
    Field("players", "(players - 2) / 4"),
    Field("draw_points", "the mean points of the next stock card / 10"),
    Field("turns_used", "finished turns / the turns that the limit allows"),
    Field("stock_size", "cards in the stock / 100"),
    Field("reshuffled", "1 after a reshuffle in this round"),
    Field("unseen", "unseen cards by rank / 8", RANKS),
    Field("stock_counts", "the stock by rank / 8 after a reshuffle, else 0", RANKS),
    Field("match_by_points", '1 for `match_by="points"`'),
    Field("same_rank_blocks", '1 for `block_party="same"`'),
    Field("capped_bonus", "1 for `five_pair_bonus=60`"),
    Field("any_ripple_start", '1 for `ripple_start="any"`'),
    Field("rounds_left", "1 / rounds left, this one included; 0 in a game to a target"),
    Field("target", "(the target - 100) / 100"),
    Field("turn_limit", "(the turn limit - 60) / 60"),
    Field("placements", "ten *placement* groups: the observer's slots", SLOTS * PLACEMENT_WIDTH),
    Field("seats", "six *seat* groups, from the observer leftwards", MAX_PLAYERS * SEAT_WIDTH),
)
(
    PHASE,
    HOLDING,
    HELD,
    CLOSED,
    FEWEST_DOWN,
    PLAYERS,
    DRAW_POINTS,
    TURNS_USED,
    STOCK_SIZE,
    RESHUFFLED,
    UNSEEN,
    STOCK_COUNTS,
    MATCH_BY_POINTS,
    SAME_RANK_BLOCKS,
    CAPPED_BONUS,
    ANY_RIPPLE_START,
    ROUNDS_LEFT,
    TARGET,
    TURN_LIMIT,
    PLACEMENTS,
    SEATS,
    SIZE,
) = field_offsets(FIELDS)
