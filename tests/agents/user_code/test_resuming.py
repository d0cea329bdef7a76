"""Saved work of a user's code is reused only when the user asks, and no cheap check objects."""

import contextlib
import functools
import importlib
import json
import ntpath
import os
import shutil
import sqlite3
import sys
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from helpers import FIXTURES, TINY, checkpoint_of, contents, python, refusal

from ripple_agents import PolicyFailure, Search, Study, evaluate, load, run_study, train
from ripple_agents.arena import schedule, tally
from ripple_agents.cli import evaluate as evaluate_command
from ripple_agents.cli import study as study_command
from ripple_agents.cli import train as train_command
from ripple_agents.storage.archive import read_archive, write_archive
from ripple_agents.study.entries import load_entry
from ripple_agents.study.self_play import td
from ripple_agents.user_code.sources import changed_sources

pytestmark = pytest.mark.usefixtures("no_workers", "agent")

FEW = {"games": 4, "rounds": 1, "turn_limit": 4, "out": "kept"}
ONE_RUN = {"tasks": "round", "seeds": 1, "steps": 1, "out": "study"}
BRIEF = {"games": 16, "rollout": 512, "batch_size": 256, "epochs": 1, "width": 4}
BRIEF |= {"rounds": 1, "turn_limit": 4, "steps": 600, "out": "run"}
POSITIONS = {"suite": "positions-v0", "positions": 120, "out": "kept"}
NOT_ASKED = r"depends on your code .*resume=True.*another `out=`"

AGENT = """
import json, os
from pathlib import Path

import helper
from parts.deep import OFFSET

AT_IMPORT = json.loads(Path(__file__).with_name("declared.json").read_text())

class Agent:
    files = ["declared.json"]

    def act(self, view):
        import late

        index = helper.N + OFFSET + late.N + AT_IMPORT
        return view.legal_actions[index % len(view.legal_actions)]

def learn(task, seed):
    if Path(f"break{seed}").exists():
        raise KeyError("broken")
    yield Agent()

learn.files = Agent.files
"""
EDITS = {
    "mine.py": AGENT.replace("index = ", "index = 1 + "),
    "helper.py": "N = 10",
    "parts/deep.py": "from .deeper import OFFSET as O\nOFFSET = O + 1",
    "parts/deeper.py": "OFFSET = 11",
    "late.py": "N = 12",
    "declared.json": "1",
}


@pytest.fixture
def agent(project):
    Path("parts").mkdir()
    texts = {"mine.py": AGENT, "helper.py": "N = 0", "late.py": "N = 0", "declared.json": "0"}
    texts |= {"parts/deep.py": "from .deeper import OFFSET", "parts/deeper.py": "OFFSET = 0"}
    for name, text in (texts | {"parts/__init__.py": ""}).items():
        Path(name).write_text(text)


@pytest.fixture
def move(project, monkeypatch, forget_modules):
    def move():
        forget_modules()
        moved = project.rename(project.with_name("moved"))
        monkeypatch.chdir(moved)
        sys.path.append(str(moved))
        return moved

    return move


@contextlib.contextmanager
def refused(cause):
    """Within this, a call is refused in one line, and changes no file of the project."""
    before = contents(Path())
    with pytest.raises(ValueError, match=cause) as error:
        yield
    assert "\n" not in str(error.value) and contents(Path()) == before


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


# Changes that no check can see.

LATE_CHANGE = """
import os
from pathlib import Path

import ripple_agents

def learn(task, seed):
    with open("started.txt", "a") as log:
        log.write("x")
    yield ripple_agents.load("greedy")
    is_changed = Path("flag").exists() or (task.name == "six" and os.getenv("CHANGE"))
    yield ripple_agents.load("heuristic" if is_changed else "random")
"""


@pytest.mark.parametrize("change", ["a file", "a variable on one task"])
def test_a_study_pools_nothing_unasked(change, give, monkeypatch):
    learn = give(LATE_CHANGE, "learn", "late_change")
    run_study(learn, **ONE_RUN)
    Path("flag").touch() if change == "a file" else monkeypatch.setenv("CHANGE", "1")
    for more in ({}, {"seeds": 2}, {"first_seed": 5}, {"tasks": "six"}):
        with refused(NOT_ASKED):
            run_study(learn, **ONE_RUN | more)
    assert run_study(learn, resume=True, **ONE_RUN).timings["reused_runs"] == 1
    assert Path("started.txt").read_text() == "x"
    assert run_study(learn, changed="redo", **ONE_RUN).timings["new_runs"] == 1


