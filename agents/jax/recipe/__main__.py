"""Train a champion's policy and critic for one Block Party rule, starting from `champion-v0`."""

import argparse
import shlex
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

from ripple_env import Rules
from ripple_env.core.rules import CHOICES
from ripple_env.jax.table import Options

from ...policies.neural import Champion, NeuralPolicy
from ...provenance import versions
from .learning import Learner, learn, learner_from, networks, with_new_bases
from .self_play import STEPS, collect, start

_SHARES = {2: 8, 3: 2, 4: 3, 5: 2, 6: 5}  # of the games, by the number of players
_TEMPERATURES = 0.3, 0.08  # in points, at the start and at the end
_BURN_IN = 8  # iterations without learning, after which the games are no longer in step
_REPORTS = 20


def train(
    rules: Rules, positions: int, rate: float, games: int, seed: int
) -> Iterator[tuple[Learner, float, jax.Array]]:
    """After each iteration: the networks, the progress, and the figures of `learn`."""
    key, learner = jax.random.key(seed), learner_from(Champion().weights)
    tables = [
        start(Options.of(rules), players, max(games * share // sum(_SHARES.values()), 1), key)
        for players, share in _SHARES.items()
    ]
    iterations = -(-positions // (games * STEPS))
    with ThreadPoolExecutor(len(tables)) as threads:  # so that the tables compile side by side
        for iteration in range(-_BURN_IN, iterations):
            key, for_learning, *keys = jax.random.split(key, 2 + len(tables))
            weights = ([each] * len(tables) for each in networks(learner))
            tables, samples = map(list, zip(*threads.map(collect, *weights, tables, keys), strict=True))
            if iteration >= 0:
                progress = iteration / iterations
                temperature = np.interp(progress, (0, 1), _TEMPERATURES)
                learner, figures = learn(
                    learner, samples, rate * (1 - progress), temperature, for_learning
                )
                learner = with_new_bases(learner)
                yield learner, (iteration + 1) / iterations, figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m ripple_agents.jax.recipe", description=__doc__)
    parser.add_argument("--block-party", choices=CHOICES["block_party"], default="any")
    parser.add_argument("--positions", type=int, default=25_000_000, help="(%(default)s)")
    parser.add_argument("--learning-rate", type=float, default=1.5e-3, help="(%(default)s)")
    parser.add_argument("--games", type=int, default=5120, help="side by side (%(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the two files")
    options = parser.parse_args()
    if min(options.positions, options.games) < 1:
        parser.error("--positions and --games must be at least 1")
    if options.out.exists():
        parser.error(f"{options.out} already exists")
    options.out.mkdir(parents=True)

    rules, started, reported = Rules(block_party=options.block_party), time.monotonic(), 0
    provenance = {
        "command": shlex.join([*parser.prog.split(), *sys.argv[1:]]),
        "versions": versions("numpy", "jax"),
    }
    tables = [replace(rules, players=players) for players in _SHARES]
    for learner, progress, figures in train(
        rules, options.positions, options.learning_rate, options.games, options.seed
    ):
        if int(progress * _REPORTS) > reported:
            reported, (regret, error) = int(progress * _REPORTS), figures
            print(
                f"{progress:4.0%} after {time.monotonic() - started:.0f} s: the policy gives up "
                f"{regret:.4f} points a move, and the critic errs by {error:.3f}",
                flush=True,
            )
            for name, weights in zip(("policy", "critic"), networks(learner), strict=True):
                network = NeuralPolicy(jax.device_get(weights))
                network.save(options.out / f"{name}.npz", tables, provenance)


if __name__ == "__main__":
    main()
