"""Arithmetic on small float32 matrices, for kernels. At these sizes a call to BLAS costs more.

Rows must be contiguous, except in the left side of a product.
"""

from typing import Any

import numpy as np

from ripple_env.core.types import Array
from ripple_env.engine.jit import inline, processor_signature, scratch, subroutine, tail
from ripple_env.engine.lanes import LANES, Lanes, load, multiply_add, store, where

from .activations import MAX_ROWS

RELU, LINEAR = np.float32(0), np.float32(-np.inf)  # the floor of a product
TILE_ROWS = 5
# `tail` gives this constant the type of any other array, so that nothing is compiled twice.
_EVERY_INDEX = np.arange(MAX_ROWS, dtype=np.uint32)
_WIDE = 4 * LANES
_FEW_INPUTS = 32  # with no more inputs than this, skipping the zero ones does not pay


@inline
def _initial_sum(onto: Array, row: int, at: int, count: int) -> Lanes:
    """Load the values that a row's sums start from. `onto` may have one row for all."""
    return load(onto, (min(row, len(onto) - 1), at), count)


@inline
def _tile(product: Any, rows: Any, at: int, count: int) -> None:
    """Compute `count` units of five rows, whose sums stay in registers and share the weights."""
    x, weights, onto, floor, out, sources = product
    a, b = _initial_sum(onto, rows[0], at, count), _initial_sum(onto, rows[1], at, count)
    c, d = _initial_sum(onto, rows[2], at, count), _initial_sum(onto, rows[3], at, count)
    e = _initial_sum(onto, rows[4], at, count)
    for source in sources:
        lanes = load(weights, (source, at), count)
        a = multiply_add(x[rows[0], source], lanes, a)
        b = multiply_add(x[rows[1], source], lanes, b)
        c = multiply_add(x[rows[2], source], lanes, c)
        d = multiply_add(x[rows[3], source], lanes, d)
        e = multiply_add(x[rows[4], source], lanes, e)
    store(out, (rows[0], at), count, max(a, floor))
    store(out, (rows[1], at), count, max(b, floor))
    store(out, (rows[2], at), count, max(c, floor))
    store(out, (rows[3], at), count, max(d, floor))
    store(out, (rows[4], at), count, max(e, floor))


@inline
def _double_tile(product: Any, rows: Any, at: int, count: int) -> None:
    """Compute two tiles at once. With only five sums in flight, AVX-512 would be idle."""
    x, weights, onto, floor, out, sources = product
    far, rest = at + LANES, count - LANES
    a, a2 = _initial_sum(onto, rows[0], at, LANES), _initial_sum(onto, rows[0], far, rest)
    b, b2 = _initial_sum(onto, rows[1], at, LANES), _initial_sum(onto, rows[1], far, rest)
    c, c2 = _initial_sum(onto, rows[2], at, LANES), _initial_sum(onto, rows[2], far, rest)
    d, d2 = _initial_sum(onto, rows[3], at, LANES), _initial_sum(onto, rows[3], far, rest)
    e, e2 = _initial_sum(onto, rows[4], at, LANES), _initial_sum(onto, rows[4], far, rest)
    for source in sources:
        lanes, lanes2 = load(weights, (source, at), LANES), load(weights, (source, far), rest)
        a, a2 = _accumulate_two(x[rows[0], source], lanes, a, lanes2, a2)
        b, b2 = _accumulate_two(x[rows[1], source], lanes, b, lanes2, b2)
        c, c2 = _accumulate_two(x[rows[2], source], lanes, c, lanes2, c2)
        d, d2 = _accumulate_two(x[rows[3], source], lanes, d, lanes2, d2)
        e, e2 = _accumulate_two(x[rows[4], source], lanes, e, lanes2, e2)
    _store_two(out, rows[0], at, rest, floor, a, a2)
    _store_two(out, rows[1], at, rest, floor, b, b2)
    _store_two(out, rows[2], at, rest, floor, c, c2)
    _store_two(out, rows[3], at, rest, floor, d, d2)
    _store_two(out, rows[4], at, rest, floor, e, e2)


