"""How the shipped policies and the luck network were made."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ROOT, same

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
    monkeypatch.setattr(self_play, "_LENGTHS", (1,))
    champion, rules = load("champion"), Rules(3, rounds=1)
    policy, critic = champion.weights_for(rules), champion.critic_for(rules)
    games = self_play.SelfPlay([rules], seed=0)
    games.burn_in(policy, 0.1, steps=20)
    views = [games._games.view(row) for row in range(8)]
    samples = games.collect(policy, critic, 0.1)
    for view, tried, advantages in zip(
        views, samples.tried[-8:], samples.advantages[-8:], strict=True
    ):
        values, moves = move_values(view), np.flatnonzero(tried)
        expected = [values[move] - values[champion.act(view)] for move in moves]
        assert len(moves) > 1 and advantages[moves] == pytest.approx(expected, abs=1e-2)
    assert abs(samples.values.sum(axis=1)[:, 0]).max() < 1e-4 and not samples.values[:, 3:].any()


def test_the_champions_recipe_learns_and_goes_on_from_its_files(tmp_path, monkeypatch):
    from ripple_agents.training.champion import __main__ as recipe
    from ripple_agents.training.champion import self_play

    monkeypatch.setattr(self_play, "GAMES", 32)
    monkeypatch.setattr(recipe, "_BURN_IN", 40)
    monkeypatch.setattr(recipe, "_TAUGHT", 1)
    monkeypatch.setattr(recipe, "time", SimpleNamespace(monotonic=itertools.count(0, 2).__next__))
    errors = [now.error for now in recipe.train([Rules()], 1, 5e-3, 0, [])]
    assert np.mean(errors[-5:]) < 0.7 * np.mean(errors[:5])
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    recipe.main(["--minutes=0.01", "--out", first])
    recipe.main(["--minutes=0.01", "--learning-rate=0", "--init", first, "--out", second])
    before, after = (load(f"{folder}/critic.npz") for folder in (first, second))
    assert same(before.weights, after.weights) and len(after.meta["provenance"]["commands"]) == 2
    third, kept = str(tmp_path / "third"), ROOT / "agents/weights/champion-v1.npz"
    recipe.main(["--minutes=0.01", "--init", first, f"--keep-policy={kept}", "--out", third])
    assert same(load(f"{third}/policy.npz").weights, load(kept).weights)
    assert not same(load(f"{third}/critic.npz").weights, before.weights)