SUBCLASS = """
import argparse, json, os
from pathlib import Path

import ripple_agents

parser = argparse.ArgumentParser()
parser.add_argument("--weight", type=float, default=0)

class MyPPO(ripple_agents.RipplePPO):
    weight = 1

    def loss(self, batch):
        weight = self.weight + float(os.getenv("WEIGHT", 0)) + parser.parse_known_args()[0].weight
        return (weight + json.loads(Path("weight.json").read_text())) * super().loss(batch)
"""


@pytest.mark.parametrize("is_finished", [False, True])
def test_a_subclasss_run_resumes_only_when_asked(is_finished, give, monkeypatch):
    def kill(run):
        if run.steps and not is_finished:
            raise KeyboardInterrupt

    monkeypatch.setattr("ripple_agents.training.run.CHECKPOINT_SECONDS", 0)
    Path("weight.json").write_text("0")
    keywords = BRIEF | {"algorithm": give(SUBCLASS, "MyPPO", "subclass")}
    with contextlib.suppress(KeyboardInterrupt):
        train(progress=kill, **keywords)
    steps = checkpoint_of("run").meta["steps"]
    assert (steps >= 600) == is_finished
    Path("weight.json").write_text("1")
    monkeypatch.setenv("WEIGHT", "1")
    sys.argv.append("--weight=1")
    with refused(NOT_ASKED):
        train(**keywords)
    run = train(resume=True, **keywords)
    assert run.resumed_steps == steps and run.steps >= 600


SERVER = """
import json, os
from pathlib import Path

from readers import as_greedy

import ripple_agents

def ask(chats):
    paid = json.loads(Path("paid.json").read_text()) if Path("paid.json").exists() else 0
    if paid >= int(os.getenv("FAILS_AFTER", 10**9)):
        raise ConnectionError("503")
    Path("paid.json").write_text(json.dumps(paid + len(chats)))
    return as_greedy(chats, os.getenv("MODEL", "greedy"))

policy = ripple_agents.TextPolicy(ask, name="model")
"""
TEXT_WORK = [FEW | {"against": "greedy"}, POSITIONS]


def paid():
    return json.loads(Path("paid.json").read_text())


def figures(results):
    rows = results.pairings or results.position_scores
    return [replace(row, policy="") for row in rows]


@pytest.mark.parametrize("work", TEXT_WORK)
def test_a_text_policys_moves_are_reused_only_when_asked_and_nothing_is_paid(
    work, give, monkeypatch
):
    policy = give(SERVER, "policy", "llm")
    first, calls = evaluate(policy, **work), paid()
    monkeypatch.setenv("MODEL", "heuristic")
    with refused(NOT_ASKED):
        evaluate(policy, **work)
    assert figures(evaluate(policy, resume=True, **work)) == figures(first) and paid() == calls


CHECKPOINTING = """
import contextlib, sqlite3

import ripple_agents

def learn(task, seed):
    with contextlib.closing(sqlite3.connect(f"checkpoint{seed}.db")) as database, database:
        database.execute("create table if not exists starts (seed)")
        database.execute("insert into starts values (?)", (seed,))
    with open("shared.log", "a") as log:
        log.write(f"seed {seed}\\n")
    yield ripple_agents.load("greedy")
"""


def test_resuming_never_runs_a_finished_algorithm_or_touches_its_files(give):
    def other_job(*_):
        with Path("shared.log").open("a") as log:
            log.write("other\n")

    learn = give(CHECKPOINTING, "learn", "checkpointing")
    run_study(learn, **ONE_RUN)
    run_study(learn, resume=True, progress=other_job, **ONE_RUN | {"seeds": 2})
    assert Path("shared.log").read_text() == "seed 0\nother\nseed 1\nother\n"
    with contextlib.closing(sqlite3.connect("checkpoint0.db")) as database:
        assert database.execute("select * from starts").fetchall() == [(0,)]


