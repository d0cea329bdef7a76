"""Play policies against each other, with rotated seats, and say how sure the figures are."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from .common import FAILED, INTERRUPTED, Parser, complain, given, given_rules, progress_bar, run

_PASSED_ON = (
    "games",
    "seed",
    "mixed",
    "suite",
    "luck",
    "scheduler",
    "move_timeout",
    "trust",
    "csv",
    "replays",
)


def _parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "specs",
        nargs="*",
        metavar="SPEC",
        help="random, greedy, heuristic, champion, search, a run folder, a policy file, "
        "module:attribute or file.py:attribute. One alone meets the built-in policies; "
        "with none, they meet each other",
    )
    parser.add_argument(
        "--games", type=int, help="whole games a pairing, over all rotations (1000)"
    )
    parser.add_argument("--seed", type=int, help="(0)")
    parser.add_argument("--mixed", action="store_true", help="seat all the policies at one table")
    parser.add_argument(
        "--suite", metavar="v0", help="fixed opponents, deals and rules, for papers"
    )
    parser.add_argument(
        "--no-luck", dest="luck", action="store_false", help="skip the luck correction"
    )
    parser.add_argument(
        "--move-timeout", type=float, metavar="SECONDS", help="for your own policies"
    )
    parser.add_trust_flag()
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workers", type=int, help="processes on this machine (1)")
    where.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler")
    output = parser.add_argument_group("output")
    output.add_argument("--json", type=Path, metavar="FILE", help="all the figures")
    output.add_argument("--csv", type=Path, metavar="FILE", help="a row a game")
    output.add_argument("--html", type=Path, metavar="FILE", help="a report on one page")
    output.add_argument(
        "--replays", type=Path, metavar="DIR", help="each pairing's first ten games"
    )
    parser.add_rule_flags()
    return parser


def _evaluate(options: argparse.Namespace) -> int:
    from ripple_env.core.files import check_writable

    from ..arena.report import write_report
    from ..arena.results import PolicyFailure
    from ..arena.tournament import evaluate
    from ..policies.loading import version_of

    outputs = list(given(options, ["json", "csv", "html"]).values())
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise ValueError("--json, --csv and --html need different files")
    for path in outputs:
        check_writable(path)
    keywords = given(options, [*_PASSED_ON, "workers"]) | given_rules(options)
    if options.mixed:
        keywords.setdefault("players", max(2, len(options.specs)))
    if not options.scheduler and not all(map(version_of, options.specs)):
        keywords.setdefault("workers", 1)  # a child process, so that a crash can be reported

    with progress_bar("playing") as update:
        try:
            results = evaluate(
                *options.specs,
                progress=lambda done, total: update(done / total, f"{done:,} of {total:,} games"),
                **keywords,
            )
        except PolicyFailure as failure:
            results = failure.results
    if options.json:
        results.save(options.json)
    if options.html:
        write_report(results, options.html)
    print(results)
    for each in results.failures:
        complain(each)
    return INTERRUPTED if results.interrupted else FAILED if results.failures else 0


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_parser(), arguments, _evaluate)
