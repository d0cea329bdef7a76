"""Counter-based random numbers (SplitMix64): a stream is a function of a seed and a purpose."""

from typing import Any, TypeAlias

import numpy as np

from ..core.types import Array
from .jit import inline, subroutine

Key: TypeAlias = Any  # np.uint64

# The purposes of the random streams. Seeds depend on these numbers.
DEAL, RESHUFFLE, NEXT_GAME, SEAT, POLICY = range(5)
RESAMPLE, OPPONENT, FORCED_CARD, REDEAL, BURIED = range(5, 10)

_STEP = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)
_HALF_WORD = np.uint64(32)


@inline
def draw(key: Key, counter: int) -> Key:
    """Return the number at position `counter` of the stream `key`. It can be a key itself."""
    bits = key + np.uint64(counter + 1) * _STEP
    bits = (bits ^ (bits >> _SHIFTS[0])) * _MULTIPLIERS[0]
    bits = (bits ^ (bits >> _SHIFTS[1])) * _MULTIPLIERS[1]
    return bits ^ (bits >> _SHIFTS[2])


@inline
def stream(seed: Key, purpose: int, number: int) -> Key:
    """Return the key of the independent stream for one purpose, such as the deal of one round."""
    return draw(draw(seed, np.int64(purpose)), np.int64(number))  # type: ignore[arg-type]


@inline
def below(bits: Key, bound: int) -> Any:
    """Map random bits to `range(bound)`."""
    return np.int64(((bits >> _HALF_WORD) * np.uint64(bound)) >> _HALF_WORD)


@inline
def fraction(bits: Key) -> float:
    """Map random bits to a number from 0 up to, but not including, 1."""
    return float((bits >> _HALF_WORD) / 2.0**_HALF_WORD)


@subroutine
def shuffle(cards: Array, key: Key) -> None:
    """Shuffle the cards in place (Fisher-Yates)."""
    for last in range(len(cards) - 1, 0, -1):
        other = below(draw(key, last), last + 1)
        cards[last], cards[other] = cards[other], cards[last]