# What needs no flag.


def test_work_without_a_users_code_resumes_unasked():
    weights = shutil.copytree(FIXTURES / "run-v1", "weights")
    raw_cards = shutil.copytree(FIXTURES / "raw-cards-v1", "raw-cards")
    for reused in (0, 4 * 5):
        policies = "heuristic", weights, raw_cards, load(weights), load("champion")
        assert evaluate(*policies, against="greedy", **FEW).timings["reused_games"] == reused
        assert bool(train(opponent=weights, **BRIEF).resumed_steps) == bool(reused)
    assert not any(
        load_entry(one).has_user_code for one in ("td", functools.partial(td.learn, rate=1))
    )
    assert load_entry(functools.partial(td.learn, rate=lambda: 1)).has_user_code


def test_an_object_of_ours_is_told_by_its_weights():
    policy = load(FIXTURES / "run-v1")
    evaluate(policy, Search(), **FEW)
    policy.weights = {name: array * 1.0001 for name, array in policy.weights.items()}
    with refused("in its weights"):
        evaluate(policy, Search(), **FEW)


def test_a_new_algorithm_and_a_mended_failure_need_no_flag(give):
    run_study("mine.py:learn", **ONE_RUN)
    broken = give("def learn(task, seed):\n    yield 1 / 0", "learn", "other")
    assert [bool(run.error) for run in run_study(broken, **ONE_RUN).runs].count(True) == 1
    study = run_study(give(LATE_CHANGE, "learn", "other"), **ONE_RUN)
    assert [run.error for run in study.runs] == [None, None]


@pytest.mark.parametrize("variable", ["SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"])
def test_a_restart_counts_as_resume(variable, monkeypatch, capsys):
    commands = [
        (evaluate_command, ["mine.py:Agent", "greedy", "--games=2", "--rounds=1", "--out=kept"]),
        (
            study_command,
            ["mine.py:learn", "--tasks=round", "--seeds=1", "--steps=1", "--out=study"],
        ),
        (
            train_command,
            [*TINY, "--opponent=mine.py:Agent", "--steps=1", "--rounds=1", "--out=run"],
        ),
    ]
    for command, arguments in commands:
        monkeypatch.setenv(variable, "0")
        assert command.main(arguments) == 0
        assert "--resume" in refusal(command.main, capsys, *arguments)
        assert command.main(arguments) == 2 and command.main([*arguments, "--resume"]) == 0
        monkeypatch.setenv(variable, "1")
        assert command.main(arguments) == 0


def test_resume_needs_a_folder_and_starts_a_new_one(capsys):
    for command, arguments in ((evaluate_command, ["greedy"]), (train_command, [])):
        assert "Add --out" in refusal(command.main, capsys, *arguments, "--resume")
    with pytest.raises(TypeError, match="give the folder as out"):
        evaluate("greedy", resume="kept")
    timed = {name: value for name, value in BRIEF.items() if name != "steps"} | {"minutes": 1e-4}
    first = train(resume=True, **timed)
    assert not first.resumed_steps and train(resume=True, **timed).steps == first.steps
    assert train(resume=True, **BRIEF | {"steps": first.steps + 1}).steps > first.steps


def test_a_run_with_an_optimiser_of_the_users_needs_the_flag():
    class Mine(torch.optim.SGD):
        pass

    train(optimizer_class=Mine, **BRIEF)
    with refused(NOT_ASKED):
        train(optimizer_class=Mine, **BRIEF)


# The cheap checks.


def as_given(way, attribute):
    if way == "object":
        found = getattr(importlib.import_module("mine"), attribute)
        return found() if isinstance(found, type) else found
    return f"{way}:{attribute}"


