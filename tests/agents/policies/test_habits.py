"""The population with habits, its task and suite, and the agent that adapts to it."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import FIXTURES, legal_choice, refusal

from ripple_agents import HabitPlayer, Results, RipplePPO, Task, evaluate, from_sb3, load
from ripple_agents.arena import suites
from ripple_agents.arena.outputs import write_report
from ripple_agents.cli import evaluate as command
from ripple_agents.cli import watch
from ripple_agents.policies import adaptive
from ripple_agents.policies.habits import HABITS
from ripple_agents.policies.population import stored_members
from ripple_agents.training.best_responses import make_references
from ripple_env import Game, Pool, Replay, Rules
from ripple_env.engine import state as s

SUITE = "habits-v0"


def habits_in(group):
    return {habit for member in stored_members()[group].values() for habit in member}


def test_the_test_population_is_held_out():
    training, tests = stored_members()["training"].values(), suites.OPPONENTS[SUITE]()
    assert habits_in("seen") == habits_in("training") and len(HABITS) >= 10
    assert (
        habits_in("unseen") == HABITS.keys() - habits_in("training")
        and len(habits_in("unseen")) >= 3
    )
    assert [each.policy.habits for each in tests if each.policy.habits in training] == [{}]


def test_a_match_is_ten_rounds_against_one_member_who_is_named_only_at_the_end():
    env = gymnasium.make("ripple_env:ripple/Adapt-v0")
    check_env(env.unwrapped, skip_render_check=True)
    (seen, info), over, greedy = env.reset(seed=3), False, load("greedy")
    while not over:
        assert info.keys() == {"action_mask", "illegal_action"} and "opponent_moves" in seen
        seen, _, over, _, info = env.step(greedy.act(env.unwrapped.game.view()))
    member, game = load(SUITE).members[info["result"]["opponent"]], Game(Rules(rounds=10), 3)
    for action in Replay.of(env.unwrapped.game).actions:
        assert game.current_player == env.unwrapped.seat or member.act(game.view()) == action
        game.step(action)
    assert info["result"]["rounds"] == 10


def test_every_member_is_drawn_and_a_pool_keeps_its_own_names():
    for opponent, expected in (
        (SUITE, stored_members()["training"].keys()),
        (Pool({SUITE: 1}), {SUITE}),
    ):
        envs = gymnasium.make_vec("Ripple-v0", 200, opponent=opponent, rounds=1, turn_limit=1)
        info, rng, names = envs.reset(seed=0)[1], np.random.default_rng(0), set()
        for _ in range(7):
            info = envs.step(legal_choice(info["action_mask"], rng))[4]
            names |= set(info.get("result", {}).get("opponent", ())) - {None}
        assert names == expected


@pytest.mark.parametrize(
    "keyword", [{"opponent": "greedy"}, {"rounds": 3}, {"opponent_moves": False}]
)
def test_the_task_is_fixed(keyword):
    with pytest.raises(TypeError, match="is fixed"):
        gymnasium.make("ripple/Adapt-v0", **keyword)


@pytest.mark.parametrize(
    "opponent", [SUITE, "adaptive-v0", "random-habits-v0", "adaptive-v1", HabitPlayer()]
)
def test_self_play_tasks_refuse_them(opponent):
    with pytest.raises(ValueError, match="learned from scratch"):
        Task("duel", 100).make(opponent=opponent)


class Counts:
    """It fails unless it has been told of every finished turn and flip of the other seat."""

    opponent_moves = True

    def reset(self, seed):
        self.flips = self.draws = 0

    def act(self, view, opponent_moves):
        phases = opponent_moves[opponent_moves[:, 0] > 0][:, 2 + s.PHASE]
        self.flips, self.draws = self.flips + sum(phases == 0), self.draws + sum(phases == 1)
        if view.phase == 1 and view.round == 0:
            assert (self.flips, self.draws) == (3, (view.turns + 1) // 2)
        return load("greedy").act(view)


def test_a_policy_is_told_the_moves_wherever_it_sits(tmp_path):
    assert evaluate(Counts(), "greedy", games=4, rounds=2).pairings
    RipplePPO(opponent=Counts(), rounds=1, games=4, rollout=128, width=4).learn(128)
    assert watch.main([f"{__name__}:Counts", "greedy", "--rounds=1", f"--html={tmp_path}/a"]) == 0
    env = gymnasium.make("RippleRound-v0", opponent=Counts())
    env.reset(seed=0)
    while not env.step(load("greedy").act(env.unwrapped.game.view()))[2]:
        pass


def test_the_adaptive_agent_finds_each_members_habits():
    agent, envs = load("adaptive-v0"), gymnasium.make_vec("ripple/Adapt-v0", 40)
    seen, state = envs.reset(seed=0)[0], agent.initial_state(40)
    for _ in range(100):
        actions, state = agent.act_batch(seen, state)
        seen = envs.step(actions)[0]
    members = list(stored_members()["training"].values())
    truth = load(SUITE)._member_indices(envs.unwrapped._games._games, np.arange(40))
    right = [
        members[a].keys() == members[b].keys() for a, b in zip(state.argmax(1), truth, strict=True)
    ]
    assert np.mean(right) > 0.8
    view = Game(Rules(4), 0).view()
    assert agent.act(view, np.zeros((33, 145), np.int16)) == load("champion-v2").act(view)
    with pytest.raises(
        ValueError, match=r"adaptive-v0 needs the opponents' moves. Call act\(view, "
    ):
        agent.act(view)


def test_the_suite_gives_the_margin_less_the_champions(tmp_path, capsys):
    files = [f"--{kind}={tmp_path / kind}" for kind in ("json", "html", "out")]
    assert command.main(["greedy", "--suite", SUITE, "--games=4", *files]) == 0
    results = Results.load(tmp_path / "json")
    assert str(results) in capsys.readouterr().out and "specialist" in str(results)
    margins = {(each.policy, each.opponent): each.margin_corrected for each in results.pairings}
    for group in ("seen", "unseen"):
        ahead = [
            margins["greedy", name] - margins["champion-v2", name]
            for name in stored_members()[group]
        ]
        mean, low, high = json.loads((tmp_path / "json").read_text())["gain"][group]
        assert low < mean < high and mean == pytest.approx(np.mean(ahead))
        assert np.mean(results.gains[0].by_round[group], axis=0)[0] == pytest.approx(mean)
    assert results.gains[1].gain == {"seen": [0, 0, 0], "unseen": [0, 0, 0]}
    assert results.gains[0].lead_over == {"champion-v2": results.gain}
    conclusion, warning = str(results).splitlines()[-2:]
    assert results.quick and "not citable" in warning
    assert conclusion.startswith("On unseen habits, greedy ") and f"is {mean:+.1f} [" in conclusion
    page = (tmp_path / "html").read_text()
    assert conclusion in page and results.policies[0]["sha256"] in page
    assert page.count("<polyline") == 2 * 3  # with both references
    assert evaluate("greedy", suite=SUITE, games=4, out=tmp_path / "out").gains == results.gains
    assert "fixes" in refusal(command.main, capsys, "greedy", "--suite", SUITE, "--seed=1")


def test_the_report_compares_policies_in_pairs_and_shows_any_analysis(tmp_path):
    results = Results.load(FIXTURES / "results-habits-v1.json")
    old = replace(results.gains[0], policy="old")
    lead = {"seen": [2, 1, 3], "unseen": [1, -1, 3]}
    new = replace(old, policy="new", gain=lead, lead_over={"old": lead})
    analysis = {"points_lost": {"total": [7, 6, 8]}, "mistakes": {"broke a pair": [5, 4, 6]}}
    pairings = [replace(pairing, policy="new", **analysis) for pairing in results.pairings]
    results = replace(results, gains=[old, new], pairings=pairings, analysis="champion-v2")
    write_report(results, tmp_path / "page")
    for shown in (str(results), (tmp_path / "page").read_text()):
        assert "On seen habits, new is better than old" in shown
        assert "On unseen habits, new cannot be told apart from old" in shown
        assert "broke a pair" in shown.partition("Points lost")[2]


@pytest.mark.parametrize(
    ("kind", "flat"), [("MultiInputLstmPolicy", False), ("MlpLstmPolicy", True)]
)
@pytest.mark.slow
def test_recurrent_ppo_trains_on_the_task_and_plays_with_the_moves(kind, flat):
    from sb3_contrib import RecurrentPPO

    env = gymnasium.make("ripple/Adapt-v0", flat=flat)
    small = {"lstm_hidden_size": 4, "net_arch": []}
    model = RecurrentPPO(kind, env, n_steps=16, batch_size=16, n_epochs=1, policy_kwargs=small)
    policy = from_sb3(model.learn(16))
    assert policy.opponent_moves and evaluate(policy, against=SUITE, games=2, rounds=1).pairings


@pytest.mark.slow
def test_the_references_can_be_made_again(tmp_path):
    make_references(tmp_path, steps=128, games=4, workers=1)
    references = json.loads((tmp_path / "references-habits-v0.json").read_text())
    assert [each["policy"] for each in references] == ["no memory", "specialist"]
    assert len(list(tmp_path.glob("adaptive-v0-*.npz"))) == len(adaptive.seen_habits())
