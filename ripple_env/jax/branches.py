"""Two replacements for `lax.cond`, which under `vmap` runs both branches for every game."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")
_CHUNKS = 32  # about one move in 70 ends a round, so one chunk usually holds all those of a step


@contextmanager
def default_promotion() -> Iterator[None]:
    """Use JAX's default promotion rules, even if the user has chosen stricter ones."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def tree_where(condition: Array, yes: Tree, no: Tree) -> Tree:
    """Apply `jnp.where` to each array of two pytrees."""
    chosen: Tree = jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), yes, no)
    return chosen


def sparse_cond(needed: Array, function: Callable[..., Tree], inputs: Any, otherwise: Tree) -> Tree:
    """Return `function(*inputs) if needed else otherwise`, for a condition that is rarely true.

    Under `vmap`, the rows that need it are gathered into small chunks, and only those are computed.
    """

    @default_promotion()
    def for_one(needed: Array, inputs: Any, otherwise: Tree) -> Any:
        return jax.lax.cond(needed, lambda: function(*inputs), lambda: otherwise)

    @default_promotion()
    def for_many(games: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        needed, inputs, otherwise = jax.tree.map(
            lambda has_axis, x: x if has_axis else jnp.broadcast_to(x, (games, *jnp.shape(x))),
            tuple(batched),
            arguments,
        )
        size, counts = math.ceil(games / _CHUNKS), jnp.cumsum(needed)

        def fill_chunk(chunk: Array, outputs: Any) -> Any:
            numbers = chunk * size + jnp.arange(size)  # past the last, the row is out of range
            rows = jnp.searchsorted(counts, numbers, side="right")
            computed = jax.vmap(function)(
                *jax.tree.map(lambda x: x.at[rows].get(mode="clip"), inputs)
            )
            return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), outputs, computed)

        n_chunks = -(-needed.sum() // max(size, 1))  # rounded up
        outputs = jax.lax.fori_loop(0, n_chunks, fill_chunk, otherwise)
        return outputs, jax.tree.map(lambda _: True, outputs)

    branch = jax.custom_batching.custom_vmap(for_one)
    branch.def_vmap(for_many)
    result: Tree = branch(needed, inputs, otherwise)
    return result
