"""The champions' versions, as data. This imports almost nothing, so that `--help` is quick."""

from collections.abc import Container

# The kinds of table. A version with no network for a kind plays its usual one there.
USUAL, SAME, CROWDED = "usual", 'block_party="same"', "crowded"
CROWDED_FROM = 5  # players
# Three seats, with the default matching and ripples. Good play there often ends in a standoff, and
# whoever breaks it pays. The usual policy of champion-v2 breaks it, and so loses to one that waits.
STANDOFFS, STANDOFF_PLAYERS = "three seats", 3

# For each kind of table, the policy's weights file, and then the critic's if that is separate.
CHAMPIONS = {
    "champion-v0": {USUAL: ["champion-v0"], SAME: ["champion-v0-same"]},
    "champion-v1": {
        USUAL: ["champion-v1", "champion-v1-critic"],
        SAME: ["champion-v1-same", "champion-v1-critic-same"],
        CROWDED: ["champion-v1-crowded", "champion-v1-critic-crowded"],
    },
    "champion-v2": {
        USUAL: ["champion-v2", "champion-v2-critic"],
        SAME: ["champion-v2-same", "champion-v2-critic-same"],
        STANDOFFS: ["champion-v1", "champion-v2-critic"],
    },
}
NEWEST_CHAMPION = list(CHAMPIONS)[-1]
# Their critics learned only from the mover's view.
MOVERS_VIEWS_ONLY = ("champion-v0", "champion-v1")
# The values of other rules that a version was trained on. All were trained on every table size,
# game length and Block Party rule.
ALSO_LEARNED: dict[str, dict[str, Container[object]]] = {
    "champion-v2": {
        "target": range(50, 201),
        "turn_limit": range(10, 121),
        "match_by": ["points"],
        "five_pair_bonus": [60],
        "ripple_start": ["any"],
    }
}


def pin_champion(spec: str, champion: str) -> str:
    """Return the spec, with a bare `champion` replaced by this version."""
    return champion if spec == "champion" else spec
