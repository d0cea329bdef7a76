"""The champions' versions, as data. It imports nothing, so that `--help` is quick."""

# The kinds of table. A version with no network for crowded ones plays its usual one there.
USUAL, SAME, CROWDED = "usual", 'block_party="same"', "crowded"
CROWDED_FROM = 5  # players

# For each kind of table, the weights file of the policy, and then of the critic if that is another.
CHAMPIONS = {
    "champion-v0": {USUAL: ["champion-v0"], SAME: ["champion-v0-same"]},
    "champion-v1": {
        USUAL: ["champion-v1", "champion-v1-critic"],
        SAME: ["champion-v1-same", "champion-v1-critic-same"],
        CROWDED: ["champion-v1-crowded", "champion-v1-critic-crowded"],
    },
}
*_, NEWEST_CHAMPION = CHAMPIONS


def pinned(spec: str, champion: str) -> str:
    """The spec, with a bare `champion` as this version."""
    return champion if spec == "champion" else spec
