"""Checking seeds, and deriving one from another."""

import hashlib
import secrets
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .checks import whole_number
from .errors import BadValue
from .types import Array

Seeds: TypeAlias = int | Sequence[int] | Array | None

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


def batch_seeds(seed: Seeds, games: int) -> Array:
    """A seed for each game: those given, or those of one seed, which no other seed shares."""
    given: Any = seed
    if not isinstance(given, list | tuple | range) and not np.ndim(given):
        return consecutive_seeds(derive_seed(seed_or_random(given), "batch"), games)
    if len(given) != whole_number("the number of games", games, 1, MAX_GAMES):
        raise BadValue(f"{games} games take one seed, or one each, but {len(given)} were given")
    return np.array([whole_number("seed", each, 0, MAX_SEED) for each in given], np.uint64)
