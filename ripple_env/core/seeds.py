"""Checking seeds, and deriving one from another."""

import hashlib
import secrets

import numpy as np

from .checks import whole_number
from .types import Array

SEED_BITS = 64
MAX_SEED = (1 << SEED_BITS) - 1
MAX_GAMES = 4_000_000


def seed_or_random(seed: int | None) -> int:
    return secrets.randbits(SEED_BITS) if seed is None else whole_number("seed", seed, 0, MAX_SEED)


def derive_seed(seed: int, *purpose: object) -> int:
    """A seed for one purpose, unrelated to those for others. `seed` cannot be read back from it."""
    text = repr((int(seed), *map(str, purpose)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=SEED_BITS // 8).digest())


def consecutive_seeds(seed: int | None, games: int) -> Array:
    """`seed + i` for game `i`, as Gymnasium and SB3 seed their environments."""
    games = whole_number("the number of games", games, 1, MAX_GAMES)
    return np.uint64(seed_or_random(seed)) + np.arange(games, dtype=np.uint64)
