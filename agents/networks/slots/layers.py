"""The network's layers and their shapes. They are frozen, as `slots-v0` and `slots-v1`."""

from collections.abc import Container

from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.engine import feature_layout as f

MAX_WIDTH = 256
# The critic values each seat four ways: the round's margin and the game's win, in self-play and
# against other opponents. Keeping the two apart stops weak opponents from skewing self-play.
MARGIN_GOAL, WIN_GOAL, GOALS = range(3)
VALUES = 2 * GOALS
WIN_WEIGHT = 0.4  # of the "win" reward in a champion's values
OPPONENTS = MAX_PLAYERS - 1
# The features that mark occupied seats.
PRESENT = slice(f.SEATS + f.SEAT_PRESENT, None, f.SEAT_WIDTH)

POSITION = 2  # is a column at the edge? in the centre?
ONE_SLOT = f.SLOT_WIDTH + f.PLACEMENT_WIDTH
SUMMARY = f.SEAT_WIDTH - f.SEAT_PRESENT
OWN_INPUTS = 2 * ONE_SLOT + POSITION
COLUMN_INPUTS = 2 * f.SLOT_WIDTH + POSITION
SEAT_INPUTS = SUMMARY + 2  # and: is it the next seat? the previous one?
# Of the seats before an opponent in the turn order, and of those after it: has one gone out? has
# one a single card face down? what share of the most open grid is face up?
URGENCY = 3
PLACES = OPPONENTS - 1  # one-hot, from the seat after the next
ORDER_INPUTS = PLACES + 1 + 2 * URGENCY  # the 1 is how many seats come after it
TABLE_INPUTS = f.PLACEMENTS + SUMMARY
OWN_LOGITS = 3  # discard, the stock, one's own pile
# Each of these is summed into another layer, which has the bias.
UNBIASED = ("column", "seat_mix", "seats_before")
NEWEST = 1


def version_of(names: Container[str]) -> int:
    """Return the version of the network that has arrays with these names."""
    return int("seats_before" in names)


def layer_shapes(width: int, version: int) -> dict[str, tuple[int, int]]:
    """Return the (units, inputs) of each layer of a network."""
    theirs, seat, trunk = width if version else width // 2, 2 * width, 4 * width
    added = {"seats_before": (width, seat), "seat_mix2": (width, width)} if version else {}
    return {
        "slot": (width, OWN_INPUTS),
        "column": (width, width),
        "neighbours": (width, width),
        "their_column": (theirs, COLUMN_INPUTS),
        "seat": (seat, theirs + SEAT_INPUTS + version * ORDER_INPUTS),
        "trunk": (trunk, TABLE_INPUTS + width + 2 * seat),
        "trunk2": (trunk, trunk),
        "column_question": (width, width),
        "trunk_question": (width, trunk),
        "seat_mix": (width, seat),
        "seat_context": (width, trunk),
        "seat_out": (1 + VALUES, width),
        "own_out": (OWN_LOGITS + VALUES, trunk),
        **added,
    }


# The layers' numbers, in that order.
(
    SLOT,
    COLUMN,
    NEIGHBOURS,
    THEIR_COLUMN,
    SEAT,
    TRUNK,
    TRUNK2,
    COLUMN_QUESTION,
    TRUNK_QUESTION,
    SEAT_MIX,
    SEAT_CONTEXT,
    SEAT_OUT,
    OWN_OUT,
    SEATS_BEFORE,
    SEAT_MIX2,
) = range(len(layer_shapes(2, NEWEST)))


def shapes(width: int, version: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each of a network's arrays, including the biases."""
    layers = layer_shapes(width, version)
    biases = {f"{name}_bias": shape[:1] for name, shape in layers.items() if name not in UNBIASED}
    return {**layers, **biases}
