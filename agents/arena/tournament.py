"""`evaluate`: a tournament from its arguments to its results."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from ripple_env import Rules
from ripple_env.core.checks import check_choice, check_int
from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import PathLike, expand_user
from ripple_env.core.rules import rules_from_kwargs, rules_or_default
from ripple_env.core.seeds import MAX_SEED
from ripple_env.policies.pool import Spec

from ..analysis import frozen
from ..analysis.analyst import analyst_version
from ..jobs import backends, stopping
from ..jobs.job import catch_interruptions
from ..policies.habit_player import CHAMPION
from ..policies.loading import NEWEST
from ..policies.versions import NEWEST_CHAMPION
from ..storage.folder import WORK_FOLDER, ResumableFolder
from ..storage.migrations import FIRST_CHAMPION
from ..storage.resuming import ResumeOptions
from . import habit_suite, position_suite
from .chunk import Chunk
from .entrants import Entrant, enter, identified, inputs_of, with_distinct_labels
from .match_record import MatchRecord
from .outputs import Outputs
from .results import Results
from .resume import (
    champions_of,
    check_tournament,
    note_versions,
    record_sources,
    tournament_prompt,
    with_saved_labels,
)
from .runner import MatchRunner, finish
from .schedule import SUITES, Schedule, library_versions
from .totals import Totals

DEFAULT_GAMES, MAX_GAMES = 1000, 100_000_000
REPLAYS_PER_MATCH = 10
_USUAL_SETUP = {"rules": asdict(Rules()), "analyst": FIRST_CHAMPION}


def evaluate(
    *policies: Spec,
    against: Spec | Sequence[Spec] | None = None,
    baseline: Spec | None = None,
    games: int | None = None,
    rules: Rules | None = None,
    seed: int | None = None,
    mixed: bool = False,
    suite: str | None = None,
    positions: int | None = None,
    luck: bool = True,
    analyse: bool = False,
    analyst: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    move_timeout: float | None = None,
    trust: bool = False,
    out: PathLike | None = None,
    resume: bool = False,
    changed: str | None = None,
    json: PathLike | None = None,
    csv: PathLike | None = None,
    html: PathLike | None = None,
    replays: PathLike | None = None,
    progress: Callable[[int, int], None] | None = None,
    **rule_options: object,
) -> Results:
    """Play a tournament, with rotated seats and an interval on every figure.

    If a policy fails, the other pairings finish and `PolicyFailure` is raised. After Ctrl-C the
    results say `interrupted`. If the workers are lost or an output cannot be written, the error
    has the finished pairings as its `results`.

    Args:
        policies: Specs, or policies, of which copies play. Every pair plays. A single policy plays
            the built-in ones, and with none given, those play each other.
        against: One or more opponents. Each policy plays each of these, and no other policy.
        baseline: A policy that plays the same opponents on the same deals. The results then have
            each policy's paired `gains` over it.
        games: Whole games a pairing, over all rotations; 1,000 by default. With a suite of
            opponents, it makes a quick run, which is not citable.
        rules: The rules, which `rule_options` can change.
        seed: Decides the deals; 0 by default.
        mixed: Seat all the policies at one table.
        suite: "v0" fixes the opponents, deals and rules, for papers. "positions-v0" asks for one
            move in each of 982 frozen positions, and plays no games. "opponents-v0" and the older
            "habits-v0" measure how well a policy adapts to its opponents.
        positions: Use only this many of the frozen positions, for a slow or costly policy.
        luck: Work out the margin corrected for luck too.
        analyse: Price every move: the points lost by kind of decision and of mistake, a margin
            corrected with the analyst's critic, and each policy's worst moves.
        analyst: A version of the champion, which implies `analyse`. By default it is the
            newest, or the one with which `out` began.
        workers: Play in this many processes. By default the games are played in this one.
        scheduler: Play on the Dask cluster at this address instead.
        move_timeout: The seconds that one call of a user's policy may take. It implies a worker.
        trust: Admit `.zip` and `.pkl` files, and runs of a user's network, which can run code.
        out: A folder that saves finished work as it goes, from which the same call can resume.
        resume: Reuse that work even if it depends on your own code. Without this, that is refused.
        changed: "keep" resumes even though a policy is seen to have changed.
        json: A file for the results.
        csv: A CSV file, which gets one row for each game.
        html: A file for a report on one page.
        replays: A folder for the first ten games of each pairing, and for the worst moves.
        progress: Is called with the games done and the games in all.
        rule_options: Any fields of `Rules`, such as `players=4`.
    """
    opponents = _opponents(policies, against, mixed)
    if suite is not None:
        check_choice("suite", suite, [*SUITES, frozen.NAME])
        has_gains = suite in habit_suite.OPPONENTS
        chosen = (against, baseline, rules, seed, mixed, luck, rule_options)
        if chosen != (None, None, None, None, False, True, {}) or not (has_gains or games is None):
            fixed = "opponents" if has_gains else "opponents, games"
            raise RippleValueError(
                f"suite {suite} fixes the {fixed}, seed, rules and luck correction, and takes no "
                "baseline of yours"
            )
        if not policies:
            raise RippleValueError(f"suite {suite} needs a policy to measure")
        opponents, rules, suite_games, seed = SUITES.get(suite, ((), None, None, None))
        games = suite_games if games is None else games
        baseline = CHAMPION if has_gains else None
    elif baseline is not None and (mixed or not policies or not opponents):
        raise RippleValueError(
            "a baseline compares policies against the same opponents: give at least one policy, "
            "and the opponents as --against"
        )
    if suite == frozen.NAME:
        if analyse or analyst or replays:
            raise RippleValueError(
                f"suite {suite} plays no games, so it has no analysis and no replays"
            )
        whole = len(frozen.frozen_positions().seeds)
        positions = check_int("positions", whole if positions is None else positions, 2, whole)
    elif positions is not None:
        raise RippleValueError(f"positions is only for the suite {frozen.NAME}")
    rules = rules_from_kwargs(asdict(rules_or_default(rules)) | rule_options)
    games = check_int("games", DEFAULT_GAMES if games is None else games, 1, MAX_GAMES)
    seed = check_int("seed", 0 if seed is None else seed, 0, MAX_SEED)
    if move_timeout is not None and not 0 < move_timeout < math.inf:
        raise RippleValueError(f"the move timeout must be a positive number, not {move_timeout}")
    if mixed and not 2 <= len(policies) <= rules.players:
        raise RippleValueError(
            f"a mixed table of {rules.players} takes 2 to {rules.players} policies"
        )
    in_process = (workers, scheduler, move_timeout) == (None, None, None)
    backend = backends.in_process() if in_process else backends.out_of_process(workers, scheduler)

    reuse, preloaded = ResumeOptions.of(out, resume, changed), set(sys.modules)
    folder = ResumableFolder(expand_user(out), "tournament") if out else None
    champion, usual_analyst = champions_of(folder)
    if analyse or analyst is not None:
        analyst = analyst_version(usual_analyst if analyst in (None, "champion") else analyst)
    given = [identified(spec, trust, champion) for spec in policies or NEWEST]
    others = [identified(spec, trust, champion) for spec in opponents]
    if against is None and suite is None:
        others = [other for other in others if other.version != given[0].version]
    if suite in habit_suite.OPPONENTS:
        others = [enter(opponent.policy) for opponent in habit_suite.OPPONENTS[suite]()]
    baseline_number = None
    if baseline is not None:
        given, baseline_number = _with_baseline(given, identified(baseline, trust, champion))
    given, others = ([entrant.isolated() for entrant in some] for some in (given, others))
    if not in_process:
        given = [entrant.for_workers(preloaded) for entrant in given]
        others = [entrant.for_workers(preloaded) for entrant in others]

    paths = [expand_user(path) if path else None for path in (json, csv, html, replays, out)]
    outputs = Outputs(*paths)
    progress = progress or (lambda done, total: None)
    # A cluster's workers may not see the folder.
    journals = outputs.out.resolve() / WORK_FOLDER if outputs.out and not scheduler else None
    if positions is not None:
        request = position_suite.Request(
            with_distinct_labels(given), positions, move_timeout, journals
        )
        return position_suite.carry_out(request, backend, outputs, progress, reuse)
    kept = REPLAYS_PER_MATCH if replays or out else 0
    template = Chunk((), (), rules, seed, range(games), luck, move_timeout, kept, analyst, journals)
    schedule = Schedule.of(given, others, template, mixed, suite, baseline_number)
    return carry_out(schedule, backend, outputs, progress, reuse)


def _opponents(
    policies: Sequence[Spec], against: Spec | Sequence[Spec] | None, mixed: bool
) -> Sequence[Spec]:
    if against is None:
        return tuple(NEWEST) if len(policies) == 1 else ()
    if mixed:
        raise RippleValueError(
            "a mixed table seats every policy together, so it takes no --against"
        )
    if isinstance(against, str | os.PathLike) or not isinstance(against, Sequence):
        return [against]
    if not against:
        raise RippleValueError("against needs at least one opponent")
    return against


def _with_baseline(policies: list[Entrant], baseline: Entrant) -> tuple[list[Entrant], int]:
    """Return the policies and the baseline's place among them. It is added if it is not there."""
    for number, policy in enumerate(policies):
        if policy.is_same_as(baseline):
            return policies, number
    return [*policies, baseline], len(policies)


