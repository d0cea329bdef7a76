"""Self-play PPO for two players, compiled from end to end, with several seeds at once.

python jax_ppo.py                                         # writes jax_ppo.npz
ripple-evaluate jax_ppo.py:Trained --against greedy       # its first seed
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ripple_env.engine import feature_layout as f
from ripple_env.jax import Ripple

WEIGHTS = Path("jax_ppo.npz")
WIDTH, TRUNK, ROLLOUT, MINIBATCHES = 48, 192, 32, 16
LAMBDA, CLIP, ENTROPY, VALUE_WEIGHT = 0.7, 0.2, 0.03, 10.0
OBS_SIZE = f.SEATS + 2 * f.SEAT_WIDTH  # the rest of an observation is for the empty seats
SLOT_INPUTS = f.SLOT_WIDTH + f.PLACEMENT_WIDTH
SHAPES = {
    "slot": (2 * SLOT_INPUTS, WIDTH),
    "trunk": (OBS_SIZE + 5 * WIDTH, TRUNK),
    "trunk2": (TRUNK, TRUNK),
    "context": (TRUNK, WIDTH),
    "mix": (2 * WIDTH, WIDTH),
    "slot_out": (WIDTH, 1),
    "rest_out": (TRUNK, 9),
}
env = Ripple(autoreset=True)


def initial_weights(key):
    weights = {}
    for (name, shape), own in zip(SHAPES.items(), jax.random.split(key, len(SHAPES)), strict=True):
        gain = 0.01 if name.endswith("_out") else 1
        weights[name] = jax.random.normal(own, shape) * gain / shape[0] ** 0.5
        weights[f"{name}_bias"] = jnp.zeros(shape[1])
    return weights


def network(weights, obs, legal):
    """Return log-probabilities (n, 18) and the mover's values (n,). Slots share their weights."""

    def layer(name, *inputs):
        x = jnp.concatenate(inputs, -1) @ weights[name] + weights[f"{name}_bias"]
        return x if name.endswith("_out") else jax.nn.leaky_relu(x)

    cards = obs[:, f.SEATS : f.SEATS + f.SEAT_PRESENT].reshape(-1, 2, 5, f.SLOT_WIDTH)
    placements = obs[:, f.PLACEMENTS : f.SEATS].reshape(-1, 2, 5, f.PLACEMENT_WIDTH)
    slots = layer("slot", cards, placements, cards[:, ::-1], placements[:, ::-1])
    trunk = layer("trunk", obs[:, :OBS_SIZE], slots.sum(1).reshape(len(obs), -1))
    trunk += layer("trunk2", trunk)
    mixed = layer("mix", slots, slots * layer("context", trunk)[:, None, None])
    rest = layer("rest_out", trunk)
    logits = jnp.hstack([layer("slot_out", mixed).reshape(-1, 10), rest[:, 1:]])
    return jax.nn.log_softmax(jnp.where(legal, logits, -1e4)), rest[:, 0]


def collect(weights, state, key):
    """Play `ROLLOUT` moves in each game. A return is the mover's, so it changes sign with them."""

    def move(state, key):
        games, (for_actions, for_cards) = np.arange(len(state.rewards)), jax.random.split(key)
        obs, legal = state.observation[:, :OBS_SIZE], state.legal_action_mask
        log_probs, value = network(weights, obs, legal)
        action = jax.random.categorical(for_actions, log_probs)
        after = jax.vmap(env.step)(state, action, jax.random.split(for_cards, len(games)))
        sign = jnp.where(after.current_player == state.current_player, 1, -1) * ~after.terminated
        reward = after.rewards[games, state.current_player]
        return after, (obs, legal, action, log_probs[games, action], value, reward, sign)

    def look_back(ahead, step):
        value, reward, sign = step
        target = reward + sign * ahead
        return value + LAMBDA * (target - value), target

    state, (*steps, values, rewards, signs) = jax.lax.scan(
        move, state, jax.random.split(key, ROLLOUT)
    )
    last = network(weights, state.observation, state.legal_action_mask)[1]
    targets = jax.lax.scan(look_back, last, (values, rewards, signs), reverse=True)[1]
    return state, [x.reshape(-1, *x.shape[2:]) for x in (*steps, targets - values, targets)]


