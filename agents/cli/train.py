"""Train an agent with MaskablePPO, in a league of itself, its past selves and scripted policies."""

import argparse
import itertools
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..jobs import stopping
from ..training.settings import LOCAL, MOST_AUTOMATIC_WORKERS, TUNABLES, Settings, flag
from .common import FAILED, RULE_FLAGS, BadFlag, Parser, given, path, progress_bar, run, say

if TYPE_CHECKING:
    from ..training.group import ProcessGroup
    from ..training.run import Run

DEFAULT_MINUTES = 2.0
FINAL_ROUNDS = 4000
_STEPS_PER_FINAL_ROUND, _FEWEST_FINAL_ROUNDS = (
    500,
    60,
)  # against a fixed opponent, which may be slow
MOST_WORKERS = 256
_LONGEST_RENDEZVOUS = 86_400
_PLAIN = (
    "players",
    "seed",
    "opponent",
    "init",
    "network",
    "encoding",
    "env",
    "device",
    *(each.name for each in TUNABLES),
)


def _workers(text: str) -> int | str:
    if text != "auto" and not (text.isdecimal() and 1 <= int(text) <= MOST_WORKERS):
        raise argparse.ArgumentTypeError(f"give 1 to {MOST_WORKERS}, or auto, not {text!r}")
    return text if text == "auto" else int(text)


