"""Train an agent with PPO, in a league of itself, its past selves and scripted policies."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

from ..training.settings import (
    DECLARED,
    HYPERPARAMETER,
    MODEL,
    RUN,
    describe_default,
    flag,
    names_in,
)
from .common import Parser, given, progress_bar, run, say

if TYPE_CHECKING:
    from ..training.run import TrainingRun

FINAL_ROUNDS = 4000
# A fixed opponent may be slow, so a short run ends with few rounds against it.
_STEPS_PER_FINAL_ROUND, _FEWEST_FINAL_ROUNDS = 500, 60


def _parser() -> Parser:
    parser = Parser(description=__doc__)
    for group in (RUN, MODEL, HYPERPARAMETER):
        section = parser.add_argument_group(group)
        for name in names_in(group):
            if DECLARED[name].metadata["argparse"] is not None:
                section.add_argument(flag(name), **_flag_keywords(name))
    parser.add_rule_flags(players=False)
    return parser


def _flag_keywords(name: str) -> dict[str, Any]:
    """Describe a setting to argparse. A flag that is not given is None."""
    declared = DECLARED[name]
    meaning, default = declared.metadata["meaning"], describe_default(name)
    text = f"{meaning} ({default})" if default else meaning
    keywords: dict[str, Any] = {"help": text.replace("%", "%%"), "default": None}
    if declared.type is not bool:
        keywords["type"] = (*get_args(declared.type), declared.type)[0]  # `int` of `int | None`
    return {**keywords, **declared.metadata["argparse"]}


def _train(options: argparse.Namespace, command: str) -> int:
    from ripple_env.core.text import escape_unprintable

    from ..training.train import train

    begun: list[TrainingRun] = []
    with progress_bar("training") as update:

        def progress(training: "TrainingRun") -> None:
            if not begun:
                begun.append(training)
                _introduce(training)
                return
            margins = training.evaluations[-1]["margins"] if training.evaluations else {}
            against = "".join(f", {name} {margins[name][0]:+.1f}" for name in margins)
            update(training.progress, escape_unprintable(f"{training.steps:,} steps{against}"))

        try:
            training = train(progress=progress, command=command, **given(options))
        except KeyboardInterrupt:
            if begun:
                say(f"Interrupted. {_saved(begun[0])} Go on with --resume {_name(begun[0])}")
            raise
    if begun and training.steps > training.resumed_steps:
        say(_saved(training))
        shares = training.model.group.watch.shares()
        say(f"Time: {', '.join(f'{part} {shares[part]:.0%}' for part in shares)}")
        _report_strength(training)
    return 0


def _name(training: "TrainingRun") -> str:
    from ripple_env.core.text import escape_unprintable

    return escape_unprintable(shlex.quote(str(training.folder)))


def _saved(training: "TrainingRun") -> str:
    return f"Saved in {_name(training)}: {training.steps:,} steps in {training.seconds:.0f} s."


def _introduce(training: "TrainingRun") -> None:
    from ripple_env.core.text import escape_unprintable

    if training.progress >= 1:
        say(
            f"This run has finished, with {training.steps:,} steps. To train it further, give "
            f"--resume {_name(training)} with --minutes or a higher --steps."
        )
        return
    if training.resumed_steps:
        say(f"Resuming from the {training.steps:,} steps that are saved in {_name(training)}.")
    if (code := training.model.policy.architecture.code) is not None and code.files:
        say(escape_unprintable(f"Its policy files hold {', '.join(sorted(code.files))}."))


def _report_strength(training: "TrainingRun") -> None:
    from ripple_env.core.seeds import derive_seed
    from ripple_env.core.text import escape_unprintable

    from ..arena.match import corrected_margin, quick_pairing
    from ..reports.tables import with_interval
    from ..training.ppo import WARM_UP_STEPS

    model, evaluator, best = training.model, training._evaluator, training.policy
    affordable = min(FINAL_ROUNDS, training.steps // _STEPS_PER_FINAL_ROUND + _FEWEST_FINAL_ROUNDS)
    seed = derive_seed(model.settings.seed, "final evaluation")
    for rules in evaluator.tables:
        for name in dict.fromkeys(["greedy", model.settings.opponent or "greedy"]):
            rounds = FINAL_ROUNDS if name == "greedy" else affordable
            final = quick_pairing(best, evaluator.rivals[name], rules, rounds, seed)
            say(
                f"Against {escape_unprintable(name)} ({rules.players} players, {final.rounds:,} "
                "fresh "
                f"rounds): margin {with_interval(final.margin, final.margin_ci, '+.1f')} points a "
                f"round, win rate {with_interval(final.win_rate, final.win_rate_ci, '.1%')}"
            )
    if model.gradient_steps < WARM_UP_STEPS:
        say(
            f"It has learned little, in only {model.gradient_steps} gradient steps: the learning "
            f"rate needs {WARM_UP_STEPS} to warm up. Train for longer."
        )
    for rules in evaluator.tables:
        rounds = min(FINAL_ROUNDS, 4 * affordable)
        margin, *ends = corrected_margin(
            quick_pairing(best, model.settings.champion, rules, rounds, seed)
        )
        say(
            f"Against the champion ({rules.players} players, corrected for luck): margin "
            f"{with_interval(margin, ends, '+.1f')}, so it is {abs(margin):.1f} points a round "
            f"{'behind' if margin < 0 else 'ahead'}."
        )


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    return run(
        _parser(), words, lambda options: _train(options, shlex.join(["ripple-train", *words]))
    )


if __name__ == "__main__":
    sys.exit(main())
