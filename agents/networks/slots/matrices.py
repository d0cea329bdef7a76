"""Arithmetic on small float32 matrices, for kernels. At these sizes a call to BLAS costs more.

Rows must be contiguous, except in the left side of a product.
"""

from typing import Any

import numpy as np

from ripple_env.core.types import Array
from ripple_env.engine.jit import inline, processor, scratch, subroutine
from ripple_env.engine.lanes import LANES, Lanes, load, multiply_add, store, where

RELU, LINEAR = np.float32(0), np.float32(-np.inf)  # the floor of a product
TILE_ROWS = 5
_WIDE = 4 * LANES
_MOST_INPUTS = 512  # that `_lone_row` takes at a time


@inline
def _start(onto: Array, row: int, at: int, count: int) -> Lanes:
    return load(onto, (min(row, len(onto) - 1), at), count)


@inline
def _tile(
    x: Array, weights: Array, onto: Array, floor: Any, out: Array, row: int, at: int, count: int
) -> None:
    """Five rows of `count` units. Their sums stay in registers, and share each load of weights."""
    a, b = _start(onto, row, at, count), _start(onto, row + 1, at, count)
    c, d = _start(onto, row + 2, at, count), _start(onto, row + 3, at, count)
    e = _start(onto, row + 4, at, count)
    rows = x[row:]
    for source in range(len(weights)):
        lanes, column = load(weights, (source, at), count), np.uintp(source)
        a = multiply_add(rows[0, column], lanes, a)
        b = multiply_add(rows[1, column], lanes, b)
        c = multiply_add(rows[2, column], lanes, c)
        d = multiply_add(rows[3, column], lanes, d)
        e = multiply_add(rows[4, column], lanes, e)
    store(out, (row, at), count, max(a, floor))
    store(out, (row + 1, at), count, max(b, floor))
    store(out, (row + 2, at), count, max(c, floor))
    store(out, (row + 3, at), count, max(d, floor))
    store(out, (row + 4, at), count, max(e, floor))


@inline
def _double_tile(
    x: Array, weights: Array, onto: Array, floor: Any, out: Array, row: int, at: int, count: int
) -> None:
    """Two whole tiles side by side. With five sums alone, AVX-512 waits on each one's last step."""
    far = at + LANES
    a, a2 = _start(onto, row, at, LANES), _start(onto, row, far, LANES)
    b, b2 = _start(onto, row + 1, at, LANES), _start(onto, row + 1, far, LANES)
    c, c2 = _start(onto, row + 2, at, LANES), _start(onto, row + 2, far, LANES)
    d, d2 = _start(onto, row + 3, at, LANES), _start(onto, row + 3, far, LANES)
    e, e2 = _start(onto, row + 4, at, LANES), _start(onto, row + 4, far, LANES)
    rows = x[row:]
    for source in range(len(weights)):
        lanes, lanes2 = load(weights, (source, at), LANES), load(weights, (source, far), LANES)
        column = np.uintp(source)
        a, a2 = _step(rows[0, column], lanes, a, lanes2, a2)
        b, b2 = _step(rows[1, column], lanes, b, lanes2, b2)
        c, c2 = _step(rows[2, column], lanes, c, lanes2, c2)
        d, d2 = _step(rows[3, column], lanes, d, lanes2, d2)
        e, e2 = _step(rows[4, column], lanes, e, lanes2, e2)
    _finish(out, row, at, floor, a, a2)
    _finish(out, row + 1, at, floor, b, b2)
    _finish(out, row + 2, at, floor, c, c2)
    _finish(out, row + 3, at, floor, d, d2)
    _finish(out, row + 4, at, floor, e, e2)


@inline
def _step(
    scale: Any, lanes: Lanes, total: Lanes, lanes2: Lanes, total2: Lanes
) -> tuple[Lanes, Lanes]:
    return multiply_add(scale, lanes, total), multiply_add(scale, lanes2, total2)


@inline
def _finish(out: Array, row: int, at: int, floor: Any, near: Lanes, far: Lanes) -> None:
    store(out, (row, at), LANES, max(near, floor))
    store(out, (row, at + LANES), LANES, max(far, floor))


