"""`evaluate`: check a tournament's arguments, load its policies, and run it."""

import functools
import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict

from ripple_env import Rules
from ripple_env.core.checks import check_choice, check_int
from ripple_env.core.errors import RippleValueError
from ripple_env.core.files import PathLike, expand_user
from ripple_env.core.rules import rules_from_kwargs, rules_or_default
from ripple_env.core.seeds import MAX_SEED
from ripple_env.policies.pool import Spec

from ..analysis import frozen
from ..analysis.analyst import analyst_version
from ..jobs import backends
from ..policies.habit_player import CHAMPION
from ..policies.loading import NEWEST
from ..storage.folder import WORK_FOLDER, ResumableFolder
from ..storage.resuming import ResumeOptions
from . import suites
from .entrants import Entrant, load_entrant, with_distinct_labels
from .outputs import Outputs
from .positions import PositionsRunner
from .results import Results
from .resume import (
    folder_champions,
)
from .runner import Runner, TournamentRunner, run_evaluation
from .schedule import Chunk, Schedule

DEFAULT_GAMES, MAX_GAMES = 1000, 100_000_000
REPLAYS_PER_MATCH = 10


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
    """Play a tournament, with rotated seats and a 95% interval on every figure.

    If a policy fails, the other pairings finish and `PolicyFailure` is raised. After Ctrl-C the
    results say `interrupted`. If the workers are lost or an output cannot be written, the error has
    the finished pairings as its `results`.

    Example:

        results = evaluate("heuristic", against="greedy", games=1000, rounds=1)
        print(results.pairings[0].margin_ci)

    Args:
        policies: Each is a built-in name (random, greedy, heuristic, champion or search), a run
            folder, a policy file, module:attribute or file.py:attribute. In Python it can also be a
            policy object, of which copies play. Every pair plays. A single policy plays the
            built-in ones, and with none given, those play each other.
        against: One or more opponents. Each policy plays each of these, and no other policy.
        baseline: A policy that plays the same opponents on the same deals. The results then have
            each policy's paired gains over it.
        games: Whole games per pairing, over all rotations; 1,000 by default. With a suite of
            opponents, this makes a quick run, which is not citable.
        rules: The rules, which `rule_options` can change.
        seed: The seed of the deals; 0 by default.
        mixed: Seat all the policies at one table.
        suite: A fixed benchmark, for papers. "v0" fixes the opponents, deals and rules.
            "positions-v0" asks for one move in each of 982 frozen positions, and plays no games.
            "opponents-v0" and the older "habits-v0" measure how well a policy adapts to its
            opponents.
        positions: Use only this many of the frozen positions, for a slow or costly policy.
        luck: Also compute the margin corrected for luck.
        analyse: Evaluate every move, to give the points lost by kind of decision and of mistake, a
            margin corrected with the analyst's critic, and each policy's worst moves.
        analyst: The version of the champion that analyses, which implies `analyse`. By default it
            is the newest, or the one with which `out` began.
        workers: Play in this many worker processes. By default, the function plays in its own
            process, and the command uses one worker for any policy that is not built in.
        scheduler: Play on the Dask cluster at this address.
        move_timeout: The seconds that one call of your own policy may take. It implies a worker.
        trust: Allow .zip and .pkl files, and runs of a user's network, which can run code.
        out: A folder in which finished work is saved as it goes, so that it can resume.
        resume: Reuse the work in `out` even if it depends on your own code.
        changed: "keep" resumes even though a policy is seen to have changed.
        json: A file for all the results.
        csv: A file that gets one row for each game.
        html: A file for a report on one page.
        replays: A folder for the first ten games of each pairing, and for the worst moves.
        progress: A function that is called with the games done and the games in all.
        rule_options: Any fields of `Rules`, such as `players=4`.
    """
    opponents = _choose_opponents(policies, against, mixed)
    if suite is not None:
        fixed = [against, baseline, rules, seed]
        has_own_settings = any(value is not None for value in fixed) or mixed or not luck
        _check_suite(suite, policies, games, has_own_settings or bool(rule_options))
        opponents, rules, suite_games, seed = suites.SUITES.get(suite, ((), None, None, None))
        games = suite_games if games is None else games
        baseline = CHAMPION if suite in suites.OPPONENTS else None
    elif baseline is not None and (mixed or not policies or not opponents):
        raise RippleValueError(
            "a baseline compares policies against the same opponents: give at least one policy, "
            "and the opponents as `against=`"
        )
    positions = _check_positions(suite, positions, needs_games=bool(analyse or analyst or replays))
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
    resume_options = ResumeOptions.of(out, resume, changed)

    # A folder that is resumed decides which champion a bare name stands for.
    folder = ResumableFolder(expand_user(out), "tournament") if out else None
    champion, default_analyst = folder_champions(folder)
    if analyse or analyst is not None:
        analyst = analyst_version(default_analyst if analyst in (None, "champion") else analyst)

    preloaded = set(sys.modules)
    load = functools.partial(load_entrant, trust=trust, champion=champion, with_hashes=True)
    entrants = [load(spec) for spec in policies or NEWEST]
    rivals = [load(spec) for spec in opponents]
    if against is None and suite is None:  # a built-in policy does not play itself on the ladder
        rivals = [rival for rival in rivals if rival.version != entrants[0].version]
    if suite in suites.OPPONENTS:
        rivals = [load_entrant(opponent.policy) for opponent in suites.OPPONENTS[suite]()]
    baseline_index = None
    if baseline is not None:
        entrants, baseline_index = _with_baseline(entrants, load(baseline))
    entrants = [entrant.with_own_instances() for entrant in entrants]
    rivals = [rival.with_own_instances() for rival in rivals]
    if not in_process:
        entrants = [entrant.for_workers(preloaded) for entrant in entrants]
        rivals = [rival.for_workers(preloaded) for rival in rivals]

    paths = [expand_user(path) if path else None for path in (json, csv, html, replays, out)]
    outputs = Outputs(*paths)
    # A cluster's workers may not see the folder, so they save no decisions in it.
    journals = outputs.out.resolve() / WORK_FOLDER if outputs.out and not scheduler else None
    runner: Runner
    if positions is not None:
        entrants = with_distinct_labels(entrants)
        runner = PositionsRunner(entrants, outputs, positions, move_timeout, journals)
    else:
        template = Chunk(
            sides=(),
            lineup=(),
            rules=rules,
            seed=seed,
            games=range(games),
            luck=luck,
            move_timeout=move_timeout,
            replays=REPLAYS_PER_MATCH if replays or out else 0,
            analyst=analyst,
            journals=journals,
        )
        schedule = Schedule.of(entrants, rivals, template, mixed, suite, baseline_index)
        runner = TournamentRunner(schedule, outputs)
    return run_evaluation(runner, backend, progress or (lambda done, total: None), resume_options)


