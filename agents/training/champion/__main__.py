"""Train a champion's policy and critic for one Block Party rule, on two cores."""

import argparse
import shlex
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ripple_env import Rules
from ripple_env.core.cards import MAX_PLAYERS, MIN_PLAYERS
from ripple_env.core.rules import CHOICES

from ...jobs.blas import one_blas_thread
from ...networks.slots.compiled import Network
from ...policies.champions import CLASSES
from ...policies.neural import NeuralPolicy
from ...storage.provenance import software_versions
from ..base import keep_freed_memory
from .learning import Learner, policy_loss, to_newest_version, value_loss
from .self_play import GAMES, STEPS, TEACHER, Samples, SelfPlay
from .tables import mixed_tables

_LAST_TEMPERATURE = 0.08  # in points
_BURN_IN = 300
_REPORTS = 20
_FILES = ("policy", "critic")


class Progress(NamedTuple):
    """The networks and the metrics after one iteration."""

    positions: int
    policy: Network
    critic: Network
    regret: float  # of the policy's moves, by the critic, in points
    error: float  # the critic's root mean square error, in points


def train(options: argparse.Namespace, initial: Sequence[Network]) -> Iterator[Progress]:
    """Train a policy and a critic from initial networks, and yield after each iteration.

    Each iteration learns from the two newest batches of positions, while a thread plays the next.
    """
    torch.manual_seed(options.seed)
    policy, critic = (Learner(to_newest_version(network)) for network in initial)
    tables = mixed_tables(GAMES, options.block_party, options.seed)
    games = SelfPlay(tables, options.seed, options.trace_decay, options.advice)
    generator = np.random.default_rng(options.seed + 1)
    games.burn_in(policy.average, _LAST_TEMPERATURE, _BURN_IN)
    previous, newest = (
        games.collect(policy.average, critic.average, _LAST_TEMPERATURE) for _ in range(2)
    )
    with ThreadPoolExecutor(1) as executor:
        for done in range(0, options.positions, GAMES * STEPS):
            remaining = 1 - done / options.positions
            temperature = _LAST_TEMPERATURE + remaining * (options.temperature - _LAST_TEMPERATURE)
            rate = remaining * options.learning_rate
            frozen = Network.of(policy.average), Network.of(critic.average)
            next_batch = executor.submit(games.collect, *frozen, temperature)
            samples = Samples(*map(np.concatenate, zip(previous, newest, strict=True)))
            order = generator.permutation(len(samples.features))
            decisions = order[samples.tried[order].any(axis=1)]
            regret = policy.learn(samples, decisions, policy_loss(temperature), rate)
            error = critic.learn(samples, order, value_loss, rate) ** 0.5
            previous, newest = newest, next_batch.result()
            yield Progress(done + GAMES * STEPS, policy.average, critic.average, regret, error)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("--block-party", choices=CHOICES["block_party"], default="any")
    parser.add_argument("--positions", type=int, required=True, help="to learn from")
    parser.add_argument("--learning-rate", type=float, default=1.2e-3, help="it falls to 0")
    parser.add_argument(
        "--temperature",
        type=float,
        default=0.12,
        help=f"the policy's, in points; it falls to {_LAST_TEMPERATURE}",
    )
    parser.add_argument("--trace-decay", type=float, default=0.82, help="the critic's λ")
    parser.add_argument(
        "--advice", type=float, default=0.6, help=f"{TEACHER}'s weight in the values of moves"
    )
    parser.add_argument(
        "--init",
        type=Path,
        help=f"an earlier --out to continue from, with a new seed (default: {TEACHER})",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the two files")
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.positions < 1:
        parser.error("--positions must be above 0")
    if options.out.exists():
        parser.error(f"{options.out} already exists")
    tables = [
        Rules(players, block_party=options.block_party)
        for players in range(MIN_PLAYERS, MAX_PLAYERS + 1)
    ]
    if options.init:
        policy, critic = (NeuralPolicy.load(options.init / f"{name}.npz") for name in _FILES)
        initial, earlier = [policy.weights, critic.weights], policy.meta["provenance"]
    else:
        teacher = CLASSES[TEACHER]()
        initial = [teacher.weights_for(tables[0]), teacher.critic_for(tables[0])]
        earlier = {"commands": [], "steps": 0}
    options.out.mkdir(parents=True)

    torch.set_num_threads(1)
    keep_freed_memory()
    provenance_so_far = {
        "commands": [*earlier["commands"], shlex.join([*parser.prog.split(), *arguments])],
        "versions": software_versions("numpy", "numba", "torch"),
    }
    reported = 0
    with one_blas_thread():
        for progress in train(options, initial):
            reports = progress.positions * _REPORTS // options.positions
            if reports > reported:
                reported = reports
                print(
                    f"{progress.positions:,} positions: the policy's regret is "
                    f"{progress.regret:.4f} points "
                    f"a move, and the critic's RMS error is {progress.error:.3f}",
                    flush=True,
                )
                provenance = provenance_so_far | {"steps": earlier["steps"] + progress.positions}
                for name, weights in zip(_FILES, (progress.policy, progress.critic), strict=True):
                    path = options.out / f"{name}.npz"
                    NeuralPolicy(weights).save(path, tables, provenance, np.float16)


if __name__ == "__main__":
    main(sys.argv[1:])