@inline
def _accumulate_two(
    scale: Any, lanes: Lanes, total: Lanes, lanes2: Lanes, total2: Lanes
) -> tuple[Lanes, Lanes]:
    """Add one input's contribution to both halves of a row of a double tile."""
    return multiply_add(scale, lanes, total), multiply_add(scale, lanes2, total2)


@inline
def _store_two(
    out: Array, row: int, at: int, rest: int, floor: Any, near: Lanes, far: Lanes
) -> None:
    """Apply the floor to both halves of a row of a double tile, and store them."""
    store(out, (row, at), LANES, max(near, floor))
    store(out, (row, at + LANES), rest, max(far, floor))


@inline
def _whole_tile(product: Any, rows: Any, at: int, count: int) -> None:
    """Compute a tile of exactly `LANES` units. That needs no mask, which is slow in AVX2."""
    _tile(product, rows, at, LANES)


# The quickest kind of tile, with the fewest and the most units that it takes. Only AVX-512 has the
# registers for two tiles.
_main_tile, _MIN_UNITS, _MAX_UNITS = (
    (_double_tile, LANES + 1, 2 * LANES)
    if "+avx512f" in processor_signature()
    else (_whole_tile, LANES, LANES)
)


@subroutine
def _multiply_rows(product: Any, rows: Array) -> None:
    """Compute these rows of a product, a tile at a time. The last tile may repeat a row."""
    units, last = product[1].shape[1], len(rows) - 1
    for at in range(0, units, _MAX_UNITS):
        count = min(_MAX_UNITS, units - at)
        for index in range(0, len(rows), TILE_ROWS):
            five_rows = (
                rows[index],
                rows[min(index + 1, last)],
                rows[min(index + 2, last)],
                rows[min(index + 3, last)],
                rows[min(index + 4, last)],
            )
            if count >= _MIN_UNITS:
                _main_tile(product, five_rows, at, count)
            else:
                _tile(product, five_rows, at, count)


@inline
def _multiply_one_row(
    x: Array, weights: Array, onto: Array, floor: Any, out: Array, indices: Array
) -> None:
    """Do `multiply` for a single row. Loading the weights dominates, so it takes wider steps."""
    found, units = np.uintp(0), weights.shape[1]
    for source in range(len(weights)):
        indices[found] = source
        found += np.uintp(x[0, np.uintp(source)] != 0)
    sources = indices[:found]
    for at in range(0, units - _WIDE + 1, _WIDE):
        a, b = _initial_sum(onto, 0, at, LANES), _initial_sum(onto, 0, at + LANES, LANES)
        c, d = (
            _initial_sum(onto, 0, at + 2 * LANES, LANES),
            _initial_sum(onto, 0, at + 3 * LANES, LANES),
        )
        for source in sources:
            scale = x[0, source]
            a = multiply_add(scale, load(weights, (source, at), LANES), a)
            b = multiply_add(scale, load(weights, (source, at + LANES), LANES), b)
            c = multiply_add(scale, load(weights, (source, at + 2 * LANES), LANES), c)
            d = multiply_add(scale, load(weights, (source, at + 3 * LANES), LANES), d)
        store(out, (0, at), LANES, max(a, floor))
        store(out, (0, at + LANES), LANES, max(b, floor))
        store(out, (0, at + 2 * LANES), LANES, max(c, floor))
        store(out, (0, at + 3 * LANES), LANES, max(d, floor))
    for at in range(units - units % _WIDE, units, LANES):
        count = min(LANES, units - at)
        a = _initial_sum(onto, 0, at, count)
        for source in sources:
            a = multiply_add(x[0, source], load(weights, (source, at), count), a)
        store(out, (0, at), count, max(a, floor))


@subroutine
def find_nonzero_columns(x: Array, indices: Array) -> Any:
    """Write the indices of the columns of `x` that are not all 0, and return how many there are."""
    found, is_used = np.uintp(0), scratch(LANES, np.float32)
    for at in range(0, x.shape[1], LANES):
        count = min(LANES, x.shape[1] - at)
        so_far = load(x, (0, at), count)
        for row in range(1, len(x)):
            so_far = where(load(x, (row, at), count) == 0, so_far, 1)
        store(is_used, 0, LANES, so_far)
        for lane in range(count):
            indices[found] = at + lane
            found += np.uintp(is_used[lane] != 0)
    return found


