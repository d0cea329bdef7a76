"""Play policies against each other, with rotated seats, and say how sure the figures are."""

import argparse
from collections.abc import Sequence

from .common import (
    FAILED,
    Parser,
    complain,
    given,
    path,
    progress_bar,
    run,
    say,
    with_results,
)


def _parser() -> Parser:
    parser = Parser(description=__doc__)
    parser.add_argument(
        "specs",
        nargs="*",
        metavar="SPEC",
        help="random, greedy, heuristic, champion, search, a run folder, a policy file, "
        "module:attribute or file.py:attribute. A single policy plays the built-in ones; "
        "with none given, those play each other",
    )
    parser.add_argument(
        "--against",
        nargs="+",
        action="extend",
        metavar="SPEC",
        help="each policy plays these, and not the other policies",
    )
    parser.add_argument(
        "--baseline",
        metavar="SPEC",
        help="this plays the same opponents and deals too, for each policy's paired gain over it",
    )
    parser.add_argument(
        "--games",
        type=int,
        help="whole games a pairing, over all rotations (1000); with a suite of opponents, a quick "
        "run that is not citable",
    )
    parser.add_argument("--seed", type=int, help="(0)")
    parser.add_argument("--mixed", action="store_true", help="seat all the policies at one table")
    parser.add_argument(
        "--suite",
        metavar="NAME",
        help="for papers: v0 fixes the opponents, deals and rules; opponents-v0 and the older "
        "habits-v0 measure adapting to opponents; positions-v0 asks for one move in each of 982 "
        "positions",
    )
    parser.add_argument(
        "--positions", type=int, metavar="N", help="use only the first N of those positions"
    )
    parser.add_argument(
        "--no-luck", dest="luck", action="store_false", help="skip the luck correction"
    )
    parser.add_argument(
        "--analyse", action="store_true", help="price every move, and find where points are lost"
    )
    parser.add_analyst_flag()
    parser.add_argument(
        "--move-timeout", type=float, metavar="SECONDS", help="for your own policies"
    )
    parser.add_trust_flag()
    parser.add_resume_flag()
    parser.add_changed_flag()
    parser.add_worker_flags()
    output = parser.add_argument_group("output")
    output.add_argument(
        "--out", type=path, metavar="DIR", help="save finished work here, to resume from"
    )
    output.add_argument("--json", type=path, metavar="FILE", help="all the figures")
    output.add_argument("--csv", type=path, metavar="FILE", help="one row for each game")
    output.add_argument("--html", type=path, metavar="FILE", help="a report on one page")
    output.add_argument(
        "--replays",
        type=path,
        metavar="DIR",
        help="each pairing's first ten games, and worst moves",
    )
    parser.add_rule_flags()
    return parser


def _evaluate(options: argparse.Namespace) -> int:
    from ..arena.results import PolicyFailure
    from ..arena.tournament import evaluate
    from ..policies.loading import version_of

    keywords = given(options)
    del keywords["specs"]
    if options.mixed:
        keywords.setdefault("players", max(2, len(options.specs)))
    specs = [*options.specs, *(options.against or []), *filter(None, [options.baseline])]
    if not options.scheduler and not all(map(version_of, specs)):
        keywords.setdefault("workers", 1)  # a child process, so that a crash can be reported

    unit = "positions" if (options.suite or "").startswith("positions") else "games"
    with progress_bar("playing") as update:

        def progress(done: int, total: int) -> None:
            update(done / total, f"{done:,} of {total:,} {unit}")

        results, trouble = with_results(
            lambda: evaluate(*options.specs, progress=progress, **keywords)
        )
    say(results)
    for failure in results.failures:
        complain(failure, failure.details)
    if trouble is not None and not isinstance(trouble, PolicyFailure):
        complain(trouble)
    return 0 if trouble is None else FAILED


def main(arguments: Sequence[str] | None = None) -> int:
    return run(_parser(), arguments, _evaluate)
