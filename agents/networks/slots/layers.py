"""The network's layers and their shapes. They are frozen, as `slots-v0`."""

from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.engine import feature_layout as f

MAX_WIDTH = 256
# The critic values each seat four ways: the round's margin and the game's win, in self-play and
# against other opponents. Keeping the two apart stops weak opponents from skewing self-play.
MARGIN_GOAL, WIN_GOAL, GOALS = range(3)
VALUES = 2 * GOALS
WIN_WEIGHT = 0.4  # of the "win" reward in a champion's values
OPPONENTS = MAX_PLAYERS - 1
PRESENT = slice(
    f.SEATS + f.SEAT_PRESENT, None, f.SEAT_WIDTH
)  # the features that mark occupied seats

POSITION = 2  # is a column at the edge? in the centre?
ONE_SLOT = f.SLOT_WIDTH + f.PLACEMENT_WIDTH
SUMMARY = f.SEAT_WIDTH - f.SEAT_PRESENT
OWN_INPUTS = 2 * ONE_SLOT + POSITION
COLUMN_INPUTS = 2 * f.SLOT_WIDTH + POSITION
SEAT_INPUTS = SUMMARY + 2  # and: is it the next seat? the previous one?
TABLE_INPUTS = f.PLACEMENTS + SUMMARY
OWN_LOGITS = 3  # discard, the stock, one's own pile
UNBIASED = ("column", "seat_mix")  # each is summed into another layer, which has the bias


def layer_shapes(width: int) -> dict[str, tuple[int, int]]:
    """The units and the inputs of each layer of a network of this width."""
    half, seat, trunk = width // 2, 2 * width, 4 * width
    return {
        "slot": (width, OWN_INPUTS),
        "column": (width, width),
        "neighbours": (width, width),
        "their_column": (half, COLUMN_INPUTS),
        "seat": (seat, half + SEAT_INPUTS),
        "trunk": (trunk, TABLE_INPUTS + width + 2 * seat),
        "trunk2": (trunk, trunk),
        "column_question": (width, width),
        "trunk_question": (width, trunk),
        "seat_mix": (width, seat),
        "seat_context": (width, trunk),
        "seat_out": (1 + VALUES, width),
        "own_out": (OWN_LOGITS + VALUES, trunk),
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
) = range(len(layer_shapes(2)))


def shapes(width: int) -> dict[str, tuple[int, ...]]:
    """The shape of every array of a network of this width."""
    layers = layer_shapes(width)
    biases = {f"{name}_bias": shape[:1] for name, shape in layers.items() if name not in UNBIASED}
    return {**layers, **biases}