def _parser() -> Parser:
    parser = Parser(description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--minutes", type=float, help="how long to train (2); with --resume, how much longer"
    )
    length.add_argument(
        "--steps", type=int, help="or the learner's steps in all, which repeats exactly"
    )
    parser.add_argument(
        "--out",
        type=path,
        metavar="DIR",
        help="the run's folder (runs/DATE-TIME); repeat the command to carry on",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the run that is in --out")
    parser.add_argument("--resume", type=path, metavar="DIR", help="carry on with this run")
    parser.add_argument("--seed", type=int, help="(0)")
    parser.add_argument(
        "--opponent", metavar="SPEC", help="a fixed opponent, in place of the league"
    )
    parser.add_argument(
        "--network", metavar="SPEC", help="train your own torch module: file.py:Net or module:Net"
    )
    parser.add_argument(
        "--encoding", help="which of our networks to train: features (the default), or onehot"
    )
    parser.add_argument("--init", metavar="SPEC", help="start from this network's weights")
    parser.add_argument(
        "--env", choices=("batch", "aec"), help="aec goes through PettingZoo, slowly"
    )
    parser.add_argument("--device", help="for torch: cpu (the default), cuda, mps or auto")
    parser.add_argument(
        "--workers",
        type=_workers,
        metavar="N",
        help=f"processes on this machine (1), or auto: one a core, up to {MOST_AUTOMATIC_WORKERS}",
    )
    parser.add_argument(
        "--meeting-timeout",
        "--rendezvous-timeout",
        type=float,
        default=60,
        metavar="SECONDS",
        help="how long to wait for the other workers at the start (60)",
    )
    parser.add_trust_flag()
    parser.add_rule_flags(nargs="+", help="2 to 6 (2); several share out the games")
    tuning = parser.add_argument_group("tuning")
    for each in TUNABLES:
        meaning = f"{each.metadata['help']} ({each.default})"
        tuning.add_argument(flag(each.name), type=each.type, metavar="N", help=meaning)
    return parser


def _settings(options: argparse.Namespace) -> Settings:
    rules = given(options, list(RULE_FLAGS))
    minutes = (
        DEFAULT_MINUTES if options.minutes is None and options.steps is None else options.minutes
    )
    settings = Settings(rules, minutes=minutes, steps=options.steps, **given(options, _PLAIN))
    return settings.with_every_rule()


def _resumed_settings(
    options: argparse.Namespace, old: Settings, done: dict[str, Any], repeated: bool
) -> Settings:
    """For `--resume`. A restart that has `repeated` the last command adds no more minutes."""
    if options.overwrite or (options.out and options.out.resolve() != options.resume.resolve()):
        raise BadFlag("--resume carries on in its own folder, so it takes no --out or --overwrite")
    asked, had = _settings(options).by_flag(), old.by_flag()
    for name in had.keys() & map(flag, given(options, [*_PLAIN, *RULE_FLAGS])):
        if asked[name] != had[name]:
            raise BadFlag(f"cannot resume with {name} {asked[name]}: the run has {had[name]}")
    settings = replace(old, **given(options, LOCAL))
    if options.minutes is not None and not repeated:
        return replace(settings, minutes=done.get("seconds", 0) / 60 + options.minutes, steps=None)
    if options.steps in (None, old.steps):
        return settings
    if options.steps <= done.get("steps", 0):
        raise BadFlag(f"the run has made {done['steps']} steps: --steps is the total, so give more")
    return replace(settings, minutes=None, steps=options.steps)


def _repeats_a_run(options: argparse.Namespace, restarted: bool) -> bool:
    """Is this the command of the run in --out? Another run there is refused, or overwritten."""
    from ..training import folder as files

    if not (options.out and files.holds_run(options.out)) or (options.overwrite and not restarted):
        return False
    asked, had = _settings(options).by_flag(), files.read_run(options.out)[0].by_flag()
    if options.init and options.width is None:
        del asked["--width"]  # it comes from that network
    if options.encoding is None:
        asked["--encoding"] = had["--encoding"] if options.init or options.network else "features"
    if other := next((name for name in asked if asked[name] != had[name]), None):
        advice = "use --resume, --overwrite or another --out"
        if options.overwrite:
            advice = "this is a restart, which never overwrites, so start the job afresh"
        raise BadFlag(
            f"{options.out} already exists, and its run has {other} {had[other]} where this "
            f"command has {asked[other]}: {advice}"
        )
    return True


def _train(options: argparse.Namespace, words: Sequence[str]) -> int:
    from ripple_env import __version__

    from ..jobs.processes import worker_command
    from ..training import folder as files
    from ..training import launch

    asked, workers = _settings(options), options.workers
    if not 0 < options.meeting_timeout <= _LONGEST_RENDEZVOUS:
        raise BadFlag(f"--meeting-timeout must be above 0, and at most {_LONGEST_RENDEZVOUS}")
    if options.network and options.width is not None:
        raise BadFlag(f"--width is for our own networks: {options.network} decides its own size")
    if not options.resume and set(asked.players[: asked.games]) != set(asked.players):
        raise BadFlag(f"{asked.games} games are too few for these --players: raise --games")
    if launch.is_helper() or launch.launched_workers() is not None:
        workers = None if workers == "auto" else workers
    else:  # refuse what can be refused before torch is imported and helpers are started
        settings = files.read_run(options.resume)[0] if options.resume else asked
        if not options.resume:
            _repeats_a_run(options, launch.is_restart())
        if workers == "auto":
            workers = min(launch.usable_cores(), MOST_AUTOMATIC_WORKERS, settings.games)
        settings.check_workers(workers or 1)

    from ..training.rendezvous import check_agreement, rendezvous

    with rendezvous(
        workers, worker_command(__spec__.name, *words), options.meeting_timeout
    ) as group:
        shared = {"--resume": bool(options.resume), "Ripple's version": __version__}
        check_agreement(group, asked.by_flag() | shared)
        restarted = any(group.all_gather(launch.is_restart()))  # only the node that failed may know
        if group.leads:
            return _lead(options, shlex.join(["ripple-train", *words]), group, restarted)
        return _follow(options, group)


def _follow(options: argparse.Namespace, group: "ProcessGroup") -> int:
    from ..jobs.job import WorkersLost
    from ..training.broadcast import receive_run
    from ..training.launch import is_helper
    from ..training.rollout import Diverged

    try:
        training = receive_run(group, given(options, LOCAL), options.trust, options.network)
        if training.progress < 1:
            training.train(lambda _: None)
    except (WorkersLost, Diverged):
        if is_helper():  # its leader says so, in the same terminal
            return FAILED
        raise
    return 0


def _lead(options: argparse.Namespace, command: str, group: "ProcessGroup", restarted: bool) -> int:
    from ..jobs.kept import locked
    from ..training import folder as files
    from ..training.broadcast import send_run
    from ..training.run import Run

    if options.resume or _repeats_a_run(options, restarted):
        return _carry_on(options, command, group, restarted)
    settings = _settings(options)
    training = Run(options.out or Path(), settings, [command], trust=options.trust, group=group)
    if options.width not in (None, training.settings.width):
        raise BadFlag(
            f"--width {options.width} does not fit --init {options.init}, "
            f"whose width is {training.settings.width}"
        )
    send_run(training)
    folder = training.folder = options.out or files.dated_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if (overwrite := files.holds_run(folder)) and (restarted or not options.overwrite):
            raise BadFlag(f"{folder} already exists: another run has just been there")
        files.tidy(folder)
        return _carry_out(training, overwrite)


def _carry_on(
    options: argparse.Namespace, command: str, group: "ProcessGroup", restarted: bool
) -> int:
    from ripple_env.core.text import printable

    from ..jobs.kept import locked
    from ..training import folder as files
    from ..training.broadcast import send_run
    from ..training.run import Run

    folder = options.resume or options.out
    files.read_run(folder)
    with locked(folder):
        files.tidy(folder)
        settings, commands = files.read_run(folder)
        checkpoint = files.read_checkpoint(folder)
        if options.resume:
            done, repeated = checkpoint.meta if checkpoint else {}, commands[-1:] == [command]
            settings = _resumed_settings(options, settings, done, restarted and repeated)
        else:
            settings = replace(
                settings, **{name: getattr(_settings(options), name) for name in LOCAL}
            )
        training = Run(
            folder,
            settings,
            [*commands, command],
            checkpoint,
            options.trust,
            group,
            options.network,
        )
        send_run(training)
        name, steps = printable(shlex.quote(str(folder))), training.learner.num_timesteps
        if training.progress >= 1:
            say(
                f"This run has finished, with {steps:,} steps. To train it further, give "
                f"--resume {name} with --minutes or a higher --steps."
            )
            return 0
        say(f"Carrying on from the {steps:,} steps that are kept in {name}.")
        return _carry_out(training)


def _carry_out(training: "Run", overwrite: bool = False) -> int:
    from ripple_env.core.seeds import derive_seed
    from ripple_env.core.text import printable

    from ..arena.quick import quick_pairing
    from ..policies.loading import load
    from ..tables import with_interval
    from ..training.learner import table_rules

    def note() -> str:
        margins = training.evaluations[-1]["margins"] if training.evaluations else {}
        against = "".join(
            f", {printable(name)} {margin:+.1f}" for name, (margin, *_) in margins.items()
        )
        return f"{training.learner.num_timesteps:,} steps{against}"

    with progress_bar("training") as update:
        finished = training.train(lambda _: update(training.progress, note()), overwrite)
    folder, steps = printable(shlex.quote(str(training.folder))), training.learner.num_timesteps
    say(f"Saved in {folder}: {steps:,} steps in {training.seconds:.0f} s.")
    if not finished:
        workers = f" --workers {training.group.size}" * (training.group.size > 1)
        say(f"Interrupted. Carry on with --resume {folder}{workers}")
        return stopping.exit_status()

    shares = (f"{part} {share:.0%}" for part, share in training.learner.watch.shares().items())
    say(f"Time: {', '.join(shares)}")
    seed = derive_seed(training.settings.seed, "final evaluation")
    opponents = dict.fromkeys(["greedy", training.settings.opponent or "greedy"])
    best = load(training.folder, trust=True)  # it runs no code that training has not run
    for rules, name in itertools.product(dict.fromkeys(table_rules(training.settings)), opponents):
        rounds = (
            FINAL_ROUNDS
            if name == "greedy"
            else min(FINAL_ROUNDS, steps // _STEPS_PER_FINAL_ROUND + _FEWEST_FINAL_ROUNDS)
        )
        final = quick_pairing(best, training.rivals[name], replace(rules, rounds=1), rounds, seed)
        say(
            f"Against {printable(name)} ({rules.players} players, {final.rounds:,} fresh rounds): "
            f"margin {with_interval(final.margin, final.margin_ci, '+.1f')} points a round, "
            f"win rate {with_interval(final.win_rate, final.win_rate_ci, '.1%')}"
        )
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    return run(_parser(), words, lambda options: _train(options, words))


if __name__ == "__main__":
    sys.exit(main())
