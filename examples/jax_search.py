"""A search with mctx over chance nodes, for two. Usage: jax_search.py [GAMES] [SIMULATIONS]

The game itself is the search's model, and the champion gives its priors and values.
"""

import sys

import jax
import jax.numpy as jnp
import mctx
import numpy as np

from ripple_agents.jax import load
from ripple_env.jax import Ripple

POINTS = 50  # in one unit of reward
env, champion = Ripple(), load("champion")


def evaluate(state):
    """Return the champion's priors, and its value for the player to move."""
    logits, margin = champion(state.observation)
    return jnp.where(state.legal_action_mask, logits, -1e9), margin / POINTS


def after_move(params, key, action, embedding):
    """A move leads to a chance node, which stands for the state and the move together."""
    state, value = embedding
    odds = jax.vmap(env.chances)(state, action)
    return mctx.DecisionRecurrentFnOutput(chance_logits=jnp.log(odds), afterstate_value=value), (
        state,
        action,
    )


def after_card(params, key, card, embedding):
    state, action = embedding
    after = jax.vmap(env.step)(state, action, jax.random.split(key, len(card)), card)
    logits, value = evaluate(after)
    reward = after.rewards[np.arange(len(card)), state.current_player]
    sign = jnp.where(after.current_player == state.current_player, 1.0, -1.0) * ~after.terminated
    return mctx.ChanceRecurrentFnOutput(
        action_logits=logits, value=value, reward=reward, discount=sign
    ), (after, value)


def search(state, key, simulations):
    logits, value = evaluate(state)
    root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=(state, value))
    return mctx.stochastic_muzero_policy(
        *((), key, root, after_move, after_card, simulations),
        invalid_actions=~state.legal_action_mask,
        dirichlet_fraction=0.0,
        temperature=0.0,
    ).action


def margins(key, games, simulations):
    """Return the search's margin in each game against the champion, from alternating seats."""
    seats = np.arange(games) % 2

    def move(carry):
        state, total, key = carry
        key, for_search, for_cards = jax.random.split(key, 3)
        ours, theirs = search(state, for_search, simulations), evaluate(state)[0].argmax(1)
        action = jnp.where(state.current_player == seats, ours, theirs)
        state = jax.vmap(env.step)(state, action, jax.random.split(for_cards, games))
        return state, total + state.rewards[np.arange(games), seats], key

    start = jax.vmap(env.init)(jax.random.split(key, games)), jnp.zeros(games), key
    return jax.lax.while_loop(lambda carry: ~carry[0].terminated.all(), move, start)[1] * POINTS


if __name__ == "__main__":
    games = int(sys.argv[1]) if len(sys.argv) > 1 else 256
    simulations = int(sys.argv[2]) if len(sys.argv) > 2 else 32
    results = jax.jit(margins, static_argnums=(1, 2))(jax.random.key(0), games, simulations)
    error = 1.96 * results.std() / games**0.5
    print(f"Against the champion: {results.mean():+.1f} ±{error:.1f} points a round")
