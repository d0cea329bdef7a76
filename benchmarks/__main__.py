"""Measure Ripple's speed, and print Markdown tables. Keep the machine otherwise idle."""

import argparse
import os
import platform
from pathlib import Path

from ripple_agents.storage.provenance import software_versions

from . import (
    analysis,
    critic,
    jax_speed,
    learning,
    luck,
    mistakes,
    network,
    peers,
    planning,
    races,
    recurrent,
    scale,
    startup,
    study,
    suites,
    twins,
    viewer,
)

SPEED = (
    "memory",
    "races",
    "jax",
    "recurrent",
    "planning",
    "adapt",
    "training",
    "limit",
    "skill",
    "startup",
    "pages",
    "scale",
)  # "memory" is first, since it reads the process's peak
STATISTICS = (
    "luck",
    "rewards",
    "coverage",
    "analysis",
    "mistakes",
    "backups",
    "rollouts",
    "viewer",
    "stalls",
    "positions",
    "population",
    "opponents",
    "baselines",
    "aggregate",
    "network",
    "twins",
    "gru",  # a race, but its peer takes minutes
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        help=f"of {', '.join(SPEED)} (the default), {', '.join(STATISTICS)}, strength, curve, cuda",
    )
    parser.add_argument(
        "--quick", action="store_true", help="only check that it runs: tiny, and no peers"
    )
    parser.add_argument("--plot", type=Path, default=Path("build/scale.png"), help="(%(default)s)")
    parser.add_argument("--run", type=Path, help="a training run for `analysis`, or it makes one")
    parser.add_argument("--gpu", action="store_true", help="run `jax` on a GPU, not on one core")
    parser.add_argument(
        "--beside", type=Path, help="another checkout, for races, startup and training"
    )
    options = parser.parse_args()
    if options.beside and not (options.beside / "ripple_env").is_dir():
        parser.error(f"{options.beside} is not a checkout of Ripple")
    parts = {
        "memory": scale.memory,
        "races": lambda quick: races.beside(options.beside) if options.beside else races.run(quick),
        "jax": lambda quick: jax_speed.run(quick, options.gpu),
        "twins": twins.run,
        "mistakes": mistakes.run,
        "backups": critic.backups,
        "rollouts": critic.against_rollouts,
        "viewer": viewer.false_mistakes,
        "pages": viewer.page_times,
        "stalls": critic.stalls,
        "positions": suites.positions,
        "adapt": suites.adapt,
        "population": suites.population,
        "opponents": suites.opponents,
        "training": lambda quick: (
            learning.beside(options.beside) if options.beside else learning.speed(quick)
        ),
        "limit": learning.share_of_limit,
        "strength": lambda quick: learning.time_to_strength(),
        "curve": lambda quick: learning.cost_of_curve(),
        "cuda": lambda quick: learning.on_gpu(),
        "skill": learning.time_to_skill,
        "startup": lambda quick: startup.run(quick, options.beside),
        "scale": lambda quick: scale.run(quick, options.plot),
        "luck": luck.gain,
        "coverage": luck.coverage,
        "recurrent": recurrent.run,
        "gru": recurrent.training,
        "planning": planning.run,
        "rewards": luck.in_rewards,
        "analysis": lambda quick: analysis.run(quick, options.run),
        "baselines": study.baselines,
        "aggregate": study.aggregate_coverage,
        "network": network.agreement,
    }
    chosen = options.parts or (SPEED + STATISTICS if options.quick else SPEED)
    unknown = set(chosen) - set(parts)
    if unknown:
        parser.error(f"unknown part {unknown.pop()!r}: choose from {', '.join(parts)}")
    needs = {"races": peers.DISTRIBUTIONS, "jax": ("jax", "pgx"), "twins": ("jax",)}
    if options.beside:
        del needs["races"]
    extras = [] if options.quick else [name for part in chosen for name in needs.get(part, ())]
    try:
        used = software_versions("numpy", "numba", "torch", "sb3-contrib", *extras)
    except ImportError as error:
        parser.error(f"{error}: run `make bench`, or install the `peers` extra")
    print(f"{platform.system()} on {platform.machine()}, {os.cpu_count()} cores")
    print(", ".join(f"{name} {version}" for name, version in used.items()))
    for name in chosen:
        print(f"\n## {name}\n\n{parts[name](options.quick)}", flush=True)


if __name__ == "__main__":
    main()
