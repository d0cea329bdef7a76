"""The suites of positions and of opponents: their speed, and how well they are calibrated."""

import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import ripple_agents
from ripple_agents.arena.match import corrected_margin, quick_pairing
from ripple_agents.policies.random_habits import bias_of_members
from ripple_agents.reports.tables import with_interval
from ripple_env import Rules, View

from .timing import one_core, table

_LADDER = ("random", "greedy", "heuristic", "champion-v0", "champion-v2")
_REPEATS = 5
_QUICK_GAMES = 40
_EVALUATE = Path(__file__).parents[1] / "evaluate.py"


class _Blind:
    """It always plays the legal move at one place in the list."""

    def __init__(self, name: str, place: int) -> None:
        self.name, self._place = name, place

    def act(self, view: View) -> int:
        return int(view.legal_actions[self._place])


def _half_width(interval: list[float]) -> float:
    return (interval[1] - interval[0]) / 2


def positions(quick: bool) -> str:
    """Compare each policy's loss on `positions-v0` with its margin in play.

    It also reports how many calls a margin would need, to be as precise as that loss.
    """
    rounds, count, rows = (4, 10, []) if quick else (1920, None, [])
    policies = [_Blind("first move", 0), _Blind("last move", -1), *_LADDER]
    scores = ripple_agents.evaluate(
        *policies, suite="positions-v0", positions=count
    ).position_scores
    for policy, score in zip(policies[:-1], scores, strict=False):
        options = {"games": rounds, "rounds": 1, "seed": 303, "analyse": True}
        results = ripple_agents.evaluate(policy, _LADDER[-1], **options)
        pairing, (loss, *ends) = results.pairings[0], score.loss
        calls = rounds * _moves_a_round(policy, 4 if quick else 200)
        intervals = pairing.margin_ci, pairing.margin_analysed_ci
        rows.append(
            [
                f"`{score.policy}`",
                with_interval(loss, ends, ".1f"),
                with_interval(pairing.margin_analysed, pairing.margin_analysed_ci, "+.1f"),
                *(
                    f"{calls * (_half_width(each) / _half_width(ends)) ** 2:,.0f}"
                    for each in intervals
                ),
            ]
        )
    loss, *ends = scores[-1].loss
    rows.append([f"`{_LADDER[-1]}`", with_interval(loss, ends, ".1f"), "0", "", ""])
    heading = (
        "policy",
        "loss",
        "analysed margin",
        "calls for a plain margin",
        "for an analysed one",
    )
    rates = []
    with one_core():
        for seed in range(1 if quick else _REPEATS):
            start = time.perf_counter()
            rates.append(
                len(ripple_agents.positions(count or 3000, seed)) / (time.perf_counter() - start)
            )
    return f"{table(heading, rows)}\n\n`positions` makes {np.median(rates):,.0f} rows a second."


def _moves_a_round(spec: object, rounds: int) -> float:
    """Return a policy's mean number of moves in a round against the champion."""
    env = gymnasium.make("RippleRound-v0", opponent=_LADDER[-1])
    policy: Any = ripple_agents.load(spec) if isinstance(spec, str) else spec
    moves = 0
    for seed in range(rounds):
        env.reset(seed=seed)
        while not (game := env.get_wrapper_attr("game")).is_over:
            env.step(policy.act(game.view()))
            moves += 1
    return moves / rounds


def adapt(quick: bool) -> str:
    """Race the vector form of `Adapt-v0` against the same matches with a plain champion."""
    rows, generator = [], np.random.default_rng(0)
    for games in (4,) if quick else (64, 1024):
        pair = [
            gymnasium.make_vec("ripple/Adapt-v0", games),
            gymnasium.make_vec("Ripple-v0", games, opponent="champion", rounds=10),
        ]
        masks, rates = [env.reset(seed=0)[1]["action_mask"] for env in pair], []
        steps = 2 if quick else 50_000 // games
        with one_core():
            for _ in range(_REPEATS * 2):
                for side, env in enumerate(pair):
                    start = time.perf_counter()
                    for _ in range(steps):
                        actions = (generator.random(masks[side].shape) + masks[side]).argmax(axis=1)
                        masks[side] = env.step(actions)[4]["action_mask"]
                    rates.append(steps * games / (time.perf_counter() - start))
        ours, theirs = np.reshape(rates, (-1, 2))[1:].T  # the first turn may compile
        ratios = ours / theirs
        ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
        rows.append([f"{games:,}", f"{np.median(ours):,.0f}", f"{np.median(theirs):,.0f}", ratio])
    return table(("games", "`Adapt-v0`, steps/s", "against `champion`", "ratio"), rows)


def opponents(quick: bool) -> str:
    """Time `opponents-v0` on two cores, as a quick run and whole, and show its report."""
    rows = []
    for flags in [["--games=2"]] if quick else [[f"--games={_QUICK_GAMES}"], []]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "results.json")
            command = [sys.executable, str(_EVALUATE), "adaptive-v1", "--suite=opponents-v0"]
            start = time.perf_counter()
            subprocess.run(
                [*command, "--workers=2", f"--json={path}", *flags], check=True, capture_output=True
            )
            seconds, results = time.perf_counter() - start, ripple_agents.Results.load(path)
        ours, champions = results.timings["seconds_per_move"][:2]
        gains = [with_interval(mean, ends, "+.1f") for mean, *ends in results.gain.values()]
        games = results.pairings[0].games
        rows.append([str(games), f"{seconds:.0f}", f"{ours / champions:.1f}", *gains])
    heading = "games", "seconds", "a move's time over the champion's", *results.gain
    return f"{results}\n\n{table(heading, rows)}"


def population(quick: bool) -> str:
    """Measure the champion's lead over those members of `random-habits-v0` that have habits."""
    count, games = (2, 2) if quick else (300, 240)
    members = ripple_agents.load("random-habits-v0", seed=303).initial_state(count)
    leads = []
    for seed, member in enumerate(members[members.any(axis=1)]):
        player = ripple_agents.HabitPlayer(bias=functools.partial(bias_of_members, member))
        pairing = quick_pairing("champion-v2", player, Rules(rounds=1), games, seed)
        leads.append(corrected_margin(pairing)[0])
    low, median, high = np.percentile(leads, [25, 50, 75])
    share = np.mean([5 <= lead <= 25 for lead in leads])
    return (
        f"Over {len(leads)} members, the champion's lead has a median of {median:.0f} points a "
        f"round, and quartiles of {low:.0f} and {high:.0f}. {share:.0%} are from 5 to 25."
    )
