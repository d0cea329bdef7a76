"""Load a champion, or a run of the built-in network, as a JAX function."""

import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from ripple_env.core.errors import RippleValueError
from ripple_env.engine import feature_layout
from ripple_env.engine.rewards import POINTS_PER_REWARD
from ripple_env.jax.branches import default_promotion

from ..networks.slots.in_jax import Weights, forward
from ..networks.slots.layers import MARGIN_GOAL
from ..policies.champions import Champion, rows_by_kind
from ..policies.loading import load_built_in_network
from ..policies.neural import TIE_BREAK


def load(spec: str | os.PathLike[str]) -> Callable[[Array], tuple[Array, Array]]:
    """Load a network as a function from "features" observations to `logits, margin`.

    Observations have shape (..., 788). The logits, (..., 18), are unmasked, and the policy plays
    the highest legal one. The margin, (...), is the observer's expected margin in this round, in
    points. The function works under `jit`, `vmap` and `scan`.

    Args:
        spec: Any champion, or a run or a policy file of the built-in "features" network.
    """
    policy = load_built_in_network(spec)
    if isinstance(policy, Champion):
        networks = {
            kind: _network_function(policy.policies[kind], policy.critics[kind])
            for kind in policy.policies
        }
    else:
        networks = {"any": _network_function(policy.weights, policy.weights)}

    @default_promotion()
    def evaluate(observation: Array) -> tuple[Array, Array]:
        if observation.shape[-1:] != (feature_layout.SIZE,):
            raise RippleValueError(
                'the network needs the "features" encoding, '
                f"of shape (..., {feature_layout.SIZE}), not {observation.shape}"
            )
        features = jnp.float32(observation.reshape(-1, feature_layout.SIZE))
        if len(networks) == 1:
            outputs = networks["any"](features)
        else:
            kinds = rows_by_kind(features, networks).items()
            outputs = sum(
                _run_on_rows(rows[:, None], networks[kind], features) for kind, rows in kinds
            )
        outputs = outputs.reshape(*observation.shape[:-1], outputs.shape[-1])
        return outputs[..., :-1], outputs[..., -1]

    function: Callable[[Array], tuple[Array, Array]] = jax.jit(evaluate)
    return function


def _network_function(policy: Weights, critic: Weights) -> Callable[[Array], Array]:
    """Return a function from features to an array (n, 19): the logits, and then the margin."""
    shared = policy is critic
    policy, critic = dict(policy), dict(critic)

    def outputs(features: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # or a GPU rounds enough to change moves
            logits, values = forward(policy, features)
            values = values if shared else forward(critic, features)[1]
        return jnp.hstack([logits + TIE_BREAK, values[:, :1, MARGIN_GOAL] * POINTS_PER_REWARD])

    return outputs


def _run_on_rows(rows: Array, network: Callable[[Array], Array], features: Array) -> Array:
    """Return the network's outputs in these rows, and 0 elsewhere. With no rows, it is skipped."""
    zeros = jnp.zeros_like(jax.eval_shape(network, features))
    return jax.lax.cond(rows.any(), lambda: network(features) * rows, lambda: zeros)