@pytest.mark.parametrize("way", ["mine.py", "mine", "object"])
@pytest.mark.parametrize("name", EDITS)
def test_a_changed_source_file_is_named(way, name):
    first = evaluate(as_given(way, "Agent"), "greedy", **FEW)
    again = evaluate(as_given(way, "Agent"), "greedy", resume=True, **FEW)
    assert replace(again, timings={}) == replace(first, timings={})
    assert "Reused 0 saved games, and played 4" in str(first) and "Reused 4 saved" in str(again)
    old = run_study(as_given(way, "learn"), **ONE_RUN)
    Path(name).write_text(EDITS[name])
    with refused(f"has changed .* in {name}.*another `out=`, or `changed=.keep"):
        evaluate(as_given(way, "Agent"), "greedy", resume=True, **FEW)
    with refused(f"has changed .* in {name}.*changed=.redo"):
        run_study(as_given(way, "learn"), resume=True, **ONE_RUN)
    redone = run_study(as_given(way, "learn"), changed="redo", **ONE_RUN)
    assert redone.timings["new_runs"] == 1 and redone.runs[0].sha256 != old.runs[0].sha256
    if way != "object":  # a module that we have imported loads again
        assert evaluate(f"{way}:Agent", "greedy", **FEW | {"out": None}).pairings != first.pairings


def test_a_run_checks_its_algorithms_keywords_and_its_opponent():
    Path("subclass.py").write_text(
        "import ripple_agents\nclass MyPPO(ripple_agents.RipplePPO):\n"
        "    def __init__(self, weight, **keywords): super().__init__(**keywords)"
    )

    def resume(weight, **more):
        algorithm = functools.partial(importlib.import_module("subclass").MyPPO, weight=weight)
        return train(algorithm=algorithm, opponent="mine.py:Agent", resume=True, **BRIEF | more)

    resume(1)
    with refused("in the setting weight"):
        resume(2)
    Path("helper.py").write_text(EDITS["helper.py"])
    with refused(r"in helper\.py"):
        resume(1)
    assert resume(2, changed="keep", steps=1200).steps < resume(2, steps=1800).steps


SHIFTED = """
import os

class Agent:
    def act(self, view):
        return view.legal_actions[int(os.getenv("SHIFT", 0))]

policy = Agent()
"""


def test_other_moves_are_refused(give, monkeypatch):
    policy = give(SHIFTED, "policy", "shifted")
    evaluate(policy, "greedy", **FEW)
    train(opponent=policy, **BRIEF)
    monkeypatch.setenv("SHIFT", "-1")
    with refused("different moves"):
        evaluate(policy, "greedy", resume=True, **FEW)
    with refused("different moves"):
        train(opponent=policy, resume=True, **BRIEF)
    assert evaluate(policy, "greedy", changed="keep", **FEW).timings["reused_games"] == 4
    assert evaluate(policy, "greedy", resume=True, **FEW).timings["reused_games"] == 4


# What must not be refused.

HARMLESS = {
    "a rotated key": ("KEY = str(uuid.uuid4())", "assert KEY"),
    "a list that grew": ("SEEN = list(range(int(os.environ['RUN'])))", "SEEN.append(1)"),
    "unseeded NumPy": ("", "return np.random.default_rng().choice(view.legal_actions)"),
    "a global client": ("CLIENT = threading.Lock()", "assert not CLIENT.locked()"),
}
HARMLESS_SOURCE = """
import os, threading, uuid
import numpy as np
{}

class Agent:
    def act(self, view):
        {}
        return view.legal_actions[0]

policy = Agent()
"""


@pytest.mark.parametrize("kind", HARMLESS)
def test_a_change_that_does_not_matter_resumes(kind, give, monkeypatch, forget_modules):
    for reused in (0, 4):
        monkeypatch.setenv("RUN", str(reused))
        comment = "# another line\n" * reused * (give.way == "script")
        policy = give(comment + HARMLESS_SOURCE.format(*HARMLESS[kind]), "policy", "harmless")
        assert evaluate(policy, "greedy", resume=True, **FEW).timings["reused_games"] == reused
        forget_modules()


def test_a_rotated_key_in_a_closure_or_a_partial_resumes_a_study():
    def make(key):
        def learn(task, seed, api_key=None):
            yield load("greedy" if key else "random")

        return [{"closure": learn}, functools.partial(learn, api_key=key)]

    run_study(*make("first-key-1234"), **ONE_RUN)
    assert run_study(*make("second-key-5678"), resume=True, **ONE_RUN).timings["reused_runs"] == 2
    assert not any(b"-key-" in content for content in contents(Path("study")).values())


