"""Train an agent with MaskablePPO, in a league of itself, its past selves and scripted policies."""

import argparse
import itertools
import logging
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..jobs import stopping
from ..training.settings import LOCAL, MOST_AUTOMATIC_WORKERS
from .common import FAILED, BadFlag, given, progress_bar, run, say
from .train_flags import flags_parser, repeats_a_run, resumed_settings, settings_from

if TYPE_CHECKING:
    from ..training.group import ProcessGroup
    from ..training.run import Run
    from ..training.start import Named

FINAL_ROUNDS = 4000
# A fixed opponent may be slow, so a short run ends with few rounds against it.
_STEPS_PER_FINAL_ROUND, _FEWEST_FINAL_ROUNDS = 500, 60
_LONGEST_RENDEZVOUS = 86_400


def _train(options: argparse.Namespace, words: Sequence[str]) -> int:
    from ripple_env import __version__

    from ..jobs.processes import worker_command
    from ..training import folder as files
    from ..training import launch

    asked, workers = settings_from(options), options.workers
    if not 0 < options.rendezvous_timeout <= _LONGEST_RENDEZVOUS:
        raise BadFlag(f"--rendezvous-timeout must be above 0, and at most {_LONGEST_RENDEZVOUS}")
    if options.network and options.width is not None:
        raise BadFlag(f"--width is for our own networks: {options.network} decides its own size")
    if not options.resume and set(asked.players[: asked.games]) != set(asked.players):
        raise BadFlag(f"{asked.games} games are too few for these --players: raise --games")
    if launch.is_helper() or launch.launched_workers() is not None:
        workers = None if workers == "auto" else workers
    else:  # refuse what can be refused before torch is imported and helpers are started
        settings = asked
        if options.resume or repeats_a_run(options, launch.is_restart()):
            settings, _, before, _ = files.read_run(options.resume or options.out)
            workers = workers or (before if options.resume else None)
        if workers == "auto":
            workers = min(launch.usable_cores(), MOST_AUTOMATIC_WORKERS, settings.games)
        settings.check_workers(workers or 1)

    from ..training.rendezvous import check_agreement, rendezvous
    from ..user_code.files import copies_folder

    if options.network or options.trust:
        copies_folder()  # before the helpers start, so that they share it

    with rendezvous(
        workers, worker_command(__spec__.name, *words), options.rendezvous_timeout
    ) as group:
        shared = {"--resume": bool(options.resume), "Ripple's version": __version__}
        check_agreement(group, asked.by_flag() | shared)
        restarted = any(group.all_gather(launch.is_restart()))  # only the node that failed may know
        if group.leads:
            return _lead(options, shlex.join(["ripple-train", *words]), group, restarted)
        return _follow(options, group)


def _named(options: argparse.Namespace) -> "Named":
    from ..training.start import Named

    return Named(**given(options, Named._fields))


def _local_workers(group: "ProcessGroup") -> int:
    """How many a resumed run is to have. torchrun's may have been on several machines."""
    from ..training import launch

    return (
        group.size if launch.launched_workers() is None else min(group.size, launch.usable_cores())
    )


def _follow(options: argparse.Namespace, group: "ProcessGroup") -> int:
    from ..jobs.job import WorkersLost
    from ..training.broadcast import receive_run
    from ..training.launch import is_helper
    from ..training.rollout import Diverged

    if is_helper():  # its leader says so, in the same terminal
        logging.getLogger("ripple_env.compiling").disabled = True
    try:
        training = receive_run(group, given(options, LOCAL), _named(options))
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

    if options.resume or repeats_a_run(options, restarted):
        return _carry_on(options, command, group, restarted)
    recorded = files.Recorded(settings_from(options), [command], _local_workers(group), None)
    training = Run(options.out or Path(), recorded, _named(options), group=group)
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
        settings, commands, _, run_id = before = files.read_run(folder)
        if (checkpoint := files.read_checkpoint(folder)) is not None:
            files.check_belongs(folder, before, checkpoint)
        if options.resume:
            done, repeated = checkpoint.meta if checkpoint else {}, commands[-1:] == [command]
            settings = resumed_settings(options, settings, done, restarted and repeated)
        else:
            asked = vars(settings_from(options))
            settings = replace(settings, **{name: asked[name] for name in LOCAL})
        recorded = files.Recorded(settings, [*commands, command], _local_workers(group), run_id)
        training = Run(folder, recorded, _named(options), checkpoint, group)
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
    from ripple_env.core.text import printable

    def note() -> str:
        margins = training.evaluations[-1]["margins"] if training.evaluations else {}
        against = "".join(
            f", {printable(name)} {margin:+.1f}" for name, (margin, *_) in margins.items()
        )
        return f"{training.learner.num_timesteps:,} steps{against}"

    if (code := training.learner.architecture.code) is not None and code.files:
        say(printable(f"Its policy files hold {', '.join(sorted(code.files))}."))
    with progress_bar("training") as update:
        finished = training.train(lambda _: update(training.progress, note()), overwrite)
    folder, steps = printable(shlex.quote(str(training.folder))), training.learner.num_timesteps
    say(f"Saved in {folder}: {steps:,} steps in {training.seconds:.0f} s.")
    if not finished:
        say(f"Interrupted. The same command carries on, as does --resume {folder}")
        return stopping.exit_status()

    shares = (f"{part} {share:.0%}" for part, share in training.learner.watch.shares().items())
    say(f"Time: {', '.join(shares)}")
    _report_strength(training)
    return 0


def _report_strength(training: "Run") -> None:
    from ripple_env.core.seeds import derive_seed
    from ripple_env.core.text import printable

    from ..arena.quick import quick_pairing
    from ..policies.loading import load
    from ..tables import with_interval
    from ..training.learner import table_rules

    affordable = training.learner.num_timesteps // _STEPS_PER_FINAL_ROUND + _FEWEST_FINAL_ROUNDS
    seed = derive_seed(training.settings.seed, "final evaluation")
    opponents = dict.fromkeys(["greedy", training.settings.opponent or "greedy"])
    best = load(training.folder, trust=True)  # it runs no code that training has not run
    for rules, name in itertools.product(dict.fromkeys(table_rules(training.settings)), opponents):
        rounds = FINAL_ROUNDS if name == "greedy" else min(FINAL_ROUNDS, affordable)
        final = quick_pairing(best, training.rivals[name], replace(rules, rounds=1), rounds, seed)
        say(
            f"Against {printable(name)} ({rules.players} players, {final.rounds:,} fresh rounds): "
            f"margin {with_interval(final.margin, final.margin_ci, '+.1f')} points a round, "
            f"win rate {with_interval(final.win_rate, final.win_rate_ci, '.1%')}"
        )


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    return run(flags_parser(__doc__), words, lambda options: _train(options, words))


if __name__ == "__main__":
    sys.exit(main())
