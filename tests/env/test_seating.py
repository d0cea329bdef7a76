"""The policy that plays is the one that the user gave, wherever it plays."""

import io
import pickle
import sys
import threading
from types import SimpleNamespace

import gymnasium
import numpy as np
import policies
import pytest
from helpers import python, refusal, same

from ripple_agents import PolicyFailure, evaluate, load
from ripple_agents.arena import suites
from ripple_agents.cli import evaluate as evaluate_command
from ripple_agents.cli import play
from ripple_env import Game, Replay, Rules
from ripple_env.policies.baselines import Greedy
from ripple_env.sb3 import make_vec_env

MINE = policies.__file__


def trace(opponent, mode=None, steps=60, **keywords):
    keywords = {"rounds": 1, "turn_limit": 4, "encoding": "cards", **keywords}
    envs = gymnasium.make_vec(
        "Ripple-v0", 3, vectorization_mode=mode, opponent=opponent, **keywords
    )
    seen = [envs.reset(seed=0)[0]]
    for _ in range(steps):
        seen.append(envs.step(seen[-1]["action_mask"].argmax(axis=1))[0])
    envs.close()
    return seen


def margin(policy, **keywords):
    return evaluate(policy, "greedy", games=12, rounds=1, **keywords).pairings[0].margin


class Lowest:
    def act(self, view):
        return view.legal_actions[0]


@pytest.mark.parametrize("parent", ["random", "greedy", "champion"])
def test_a_subclass_plays_its_own_act_or_act_batch(parent):
    class ByView(type(load(parent))):
        act = Lowest.act

    class ByBatch(type(load(parent))):
        def act_batch(self, observations):
            return observations["action_mask"].argmax(axis=1)

    patched = load(parent)
    patched.act = Lowest().act
    for policy in (ByView(), ByBatch(), patched):
        assert margin(policy) == margin(Lowest()) < -50
        assert same(trace(policy, "sync", 20), trace(Lowest(), "sync", 20))
        assert policy.act(Game(seed=0).view()) == 0
    assert evaluate(ByView(), "greedy", games=2, rounds=1).pairings[0].policy == "ByView"


@pytest.mark.parametrize("players", [2, 4])
@pytest.mark.parametrize("mode", [None, "sync"])
def test_memory_has_a_row_for_each_seat_of_each_game(players, mode):
    batched, by_hand = policies.Counting(), policies.CountingByHand()
    assert same(trace(batched, mode, players=players), trace(by_hand, mode, players=players))
    assert not hasattr(by_hand, "moves")  # only its copies played


def test_memory_in_tournaments_the_terminal_and_through_act(tmp_path, monkeypatch):
    batched, by_hand = (
        evaluate("greedy", f"{MINE}:{name}", players=3, games=9, rounds=2, turn_limit=5).pairings[0]
        for name in ("Counting", "CountingByHand")
    )
    assert batched.margin == by_hand.margin
    for name in ("Counting", "CountingByHand"):
        monkeypatch.setattr(sys, "stdin", io.StringIO("0\n1\n2\ns\nd\n"))
        play.main(
            [f"{MINE}:{name}", "--players", "3", "--seed", "0", "--save", str(tmp_path / name)]
        )
    assert len({Replay.load(path).actions for path in tmp_path.iterdir()}) == 1
    policy, view = load(f"{MINE}:Counting"), Game(seed=0).view()
    assert [policy.act(view), policy.act(view), policy.reset(0), policy.act(view)] == [
        0,
        1,
        None,
        0,
    ]


