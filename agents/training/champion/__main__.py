"""Train a champion's policy and critic for one Block Party rule, on one core."""

import argparse
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ripple_env import Rules
from ripple_env.core.rules import CHOICES

from ...jobs.blas import one_blas_thread
from ...networks.slots.compiled import Network
from ...policies.loading import load
from ...policies.neural import NeuralPolicy
from ...storage.provenance import versions
from ..ppo import keep_freed_memory
from .learning import Student, policy_loss, value_loss
from .self_play import GAMES, STEPS, Samples, SelfPlay

_PLAYERS = (2, 2, 2, 2, 2, 2, 2, 3, 3, 4, 4, 5, 6, 6, 6, 6)
_TEMPERATURES = 0.3, 0.08  # in points, at the start and at the end
# The first share of a run from nothing, in which `champion-v0` plays and values the moves.
_TAUGHT = 0.05
_BURN_IN = 300
_REPORTS = 20
_FILES = ("policy", "critic")


class Progress(NamedTuple):
    share: float
    positions: int
    policy: Network
    critic: Network
    regret: float  # of the policy's moves, by the critic, in points
    error: float  # the root mean square of the critic's, in points


def train(
    tables: list[Rules],
    minutes: float,
    first_rate: float,
    seed: int,
    init: list[Network],
    critic_only: bool = False,
) -> Iterator[Progress]:
    """Each iteration learns from its own positions, and once more from those of the last."""
    torch.manual_seed(seed)
    policy, critic = map(Student, init or (None, None))
    teachers = init or [Network.of(load("champion-v0").weights_for(tables[0]))] * 2
    temperatures = (_TEMPERATURES[-1],) * 2 if init else _TEMPERATURES
    games, generator = SelfPlay(tables, seed), np.random.default_rng(seed + 1)
    games.burn_in(teachers[0], temperatures[0], _BURN_IN)
    last = games.collect(teachers[0], teachers[1], temperatures[0])
    started, share, positions = time.monotonic(), 0.0, GAMES * STEPS
    while share < 1:
        temperature, rate = float(np.interp(share, (0, 1), temperatures)), first_rate * (1 - share)
        is_taught = share < _TAUGHT and not init
        playing = (teachers[0], teachers[1]) if is_taught else (policy.average, critic.average)
        newest = games.collect(*playing, temperature)
        samples, last = Samples(*map(np.concatenate, zip(last, newest, strict=True))), newest
        order = generator.permutation(len(samples.features))
        regret = policy.learn(samples, order, policy_loss(temperature), 0 if critic_only else rate)
        error = critic.learn(samples, order, value_loss, rate) ** 0.5
        share, positions = (time.monotonic() - started) / (60 * minutes), positions + GAMES * STEPS
        yield Progress(min(share, 1), positions, policy.average, critic.average, regret, error)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("--block-party", choices=CHOICES["block_party"], default="any")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument(
        "--players",
        type=int,
        nargs="+",
        choices=set(_PLAYERS),
        default=_PLAYERS,
        metavar="N",
        help="the table sizes, which take turns",
    )
    parser.add_argument("--learning-rate", type=float, default=2.5e-3, help="it falls to 0")
    parser.add_argument("--init", type=Path, help="an earlier --out to go on from, with a new seed")
    parser.add_argument(
        "--keep-policy",
        type=Path,
        metavar="FILE",
        help="with --init: train only the critic, for this policy file",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the two files")
    options = parser.parse_args(arguments)
    if not options.minutes > 0:
        parser.error("--minutes must be above 0")
    if options.out.exists():
        parser.error(f"{options.out} already exists")
    if options.keep_policy and not options.init:
        parser.error("--keep-policy needs --init, for the critic")
    init = [NeuralPolicy.load(options.init / f"{name}.npz") for name in _FILES if options.init]
    if options.keep_policy:
        init[0] = NeuralPolicy.load(options.keep_policy)
    before: dict[str, Any] = init[0].meta["provenance"] if init else {"commands": [], "steps": 0}
    options.out.mkdir(parents=True)

    torch.set_num_threads(1)
    keep_freed_memory()
    tables, reported = (
        [Rules(player, block_party=options.block_party) for player in options.players],
        0,
    )
    about = {
        "commands": [*before["commands"], shlex.join([*parser.prog.split(), *arguments])],
        "versions": versions("numpy", "numba", "torch"),
    }
    with one_blas_thread():
        for now in train(
            tables,
            options.minutes,
            options.learning_rate,
            options.seed,
            [each.weights for each in init],
            critic_only=bool(options.keep_policy),
        ):
            if int(now.share * _REPORTS) > reported:
                reported = int(now.share * _REPORTS)
                print(
                    f"{now.share:4.0%}, {now.positions:,} positions: the policy gives up "
                    f"{now.regret:.4f} points a move, and the critic errs by {now.error:.3f}",
                    flush=True,
                )
                provenance = about | {"steps": before["steps"] + now.positions}
                for name, weights in zip(_FILES, (now.policy, now.critic), strict=True):
                    path, rules = options.out / f"{name}.npz", list(dict.fromkeys(tables))
                    NeuralPolicy(weights).save(path, rules, provenance, np.float16)


if __name__ == "__main__":
    main(sys.argv[1:])