def loss(weights, entropy_weight, obs, legal, action, old_log_probs, advantage, target):
    log_probs, value = network(weights, obs, legal)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    ratio = jnp.exp(log_probs[np.arange(len(action)), action] - old_log_probs)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    # Beside the entropy, a barrier keeps a move that is rarely good from never being tried again.
    entropy = -(jnp.exp(log_probs) * log_probs).sum(1) + 0.2 * log_probs.mean(1, where=legal)
    return (VALUE_WEIGHT * (value - target) ** 2 - gain - entropy_weight * entropy).mean()


def train(key, steps, games, rate):
    """Run one seed's whole training, and return its weights."""
    iterations = max(steps // (games * ROLLOUT), 1)
    optimiser = optax.chain(
        optax.clip_by_global_norm(0.5),
        optax.contrib.muon(
            optax.linear_schedule(rate, 0, iterations * MINIBATCHES), consistent_rms=0.2
        ),
    )

    def iterate(carry, step):
        (weights, moments, state), (key, remaining) = carry, step
        for_games, for_order = jax.random.split(key)
        state, samples = collect(weights, state, for_games)

        def update(carry, rows):
            weights, moments = carry
            gradient = jax.grad(loss)(weights, ENTROPY * remaining, *(x[rows] for x in samples))
            change, moments = optimiser.update(gradient, moments, weights)
            return (optax.apply_updates(weights, change), moments), None

        order = jax.random.permutation(for_order, games * ROLLOUT).reshape(MINIBATCHES, -1)
        return (*jax.lax.scan(update, (weights, moments), order)[0], state), None

    for_weights, for_games, for_run = jax.random.split(key, 3)
    weights = initial_weights(for_weights)
    start = weights, optimiser.init(weights), jax.vmap(env.init)(jax.random.split(for_games, games))
    schedule = jax.random.split(for_run, iterations), jnp.linspace(1, 0.02, iterations)
    return jax.lax.scan(iterate, start, schedule)[0][0]


class Trained:
    """The saved weights, as a policy for the engine's tournaments."""

    encoding = "features"
    _network = staticmethod(jax.jit(network))

    def __init__(self, seed=0):
        self.name = f"jax_ppo seed {seed}"
        self.weights = {name: by_seed[seed] for name, by_seed in np.load(WEIGHTS).items()}

    def act_batch(self, observations):
        obs, legal = observations["observation"], observations["action_mask"]
        spare = ((0, -len(obs) % 256), (0, 0))  # JAX compiles again for each new size of batch
        log_probs = self._network(self.weights, np.pad(obs, spare), np.pad(legal, spare))[0]
        return np.asarray(log_probs)[: len(obs)].argmax(1)


if __name__ == "__main__":
    import ripple_agents

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2_000_000, help="for each seed")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--games", type=int, default=512, help="side by side, for each seed")
    parser.add_argument("--rate", type=float, default=3e-3)
    parser.add_argument("--test-rounds", type=int, default=4000)
    options = parser.parse_args()
    keys, started = jax.random.split(jax.random.key(0), options.seeds), time.monotonic()
    runs = jax.vmap(lambda key: train(key, options.steps, options.games, options.rate))
    compiled, ready = jax.jit(runs).lower(keys).compile(), time.monotonic()
    np.savez(WEIGHTS, **jax.device_get(compiled(keys)))
    print(f"Compiled in {ready - started:.0f} s, and trained in {time.monotonic() - ready:.0f} s.")
    if options.test_rounds:
        policies, against = map(Trained, range(options.seeds)), ["greedy", "champion-v0"]
        print(
            ripple_agents.evaluate(*policies, against=against, games=options.test_rounds, rounds=1)
        )
