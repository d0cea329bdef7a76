from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from ripple_agents import evaluate
from ripple_agents.arena import statistics, tally
from ripple_agents.arena.entrants import load_entrant
from ripple_agents.arena.match import play_chunk
from ripple_agents.arena.schedule import Chunk
from ripple_env import DISCARD, DRAW_STOCK, Rules


def test_intervals_cover_and_the_correction_keeps_the_mean():
    repeats, deals = 200, 40
    played = play_chunk(
        Chunk(
            (load_entrant("heuristic"), load_entrant("greedy")),
            (0, 1),
            Rules(),
            0,
            range(repeats * deals * 2),
        )
    )
    sums = played.by_side().reshape(repeats, deals, 2, 2, -1).sum(axis=2)
    rounds, values, variances = sums[:, :, 0, tally.ROUNDS], [], []
    for score in (tally.SCORE, tally.CORRECTED_SCORE):
        ahead = sums[:, :, 1, score] - sums[:, :, 0, score]
        value, (low, high) = statistics.ratio_of_sums(ahead.ravel(), rounds.ravel(), 180)
        intervals = [
            statistics.ratio_of_sums(*each, 180).interval
            for each in zip(ahead, rounds, strict=True)
        ]
        assert 0.91 <= np.mean([a <= value <= b for a, b in intervals]) <= 0.99
        values.append(value)
        variances.append((high - low) ** 2)
    assert abs(values[0] - values[1]) < variances[0] ** 0.5
    assert variances[0] > 3 * variances[1]


def test_ratings_recover_known_strengths():
    elo, rng = np.array([0, 200, -100]), np.random.default_rng(0)
    odds = 1 / (1 + 10 ** ((elo - elo[:, None]) / 400))
    won = np.triu(rng.random((1000, 3, 3)) < odds, 1)
    wins = won + np.triu(~won, 1).swapaxes(1, 2)
    estimates = statistics.ratings(wins.astype(float), anchor=0)
    assert estimates[0] == (0, [0, 0])
    for true, (_, (low, high)) in zip(elo[1:], estimates[1:], strict=True):
        assert low < true < high < low + 50


def test_a_clean_sweep_has_finite_figures_that_stay_uncertain():
    results = evaluate("random", "champion", "greedy", games=20)
    assert results.pairings[0].win_rate == 0 < results.pairings[0].win_rate_ci[1] < 0.3
    low, high = results.ratings[-1].rating_ci
    assert results.ratings[-1].policy == "random" and -5000 < low < high - 100 < 0


def test_one_deal_claims_nothing():
    pairing = evaluate("greedy", "random", games=2).pairings[0]
    assert (pairing.margin_ci, pairing.verdict) == ([-180, 180], "cannot be told apart")


def test_a_ratios_interval_is_students_by_the_delta_method():
    rng = np.random.default_rng(0)
    values = rng.normal(3, 2, 7)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.ratio_of_sums(values, np.ones(7), 180).interval == pytest.approx(expected)

    rounds = rng.integers(1, 9, 4000).astype(float)
    points = rounds * 20 + rng.normal(0, 3, 4000)
    picks = rng.integers(4000, size=(500, 4000))
    spread = np.std(points[picks].sum(axis=1) / rounds[picks].sum(axis=1))
    value, (low, high) = statistics.ratio_of_sums(points, rounds, 180)
    assert value == pytest.approx(points.sum() / rounds.sum())
    assert (high - low) / 2 == pytest.approx(1.96 * spread, rel=0.1)


def test_a_win_rates_interval_counts_deals_and_not_games():
    won = (np.arange(400) < 120).astype(float)
    jeffreys = stats.beta.ppf([0.025, 0.975], 120.5, 280.5)
    for games in (1, 2):  # a deal's second game says nothing new here
        estimate = statistics.win_rate(won * games, np.full(400, games), 400)
        assert estimate.interval == pytest.approx(jeffreys, abs=2e-4)


def test_the_verdict_rests_on_the_narrower_interval():
    def stall(view):
        return next(
            a for a in (DISCARD, DRAW_STOCK, *view.legal_actions) if a in view.legal_actions
        )

    stallers = [SimpleNamespace(act=stall, name=name) for name in "ab"]
    pairing = evaluate(*stallers, games=12, rounds=1, turn_limit=20).pairings[0]
    assert np.ptp(pairing.margin_ci) < np.ptp(pairing.margin_corrected_ci) + 1e-9
    wide = replace(pairing, margin=3, margin_ci=[1, 5], margin_corrected_ci=[-4, 9])
    assert wide.narrowest_margin() == (3, [1, 5])
    assert (
        replace(wide, margin_corrected=1, margin_corrected_ci=[0.5, 2]).narrowest_margin()[0] == 1
    )

    few = {"games": 16, "rounds": 1, "seed": 3}
    close = evaluate("champion-v0", "heuristic", **few).pairings[0]
    assert close.margin_ci[0] < 0 < close.margin_corrected_ci[0] and close.verdict == "better"
    plain = evaluate("champion-v0", "heuristic", luck=False, **few).pairings[0]
    assert plain.verdict == "cannot be told apart by margin, better by wins"
