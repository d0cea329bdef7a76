"""The rules that a champion trains under."""

from typing import Any

import numpy as np

from ripple_env import Rules

# Each rule's values, and their shares of the games. Rules are drawn independently.
SHARES: dict[str, dict[Any, float]] = {
    "players": {2: 0.36, 3: 0.1, 4: 0.12, 5: 0.1, 6: 0.32},
    "rounds": {None: 0.3, 1: 0.6, 3: 0.1},
    "target": {100: 0.9, 50: 0.05, 200: 0.05},
    "ripple_start": {"match": 0.78, "any": 0.22},
    "match_by": {"rank": 0.9, "points": 0.1},
    "five_pair_bonus": {80: 0.92, 60: 0.08},
    "turn_limit": {60: 0.94, 10: 0.02, 25: 0.02, 120: 0.02},
}


def mixed_tables(games: int, block_party: str, seed: int) -> list[Rules]:
    """Draw the rules of each game from `SHARES`."""
    generator = np.random.default_rng(seed)

    def draw(shares: dict[Any, float]) -> Any:
        return list(shares)[generator.choice(len(shares), p=list(shares.values()))]

    return [
        Rules(block_party=block_party, **{name: draw(shares) for name, shares in SHARES.items()})
        for _ in range(games)
    ]