def _choose_opponents(
    policies: Sequence[Spec], against: Spec | Sequence[Spec] | None, mixed: bool
) -> Sequence[Spec]:
    """Return the specs of the opponents. With none, the policies play each other."""
    if against is None:
        return tuple(NEWEST) if len(policies) == 1 else ()
    if mixed:
        raise RippleValueError(
            "a mixed table seats every policy together, so it takes no `against=`"
        )
    if isinstance(against, str | os.PathLike) or not isinstance(against, Sequence):
        return [against]
    if not against:
        raise RippleValueError("against needs at least one opponent")
    return against


def _check_suite(
    suite: str, policies: Sequence[Spec], games: int | None, has_own_settings: bool
) -> None:
    """Check that a suite exists, has a policy to measure, and is given nothing that it fixes."""
    check_choice("suite", suite, [*suites.SUITES, frozen.NAME])
    allows_games = suite in suites.OPPONENTS
    if has_own_settings or (games is not None and not allows_games):
        fixed = "opponents" if allows_games else "opponents, games"
        raise RippleValueError(
            f"suite {suite} fixes the {fixed}, seed, rules and luck correction, and takes no "
            "baseline of yours"
        )
    if not policies:
        raise RippleValueError(f"suite {suite} needs a policy to measure")


def _check_positions(suite: str | None, positions: int | None, needs_games: bool) -> int | None:
    """Return how many frozen positions to use, or None if this is not the suite of positions."""
    if suite != frozen.NAME:
        if positions is not None:
            raise RippleValueError(f"positions is only for the suite {frozen.NAME}")
        return None
    if needs_games:
        raise RippleValueError(
            f"suite {suite} plays no games, so it has no analysis and no replays"
        )
    available = len(frozen.frozen_positions().seeds)
    return check_int("positions", available if positions is None else positions, 2, available)


def _with_baseline(policies: list[Entrant], baseline: Entrant) -> tuple[list[Entrant], int]:
    """Return the policies and the baseline's place among them. It is added if it is not there."""
    for number, policy in enumerate(policies):
        if policy.is_same_as(baseline):
            return policies, number
    return [*policies, baseline], len(policies)