def carry_out(
    schedule: Schedule,
    backend: contextlib.AbstractContextManager[backends.Backend],
    outputs: Outputs,
    progress: Callable[[int, int], None],
    reuse: ResumeOptions,
) -> Results:
    rules, games = schedule.template.rules, len(schedule.template.games)
    kept = ResumableFolder(outputs.out, "tournament") if outputs.out else None
    outputs.check(inputs_of(schedule.entrants))
    errors: list[Exception] = []
    with contextlib.ExitStack() as stack, contextlib.ExitStack() as playing:
        running = playing.enter_context(backend)
        if kept:
            stack.enter_context(kept.opened())
            schedule = replace(schedule, entrants=with_saved_labels(schedule.entrants, kept))
            setup = {key: value for key, value in schedule.setup().items() if key != "hashes"}
            kept.check_setup(setup, _USUAL_SETUP)
        records = []
        for number, match in enumerate(schedule.matches):
            totals, first = Totals(match, games, rules.players), next(schedule.chunks(number, 0))
            records.append(MatchRecord(f"match{number}", totals, first, kept, outputs.rows_folder))
            stack.callback(records[-1].close)
        outputs.check_replays(records, rules)
        if kept:
            prompt = tournament_prompt(schedule, records, kept, reuse)
            check_tournament(schedule, records, kept, running, reuse)
            versions = library_versions(schedule.entrants)
            note_versions(kept, versions)
            kept.begin(schedule.setup() | {"versions": versions, "champion": NEWEST_CHAMPION})
            kept.update_setup(**prompt)
            record_sources(schedule.entrants, kept)
        outputs.prepare()
        runner = MatchRunner(schedule, records, kept)
        with catch_interruptions(errors):
            runner.run(running, progress)
        with stopping.deferred():
            results = runner.results()
            errors += outputs.write(results, records[: schedule.asked_for], rules)
            playing.close()
    return finish(results, errors, kept)
