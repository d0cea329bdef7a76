"""Which version a bare name stands for. It imports nothing, so that `--help` is quick."""

CHAMPIONS = ("champion-v0", "champion-v1")
NEWEST_CHAMPION = CHAMPIONS[-1]
# Stored work records what `champion` stood for when it began. Work that does not had only this one.
FIRST_CHAMPION = CHAMPIONS[0]


def pinned(spec: str, champion: str) -> str:
    """The spec, with a bare `champion` as this version."""
    return champion if spec == "champion" else spec
