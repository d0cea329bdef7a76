"""Play policies against each other, with rotated seats, and report results with 95% intervals."""

import argparse
from collections.abc import Sequence

from .common import FAILED, call_for_results, print_error, print_line, progress_bar, run_command
from .parser import Parser, given_options


def _parser() -> Parser:
    parser = Parser(__doc__, "ripple_agents.arena.tournament:evaluate")
    parser.add_positional("policies", nargs="*", metavar="SPEC")
    parser.add_option("against", nargs="+", action="extend", metavar="SPEC")
    parser.add_option("baseline", metavar="SPEC")
    parser.add_option("games")
    parser.add_option("seed")
    parser.add_option("mixed")
    parser.add_option("suite", metavar="NAME")
    parser.add_option("positions", metavar="N")
    parser.add_option("luck")
    parser.add_option("analyse")
    parser.add_option("analyst", metavar="VERSION")
    parser.add_option("move_timeout", metavar="SECONDS")
    parser.add_option("trust")
    parser.add_option("resume")
    parser.add_option("changed", choices=["keep"])
    parser.add_worker_options()
    output = parser.add_argument_group("output")
    parser.add_option("out", output, metavar="DIR")
    for name in ("json", "csv", "html"):
        parser.add_option(name, output, metavar="FILE")
    parser.add_option("replays", output, metavar="DIR")
    parser.add_rule_options()
    return parser


def _evaluate(options: argparse.Namespace) -> int:
    """Run the tournament with a progress bar, and print its results and any failures."""
    from ..arena.results import PolicyFailure
    from ..arena.tournament import evaluate
    from ..policies.loading import version_of

    keywords = given_options(options)
    policies = keywords.pop("policies")
    if options.mixed:
        keywords.setdefault("players", max(2, len(policies)))
    specs = [*policies, *(options.against or []), *filter(None, [options.baseline])]
    if not options.scheduler and not all(map(version_of, specs)):
        keywords.setdefault("workers", 1)  # a child process, so that a crash can be reported
    unit = "positions" if (options.suite or "").startswith("positions") else "games"
    with progress_bar("playing") as update:

        def progress(done: int, total: int) -> None:
            update(done / total, f"{done:,} of {total:,} {unit}")

        results, error = call_for_results(
            lambda: evaluate(*policies, progress=progress, **keywords)
        )
    print_line(results)
    for failure in results.failures:
        print_error(failure, failure.details)
    if error is not None and not isinstance(error, PolicyFailure):
        print_error(error)
    return 0 if error is None else FAILED


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(_parser(), arguments, _evaluate)