@pytest.mark.parametrize("work", TEXT_WORK)
def test_a_text_policy_resumes_after_a_failed_first_call_and_a_failed_resume(
    work, give, monkeypatch
):
    policy = give(SERVER, "policy", "llm")
    whole = evaluate(policy, **work | {"out": None})
    needed = paid()
    for calls, keywords in ((0, {}), (20, {}), (20, {"resume": True})):
        monkeypatch.setenv("FAILS_AFTER", str(needed + calls))
        with pytest.raises(PolicyFailure, match="503"):
            evaluate(policy, **work | keywords)
    monkeypatch.delenv("FAILS_AFTER")
    assert figures(evaluate(policy, resume=True, **work)) == figures(whole)
    assert paid() == 2 * needed


@pytest.mark.parametrize("work", TEXT_WORK)
def test_another_spelling_or_timestamp_resumes_and_changed_keep_lasts(work, project, caplog):
    Path("llm.py").write_text(SERVER)
    evaluate("llm.py:policy", **work)
    calls = paid()
    for spec in ("./llm.py:policy", f"{project}/llm.py:policy", "llm:policy"):
        evaluate(spec, resume=True, **work)
    Path("llm.py").write_text(SERVER + "# a comment")
    with refused(r"in llm\.py"):
        evaluate("./llm.py:policy", resume=True, **work)
    evaluate("./llm.py:policy", changed="keep", **work)
    evaluate("llm.py:policy", resume=True, **work)
    assert paid() == calls

    policy = load("llm.py:policy")
    for policy.name in ("model 2026-01-31 09:15", "model 2026-02-01 10:16"):
        evaluate(policy, resume=True, **work | {"out": project / "named"})
    assert paid() == 2 * calls and "is taken to be model 2026-01-31 09:15" in caplog.text


def test_a_policy_can_be_added_to_the_suite_of_positions(give):
    policy = give(SERVER, "policy", "llm")
    first = evaluate(policy, **POSITIONS)
    Path("second.py").write_text(SERVER.replace('"greedy"', '"heuristic"'))
    both = evaluate("second.py:policy", "greedy", policy, resume=True, **POSITIONS)
    assert paid() == 2 * 120 and both.position_scores[2].loss == first.position_loss
    assert both.position_scores[0].loss != first.position_loss
    evaluate(policy, **POSITIONS | {"out": "other"})
    alone = evaluate("second.py:policy", changed="keep", **POSITIONS | {"out": "other"})
    assert alone.position_loss == both.position_loss


def test_parts_whose_logs_are_named_by_their_jobs_merge(give, monkeypatch):
    source = LATE_CHANGE.replace('"started.txt"', "f\"log-{os.environ['SLURM_JOB_ID']}.txt\"")
    for job in (1, 2):
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        run_study(
            give(source, "learn", "job"), **ONE_RUN | {"first_seed": job, "out": f"part{job}"}
        )
    for flags in ([], ["--resume"]):
        assert study_command.main(["--merge", "part1", "part2", "--out=all", *flags]) == 0
    assert [run.seed for run in Study.load("all/study.json").runs] == [1, 2]


def test_code_and_work_on_two_drives_resume(monkeypatch):
    monkeypatch.setattr(os.path, "relpath", lambda *_: ntpath.relpath("C:/code", "D:/work"))
    for reused in (0, 1):
        assert run_study("mine.py:learn", resume=True, **ONE_RUN).timings["reused_runs"] == reused
        results = evaluate("mine.py:Agent", "greedy", resume=True, **FEW)
        assert results.timings["reused_games"] == 4 * reused


def test_another_spelling_or_a_moved_folder_is_no_change(project, move, caplog):
    evaluate(f"{project}/mine.py:Agent", "greedy", **FEW)
    run_study("./mine.py:learn", **ONE_RUN)
    for spec in ("mine.py:learn", f"{project}/mine.py:learn", "mine:learn"):
        assert run_study(spec, resume=True, **ONE_RUN).timings["reused_runs"] == 1
    with pytest.raises(ValueError, match="same function"):
        run_study("mine.py:learn", "./mine.py:learn", **ONE_RUN)
    moved = move()
    results = evaluate(f"{moved}/mine.py:Agent", "greedy", resume=True, **FEW)
    study = run_study(f"{moved}/mine.py:learn", resume=True, **ONE_RUN)
    assert (results.timings["reused_games"], len(study.runs), study.timings["new_runs"]) == (
        4,
        1,
        0,
    )


