"""Who plays whom, and the running of it."""

import itertools
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from ripple_env import Rules
from ripple_env.core.checks import one_of, whole_number
from ripple_env.core.rules import rules_from, rules_or_default
from ripple_env.core.seeds import MAX_SEED

from .. import luck as luck_correction
from ..policies.loading import NEWEST
from ..provenance import versions
from . import backends, totals
from .entrants import Entrant, Spec, enter
from .gamelog import GameLog
from .match import Chunk, Fault, Played, play
from .results import Failure, Pairing, PolicyFailure, Results
from .totals import Totals

DEFAULT_GAMES, MAX_GAMES, MAX_WORKERS = 1000, 100_000_000, 256
REPLAYS_PER_MATCH = 10
# A network's rounding varies with its batch, so these never depend on the number of workers.
_CHUNK, _SLOW_CHUNK = 960, 120
_ANCHOR = "greedy"


class Suite(NamedTuple):
    """A released suite never changes. Its value function is luck-v0."""

    opponents: tuple[str, ...]
    rules: Rules
    games: int
    seed: int


SUITES = {"v0": Suite(("random", "greedy", "heuristic-v0", "champion-v0"), Rules(), 6000, 20261225)}


def evaluate(
    *policies: Spec,
    games: int | None = None,
    rules: Rules | None = None,
    seed: int | None = None,
    mixed: bool = False,
    suite: str | None = None,
    luck: bool = True,
    workers: int | None = None,
    scheduler: str | None = None,
    move_timeout: float | None = None,
    trust: bool = False,
    csv: str | os.PathLike[str] | None = None,
    replays: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
    **rule_options: object,
) -> Results:
    """Play every pair of `policies`, which are specs or objects. One alone meets the ladder.

    Rules come as `rules` or as keywords (`players=4`). The games are played in this process,
    unless `workers`, `scheduler` or `move_timeout` is given. If a policy fails, the other
    pairings finish and `PolicyFailure` is raised. After Ctrl-C the results say `interrupted`.
    `progress` is called with the games done and the games in all.
    """
    opponents: Sequence[str] = tuple(NEWEST) if len(policies) == 1 else ()
    if suite is not None:
        one_of("suite", suite, SUITES)
        if (games, rules, seed, mixed, luck) != (None, None, None, False, True) or rule_options:
            raise ValueError(
                f"suite {suite} fixes the games, seed, rules, seating and luck correction"
            )
        if not policies:
            raise ValueError(f"suite {suite} needs a policy to measure")
        opponents, rules, games, seed = SUITES[suite]
    rules = rules_from(asdict(rules_or_default(rules)) | rule_options)
    games = whole_number("games", DEFAULT_GAMES if games is None else games, 1, MAX_GAMES)
    seed = whole_number("seed", 0 if seed is None else seed, 0, MAX_SEED)
    if move_timeout is not None and not 0 < move_timeout < math.inf:
        raise ValueError(f"the move timeout must be a positive number, not {move_timeout}")
    if mixed and not 2 <= len(policies) <= rules.players:
        raise ValueError(f"a mixed table of {rules.players} takes 2 to {rules.players} policies")
    if workers is not None and scheduler is not None:
        raise ValueError("give workers or a scheduler, not both")

    entrants = [enter(spec, trust) for spec in policies or NEWEST]
    matches = _schedule(entrants, opponents, mixed, skip_self=suite is None)
    backend: AbstractContextManager[backends.Backend] = backends.in_process()
    if (workers, scheduler, move_timeout) != (None, None, None):
        entrants = [entrant.portable() for entrant in entrants]
        count = whole_number("workers", 1 if workers is None else workers, 1, MAX_WORKERS)
        backend = backends.on_cluster(scheduler) if scheduler else backends.in_children(count)

    kept = REPLAYS_PER_MATCH if replays else 0
    template = Chunk((), (), rules, seed, range(games), luck, move_timeout, kept)
    tournament = _Tournament(entrants, matches, template, mixed)
    with (
        backend as running,
        closing(GameLog(*(Path(p) if p else None for p in (csv, replays)))) as log,
    ):
        tournament.run(running, log, progress or (lambda done, total: None))
        log.save()
    results = tournament.results(suite)
    if results.failures:
        raise PolicyFailure(results)
    return results


def round_margin(policy: Spec, opponent: Spec, rules: Rules, rounds: int, seed: int) -> list[float]:
    """The luck-corrected margin over single rounds, and its interval: a tournament's bare bones."""
    sides, lineup = (enter(policy), enter(opponent)), (0, *[1] * (rules.players - 1))
    chunk = Chunk(sides, lineup, replace(rules, rounds=1), seed, range(rounds))
    played = play(chunk)
    if isinstance(played, Fault):
        raise ValueError(f"{sides[played.side].label} failed: {played.cause}")
    sums = Totals((0, 1), rounds, rules.players)
    sums.add(chunk, played)
    pairing = sums.pairing(0, 1, sides, luck=True)
    assert pairing.margin_corrected is not None and pairing.margin_corrected_ci is not None
    return [pairing.margin_corrected, *pairing.margin_corrected_ci]


