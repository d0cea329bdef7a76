"""Benchmark learning algorithms: train each on some tasks from several seeds, and report."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .common import (
    FAILED,
    UsageError,
    call_for_results,
    print_error,
    print_line,
    progress_bar,
    run_command,
)
from .parser import Parser, given_options, path

if TYPE_CHECKING:
    from ..study.findings import Run
    from ..study.results import Study


def _parser() -> Parser:
    parser = Parser(__doc__, "ripple_agents.study.study:run_study")
    parser.add_positional("algorithms", nargs="*", metavar="ALGORITHM")
    parser.add_option("out", required=True, metavar="DIR")
    parser.add_option("tasks", nargs="+", metavar="TASK")
    parser.add_option("seeds")
    parser.add_option("first_seed", metavar="S")
    parser.add_option("steps")
    parser.add_option("resume")
    parser.add_option("changed", choices=("redo", "keep"))
    parser.add_argument(
        "--merge",
        nargs="+",
        type=path,
        metavar="DIR",
        help="train nothing, but copy these studies' runs into --out, and report on them all",
    )
    parser.add_worker_options()
    return parser


def _describe_run(run: "Run") -> str:
    return f"{run.algorithm} on {run.task}, seed {run.seed}"


def _study_or_merge(options: argparse.Namespace) -> int:
    """Run a study, or with `--merge`, join the runs of finished ones."""
    if options.merge is None:
        if not options.algorithms:
            raise UsageError("name an ALGORITHM to study, or folders to --merge")
        return _study(options)
    others = given_options(options).keys() - {"algorithms", "merge", "out", "resume", "changed"}
    if options.algorithms or others or options.changed == "redo":
        raise UsageError(
            "--merge trains nothing, so it takes only folders, --out and --changed keep"
        )
    from ..study.merge import merge_studies

    return _report(
        options,
        *call_for_results(lambda: merge_studies(options.merge, options.out, options.changed)),
    )


def _study(options: argparse.Namespace) -> int:
    """Run the study, and report each run as it ends."""
    from ripple_env.core.text import escape_unprintable

    from ..study.study import run_study
    from ..study.task import STANDARD_STEPS

    failed: list[Run] = []
    keywords = given_options(options)
    del keywords["algorithms"]
    with progress_bar("studying", lines=None) as update:

        def progress(done: int, total: int, ended: "Run | None") -> None:
            note = f"{done} of {total} runs"
            if ended is not None and ended.error is not None:
                is_new = all(earlier.details != ended.details for earlier in failed)
                print_error(
                    f"{_describe_run(ended)} failed: {ended.error}",
                    ended.details if is_new else None,
                )
                failed.append(ended)
            elif ended is not None:
                note += escape_unprintable(
                    f"; {_describe_run(ended)} ends at {ended.margin:+.1f} points"
                )
                if ended.is_short(options.steps or STANDARD_STEPS):
                    note += f", after only {ended.curve[-1]['steps']:,} steps"
            update(done / total, note)

        study, error = call_for_results(
            lambda: run_study(*options.algorithms, progress=progress, **keywords)
        )
    status = _report(options, study, error)
    return FAILED if failed else status


def _report(options: argparse.Namespace, study: "Study", error: Exception | None) -> int:
    """Print a study and where its report is, or the error that stopped it. Return the status."""
    from ripple_env.core.text import escape_unprintable

    from ..study.report import REPORT_FILE

    print_line(study)
    if error is not None:
        print_error(error)
    elif study.runs:
        print_line(f"\nThe report is {escape_unprintable(str(options.out / REPORT_FILE))}")
    return FAILED if error else 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(_parser(), arguments, _study_or_merge)
