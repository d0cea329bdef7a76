"""Train an agent with MaskablePPO, in a league of itself, its past selves and scripted policies."""

import argparse
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..training.settings import TUNABLES, Settings, flag
from .common import INTERRUPTED, RULE_FLAGS, Parser, given, progress_bar, run

if TYPE_CHECKING:
    from ..training.run import Run

DEFAULT_MINUTES = 2.0
FINAL_ROUNDS = 4000
_PLAIN = ("players", "seed", "opponent", "init", "env", "device", *(each.name for each in TUNABLES))
_FREE_ON_RESUME = ("env", "device", "threads")


def _parser() -> Parser:
    parser = Parser(description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--minutes", type=float, help="how long to train (2); with --resume, how much longer"
    )
    length.add_argument(
        "--steps", type=int, help="or the learner's steps in all, which repeats exactly"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run's folder (runs/DATE-TIME)")
    parser.add_argument("--overwrite", action="store_true", help="replace the run that is in --out")
    parser.add_argument("--resume", type=Path, metavar="DIR", help="carry on with this run")
    parser.add_argument("--seed", type=int, help="(0)")
    parser.add_argument(
        "--opponent", metavar="SPEC", help="a fixed opponent, in place of the league"
    )
    parser.add_argument("--init", metavar="SPEC", help="start from this network's weights")
    parser.add_argument(
        "--env", choices=("batch", "aec"), help="aec goes through PettingZoo, slowly"
    )
    parser.add_argument("--device", help="for SB3: cpu (the default), cuda or auto")
    parser.add_trust_flag()
    parser.add_rule_flags(nargs="+", help="2 to 6 (2); several share out the games")
    tuning = parser.add_argument_group("tuning")
    for each in TUNABLES:
        meaning = f"{each.metadata['help']} ({each.default})"
        tuning.add_argument(flag(each.name), type=each.type, metavar="N", help=meaning)
    return parser


def _settings(options: argparse.Namespace) -> Settings:
    from ripple_env import Rules

    rules = given(options, list(RULE_FLAGS))
    minutes = (
        DEFAULT_MINUTES if options.minutes is None and options.steps is None else options.minutes
    )
    settings = Settings(rules, minutes=minutes, steps=options.steps, **given(options, _PLAIN))
    every_rule, *_ = (asdict(Rules(players, **rules)) for players in settings.players)
    return replace(settings, rules={name: every_rule[name] for name in RULE_FLAGS})


def _resumed_settings(options: argparse.Namespace, old: Settings, done: dict[str, Any]) -> Settings:
    if options.overwrite or (options.out and options.out.resolve() != options.resume.resolve()):
        raise ValueError(
            "--resume carries on in its own folder, so it takes no --out or --overwrite"
        )
    asked, had = _settings(options), asdict(old) | old.rules
    for name in given(options, [*_PLAIN, *RULE_FLAGS]):
        value = (asdict(asked) | asked.rules)[name]
        if name not in _FREE_ON_RESUME and value != had[name]:
            raise ValueError(f"cannot resume with {flag(name)} {value}: the run has {had[name]}")
    settings = replace(old, **given(options, _FREE_ON_RESUME))
    if options.minutes is not None:
        return replace(settings, minutes=done.get("seconds", 0) / 60 + options.minutes, steps=None)
    if options.steps is not None and options.steps <= done.get("steps", 0):
        raise ValueError(
            f"the run has made {done['steps']} steps: --steps is the total, so give more"
        )
    return (
        settings if options.steps is None else replace(settings, minutes=None, steps=options.steps)
    )


def _train(options: argparse.Namespace, command: str) -> int:
    from ..training import folder as files

    folder = options.resume or options.out or Path("runs", time.strftime("%Y%m%d-%H%M%S"))
    if options.resume:
        settings, commands = files.read_run(folder)
        with files.locked(folder):
            checkpoint = files.read_checkpoint(folder)
            settings = _resumed_settings(options, settings, checkpoint.meta if checkpoint else {})
            from ..training.run import Run

            training = Run(folder, settings, [*commands, command], checkpoint, options.trust)
            if training.progress >= 1:
                print(
                    "This run has finished. Give --minutes or a higher --steps to train it further."
                )
                return 0
            files.clear(folder, drafts_only=True)
            return _carry_out(training)

    settings = _settings(options)
    files.check_free(folder, options.overwrite)
    from ..training.run import Run

    training = Run(folder, settings, [command], trust=options.trust)
    folder.mkdir(parents=True, exist_ok=True)
    with files.locked(folder):
        files.check_free(folder, options.overwrite)  # another run may have come and gone meanwhile
        files.clear(folder)
        return _carry_out(training)


def _carry_out(training: "Run") -> int:
    from ripple_env.core.seeds import derive_seed
    from ripple_env.core.text import printable

    from ..arena.terminal import with_interval
    from ..arena.tournament import evaluate
    from ..training.learner import table_rules

    def note() -> str:
        margins = training.evaluations[-1]["margins"] if training.evaluations else {}
        against = "".join(f", {name} {margin:+.1f}" for name, (margin, *_) in margins.items())
        return f"{training.learner.steps:,} steps{against}"

    with progress_bar("training") as update:
        finished = training.train(lambda _: update(training.progress, note()))
    folder, steps = printable(shlex.quote(str(training.folder))), training.learner.steps
    print(f"Saved in {folder}: {steps:,} steps in {training.seconds:.0f} s.")
    if not finished:
        print(f"Interrupted. Carry on with --resume {folder}")
        return INTERRUPTED

    seconds = training.learner.watch.seconds
    print(
        "Time:",
        ", ".join(f"{part} {spent / seconds.total():.0%}" for part, spent in seconds.most_common()),
    )
    seed = derive_seed(training.settings.seed, "final evaluation")
    for rules in dict.fromkeys(table_rules(training.settings)):
        results = evaluate(
            training.folder, "greedy", games=FINAL_ROUNDS, rules=rules, rounds=1, seed=seed
        )
        for each in results.pairings:
            print(
                f"Against greedy ({rules.players} players, {each.rounds:,} fresh rounds): margin "
                f"{with_interval(each.margin, each.margin_ci, '+.1f')} points a round, "
                f"win rate {with_interval(each.win_rate, each.win_rate_ci, '.1%')}"
            )
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    return run(
        _parser(), words, lambda options: _train(options, shlex.join(["ripple-train", *words]))
    )