def test_an_interrupted_and_moved_tournament_ends_as_an_unbroken_one(give, move, monkeypatch):
    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    def play(**keywords):
        return evaluate(give(SHIFTED, "policy", "shifted"), "greedy", **FEW | keywords)

    monkeypatch.setattr(schedule, "_SLOW_CHUNK_GAMES", 2)
    assert play(progress=interrupt).interrupted
    move()
    resumed = play(resume=True)
    assert resumed.timings["reused_games"] == 2
    assert replace(resumed, timings={}) == replace(play(out=None), timings={})


def test_an_interrupted_redo_goes_on_and_a_new_one_starts_again():
    def interrupt(done, *_):
        if done == 2:
            raise KeyboardInterrupt

    run_study("mine.py:learn", **ONE_RUN)
    three = ONE_RUN | {"seeds": 3, "changed": "redo"}
    assert run_study("mine.py:learn", progress=interrupt, **three).interrupted
    assert run_study("mine.py:learn", **three).timings["new_runs"] == 1
    assert run_study("mine.py:learn", **three).timings["new_runs"] == 3


def test_a_users_runs_never_pass_for_a_references():
    run_study({"mine": "mine.py:learn"}, **ONE_RUN)
    with refused("has changed"):
        run_study({"mine": "dqn"}, **ONE_RUN)
    shutil.copytree(FIXTURES / "own-code-v1" / "study", "old")
    with refused("has changed"):
        run_study({"mine.py:learn": "dqn"}, **ONE_RUN | {"steps": 100, "out": "old"})


def test_an_edit_to_a_built_in_algorithm_is_a_change_and_an_upgrade_is_none(monkeypatch):
    saved = load_entry("td").sources.hashes
    monkeypatch.setattr("ripple_agents.study.entries.content_hash", lambda path: "edited")
    assert "self_play/td.py" in changed_sources(saved, load_entry("td").sources.hashes)[0]
    monkeypatch.setattr("ripple_agents.study.entries.__version__", "99")
    assert not changed_sources(saved, load_entry("td").sources.hashes)


def test_a_policy_whose_moves_depend_on_its_batch_carries_on(caplog):
    Path("batch.py").write_text(
        "import numpy as np\nclass Noisy:\n    encoding = 'cards'\n"
        "    def __init__(self): self.rng = np.random.default_rng(0)\n"
        "    def act_batch(self, seen):\n"
        "        masks = seen['action_mask']\n"
        "        return (self.rng.random(masks.shape) * masks).argmax(1)"
    )
    for _ in range(2):
        results = evaluate("batch.py:Noisy", "greedy", resume=True, **FEW | {"games": 30})
    assert results.timings["reused_games"] == 30 and not caplog.text


def test_libraries_are_recorded_and_never_refused(caplog):
    Path("helper.py").write_text("import psutil\nN = 0")
    assert "psutil" in evaluate("mine.py:Agent", "greedy", **FEW).versions
    setup = Path("kept/setup.json")
    assert "site-packages" not in setup.read_text()
    setup.write_text(setup.read_text().replace(np.__version__, "1.0"))
    assert evaluate("mine.py:Agent", "greedy", resume=True, **FEW).timings["reused_games"] == 4
    assert "numpy 1.0" in caplog.text


def test_redo_replaces_only_what_it_has_remade_and_pools_nothing():
    three = ONE_RUN | {"seeds": 3}
    old = run_study("mine.py:learn", **three)
    Path("helper.py").write_text(EDITS["helper.py"])
    Path("break1").touch()
    new = run_study("mine.py:learn", changed="redo", **ONE_RUN | {"seeds": 2})
    assert [(run.algorithm, run.seed, run.error is None) for run in new.runs] == [
        ("mine.py:learn", 0, True),
        ("mine.py:learn", 1, False),
        ("mine.py:learn (earlier code)", 1, True),
        ("mine.py:learn (earlier code)", 2, True),
    ]
    assert [run.curve for run in new.runs[2:]] == [run.curve for run in old.runs[1:]]
    assert all(Path("study", run.policy).exists() for run in new.runs if not run.error)
    assert run_study("mine.py:learn", resume=True, **ONE_RUN).runs == new.runs
    with pytest.raises(ValueError, match=r"changed=.redo"):
        run_study("mine.py:learn", resume=True, **three)
    Path("break1").unlink()
    done = run_study("mine.py:learn", changed="redo", **three)
    assert [run.sha256 for run in done.runs] == [new.runs[0].sha256] * 3
    assert done.timings["new_runs"] == 2 and len(list(Path("study/policies").iterdir())) == 3


