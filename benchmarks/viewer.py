"""The viewer: whether the moves that it calls mistakes are mistakes, and how long a page takes."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np

from ripple_agents import load
from ripple_agents.analysis.analyst import get_analyst
from ripple_agents.analysis.precision import judge_move
from ripple_agents.analysis.review import MoveReview, review
from ripple_agents.analysis.rollouts import Estimate, mean_with_interval, roll_out
from ripple_env import Game, Replay, Rules

from .timing import one_core, table

_FIRST_SEED = 8 * 10**9
_LINEUP = ("greedy", "heuristic", "champion-v0")  # they take the seats in turn
_PAGES = {
    "a two-seat game": Rules(),
    "a six-seat round": Rules(6, rounds=1),
}


def _play(rules: Rules, specs: list[str], seed: int) -> Replay:
    game, policies = Game(rules, seed), [load(spec, seed) for spec in specs]
    while not game.is_over:
        game.step(policies[game.current_player].act(game.view()))
    return Replay.of(game, specs)


def _differing_moves(players: int) -> Iterator[MoveReview]:
    """Yield each move that is not the analyst's own choice, from one game after another."""
    for number in count():
        specs = list(islice(cycle(_LINEUP), number, number + players))
        replay = _play(Rules(players), specs, _FIRST_SEED + number)
        notes = review(get_analyst(), Game(replay.rules, replay.seed), replay.actions)
        yield from (note for note in notes if note.action != note.choice)


def _true_loss(note: MoveReview, rollouts: int, seed: int) -> Estimate:
    """Estimate by rollouts how many points a move loses against the analyst's choice."""
    position = Game.from_view(note.view, seed=0)._as_array()
    moves = [note.choice, note.action]
    better, played = roll_out(get_analyst(), position, moves, rollouts, seed).margins
    return mean_with_interval(better - played)


def false_mistakes(quick: bool) -> str:
    """Roll out, on new seeds, the moves that are called mistakes and those that are not."""
    wanted, rollouts, fewer_rollouts = (1, 2, 2) if quick else (200, 400, 64)
    rows = []
    for players in (2,) if quick else (2, 5, 6):
        shown: list[Estimate] = []
        others: list[Estimate] = []
        for number, note in enumerate(_differing_moves(players)):
            if judge_move(get_analyst(), note).is_mistake:
                shown.append(_true_loss(note, rollouts, _FIRST_SEED + number))
            else:
                others.append(_true_loss(note, fewer_rollouts, _FIRST_SEED + number))
            if len(shown) == wanted:
                break
        means, lows, highs = np.transpose(shown)
        all_points = means.sum() + sum(mean for mean, _, _ in others)
        rows.append(
            [
                str(players),
                f"{wanted} of {wanted + len(others)}",
                str(np.sum(lows > 0)),
                str(np.sum(highs < 0)),
                f"{means.sum() / all_points:.0%}",
            ]
        )
    heading = ("seats", "called mistakes", "the suggested move is better", "it is worse")
    return table((*heading, "share of the points lost"), rows)


def page_times(quick: bool) -> str:
    """Time the whole command `ripple-replay --html`, with its start-up."""
    lineups = [["heuristic", "champion"], ["greedy", "heuristic"], ["heuristic"], ["greedy"]]
    pages = {"a short round": Rules(rounds=1, turn_limit=1)} if quick else _PAGES
    rows = []
    with tempfile.TemporaryDirectory() as folder, one_core():
        for name, rules in pages.items():
            for lineup in lineups[:1] if quick else lineups:
                specs = list(islice(cycle(lineup), rules.players))
                replays = [_play(rules, specs, seed) for seed in range(1 if quick else 5)]
                seconds = [_seconds_for_page(replay, Path(folder)) for replay in replays]
                moves = np.median([len(replay.actions) for replay in replays])
                times = f"{np.median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"
                players = " and ".join(f"`{spec}`" for spec in lineup)
                rows.append([name, players, f"{moves:.0f}", times])
    return table(("page", "played by", "moves", "seconds"), rows)


def _seconds_for_page(replay: Replay, folder: Path) -> float:
    replay.save(folder / "game.json")
    program = "from ripple_agents.cli.replay import main; raise SystemExit(main())"
    arguments = [str(folder / "game.json"), "--html", str(folder / "game.html")]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    return time.perf_counter() - start
