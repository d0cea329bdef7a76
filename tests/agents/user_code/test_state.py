"""A user's code sees its own state: its real globals here, and the parent's values in a worker."""

import importlib
import random
import sys
import threading
from pathlib import Path

import pytest
import torch
from helpers import local_cluster, python, same

from ripple_agents import PolicyFailure, evaluate, load, run_study, train
from ripple_agents.user_code import pickling

FEW = {"against": "greedy", "games": 4, "rounds": 1, "turn_limit": 6}
ONE_RUN = {"tasks": "round", "seeds": 1, "steps": 1, "out": "study"}

CONFIG = """
import argparse

parser = argparse.ArgumentParser()
parser.add_argument("--policy", default="first")
args = parser.parse_known_args()[0]
"""
ALGORITHM = """
from config import args

def learn(task, seed):
    open("seen.txt", "w").write(args.policy)
    yield from ()
"""


def test_a_studys_worker_sees_the_scripts_arguments(give):
    sys.argv += ["--policy", "last"]
    Path("config.py").write_text(CONFIG)
    run_study(give(ALGORITHM, "learn"), **ONE_RUN)
    assert Path("seen.txt").read_text() == "last"


def test_a_studys_worker_sees_a_value_that_was_set_after_the_import(give):
    Path("config.py").write_text(CONFIG)
    importlib.import_module("config").args.policy = "set later"
    run_study(give(ALGORITHM, "learn"), **ONE_RUN)
    assert Path("seen.txt").read_text() == "set later"


AGENT = """
import functools, threading
from random import choice

import numba

from ripple_env.encodings import ENCODINGS  # which holds kernels that cannot be copied

THRESHOLD, TABLE, LOCK, MISSING = 0, {"index": 0}, threading.Lock(), object()

@functools.cache
def cached():
    return THRESHOLD

@numba.njit
def doubled(number):
    return 2 * number

def offset(extra=0, absent=MISSING):
    assert absent is MISSING
    return doubled(extra)

class Agent:
    bias = 0

    def act(self, view):
        import late

        with LOCK:
            index = cached() + TABLE["index"] + self.bias + offset() + late.N
        return view.legal_actions[index % len(view.legal_actions)]
"""
CHANGES = {
    "a global": lambda agent: setattr(agent, "THRESHOLD", 1),
    "an item": lambda agent: agent.TABLE.update(index=1),
    "a class attribute": lambda agent: setattr(agent.Agent, "bias", 1),
    "a function": lambda agent: setattr(agent, "offset", eval("lambda: 1", {})),
    "a module that is imported in a function": lambda _: setattr(sys.modules["late"], "N", 1),
    "an edit after the import": lambda _: Path("agent.py").write_text(
        AGENT.replace("= cached()", "= 1")
    ),
}


@pytest.fixture
def agent():
    Path("agent.py").write_text(AGENT)
    Path("late.py").write_text("N = 0")
    importlib.invalidate_caches()
    importlib.import_module("late")
    return importlib.import_module("agent")


@pytest.mark.parametrize("change", CHANGES)
def test_a_worker_gives_the_figures_of_this_process(change, agent):
    before = evaluate(agent.Agent(), **FEW).pairings[0].margin
    agent.cached.cache_clear()
    CHANGES[change](agent)
    here = evaluate(agent.Agent(), **FEW).pairings[0].margin
    there = evaluate(agent.Agent(), "agent:Agent", workers=1, **FEW).pairings
    assert [pairing.margin for pairing in there] == [here, here]
    assert (here == before) == (change == "an edit after the import")


def test_a_value_that_a_worker_cannot_get_is_refused(agent):
    agent.THRESHOLD = threading.Lock()
    with pytest.raises(ValueError, match="THRESHOLD cannot be pickled"):
        evaluate(agent.Agent(), workers=1, out="kept", **FEW)
    assert not Path("kept").exists()


CAPPED = """
from readers import as_greedy

import ripple_agents

spent = 0

def ask(chats):
    global spent
    if spent > 100:
        raise RuntimeError(f"stopped at {spent}")
    spent += len(chats)
    return as_greedy(chats)

policy = ripple_agents.TextPolicy(ask)
"""