@subroutine
def multiply(x: Array, weights: Array, onto: Array, floor: Any, out: Array, indices: Array) -> None:
    """`out = max(onto + x @ weights, floor)`. `onto` may be `out`, or one row for all.

    Every sum is taken in the order of the inputs, so no row's result depends on the others.
    `indices` is working space, with room for each column of `x`.
    """
    if len(x) == 1:
        _multiply_one_row(x, weights, onto, floor, out, indices)
        return
    if len(weights) > _FEW_INPUTS:
        sources = indices[: find_nonzero_columns(x, indices)]
    else:
        sources = tail(_EVERY_INDEX, 0)[: len(weights)]
    _multiply_rows((x, weights, onto, floor, out, sources), tail(_EVERY_INDEX, 0)[: len(x)])


@inline
def add_product(target: Array, x: Array, weights: Array, sources: Array) -> None:
    """`target += x @ weights`, where `sources` are the nonzero columns of `x`."""
    _multiply_rows((x, weights, target, LINEAR, target, sources), tail(_EVERY_INDEX, 0)[: len(x)])


@inline
def add_transposed_product(target: Array, x: Array, other: Array, columns: Array) -> None:
    """`target += x.T @ other`, where `columns` are the nonzero columns of `x`."""
    _multiply_rows((x.T, other, target, LINEAR, target, tail(_EVERY_INDEX, 0)[: len(x)]), columns)


@inline
def add_row(target: Array, source: Array, scale: Any) -> None:
    """`target += source * scale`, for one row of each."""
    at = 0
    while at < len(source):  # LLVM would unroll a `for`, which costs more than it saves here
        count = min(LANES, len(source) - at)
        total = multiply_add(load(source, at, count), scale, load(target, at, count))
        store(target, at, count, total)
        at += LANES


@subroutine
def add(target: Array, source: Array) -> None:
    """`target += source`, where one may have several times as many rows as the other.

    So it sums a larger source's blocks of rows, or adds a smaller source to each block.
    """
    block = min(len(target), len(source))
    for at in range(0, source.shape[1], LANES):
        count = min(LANES, source.shape[1] - at)
        for first in range(0, max(len(target), len(source)), block):
            into, taken = (
                target[first * (block < len(target)) :],
                source[first * (block < len(source)) :],
            )
            for row in range(block):
                total = load(into, (row, at), count) + load(taken, (row, at), count)
                store(into, (row, at), count, total)


@inline
def add_sum(target: Array, source: Array) -> None:
    """`target[0] += source.sum(axis=0)`, which is much faster than by `add`."""
    for at in range(0, source.shape[1], LANES):
        count = min(LANES, source.shape[1] - at)
        total = load(target, (0, at), count)
        for row in range(len(source)):
            total += load(source, (row, at), count)
        store(target, (0, at), count, total)


@inline
def dot(left: Array, right: Array) -> Any:
    """Return the dot product of two rows."""
    count = min(LANES, len(left))
    sums, at = load(left, 0, count) * load(right, 0, count), LANES
    while at < len(left):
        count = min(LANES, len(left) - at)
        sums = multiply_add(load(left, at, count), load(right, at, count), sums)
        at += LANES
    total = np.float32(0)
    for lane in range(0, LANES, 4):
        total += (sums[lane] + sums[lane + 1]) + (sums[lane + 2] + sums[lane + 3])
    return total


@subroutine
def relu_backward(gradient: Array, output: Array) -> None:
    """Turn the gradient of a ReLU's output into that of its input."""
    for at in range(0, output.shape[1], LANES):
        count = min(LANES, output.shape[1] - at)
        for row in range(len(output)):
            passed = where(load(output, (row, at), count), load(gradient, (row, at), count), 0)
            store(gradient, (row, at), count, passed)