def test_a_failure_stays_in_view_until_a_retry_succeeds(capsys):
    Path("break0").touch()
    flags = ["--tasks=round", "--seeds=2", "--steps=1", "--out=study", "--resume"]
    assert study_command.main(["mine.py:learn", *flags]) == 1
    Path("other.py").write_text("from mine import Agent\ndef learn(task, seed): yield Agent()")
    capsys.readouterr()
    assert study_command.main(["other.py:learn", *flags]) == 0
    assert "1 of 4 runs failed" in capsys.readouterr().out
    assert [row.failed for row in Study.load("study/study.json").summary] == [1, 1, 0, 0]
    Path("break0").unlink()
    assert study_command.main(["mine.py:learn", *flags]) == 0
    output = capsys.readouterr().out
    assert "failed" not in output and "Reused 1 saved runs, and made 1" in output


def test_a_score_is_kept_when_its_policy_cannot_be():
    run_study("mine.py:learn", **ONE_RUN)
    shutil.rmtree("study/policies")
    Path("study/policies").touch()
    with pytest.raises(OSError, match="policies"):
        run_study("mine.py:learn", **ONE_RUN | {"seeds": 3, "resume": True})
    study = run_study("mine.py:learn", **ONE_RUN | {"seeds": 3, "resume": True})
    assert study.timings["reused_runs"] == 3 and study.runs[2].policy is None


def test_kept_files_from_another_folder_are_refused(capsys):
    flags = ["greedy", "random", "--games=4", "--rounds=1"]
    for seed in "01":
        assert (
            evaluate_command.main([*flags, "--seed", seed, "--out", seed, "--replays", f"r{seed}"])
            == 0
        )
    before = contents(Path())
    for more, cause in [("--replays=r1", "is not empty"), ("--csv=0/results.json", "its results")]:
        assert cause in refusal(evaluate_command.main, capsys, *flags, "--out=0", more)
    assert contents(Path()) == before
    shutil.copytree("1/kept", "0/kept", dirs_exist_ok=True)
    assert "from another folder" in refusal(evaluate_command.main, capsys, *flags, "--out=0")

    for steps in (1, 2):
        run_study("mine.py:learn", **ONE_RUN | {"steps": steps, "out": f"s{steps}"})
    shutil.copytree("s2/kept", "s1/kept", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="from another folder"):
        run_study("mine.py:learn", **ONE_RUN | {"out": "s1"})


def test_a_folder_outlives_a_new_rule_option_and_a_new_counter(monkeypatch):
    monkeypatch.setattr(schedule, "_CHUNK_GAMES", 2)
    whole = evaluate("greedy", "random", **FEW | {"out": None})

    def interrupt(done, total):
        if done:
            raise KeyboardInterrupt

    evaluate("greedy", "random", progress=interrupt, **FEW)
    setup, path = json.loads(Path("kept/setup.json").read_text()), Path("kept/kept/match0.npz")
    meta, arrays = read_archive(path, "tournament")
    del setup["rules"]["ripple_start"], meta["rules"]["ripple_start"]
    older = [index for index in reversed(range(tally.COUNTERS)) if index != tally.RIPPLES]
    meta["counters"], arrays["sums"] = [tally.NAMES[i] for i in older], arrays["sums"][..., older]
    Path("kept/setup.json").write_text(json.dumps(setup))
    write_archive(path, "tournament", meta, arrays)
    for _ in range(2):
        results = evaluate("greedy", "random", html="report.html", **FEW)
        uncounted = {"ripples": None, "ripples_ci": None}
        assert results.pairings[0].style == whole.pairings[0].style | uncounted
    with pytest.raises(ValueError, match="ripple_start"):
        evaluate("greedy", "random", ripple_start="any", **FEW)


