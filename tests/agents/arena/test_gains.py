"""Paired gains over a baseline."""

import numpy as np
import pytest
from helpers import refusal

from ripple_agents import HabitPlayer, Results, evaluate, load
from ripple_agents.arena import statistics
from ripple_agents.cli import evaluate as command


@pytest.mark.parametrize("options", [{"rounds": 3}, {"target": 60, "players": 3, "luck": False}])
def test_a_gain_is_the_margin_less_the_baselines(options):
    opponents = ["random", HabitPlayer({"proud": 3})]
    results = evaluate("heuristic", against=opponents, baseline="greedy", games=24, **options)
    field = "margin_corrected" if results.luck else "margin"
    margins = {(pair.policy, pair.opponent): getattr(pair, field) for pair in results.pairings}
    gains, of_baseline = results.gains
    assert list(gains.by_opponent) == ["random", "proud 3"] and results.baseline == "greedy"
    for name, (mean, low, high) in gains.by_opponent.items():
        assert low < mean < high
        assert mean == pytest.approx(margins["heuristic", name] - margins["greedy", name])
    assert results.gain["all"][0] == pytest.approx(np.mean([*gains.by_opponent.values()], 0)[0])
    assert of_baseline.gain == {"all": [0, 0, 0]}
    if "rounds" in options:
        assert np.mean(gains.by_round["all"], axis=0)[0] == pytest.approx(results.gain["all"][0])
    else:
        assert gains.by_round == {}


def test_the_pairing_cancels_the_deals():
    results = evaluate(HabitPlayer(), against="random", baseline="champion-v2", games=20, rounds=1)
    assert results.gain == {"all": [0, 0, 0]} and np.ptp(results.pairings[0].margin_ci) > 1


def test_a_baseline_that_is_among_the_policies_plays_once():
    greedy = load("greedy")
    for policies, baseline in (
        (["champion", "greedy"], "champion-v2"),
        ([greedy, "random"], greedy),
    ):
        results = evaluate(*policies, against="heuristic", baseline=baseline, games=4, rounds=1)
        assert len(results.pairings) == 2 and results.baseline == results.policies[0]["policy"]


def test_the_command_shows_the_gains_and_saves_them(tmp_path, capsys):
    flags = ["--against", "random", "greedy", "--baseline=greedy", "--games=20", "--rounds=1"]
    flags += [f"--{kind}={tmp_path / kind}" for kind in ("json", "html", "out")]
    assert command.main(["heuristic", *flags]) == 0
    printed, results = capsys.readouterr().out, Results.load(tmp_path / "json")
    for shown in (printed, (tmp_path / "html").read_text()):
        assert "minus that of greedy, on the same deals" in shown
        assert "Over all the opponents, heuristic is better than greedy" in shown
        assert f"{results.gains[0].by_opponent['random'][0]:+.1f}" in shown
    assert command.main(["heuristic", *flags]) == 0
    assert Results.load(tmp_path / "json").gains == results.gains


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["heuristic", "random"], "the opponents as --against"),
        (["heuristic", "random", "--mixed"], "the opponents as --against"),
        (["heuristic", "--suite=habits-v0"], "takes no baseline"),
        (["heuristic", "--suite=v0"], "takes no baseline"),
    ],
)
def test_a_baseline_needs_opponents_of_ones_own(arguments, message, capsys):
    assert message in refusal(command.main, capsys, *arguments, "--baseline=greedy")


@pytest.mark.parametrize(("of_opponents", "of_deals"), [(2, 0), (0, 2), (1, 1), (0, 0)])
def test_an_interval_over_opponents_and_deals_covers_the_true_mean(of_opponents, of_deals):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        values = rng.normal(0, of_opponents, (20, 1)) + rng.normal(0, of_deals, (1, 30))
        low, high = statistics.crossed_mean(values + rng.normal(0, 2, (20, 30)), 100).interval
        covered.append(low < 0 < high)
    assert 0.93 < np.mean(covered) < 0.995
