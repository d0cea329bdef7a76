"""The suites of positions and of habits: their speed, and how well a loss predicts a margin."""

import time
from typing import Any

import gymnasium
import numpy as np

import ripple_agents
from ripple_agents.reports.tables import with_interval
from ripple_env import View

from .timing import one_core, table

_LADDER = ("random", "greedy", "heuristic", "champion-v0", "champion-v2")
_REPEATS = 5


class _Blind:
    """It always plays the legal move at one place in the list."""

    def __init__(self, name: str, place: int) -> None:
        self.name, self._place = name, place

    def act(self, view: View) -> int:
        return int(view.legal_actions[self._place])


def _half_width(interval: list[float]) -> float:
    return (interval[1] - interval[0]) / 2


def positions(quick: bool) -> str:
    """Each policy's loss and margin, and the calls that a margin needs for the loss's interval."""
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
    """The vector form of `Adapt-v0`, beside the same matches against the champion."""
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
