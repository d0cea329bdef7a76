"""An attack's tournaments. Each saves its games in a folder of its own, and so can resume."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from ripple_env import Rules
from ripple_env.core.seeds import derive_seed
from ripple_env.game.array import GameArray
from ripple_env.policies.seating import Seating

from ..arena.entrants import Entrant
from ..arena.outputs import Outputs
from ..arena.results import PolicyFailure, Results
from ..arena.runner import TournamentRunner, run_evaluation
from ..arena.schedule import Chunk, Schedule
from ..arena.tournament import REPLAYS_PER_MATCH
from ..jobs.backends import Backend
from ..jobs.blas import one_blas_thread
from ..storage.resuming import ResumeOptions
from ..user_code.errors import CodeFailed

GAMES_FOLDER = "games"
_TIMED_GAMES, _TIMED_SLOW_GAMES, _TIMED_MOVES, _TIMED_SECONDS = 512, 4, 24, 2


class AttackGames:
    """Plays tournaments in which an attacker takes one seat, and the policy all the others."""

    def __init__(
        self,
        policy: Entrant,
        rules: Rules,
        seed: int,
        folder: Path,
        backend: Backend,
        resume_options: ResumeOptions,
    ) -> None:
        self._policy, self._rules, self._seed = policy, rules, seed
        self._folder, self._backend, self.resume_options = folder, backend, resume_options

    def play(
        self,
        purpose: str,
        attackers: list[Entrant],
        games: int,
        progress: Callable[[int, int], None],
        replays: Path | None = None,
    ) -> Results:
        """Play each attacker against the policy. `purpose` names the folder, and picks the deals.

        Two purposes that are equal up to their first hyphen share their deals.
        """
        seed = derive_seed(self._seed, "attack", purpose.partition("-")[0])
        template = Chunk((), (), self._rules, seed, range(games), replays=REPLAYS_PER_MATCH)
        schedule = Schedule.of(attackers, [self._policy], template, mixed=False, suite=None)
        schedule = replace(schedule, matches=schedule.matches[: schedule.n_requested])  # no ratings
        outputs = Outputs(replays=replays, out=self._folder / GAMES_FOLDER / purpose)
        runner = TournamentRunner(schedule, outputs)
        try:
            results = run_evaluation(
                runner, nullcontext(self._backend), progress, self.resume_options
            )
        except PolicyFailure as error:
            failure = error.results.failures[0]
            raise CodeFailed(str(failure), details=failure.details) from None
        if results.interrupted:
            raise KeyboardInterrupt
        return results


def time_one_move(entrant: Entrant, rules: Rules) -> float:
    """Measure a policy's seconds per move, in batches like training's if it is batched."""
    count = _TIMED_SLOW_GAMES if entrant.is_slow else _TIMED_GAMES
    games = GameArray.dealt([rules], np.arange(count))
    seating, times = Seating(count, rules.players, copies=False), list[float]()
    seating.start(games, games.all_rows, [entrant.make()], 0)
    with one_blas_thread():
        for _ in range(3 * rules.players + _TIMED_MOVES):
            rows = np.flatnonzero(games.running)
            if not len(rows) or sum(times[1:]) > _TIMED_SECONDS:
                break
            start = time.perf_counter()
            actions = seating.actions(games, rows)
            times.append(time.perf_counter() - start)
            seating.note(games, rows, actions)
            games.step(rows, actions)
    return float(np.mean(times[1:])) / count  # the first call may have had something to load