# Other processors have too few registers for two tiles.
_whole_tile, _TILE_UNITS = (
    (_double_tile, 2 * LANES) if "+avx512f" in processor() else (_tile, LANES)
)


@inline
def _lone_row(x: Array, weights: Array, onto: Array, floor: Any, out: Array, row: int) -> None:
    """One row spends its time loading weights, so it skips those of the inputs that are 0."""
    sources, scales = scratch(_MOST_INPUTS, np.int16), x[row]
    used, units = np.uintp(0), weights.shape[1]
    for source in range(len(weights)):
        sources[used] = source
        used += np.uintp(scales[np.uintp(source)] != 0)
    for at in range(0, units - _WIDE + 1, _WIDE):
        a, b = _start(onto, row, at, LANES), _start(onto, row, at + LANES, LANES)
        c, d = _start(onto, row, at + 2 * LANES, LANES), _start(onto, row, at + 3 * LANES, LANES)
        for index in range(used):
            source, scale = sources[index], scales[np.uintp(sources[index])]
            a = multiply_add(scale, load(weights, (source, at), LANES), a)
            b = multiply_add(scale, load(weights, (source, at + LANES), LANES), b)
            c = multiply_add(scale, load(weights, (source, at + 2 * LANES), LANES), c)
            d = multiply_add(scale, load(weights, (source, at + 3 * LANES), LANES), d)
        store(out, (row, at), LANES, max(a, floor))
        store(out, (row, at + LANES), LANES, max(b, floor))
        store(out, (row, at + 2 * LANES), LANES, max(c, floor))
        store(out, (row, at + 3 * LANES), LANES, max(d, floor))
    for at in range(units - units % _WIDE, units, LANES):
        count = min(LANES, units - at)
        a = _start(onto, row, at, count)
        for index in range(used):
            source, scale = sources[index], scales[np.uintp(sources[index])]
            a = multiply_add(scale, load(weights, (source, at), count), a)
        store(out, (row, at), count, max(a, floor))


@subroutine
def multiply(x: Array, weights: Array, onto: Array, floor: Any, out: Array) -> None:
    """`out = max(onto + x @ weights, floor)`. `onto` may be `out`, or one row for all.

    Every sum is taken in the order of the inputs, so no row's result depends on the others.
    """
    units, tiled = weights.shape[1], len(x) - len(x) % TILE_ROWS
    whole = units - units % _TILE_UNITS  # apart, since a constant count needs no mask
    for at in range(0, whole, _TILE_UNITS):
        for row in range(0, tiled, TILE_ROWS):
            _whole_tile(x, weights, onto, floor, out, row, at, LANES)
    for at in range(whole, units, LANES):
        for row in range(0, tiled, TILE_ROWS):
            _tile(x, weights, onto, floor, out, row, at, min(LANES, units - at))
    for row in range(tiled, len(x)):
        for first in range(0, len(weights), _MOST_INPUTS):
            part, is_last = weights[first:][:_MOST_INPUTS], first + _MOST_INPUTS >= len(weights)
            so_far, part_floor = out if first else onto, floor if is_last else LINEAR
            _lone_row(x[:, first:], part, so_far, part_floor, out, row)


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
    """`target[0] += source.sum(axis=0)`, far sooner than `add` would."""
    for at in range(0, source.shape[1], LANES):
        count = min(LANES, source.shape[1] - at)
        total = load(target, (0, at), count)
        for row in range(len(source)):
            total += load(source, (row, at), count)
        store(target, (0, at), count, total)


@inline
def dot(left: Array, right: Array) -> Any:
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
def through_relu(gradient: Array, output: Array) -> None:
    """Turn the gradient of a ReLU's output into that of its input."""
    for at in range(0, output.shape[1], LANES):
        count = min(LANES, output.shape[1] - at)
        for row in range(len(output)):
            passed = where(load(output, (row, at), count), load(gradient, (row, at), count), 0)
            store(gradient, (row, at), count, passed)
