"""Train an agent with PPO, in a league of itself, its past selves and scripted policies."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

from ..training.settings import (
    FIELDS,
    HYPERPARAMETER,
    MODEL,
    RUN,
    describe_default,
    names_in_groups,
)
from .common import print_line, progress_bar, run_command
from .parser import Parser, as_flag, given_options

if TYPE_CHECKING:
    from ..training.run import TrainingRun


def _parser() -> Parser:
    parser = Parser(__doc__)
    for group in (RUN, MODEL, HYPERPARAMETER):
        section = parser.add_argument_group(group)
        for name in names_in_groups(group):
            if FIELDS[name].metadata["argparse"] is not None:
                section.add_argument(as_flag(name), **_flag_keywords(name))
    parser.add_rule_options(players=False)
    return parser


def _flag_keywords(name: str) -> dict[str, Any]:
    """Describe a setting to argparse. A flag that is not given is None."""
    declared = FIELDS[name]
    meaning, default = declared.metadata["meaning"], describe_default(name)
    text = f"{meaning} ({default})" if default else meaning
    keywords: dict[str, Any] = {"help": text.replace("%", "%%"), "default": None}
    if declared.type is not bool:
        keywords["type"] = (*get_args(declared.type), declared.type)[0]  # `int` of `int | None`
    return {**keywords, **declared.metadata["argparse"]}


def _train(options: argparse.Namespace, command: str) -> int:
    """Train with a progress bar, and then report the time and the strength of the result."""
    from ripple_env.core.text import escape_unprintable

    from ..training.train import train

    started: list[TrainingRun] = []
    with progress_bar("training") as update:

        def progress(training: "TrainingRun") -> None:
            if not started:
                started.append(training)
                _print_introduction(training)
                return
            margins = training.evaluations[-1]["margins"] if training.evaluations else {}
            against = "".join(f", {name} {margins[name][0]:+.1f}" for name in margins)
            update(training.progress, escape_unprintable(f"{training.steps:,} steps{against}"))

        try:
            training = train(progress=progress, command=command, **given_options(options))
        except KeyboardInterrupt:
            if started:
                print_line(
                    f"Interrupted. {_describe_saved(started[0])} Continue with --resume "
                    f"{_quoted_folder(started[0])}"
                )
            raise
    if started and training.steps > training.resumed_steps:
        print_line(_describe_saved(training))
        shares = training.model.group.stopwatch.shares()
        print_line(f"Time: {', '.join(f'{part} {shares[part]:.0%}' for part in shares)}")
        _report_strength(training)
    return 0


def _quoted_folder(training: "TrainingRun") -> str:
    from ripple_env.core.text import escape_unprintable

    return escape_unprintable(shlex.quote(str(training.folder)))


def _describe_saved(training: "TrainingRun") -> str:
    return (
        f"Saved in {_quoted_folder(training)}: {training.steps:,} steps in {training.seconds:.0f} "
        "s."
    )


def _print_introduction(training: "TrainingRun") -> None:
    """Say whether the run is resuming or has finished, and which code its files hold."""
    from ripple_env.core.text import escape_unprintable

    if training.progress >= 1:
        print_line(
            f"This run has finished, with {training.steps:,} steps. To train it further, give "
            f"--resume {_quoted_folder(training)} with --minutes or a higher --steps."
        )
        return
    if training.resumed_steps:
        print_line(
            f"Resuming from the {training.steps:,} steps that are saved in "
            f"{_quoted_folder(training)}."
        )
    code = training.model.policy.architecture.code
    if code is not None and code.files:
        print_line(escape_unprintable(f"Its policy files hold {', '.join(sorted(code.files))}."))


def _report_strength(training: "TrainingRun") -> None:
    """Print how the run's best policy does on new deals, and warn if the run was very short."""
    from ripple_env.core.text import escape_unprintable

    from ..reports.tables import with_interval
    from ..training.ppo import WARM_UP_STEPS

    evaluator, best = training._evaluator, training.policy
    for rules, name, pairing in evaluator.final_pairings(best):
        margin_text = with_interval(pairing.margin, pairing.margin_ci, "+.1f")
        win_rate = with_interval(pairing.win_rate, pairing.win_rate_ci, ".1%")
        print_line(
            f"Against {escape_unprintable(name)} ({rules.players} players, {pairing.rounds:,} "
            f"fresh rounds): margin {margin_text} points a round, win rate {win_rate}"
        )
    if training.model.gradient_steps < WARM_UP_STEPS:
        print_line(
            f"It has learned little, in only {training.model.gradient_steps} gradient steps: the "
            f"learning rate needs {WARM_UP_STEPS} to warm up. Train for longer."
        )
    for rules, (margin, *interval) in evaluator.final_champion_margins(best):
        print_line(
            f"Against the champion ({rules.players} players, corrected for luck): margin "
            f"{with_interval(margin, interval, '+.1f')}, so it is {abs(margin):.1f} points a round "
            f"{'behind' if margin < 0 else 'ahead'}."
        )


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    return run_command(
        _parser(), words, lambda options: _train(options, shlex.join(["ripple-train", *words]))
    )


if __name__ == "__main__":
    sys.exit(main())
