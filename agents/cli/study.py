"""Benchmark learning algorithms: train each on some tasks from several seeds, and report."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .common import (
    FAILED,
    BadFlag,
    Parser,
    complain,
    given,
    path,
    progress_bar,
    run,
    say,
    with_results,
)

if TYPE_CHECKING:
    from ..study.findings import Run
    from ..study.results import Study


def _parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "algorithms",
        nargs="*",
        metavar="ALGORITHM",
        help="file.py:learn, module:learn, maskable-ppo or ripple-ppo; for the single-seat tasks "
        "also ppo and dqn, and for self-play td and alphazero",
    )
    parser.add_argument(
        "--out",
        type=path,
        required=True,
        metavar="DIR",
        help="saves each finished run, to resume from, and gets the report",
    )
    parser.add_argument(
        "--tasks",
        nargs="+",
        metavar="TASK",
        help="round raw win six same (these five); or duel table zero, or self-play for all three",
    )
    parser.add_argument("--seeds", type=int, help="runs of each algorithm on each task (5)")
    parser.add_argument("--first-seed", type=int, metavar="S", help="the first of the seeds (0)")
    parser.add_argument("--steps", type=int, help="each run's budget (1000000)")
    parser.add_resume_flag()
    parser.add_argument(
        "--changed",
        choices=("redo", "keep"),
        help="after a change to your algorithm: make its saved runs again, or reuse them",
    )
    parser.add_argument(
        "--merge",
        nargs="+",
        type=path,
        metavar="DIR",
        help="train nothing, but join these studies' runs in --out, and report on them all",
    )
    parser.add_worker_flags()
    return parser


def _name(each: "Run") -> str:
    return f"{each.algorithm} on {each.task}, seed {each.seed}"


def _command(options: argparse.Namespace) -> int:
    if options.merge is None:
        if not options.algorithms:
            raise BadFlag("name an ALGORITHM to study, or folders to --merge")
        return _study(options)
    others = given(options).keys() - {"algorithms", "merge", "out", "resume", "changed"}
    if options.algorithms or others or options.changed == "redo":
        raise BadFlag("--merge trains nothing, so it takes only folders, --out and --changed keep")
    from ..study.merge import merge_studies

    return _report(
        options, *with_results(lambda: merge_studies(options.merge, options.out, options.changed))
    )


def _study(options: argparse.Namespace) -> int:
    from ripple_env.core.text import escape_unprintable

    from ..study.study import run_study
    from ..study.task import STANDARD_STEPS

    failed: list[Run] = []
    keywords = given(options)
    del keywords["algorithms"]
    with progress_bar("studying", lines=None) as update:

        def progress(done: int, total: int, ended: "Run | None") -> None:
            note = f"{done} of {total} runs"
            if ended is not None and ended.error is not None:
                is_new = all(each.details != ended.details for each in failed)
                complain(f"{_name(ended)} failed: {ended.error}", ended.details if is_new else None)
                failed.append(ended)
            elif ended is not None:
                note += escape_unprintable(f"; {_name(ended)} ends at {ended.margin:+.1f} points")
                if ended.is_short(options.steps or STANDARD_STEPS):
                    note += f", after only {ended.curve[-1]['steps']:,} steps"
            update(done / total, note)

        study, trouble = with_results(
            lambda: run_study(*options.algorithms, progress=progress, **keywords)
        )
    return _report(options, study, trouble) or FAILED * bool(failed)


def _report(options: argparse.Namespace, study: "Study", trouble: Exception | None) -> int:
    from ripple_env.core.text import escape_unprintable

    from ..study.report import REPORT_FILE

    say(study)
    if trouble is not None:
        complain(trouble)
    elif study.runs:
        say(f"\nThe report is {escape_unprintable(str(options.out / REPORT_FILE))}")
    return FAILED if trouble else 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_parser(), arguments, _command)
