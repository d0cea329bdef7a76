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


def judge(state):
    """The priors, and the value for the player to move."""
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
    logits, value = judge(after)
    reward = after.rewards[np.arange(len(card)), state.current_player]
    sign = jnp.where(after.current_player == state.current_player, 1.0, -1.0) * ~after.terminated
    return mctx.ChanceRecurrentFnOutput(
        action_logits=logits, value=value, reward=reward, discount=sign
    ), (after, value)


def search(state, key, simulations):
    logits, value = judge(state)
    root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=(state, value))
    return mctx.stochastic_muzero_policy(
        *((), key, root, after_move, after_card, simulations),
        invalid_actions=~state.legal_action_mask,
        dirichlet_fraction=0.0,
        temperature=0.0,
    ).action


def margins(key, games, simulations):
    """The search's margin in each game against the champion. It takes each seat in turn."""
    seats = np.arange(games) % 2

    def move(carried):
        state, total, key = carried
        key, for_search, for_cards = jax.random.split(key, 3)
        ours, theirs = search(state, for_search, simulations), judge(state)[0].argmax(1)
        action = jnp.where(state.current_player == seats, ours, theirs)
        state = jax.vmap(env.step)(state, action, jax.random.split(for_cards, games))
        return state, total + state.rewards[np.arange(games), seats], key

    start = jax.vmap(env.init)(jax.random.split(key, games)), jnp.zeros(games), key
    return jax.lax.while_loop(lambda carried: ~carried[0].terminated.all(), move, start)[1] * POINTS


if __name__ == "__main__":
    games, simulations = (*map(int, sys.argv[1:]), *(256, 32)[len(sys.argv) - 1 :])
    found = jax.jit(margins, static_argnums=(1, 2))(jax.random.key(0), games, simulations)
    error = 1.96 * found.std() / games**0.5
    print(f"Against the champion: {found.mean():+.1f} ±{error:.1f} points a round")