@pytest.mark.parametrize("keywords", [{}, {"out": "kept"}, {"workers": 1}])
def test_a_spending_cap_holds(keywords, give):
    policy = give(CAPPED, "policy")
    with pytest.raises(PolicyFailure, match="stopped at 150"):
        evaluate(policy, suite="positions-v0", **keywords)
    ask = (load(policy) if isinstance(policy, str) else policy).ask
    assert ask.__globals__["spent"] == (0 if "workers" in keywords else 150)


RECORDING = """
import torch

SEATS = {}

class Agent:
    def __init__(self):
        self.output = torch.ones(1, requires_grad=True) * 2
        self.library = torch  # `deepcopy` refuses both

    def act(self, view):
        SEATS.setdefault(self, set()).add(view.seat)
        return view.legal_actions[0]

policy = Agent()
"""


def test_each_seat_has_its_own_instance_and_they_share_the_globals(give):
    policy = give(RECORDING, "policy")
    evaluate(policy, **FEW)
    seats = (load(policy) if isinstance(policy, str) else policy).act.__globals__["SEATS"]
    assert sorted(map(sorted, seats.values())) == [[0], [1]]


def test_a_pickled_function_of_the_global_generator_follows_its_seed():
    draw = pickling.loads(pickling.dumps(random.random))
    draws = [(random.seed(1), draw())[1] for _ in range(2)]
    assert draws[0] == draws[1]


def test_a_modules_edited_settings_load_again_but_an_assigned_value_stays():
    Path("settings.json").write_text("0")
    Path("settings.py").write_text("N, M = int(open('settings.json').read()), 0")
    Path("mine.py").write_text(
        "import settings\nclass Agent:\n    def act(self, view): return settings.N + settings.M"
    )
    assert load("mine.py:Agent").act(None) == 0
    Path("settings.json").write_text("1")
    assert load("mine.py:Agent").act(None) == 1
    sys.modules["settings"].M = 10
    Path("settings.json").write_text("2")
    assert load("mine.py:Agent").act(None) == 11


def test_an_edit_in_mid_study_changes_no_run(give):
    def edit(*_):
        Path("config.py").write_text(CONFIG.replace("first", "edited"))

    Path("config.py").write_text(CONFIG)
    run_study(give(ALGORITHM, "learn"), progress=edit, **ONE_RUN)
    assert Path("seen.txt").read_text() == "first"


SUBCLASS = """
import config
import ripple_agents

class MyPPO(ripple_agents.RipplePPO):
    def loss(self, batch):
        open(f"rank{self.group.rank}.txt", "w").write(f"{config.args.policy} {config.LATER}")
        return super().loss(batch)
"""


@pytest.mark.slow
def test_every_training_worker_sees_the_same_values(give):
    sys.argv += ["--policy", "last"]
    Path("config.py").write_text(CONFIG)
    importlib.import_module("config").LATER = 2
    sizes = {"games": 16, "rollout": 256, "width": 4, "rounds": 1, "turn_limit": 4}
    train(algorithm=give(SUBCLASS, "MyPPO"), workers=2, steps=1, out="run", **sizes)
    assert [Path(f"rank{rank}.txt").read_text() for rank in (0, 1)] == ["last 2"] * 2


@pytest.mark.slow
def test_a_cluster_keeps_no_value_from_an_earlier_command(agent):
    with local_cluster() as cluster:
        for agent.THRESHOLD in (1, 0):
            agent.cached.cache_clear()
            there = evaluate(agent.Agent(), scheduler=cluster.scheduler_address, **FEW)
            assert there.pairings == evaluate(agent.Agent(), **FEW).pairings


TIED = """
import torch

MODEL = torch.nn.Linear(1, 1)
OPTIMISER = torch.optim.SGD(MODEL.parameters(), lr=1)

def learn(task, seed):
    MODEL.bias.sum().backward()
    OPTIMISER.step()
    torch.save(MODEL.bias.detach(), "bias.pt")
    yield from ()
"""


@pytest.mark.slow
def test_values_that_refer_to_each_other_still_do_in_a_worker():
    Path("tied.py").write_text(TIED)
    Path("main.py").write_text(
        "import ripple_agents, tied, torch\ntorch.nn.init.constant_(tied.MODEL.bias, 5)\n"
        f"ripple_agents.run_study(tied.learn, **{ONE_RUN})"
    )
    assert python("main.py", cwd=Path.cwd()).returncode == 0 and same(torch.load("bias.pt"), [4])
