"""`adaptive-v1`, its memory, and the example that trains it."""

import runpy

import gymnasium
import numpy as np
import pytest
import torch
from helpers import ROOT, python

from ripple_agents import MOVE_FEATURES, AdaptivePolicy, HabitPlayer, evaluate, load
from ripple_agents.policies import deviations
from ripple_env import Game

EXAMPLE = ROOT / "examples" / "adaptive_agent.py"


def steps_against(opponent, agent, steps=60, **rules):
    """Yield each step's observations, the memory before it, and the agent's actions."""
    options = {"opponent": opponent, "opponent_moves": True, "rounds": 10, **rules}
    envs = gymnasium.make_vec("Ripple-v0", 16, **options)
    seen, state = envs.reset(seed=0)[0], agent.initial_state(16)
    for _ in range(steps):
        actions, new_state = agent.act_batch(seen, state)
        yield seen, state, actions
        seen, state = envs.step(actions)[0], new_state


@pytest.mark.parametrize(
    ("opponent", "rules", "is_champion"),
    [
        ("champion-v2", {}, True),
        ("greedy", {"players": 3}, True),
        ("greedy", {"block_party": "same"}, True),
        ("greedy", {}, False),
    ],
)
def test_it_leaves_the_champions_moves_only_for_another_opponent_at_the_usual_table(
    opponent, rules, is_champion
):
    champion = load("champion-v2")
    played = steps_against(opponent, load("adaptive-v1"), **rules)
    assert all((actions == champion.act_batch(seen)).all() for seen, _, actions in played) == (
        is_champion
    )


def test_its_memory_counts_a_habit_under_the_right_feature():
    *_, (_, counts, _) = steps_against(HabitPlayer({"proud": 100}), load("adaptive-v1"))
    total = counts.sum(axis=0)
    takes = total[MOVE_FEATURES.index("takes another's pile")]
    assert takes[deviations.AVOIDED] == takes[deviations.COULD_AVOID] > 0
    assert takes[deviations.ADDED] == 0 < takes[deviations.COULD_ADD]
    assert -takes[deviations.REGRET] == pytest.approx(total[deviations.DRAWS, deviations.REGRET])
    assert total[deviations.PLACEMENTS, deviations.ADDED] == 0


def test_it_plays_the_examples_network_without_torch():
    network = runpy.run_path(EXAMPLE)["Network"]()
    weights = load("adaptive-v1").weights
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    for seen, state, actions in steps_against("greedy", AdaptivePolicy(network.state_dict())):
        inputs = AdaptivePolicy.network_inputs(seen, state)[0]
        logits = network({key: torch.tensor(array) for key, array in inputs.items()})[0]
        legal = np.where(seen["action_mask"], logits.detach(), -np.inf)
        assert legal[np.arange(16), actions] == pytest.approx(legal.max(axis=1), abs=1e-3)
    code = "import sys, ripple_agents as r; r.evaluate('adaptive-v1', 'greedy', games=2, rounds=1)"
    assert python("-c", f"{code}; print('torch' in sys.modules)").stdout == "False\n"


def test_bad_weights_and_bad_calls_are_refused():
    agent = load("adaptive-v1")
    for change, message in (
        ({"extra": 0}, "the weights must be first.weight"),
        ({"query.weight": np.zeros((3, 3))}, "query.weight must have shape"),
        ({"direct.bias": np.full(40, np.nan)}, "direct.bias holds values that are not finite"),
    ):
        with pytest.raises(ValueError, match=message):
            AdaptivePolicy(agent.weights | change)
    with pytest.raises(ValueError, match="adaptive-v1 needs the opponents' moves"):
        agent.act(Game(seed=0).view())
    with pytest.raises(ValueError, match="AdaptivePolicy has memory"):
        AdaptivePolicy(agent.weights).act(Game(seed=0).view())
    *_, (seen, state, _) = steps_against("greedy", agent, steps=8)
    moves = seen.pop("opponent_moves")
    for given, message in (
        ({}, "opponent_moves=True"),
        ({"opponent_moves": moves[0]}, "must have shape"),
        ({"opponent_moves": moves * 50}, "outside its space"),
    ):
        with pytest.raises(ValueError, match=message):
            agent.act_batch(seen | given, state)


@pytest.mark.slow
def test_the_example_resumes_and_keeps_out_of_other_folders(tmp_path):
    assert "600 steps" in python(EXAMPLE, 600, tmp_path / "run").stdout
    assert "pass --trust" in python(EXAMPLE, 600, tmp_path / "run").stderr
    again = python(EXAMPLE, 600, tmp_path / "run", "--trust")
    assert "of 600 steps" not in again.stdout
    assert again.returncode == 0
    with np.load(tmp_path / "run" / "weights.npz") as weights:
        assert evaluate(AdaptivePolicy(weights), "greedy", games=2, rounds=1).pairings
    assert "choose another folder" in python(EXAMPLE, 600, tmp_path).stderr
