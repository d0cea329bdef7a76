"""How the shipped policies and the luck network were made."""

import numpy as np
import pytest
import torch
from helpers import position, same

from ripple_agents import load
from ripple_agents.storage.archive import read_archive
from ripple_agents.training import fit_luck, tune_heuristic
from ripple_env import Rules


def test_fitting_the_luck_network_lowers_the_variance_of_fresh_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(fit_luck, "ROUNDS_PER_DEAL", 1024)
    fit_luck.main([str(tmp_path / "luck.npz"), "--deals", "3"])
    arrays = read_archive(tmp_path / "luck.npz", "luck").arrays
    events, margins = fit_luck.play(load("heuristic"), load("heuristic"), seed=99)
    luck = fit_luck.predicted_luck({k: torch.tensor(v) for k, v in arrays.items()}, events)
    assert (margins - np.bincount(events.game, luck.numpy())).var() < 0.8 * margins.var()


def test_tuning_the_heuristic_improves_on_a_poor_start(monkeypatch, capsys):
    poor = tune_heuristic.START._replace(hidden_cost=1, pile_bias=6)
    monkeypatch.setattr(tune_heuristic, "START", poor)
    tune_heuristic.main(["--generations", "3", "--population", "8", "--rounds", "200"])
    tuned = eval(capsys.readouterr().out, {"Weights": tune_heuristic.Weights})
    before, after = (tune_heuristic.mean_margin(each, "any", 7, 2000) for each in (poor, tuned))
    assert after > before + 0.05


def test_the_champions_recipe_values_moves_as_the_analysis_does(monkeypatch):
    from ripple_agents import move_values
    from ripple_agents.training.champion import self_play

    monkeypatch.setattr(self_play, "GAMES", 8)
    monkeypatch.setattr(self_play, "_LATE_CLOCK_SHARE", 0)
    champion, rules = load("champion"), Rules(3, rounds=1)
    policy, critic = champion.weights_for(rules), champion.critic_for(rules)
    games = self_play.SelfPlay([rules], seed=0, trace_decay=0.8, advice=0)
    games.burn_in(policy, 0.1, steps=20)
    views = [games._games.view(row) for row in range(8)]
    samples = games.collect(policy, critic, 0.1)
    first = np.flatnonzero(samples.tried.any(axis=1))[-8:]
    for view, tried, advantages in zip(
        views, samples.tried[first], samples.advantages[first], strict=True
    ):
        values, moves = move_values(view), np.flatnonzero(tried)
        expected = [values[move] - values[champion.act(view)] for move in moves]
        assert len(moves) > 1 and advantages[moves] == pytest.approx(expected, abs=1e-2)
    assert abs(samples.values.sum(axis=1)[:, 0]).max() < 1e-4 and not samples.values[:, 3:].any()


def test_the_champions_recipe_learns_and_goes_on_from_its_files(tmp_path, monkeypatch):
    from ripple_agents.training.champion import __main__ as recipe
    from ripple_agents.training.champion import self_play

    for module in (self_play, recipe):
        monkeypatch.setattr(module, "GAMES", 16)
    monkeypatch.setattr(recipe, "_BURN_IN", 40)
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    recipe.main(["--positions=1024", "--out", first])
    recipe.main(["--positions=1", "--learning-rate=0", "--init", first, "--out", second])
    before, after = (load(f"{folder}/critic.npz") for folder in (first, second))
    assert same(before.weights, after.weights) and len(after.meta["provenance"]["commands"]) == 2
    assert before.weights["seats_before"].any()


def test_a_widened_network_starts_with_the_same_outputs():
    from ripple_agents.training.champion.learning import to_newest_version

    old = load("champion-v1").critic_for(Rules())
    seen = np.array([position(Rules(n), 0, 30).view().observation()["observation"] for n in (2, 6)])
    before, after = (each.forward(seen, np.arange(2))[1] for each in (old, to_newest_version(old)))
    assert to_newest_version(old).version == 1 and after == pytest.approx(before, abs=0.01)


def test_the_champion_has_learned_the_rules_that_it_claims():
    from ripple_agents.policies.versions import ALSO_LEARNED
    from ripple_agents.training.champion.tables import SHARES

    for name, claimed in ALSO_LEARNED["champion-v2"].items():
        assert {min(claimed), max(claimed)} <= set(SHARES[name])
