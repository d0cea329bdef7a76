"""Two ways to branch. Under `vmap` both sides of a `lax.cond` run, for every game."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")
_CHUNKS = 32  # about one move in 70 ends a round, so one chunk usually holds all those of a step


@contextmanager
def usual_promotion() -> Iterator[None]:
    """The game is written for JAX's default promotion, whatever the user's own code is held to."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def choose(condition: Array, yes: Tree, no: Tree) -> Tree:
    """`jnp.where`, for each array of a pytree."""
    chosen: Tree = jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), yes, no)
    return chosen


def rarely(needed: Array, function: Callable[..., Tree], inputs: Any, otherwise: Tree) -> Tree:
    """`function(*inputs) if needed else otherwise`. In a batch it runs only where it is needed."""

    @usual_promotion()
    def for_one(needed: Array, inputs: Any, otherwise: Tree) -> Any:
        return jax.lax.cond(needed, lambda: function(*inputs), lambda: otherwise)

    @usual_promotion()
    def for_many(games: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        needed, inputs, otherwise = jax.tree.map(
            lambda has_axis, x: x if has_axis else jnp.broadcast_to(x, (games, *jnp.shape(x))),
            tuple(batched),
            arguments,
        )
        size, counts = -(-games // _CHUNKS), jnp.cumsum(needed)

        def fill_chunk(chunk: Array, outputs: Any) -> Any:
            numbers = chunk * size + jnp.arange(size)  # past the last, the row is out of range
            rows = jnp.searchsorted(counts, numbers, side="right")
            found = jax.vmap(function)(*jax.tree.map(lambda x: x.at[rows].get(mode="clip"), inputs))
            return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), outputs, found)

        outputs = jax.lax.fori_loop(0, -(-needed.sum() // max(size, 1)), fill_chunk, otherwise)
        return outputs, jax.tree.map(lambda _: True, outputs)

    branch = jax.custom_batching.custom_vmap(for_one)
    branch.def_vmap(for_many)
    result: Tree = branch(needed, inputs, otherwise)
    return result
