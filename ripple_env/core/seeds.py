"""Checking seeds, and deriving one from another."""

import hashlib
import secrets
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .checks import check_int
from .errors import RippleValueError
from .types import Array

Seeds: TypeAlias = int | Sequence[int] | Array | None

SEED_BITS = 64
MAX_SEED = (1 << SEED_BITS) - 1
MAX_GAMES = 4_000_000


def seed_or_random(seed: int | None) -> int:
    """Return `seed` after checking its range, or a random seed for None."""
    return secrets.randbits(SEED_BITS) if seed is None else check_int("seed", seed, 0, MAX_SEED)


def derive_seed(seed: int, *purpose: object) -> int:
    """Derive an independent seed for one purpose. `seed` cannot be recovered from the result."""
    text = repr((int(seed), *map(str, purpose)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=SEED_BITS // 8).digest())


def consecutive_seeds(seed: int | None, games: int) -> Array:
    """Return `seed + i` for each game `i`, as Gymnasium and SB3 seed their environments."""
    games = check_int("the number of games", games, 1, MAX_GAMES)
    return np.uint64(seed_or_random(seed)) + np.arange(games, dtype=np.uint64)


def batch_seeds(seed: Seeds, games: int) -> Array:
    """Return a seed for each game of a batch.

    A sequence of seeds is used as it is. A single seed is hashed first, so that batches with
    different seeds share no deal.
    """
    given: Any = seed
    if not isinstance(given, list | tuple | range) and not np.ndim(given):
        return consecutive_seeds(derive_seed(seed_or_random(given), "batch"), games)
    if len(given) != check_int("the number of games", games, 1, MAX_GAMES):
        raise RippleValueError(
            f"{games} games take one seed, or one each, but {len(given)} were given"
        )
    return np.array([check_int("seed", value, 0, MAX_SEED) for value in given], np.uint64)