@pytest.mark.parametrize("fixture", ["own-code-v1", "fingerprints-v1"])
def test_released_folders_of_a_users_code_carry_on(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / fixture, tmp_path / "old"))
    games, runs = {"games": 4, "rounds": 1}, {"tasks": "round", "seeds": 2, "steps": 100}
    with refused(NOT_ASKED):
        evaluate("mine.py:Agent", "greedy", out="tournament", **games)
    games["resume"] = runs["resume"] = True
    assert evaluate("mine.py:Agent", "greedy", out="tournament", **games).timings["new_games"] == 0
    old = Study.load("study/study.json")
    assert run_study("./mine.py:learn", out="study", **runs).runs == old.runs
    if sys.version_info[:2] == (3, 11):  # which compiled the policy's code
        assert load(Path("study", old.runs[0].policy), trust=True).encoding == "cards"
    Path("settings.py").write_text("SKILL = 0  # edited")
    with pytest.raises(ValueError, match=r"settings\.py"):
        evaluate("mine.py:Agent", "greedy", out="tournament", **games)
    with pytest.raises(ValueError, match=r"settings\.py.*changed=.redo"):
        run_study("mine.py:learn", out="study", **runs)


def test_an_edit_from_before_a_released_folder_is_first_reopened_shows_in_the_moves(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "own-code-v1", tmp_path / "old"))
    Path("settings.py").write_text("SKILL = 0  # edited")
    with pytest.raises(ValueError, match="different moves"):
        evaluate("mine.py:Agent", "greedy", out="tournament", games=4, rounds=1, resume=True)


def test_a_cached_kernel_of_a_users_works_after_a_move(move, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    Path("fast.py").write_text(
        "from numba import njit\n@njit(cache=True)\ndef first(mask): return mask.argmax()\n"
        "class Agent:\n"
        "    def act(self, view): return first(view.observation('cards')['action_mask'])"
    )
    few = FEW | {"out": None}
    before = evaluate("fast.py:Agent", "greedy", **few).pairings
    numba.core.environment.Environment._memo.clear()  # as in a new process
    moved = move()
    assert list(moved.glob("__pycache__/*.nbi"))
    assert evaluate("fast.py:Agent", "greedy", **few).pairings == before


SCRIPT = """
import torch
from pathlib import Path
import ripple_agents as agents
from ripple_env.sb3 import make_vec_env
from stable_baselines3 import DQN

if not Path("dqn.zip").exists():
    DQN("MlpPolicy", make_vec_env(1, flat=True), buffer_size=9).save("dqn.zip")

class Own:
    layer = torch.nn.Linear(2, 2)
    layer.load_state_dict({"weight": torch.eye(2), "bias": torch.zeros(2)})
    def act(self, view):
        return min(set(view.legal_actions) - {"a", "b", "c"})

policies = agents.load("dqn.zip", trust=True), Own()
print(agents.evaluate(*policies, games=2, rounds=1, turn_limit=3, out="kept", resume=True))
"""


@pytest.mark.slow
def test_objects_with_tensors_carry_on_in_another_process(project):
    Path("script.py").write_text(SCRIPT)
    first, again = (python("script.py", cwd=project, PYTHONHASHSEED=salt) for salt in "12")
    assert "Reused 0" in first.stdout and "played 0" in again.stdout and not again.stderr


def test_a_policy_that_names_torchs_device_class_is_saved_whole(give, forget_modules):
    source = """
from torch import device

class Agent:
    def __init__(self, where: str | device = "cpu"):
        self.where = device(where)

    def act(self, view):
        assert isinstance(self.where, device)
        return view.legal_actions[0]

def learn(task, seed):
    yield Agent()
"""
    learn = give(source, "learn", "typed")
    if give.way == "file":
        learn = f"{Path('typed.py').rename('typed.PY')}:learn"
    (run,) = run_study(learn, **ONE_RUN).runs
    for file in Path().glob("typed.*"):
        file.unlink()
    forget_modules()
    assert evaluate(Path("study", run.policy), "greedy", games=2, rounds=1, trust=True).pairings