@pytest.mark.parametrize(
    ("first", "answer", "cause"),
    [
        (
            lambda n: np.zeros((n + 1, 4)),
            lambda a, s: (a, s),
            r"shape \(\d+, 4\).*one row per game",
        ),
        (lambda n: np.zeros((n, 4)), lambda a, s: (a, s[:, :2]), "must have shape"),
        (lambda n: np.zeros((n, 4)), lambda a, s: a, r"\(actions, state\)"),
        (lambda n: (np.zeros(n), np.zeros(n)), lambda a, s: (a, s), "dict of arrays"),
        (lambda n: {"h": np.zeros(n)}, lambda a, s: (a, {"c": s["h"]}), "other keys"),
    ],
)
def test_a_bad_state_names_the_cause_and_leaves_the_environment_usable(first, answer, cause):
    policy = SimpleNamespace(
        encoding="cards",
        initial_state=first,
        act_batch=lambda seen, state: answer(seen["action_mask"].argmax(axis=1), state),
    )
    for env in (
        gymnasium.make("Ripple-v0", opponent=policy, seat=1),
        gymnasium.make_vec("Ripple-v0", 2, opponent=policy, seat=1),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            env.reset(seed=0)
        env.reset(seed=0, options={"opponent": "greedy"})
    with pytest.raises(PolicyFailure, match=cause):
        margin(policy)


def test_a_state_comes_back_as_it_was_handed_in():
    states = []

    def act_batch(seen, state):
        states.append(state[0])
        return seen["action_mask"].argmax(axis=1), state + 0.5

    policy = SimpleNamespace(
        encoding="cards", initial_state=lambda n: np.zeros(n, int), act_batch=act_batch
    )
    gymnasium.make("Ripple-v0", opponent=policy, seat=1).reset(seed=0)
    assert states == [0, 0.5, 1]


def test_an_opponent_that_seeds_itself_is_reset_for_each_game():
    env = gymnasium.make("RippleRound-v0", opponent=policies.Seeded(), seat=2, players=3)
    first, other, again = (env.reset(seed=seed)[0] for seed in (0, 1, 0))
    assert same(first, again) and not same(first, other)
    assert same(trace(policies.Seeded(), players=3), trace(policies.Seeded(), "sync", players=3))


def test_a_policy_that_cannot_be_copied_plays_one_seat_and_is_refused_more():
    policy = policies.Seeded()
    policy.lock = threading.Lock()
    gymnasium.make("Ripple-v0", opponent=policy, seat=1).unwrapped.reset(seed=0)
    with pytest.raises(ValueError, match="cannot be copied"):
        make_vec_env(2, opponent=policy).reset()


NOTES = """
class Agent:
    def __init__(self):
        self.deals = set()

    def act(self, view):
        if view.turns == view.seat and view.held is None and view.phase == 1:
            deal = view.grids[:, 0, :3].tobytes()
            assert deal not in self.deals, "it met a deal twice"
            self.deals.add(deal)
        return next(a for a in (11, 10, *view.legal_actions) if a in view.legal_actions)

agent = Agent()

def make():
    return agent
"""


def test_no_instance_meets_a_deal_twice(tmp_path, monkeypatch):
    (tmp_path / "notes.py").write_text(NOTES)
    short = {"games": 8, "rounds": 1, "turn_limit": 1}
    rival = load(f"{tmp_path}/notes.py:Agent")
    for name in ("Agent", "agent", "make"):
        evaluate(f"{tmp_path}/notes.py:{name}", Lowest(), **short)
    evaluate(rival, Lowest(), **short)
    assert not rival.deals
    rival.lock = threading.Lock()
    (tmp_path / "locked.py").write_text(f"import threading\n{NOTES}\nagent.lock = threading.Lock()")
    for uncopyable in (rival, f"{tmp_path}/locked.py:agent"):
        with pytest.raises(ValueError, match="each seat needs its own copy"):
            evaluate(uncopyable, Lowest(), **short)
    suite = suites.Suite((Lowest(),), Rules(rounds=1, turn_limit=1), 8, 0)
    monkeypatch.setitem(suites.SUITES, "v0", suite)
    evaluate(load(f"{tmp_path}/notes.py:Agent"), suite="v0")


def test_a_stateful_objects_figures_do_not_depend_on_workers_or_out(tmp_path):
    class Counts:
        moves = 0

        def act(self, view):
            self.moves += 1
            return view.legal_actions[self.moves % len(view.legal_actions)]

    ways = {}, {"workers": 1}, {"out": tmp_path}
    found = [evaluate(Counts(), "greedy", games=8, rounds=1, **way).pairings for way in ways]
    assert found[0] == found[1] == found[2]


def test_equal_labels_are_told_apart():
    results = evaluate(Lowest(), Lowest(), "greedy", "greedy", games=2, rounds=1, turn_limit=2)
    labels = ["Lowest", "Lowest #2", "greedy", "greedy #2"]
    assert [each["policy"] for each in results.policies] == labels
    assert {each.policy for each in results.ratings} == set(labels)


@pytest.mark.parametrize("lazily", [False, True])
def test_two_folders_with_a_module_of_one_name_are_refused(lazily, tmp_path):
    name = f"config_{lazily}"
    for folder in (tmp_path / "v1", tmp_path / "v2"):
        folder.mkdir()
        (folder / f"{name}.py").write_text("ACTION = 0")
        (folder / f"helper_{lazily}_{folder.name}.py").write_text(f"import {name}")
        body = f"import helper_{lazily}_{folder.name}"
        source = f"class Agent:\n    def act(self, view):\n        {body}\n"
        (folder / "agent.py").write_text(source + ("" if lazily else body))
    load(f"{tmp_path}/v1/agent.py:Agent")
    with pytest.raises(ValueError, match=f"imports '{name}' from .*v2.*stands for .*v1"):
        load(f"{tmp_path}/v2/agent.py:Agent")


@pytest.mark.slow
def test_a_loaded_file_and_a_main_spec_reach_other_processes(tmp_path):
    (tmp_path / "lowest_choice.py").write_text("def choose(view): return view.legal_actions[0]")
    (tmp_path / "my.py").write_text(
        "from lowest_choice import choose\nclass Agent:\n    act = staticmethod(choose)"
    )
    policy = load(f"{tmp_path}/my.py:Agent")
    assert margin(policy, workers=1) == margin(Lowest())
    code = (
        "import pickle, ripple_agents\n"
        f"policy = pickle.loads({pickle.dumps(policy)!r})\n"  # as in a spawned environment
        "class Agent:\n    act = lambda self, view: policy.act(view)\n"
        "print(ripple_agents.evaluate('__main__:Agent', 'greedy', games=12, rounds=1, workers=1)"
        ".pairings[0].margin)"
    )
    result = python("-c", code)
    assert result.stdout == f"{margin(Lowest())}\n", result.stderr


def test_a_users_error_shows_its_traceback_and_ours_is_no_bad_input(tmp_path, capsys, monkeypatch):
    (tmp_path / "typo.py").write_text("class Agent:\n    def __init__(self):\n        slef.x = 1")
    assert evaluate_command.main([f"{tmp_path}/typo.py:Agent"]) == 2
    errors = capsys.readouterr().err
    assert 'typo.py", line 3' in errors and "NameError" in errors and "loading.py" not in errors
    assert "No module" in refusal(evaluate_command.main, capsys, "absent:Agent")

    monkeypatch.setattr(Greedy, "_choose", lambda *_: int("our own bug"))
    with pytest.raises(ValueError, match="our own bug"):
        evaluate_command.main(["greedy", "random", "--games", "2"])