def _schedule(
    entrants: list[Entrant], opponents: Sequence[str], mixed: bool, skip_self: bool
) -> list[tuple[int, ...]]:
    """The matches, as entrants' numbers. It adds the opponents to `entrants`."""
    given = range(len(entrants))
    if mixed:
        return [tuple(given)]
    if not opponents:
        return list(itertools.combinations(given, 2))
    for opponent in map(enter, opponents):
        if not (skip_self and opponent.version == entrants[0].version):
            entrants.append(opponent)
    return list(itertools.product(given, range(len(given), len(entrants))))


class _Tournament:
    def __init__(
        self, entrants: list[Entrant], matches: list[tuple[int, ...]], template: Chunk, mixed: bool
    ) -> None:
        self._entrants, self._matches = entrants, matches
        self._template, self._mixed = template, mixed
        self._asked_for = len(matches)
        if _ANCHOR not in [entrant.version for entrant in entrants]:
            cheapest = min(
                range(len(entrants)), key=lambda n: (entrants[n].slow, entrants[n].foreign)
            )
            matches.append((cheapest, len(entrants)))
            entrants.append(enter(_ANCHOR))
        self._finished: dict[int, Totals] = {}
        self._failures: dict[int, Failure] = {}
        self._interrupted = False
        self._started = time.monotonic()

    def _chunks(self) -> Iterator[tuple[int, Chunk]]:
        games, players = self._template.games, self._template.rules.players
        for number, match in enumerate(self._matches):
            sides = tuple(self._entrants[entrant] for entrant in match)
            taking_turns = self._mixed and number < self._asked_for
            lineup = tuple(
                seat % len(sides) if taking_turns else min(seat, 1) for seat in range(players)
            )
            size = _SLOW_CHUNK if any(side.slow for side in sides) else _CHUNK
            for start in games[::size]:
                if number not in self._failures:
                    part = games[start : start + size]
                    yield number, replace(self._template, sides=sides, lineup=lineup, games=part)

    def run(
        self, backend: backends.Backend, log: GameLog, progress: Callable[[int, int], None]
    ) -> None:
        """Take results in the chunks' order, so that sums never depend on who was quickest."""
        games, chunks = len(self._template.games), self._chunks()
        pending: deque[tuple[int, Chunk, Future[Played | Fault]]] = deque()
        try:
            progress(0, games * len(self._matches))
            while True:
                more = itertools.islice(chunks, backend.window - len(pending))
                pending.extend((number, chunk, backend.submit(chunk)) for number, chunk in more)
                if not pending:
                    return
                number, chunk, future = pending.popleft()
                if number in self._failures:
                    future.cancel()
                    continue
                self._take(number, chunk, future.result(), log)
                progress(number * games + chunk.games.stop, games * len(self._matches))
        except KeyboardInterrupt:
            self._interrupted = True

    def _take(self, number: int, chunk: Chunk, result: Played | Fault, log: GameLog) -> None:
        if isinstance(result, Fault):
            labels = [side.label for side in chunk.sides]
            details = asdict(result)
            self._failures[number] = Failure(labels.pop(details.pop("side")), labels, **details)
            log.drop_match()
            return
        games = len(self._template.games)
        if chunk.games.start == 0:
            self._current = Totals(self._matches[number], games, chunk.rules.players)
        self._current.add(chunk, result)
        if number < self._asked_for:
            log.add(number, chunk, result)
        if chunk.games.stop == games:
            self._finished[number] = self._current
            log.keep_match()

    def _pairings(self, numbers: range) -> list[Pairing]:
        return [
            match.pairing(side, other, self._entrants, self._template.luck)
            for number, match in self._finished.items()
            if number in numbers
            for side, other in itertools.combinations(range(len(match.entrants)), 2)
        ]

    def results(self, suite: str | None) -> Results:
        finished, entrants = list(self._finished.values()), self._entrants
        anchor = [entrant.version for entrant in entrants].index(_ANCHOR)
        return Results(
            suite=suite,
            rules=asdict(self._template.rules),
            seed=self._template.seed,
            mixed=self._mixed,
            luck=luck_correction.VERSION if self._template.luck else None,
            versions=versions("numpy", "numba", "scipy"),
            policies=[
                {
                    "policy": entrant.label,
                    "version": entrant.version,
                    "sha256": entrant.sha256,
                    "style": totals.style(finished, number),
                }
                for number, entrant in enumerate(entrants)
            ],
            pairings=self._pairings(range(self._asked_for)),
            anchor_pairings=self._pairings(range(self._asked_for, len(self._matches))),
            ratings=totals.rate(finished, entrants, anchor),
            failures=list(self._failures.values()),
            interrupted=self._interrupted,
            timings={
                "seconds": time.monotonic() - self._started,
                "seconds_per_move": [
                    totals.seconds_per_move(finished, n) for n in range(len(entrants))
                ],
            },
        )
