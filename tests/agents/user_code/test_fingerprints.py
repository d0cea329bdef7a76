"""Kept work is reused for the code that made it, and for no other."""

import json
import os
import shutil
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers import FIXTURES, contents, python, refusal

from ripple_agents import PolicyFailure, Study, evaluate, load, run_study
from ripple_agents.arena import schedule, tally
from ripple_agents.cli import evaluate as evaluate_command
from ripple_agents.cli import study as study_command
from ripple_agents.jobs import backends
from ripple_agents.storage.archive import read_archive, write_archive
from ripple_agents.study import repeat, testing
from ripple_agents.study.entries import entry_for
from ripple_agents.user_code import users_modules
from ripple_agents.user_code.fingerprint import Fingerprint
from ripple_agents.user_code.reads import Reads

AGENT = """
import json, os
from pathlib import Path

import numpy as np

import helper
from parts.deep import OFFSET

AT_IMPORT = np.load(Path(__file__).with_name("at_import.npy"))


class Agent:
    def __init__(self):
        self.made = np.load(os.environ.get("WEIGHTS", "when_made.npy"))
        Path("log.txt").write_text(str(os.urandom(8)))

    def act(self, view):
        import late

        Path("log.txt").read_text()
        in_play = json.loads(Path(__file__).with_name("in_play.json").read_text())
        index = helper.N + OFFSET + late.N + AT_IMPORT + self.made + in_play
        index += int(os.environ.get("SHIFT", 0))
        return view.legal_actions[index % len(view.legal_actions)]


def learn(task, seed):
    json.loads(Path(__file__).with_name("in_play.json").read_text())
    if Path(f"break{seed}").exists():
        raise KeyError("broken")
    yield Agent()
"""
EDITS = {
    "helper.py": lambda path: path.write_text("N = 10"),
    "parts/deep.py": lambda path: path.write_text(
        "from .deeper import OFFSET as O\nOFFSET = O + 1"
    ),
    "parts/deeper.py": lambda path: path.write_text("OFFSET = 11"),
    "late.py": lambda path: path.write_text("N = 12"),
    "at_import.npy": lambda path: np.save(path, 1),
    "when_made.npy": lambda path: np.save(path, 1),
    "in_play.json": lambda path: path.write_text("1"),
}
IN_WORKERS = backends.in_workers
FEW = {"games": 4, "rounds": 1, "turn_limit": 4, "out": "kept"}
ONE_RUN = {"tasks": "round", "seeds": 1, "steps": 1, "out": "study"}


def forget_modules(folder):
    for name, module in users_modules().items():
        if Path(module.__file__).is_relative_to(folder):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A user's folder, as the working folder. A study's runs are made in this process."""
    folder = tmp_path / "project"
    (folder / "parts").mkdir(parents=True)
    texts = {"mine.py": AGENT, "helper.py": "N = 0", "late.py": "N = 0", "in_play.json": "0"}
    texts |= {"parts/deep.py": "from .deeper import OFFSET", "parts/deeper.py": "OFFSET = 0"}
    for name, text in (texts | {"parts/__init__.py": ""}).items():
        (folder / name).write_text(text)
    for name in ("at_import", "when_made"):
        np.save(folder / name, 0)
    monkeypatch.chdir(folder)
    forget_modules(tmp_path.parent)  # other tests have files of the same names
    others = [entry for entry in sys.path if not Path(entry).is_relative_to(tmp_path.parent)]
    monkeypatch.setattr(sys, "path", [*others, str(folder)])
    monkeypatch.setattr(backends, "in_workers", lambda _: backends.in_process())
    monkeypatch.setattr("ripple_agents.study.study.write_outputs", save_only)
    test = testing.TESTS["round"]._replace(final_games=2, curve_games=1)
    monkeypatch.setitem(testing.TESTS, "round", test)
    yield folder
    forget_modules(tmp_path)


def save_only(study, folder):
    study.save(folder / "study.json")
    return []


def move(project, monkeypatch):
    forget_modules(project)
    moved = project.rename(project.with_name("moved"))
    monkeypatch.chdir(moved)
    sys.path.append(str(moved))
    return moved


@pytest.mark.parametrize("spec", ["mine.py:Agent", "mine:Agent"])
@pytest.mark.parametrize("name", EDITS)
def test_a_tournament_names_the_file_that_has_changed(spec, name, project):
    first = evaluate(spec, "greedy", **FEW)
    again = evaluate(spec, "greedy", **FEW)
    assert replace(again, timings={}) == replace(first, timings={})
    assert "Reused 0 kept games, and played 4" in str(first) and "Reused 4 kept" in str(again)
    before = contents(project / "kept")
    EDITS[name](project / name)
    with pytest.raises(ValueError, match=f"has changed: {name}.*another --out"):
        evaluate(spec, "greedy", **FEW)
    assert contents(project / "kept") == before
    edited = evaluate(spec, "greedy", **FEW | {"out": None})  # and the new code is what plays
    assert edited.pairings != first.pairings
    assert edited.policies[0]["sha256"] != first.policies[0]["sha256"]


@pytest.mark.parametrize("way", ["mine.py:learn", "mine:learn", "object"])
@pytest.mark.parametrize("name", EDITS)
def test_a_study_names_the_file_that_has_changed(way, name, project):
    def algorithm():
        return way if way != "object" else __import__("mine").learn

    if way == "object":  # a worker would import it afresh, and so see what it reads then
        with Reads():
            algorithm()
    first = run_study(algorithm(), **ONE_RUN)
    assert run_study(algorithm(), **ONE_RUN).timings["reused_runs"] == 1
    before = contents(project / "study")
    EDITS[name](project / name)
    with pytest.raises(ValueError, match=f"were made: {name}.*--changed redo"):
        run_study(algorithm(), **ONE_RUN)
    assert contents(project / "study") == before
    redone = run_study(algorithm(), changed="redo", **ONE_RUN)
    assert redone.timings["new_runs"] == 1 and redone.runs[0].sha256 != first.runs[0].sha256
    assert [str(path) for path in Path("study").glob("policies/*")] == [
        f"study/{redone.runs[0].policy}"
    ]


def test_other_weights_and_other_moves_are_refused(monkeypatch):
    evaluate("mine.py:Agent", "greedy", **FEW)
    np.save("other.npy", 1)
    for variable, value, cause in [
        ("WEIGHTS", "other.npy", "other.npy"),
        ("SHIFT", "1", "other moves"),
    ]:
        with monkeypatch.context() as changed, pytest.raises(ValueError, match=cause):
            changed.setenv(variable, value)
            evaluate("mine.py:Agent", "greedy", **FEW)


def test_a_policy_whose_moves_depend_on_its_batch_carries_on(caplog):
    Path("batch.py").write_text(
        "import numpy as np\nclass Noisy:\n    encoding = 'cards'\n"
        "    def __init__(self): self.rng = np.random.default_rng(0)\n"
        "    def act_batch(self, seen):\n"
        "        masks = seen['action_mask']\n"
        "        return (self.rng.random(masks.shape) * masks).argmax(1)"
    )
    for _ in range(2):
        results = evaluate("batch.py:Noisy", "greedy", **FEW | {"games": 30})
    assert results.timings["reused_games"] == 30 and not caplog.text


def test_another_spelling_or_a_moved_folder_is_no_change(project, monkeypatch, caplog):
    evaluate(f"{project}/mine.py:Agent", "greedy", **FEW)
    run_study("./mine.py:learn", **ONE_RUN)
    for spec in ("mine.py:learn", f"{project}/mine.py:learn", "mine:learn"):
        assert run_study(spec, **ONE_RUN).timings["reused_runs"] == 1
    with pytest.raises(ValueError, match="same function"):
        run_study("mine.py:learn", "./mine.py:learn", **ONE_RUN)
    moved = move(project, monkeypatch)
    assert evaluate(f"{moved}/mine.py:Agent", "greedy", **FEW).timings["reused_games"] == 4
    study = run_study(f"{moved}/mine.py:learn", **ONE_RUN)
    assert (len(study.runs), study.timings["reused_runs"], caplog.text) == (1, 1, "")


def test_a_file_that_is_edited_in_mid_course_fails_what_follows(project, monkeypatch):
    monkeypatch.setattr(schedule, "_SLOW_CHUNK", 2)

    def edit(done, *_):
        (project / "in_play.json").write_text(str(done))

    with pytest.raises(PolicyFailure, match=r"in_play\.json changed while"):
        evaluate("mine.py:Agent", "greedy", progress=edit, **FEW)


def notebook(*cells):
    namespace = {"__name__": "__main__"}
    for cell in cells:
        exec(textwrap.dedent(cell), namespace)
    return namespace


CELL = """
    import ripple_agents

    class Agent:
        def act(self, view):
            return view.legal_actions[INDEX]

    def make(settings):
        def learn(task, seed):
            yield Agent() if settings["own"] else ripple_agents.load("greedy")
        return learn
"""


def test_a_closure_and_a_constant_in_another_cell_count(caplog):
    cells = notebook("INDEX = 0", CELL)
    run_study(cells["make"]({"own": True}), **ONE_RUN)
    cells = notebook("INDEX = 0; OTHER = 1", "\n\n" + CELL)
    assert run_study(cells["make"]({"own": True}), **ONE_RUN).timings["reused_runs"] == 1
    with pytest.raises(ValueError, match="the value of settings"):
        run_study(cells["make"]({"own": False}), **ONE_RUN)
    first = evaluate(cells["Agent"](), "greedy", **FEW)
    cells["INDEX"] = -1
    for command, keywords in ((run_study, ONE_RUN), (evaluate, FEW)):
        given = (
            [cells["make"]({"own": True})] if command is run_study else [cells["Agent"](), "greedy"]
        )
        with pytest.raises(ValueError, match="the value of INDEX"):
            command(*given, **keywords)
    assert evaluate(cells["Agent"](), "greedy", **FEW | {"out": None}).pairings != first.pairings
    assert not caplog.text


def test_an_objects_attribute_is_named():
    agent = notebook("INDEX = 0", CELL)["Agent"]()
    agent.weights, agent.tags = np.zeros(3), {"a", "b"}
    evaluate(agent, "greedy", **FEW)
    agent.weights[1] = 1
    with pytest.raises(ValueError, match=r"changed: the attribute weights\. "):
        evaluate(agent, "greedy", **FEW)


def test_libraries_are_recorded_and_never_refused(caplog):
    assert "numpy" in evaluate("mine.py:Agent", "greedy", **FEW).versions
    setup = Path("kept/setup.json")
    assert "site-packages" not in setup.read_text()
    setup.write_text(setup.read_text().replace(np.__version__, "1.0"))
    assert evaluate("mine.py:Agent", "greedy", **FEW).timings["reused_games"] == 4
    assert "numpy 1.0" in caplog.text


def test_a_fingerprint_finds_what_a_module_read_when_it_was_first_imported():
    load("mine:Agent")
    files = Fingerprint.of(Reads(), [Path("mine.py")]).files
    assert {os.path.relpath(path) for path in files} >= {
        "at_import.npy",
        "late.py",
        "parts/deeper.py",
    }


def test_redo_replaces_only_what_it_has_remade_and_pools_nothing(project):
    three = ONE_RUN | {"seeds": 3}
    old = run_study("mine.py:learn", **three)
    EDITS["helper.py"](project / "helper.py")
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
    assert run_study("mine.py:learn", **ONE_RUN).runs == new.runs
    with pytest.raises(ValueError, match="--changed redo"):
        run_study("mine.py:learn", **three)
    Path("break1").unlink()
    done = run_study("mine.py:learn", changed="redo", **three)
    assert [run.sha256 for run in done.runs] == [new.runs[0].sha256] * 3
    assert done.timings["new_runs"] == 2 and len(list(Path("study/policies").iterdir())) == 3


def test_a_failure_stays_in_view_until_a_retry_succeeds(capsys):
    Path("break0").touch()
    flags = ["--tasks=round", "--seeds=2", "--steps=1", "--out=study"]
    assert study_command.main(["mine.py:learn", *flags]) == 1
    Path("other.py").write_text("from mine import Agent\ndef learn(task, seed): yield Agent()")
    capsys.readouterr()
    assert study_command.main(["other.py:learn", *flags]) == 0
    assert "1 of 4 runs failed" in capsys.readouterr().out
    assert [row.failed for row in Study.load("study/study.json").summary] == [1, 1, 0, 0]
    Path("break0").unlink()
    assert study_command.main(["mine.py:learn", *flags]) == 0
    output = capsys.readouterr().out
    assert "failed" not in output and "Reused 1 kept runs, and made 1" in output


def test_a_score_is_kept_when_its_policy_cannot_be():
    run_study("mine.py:learn", **ONE_RUN)
    shutil.rmtree("study/policies")
    Path("study/policies").touch()
    with pytest.raises(OSError, match="policies"):
        run_study("mine.py:learn", **ONE_RUN | {"seeds": 3})
    study = run_study("mine.py:learn", **ONE_RUN | {"seeds": 3})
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
    monkeypatch.setattr(schedule, "_CHUNK", 2)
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
    assert evaluate("mine.py:Agent", "greedy", out="tournament", **games).timings["new_games"] == 0
    old = Study.load("study/study.json")
    assert run_study("./mine.py:learn", out="study", **runs).runs == old.runs
    if sys.version_info[:2] == (3, 11):  # which compiled the policy's code
        assert load(Path("study", old.runs[0].policy), trust=True).encoding == "cards"
    Path("settings.py").write_text("SKILL = 0  # edited")
    with pytest.raises(ValueError, match=r"settings\.py"):
        evaluate("mine.py:Agent", "greedy", out="tournament", **games)
    with pytest.raises(ValueError, match=r"settings\.py.*--changed redo"):
        run_study("mine.py:learn", out="study", **runs)


def test_an_edit_from_before_a_released_folder_is_first_reopened_shows_in_the_moves(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "own-code-v1", tmp_path / "old"))
    Path("settings.py").write_text("SKILL = 0  # edited")
    with pytest.raises(ValueError, match="other moves"):
        evaluate("mine.py:Agent", "greedy", out="tournament", games=4, rounds=1)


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
print(agents.evaluate(*policies, games=2, rounds=1, turn_limit=3, out="kept"))
"""


@pytest.mark.slow
def test_objects_with_tensors_carry_on_in_another_process(project):
    Path("script.py").write_text(SCRIPT)
    first, again = (python("script.py", cwd=project, PYTHONHASHSEED=salt) for salt in "12")
    assert "Reused 0" in first.stdout and "played 0" in again.stdout and not again.stderr


@pytest.mark.slow
def test_a_study_in_workers_that_meets_an_edit_or_a_value_that_is_never_the_same(
    project, monkeypatch
):
    monkeypatch.setattr(backends, "in_workers", IN_WORKERS)
    Path("clock.py").write_text(
        "import time\nimport helper, ripple_agents\nBEGAN = time.time()\n"
        "def learn(task, seed):\n    print(BEGAN)\n    yield ripple_agents.load('greedy')\n"
        "    open(helper.__file__, 'w').write('N = 100')"
    )
    first, second = run_study("clock.py:learn", **ONE_RUN | {"seeds": 2}).runs
    assert first.error is None and "helper.py changed while" in second.error
    Path("helper.py").write_text("N = 0")
    forget_modules(project)
    assert run_study("clock.py:learn", **ONE_RUN).timings["reused_runs"] == 1
    assert Path("helper.py").read_text() == "N = 0"


# What no file tells: each way of learning a skill of 0 or 90, and how that then changes.
UNSEEN = {
    "a variable": ('int(os.environ.get("SKILL", 0))', lambda: os.environ.update(SKILL="90")),
    "a memory map": ('np.memmap("skill.bin")[0]', lambda: Path("skill.bin").write_bytes(b"Z")),
    "compiled code": ("by_compiled_code()", lambda: Path("skill.bin").write_bytes(b"Z")),
    "an optional file": ('90 * Path("optional").exists()', lambda: Path("optional").touch()),
    "a newer file": (
        'int(max(Path("parts").glob("*.n")).stem)',
        lambda: Path("parts/90.n").touch(),
    ),
    "chance": ("int.from_bytes(os.urandom(4)) % 10**6 / 10**4", lambda: None),
}
SKILLED = """
import ctypes, os
from pathlib import Path

import numpy as np

import ripple_agents

def by_compiled_code():
    c, byte = ctypes.CDLL(None), ctypes.create_string_buffer(1)
    c.read(file := c.open(b"skill.bin", 0), byte, 1), c.close(file)
    return byte.raw[0]

class Skilled:
    encoding = "cards"

    def __init__(self):
        self.skill, self.greedy = float({}), ripple_agents.load("greedy")

    def act_batch(self, seen):
        skilled = (seen["observation"].sum(axis=1) * self.skill * 7.3) % 100 < self.skill
        return np.where(skilled, self.greedy.act_batch(seen), seen["action_mask"].argmax(axis=1))

def learn(task, seed):
    yield Skilled()
"""
WAYS = ("file", "module", "script")


def skilled(way, attribute, source):
    Path("skill.bin").write_bytes(b"\0")
    Path("parts/0.n").touch()
    Path("skilled.py").write_text(SKILLED.format(source))
    if way == "script":
        return notebook(SKILLED.format(source))[attribute]
    return f"skilled.py:{attribute}" if way == "file" else f"skilled:{attribute}"


@pytest.fixture
def variables(monkeypatch):
    monkeypatch.setenv("SKILL", "0")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", UNSEEN)
def test_a_study_notices_what_no_file_tells(kind, way, variables):
    source, change = UNSEEN[kind]
    learn, two = skilled(way, "learn", source), ONE_RUN | {"seeds": 2}
    run_study(learn, **ONE_RUN)
    if kind != "chance":
        assert run_study(learn, **ONE_RUN).timings["reused_runs"] == 1
    change()
    before = contents(Path("study"))
    with pytest.raises(ValueError, match=r"--changed redo .* --changed keep"):
        run_study(learn, **two)
    assert contents(Path("study")) == before
    assert run_study(learn, changed="keep", **two).timings["reused_runs"] == 1
    if kind != "chance":  # the second seed is of today's code, so it alone stands
        assert run_study(learn, changed="redo", **two).timings["reused_runs"] == 1
        assert run_study(learn, **two).timings["reused_runs"] == 2


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", UNSEEN)
def test_a_tournament_notices_what_no_file_tells(kind, way, variables):
    source, change = UNSEEN[kind]
    made = skilled(way, "Skilled", source)

    def play(**keywords):
        return evaluate(made() if way == "script" else made, "greedy", **FEW | keywords)

    play()
    change()
    before = contents(Path("kept"))
    with pytest.raises(ValueError, match=r"another --out.*--changed keep"):
        play()
    assert contents(Path("kept")) == before
    assert play(changed="keep").timings["reused_games"] == 4


STAGES = """
import os, time
from pathlib import Path

import ripple_agents

def learn(task, seed):
    late, envs = {}, task.make_vec(1, autoreset_mode="SameStep")
    seen = envs.reset()[0]
    for stage in range(4):
        seen = envs.step(seen["action_mask"].argmax(axis=1))[0]
        Path("model.txt").write_text(str(stage))
        yield ripple_agents.load("heuristic" if late and stage == 3 else "greedy")
"""


@pytest.mark.parametrize("source", ['int(os.environ["SKILL"])', "edited_just_before()"])
def test_a_doubt_makes_all_of_a_run_repeat_and_its_own_files_stay(source, variables, monkeypatch):
    monkeypatch.setattr(repeat, "_SECONDS", 0)
    edit = """
def edited_just_before():
    if not Path("late.txt").exists():
        time.sleep(0.02), os.system("echo 0 > late.txt")
    return int(Path("late.txt").read_text())
"""
    Path("stages.py").write_text(STAGES.format(source) + edit)
    four = ONE_RUN | {"steps": 4}
    run_study("stages.py:learn", **four)
    for value in ("0", "00"):  # the second is a doubt that turns out not to matter
        os.environ["SKILL"] = value
        Path("late.txt").write_text(f"{value}\n")
        assert run_study("stages.py:learn", **four).timings["reused_runs"] == 1
        assert Path("model.txt").read_text() == "3" and not list(Path().glob(".*"))
    os.environ["SKILL"] = "1"
    Path("late.txt").write_text("1")
    with pytest.raises(ValueError, match="after 4 steps"):
        run_study("stages.py:learn", **four)


def test_another_kind_of_processor_carries_on_unless_the_run_is_far_off(monkeypatch):
    test = testing.TESTS["round"]._replace(final_games=60)
    monkeypatch.setitem(testing.TESTS, "round", test)
    learn = skilled("file", "learn", "by_compiled_code()")
    Path("skill.bin").write_bytes(bytes([99]))
    run_study(learn, **ONE_RUN)
    Path("skill.bin").write_bytes(bytes([98]))  # as little as rounding might change
    with pytest.raises(ValueError, match="now has"):
        run_study(learn, **ONE_RUN)
    monkeypatch.setattr(numba.config, "CPU_NAME", "another")
    assert run_study(learn, **ONE_RUN).timings["reused_runs"] == 1
    Path("skill.bin").write_bytes(bytes([1]))
    with pytest.raises(ValueError, match="now has"):
        run_study(learn, **ONE_RUN)


def test_parts_that_read_other_settings_are_not_merged_and_spellings_are(variables, capsys):
    def part(seed, spec="skilled.py:learn"):
        run_study(spec, **ONE_RUN | {"first_seed": seed, "out": f"part{seed}"})
        return f"part{seed}"

    skilled(
        "file",
        "learn",
        'len(Path(os.environ["SKILL"]).read_text()) if "SKILL" in os.environ else 0',
    )
    os.environ["SKILL"] = "helper.py"
    parts = [part(0), part(1, "./skilled.py:learn"), part(2, f"{Path.cwd()}/skilled.py:learn")]
    assert study_command.main(["--merge", *parts, "--out=all"]) == 0
    assert [run.algorithm for run in Study.load("all/study.json").runs] == ["skilled.py:learn"] * 3
    os.environ["SKILL"] = "in_play.json"
    merge = ["--merge", parts[0], part(3), "--out=more"]
    assert "in_play.json" in refusal(study_command.main, capsys, *merge)
    assert not Path("more").exists() and study_command.main([*merge, "--changed=keep"]) == 0


def test_an_edit_to_a_built_in_algorithm_is_a_change_and_an_upgrade_is_none():
    now = entry_for("td").fingerprint
    stored = now.as_json()
    (own,) = (name for name in stored["files"] if name.endswith("td.py"))
    stored["files"][own] = "0" * 64
    assert [Path(name).name for name in now.since(now.of_kept_work(stored)).changed] == ["td.py"]
    stored["versions"] = stored["versions"] | {"ripple": "0.0.1"}
    assert not now.since(now.of_kept_work(stored)).changed


def test_a_stored_path_outside_the_project_is_never_opened(project, monkeypatch):
    evaluate("mine.py:Agent", "greedy", **FEW)
    (private := project.with_name("private.txt")).write_text("private")
    setup = json.loads(Path("kept/setup.json").read_text())
    setup["fingerprints"]["mine.py:Agent"]["files"]["../private.txt"] = "0" * 64
    Path("kept/setup.json").write_text(json.dumps(setup))
    opened, plain = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *a, **k: opened.append(path) or plain(path, *a, **k)
    )
    with pytest.raises(ValueError, match=r"no telling whether .*private\.txt"):
        evaluate("mine.py:Agent", "greedy", **FEW)
    assert opened and private not in opened


def test_a_cached_kernel_of_a_users_works_after_a_move(project, monkeypatch):
    Path("fast.py").write_text(
        "from numba import njit\n@njit(cache=True)\ndef first(mask): return mask.argmax()\n"
        "class Agent:\n"
        "    def act(self, view): return first(view.observation('cards')['action_mask'])"
    )
    few = FEW | {"out": None}
    before = evaluate("fast.py:Agent", "greedy", **few).pairings
    numba.core.environment.Environment._memo.clear()  # as in a new process
    moved = move(project, monkeypatch)
    assert list(moved.glob("__pycache__/*.nbi")) or numba.config.CACHE_DIR
    assert evaluate("fast.py:Agent", "greedy", **few).pairings == before


@pytest.mark.parametrize("way", WAYS)
def test_a_policy_that_names_torchs_device_class_is_saved_whole(way):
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
    Path("typed.PY" if way == "file" else "typed.py").write_text(source)
    learn = {"file": "typed.PY:learn", "module": "typed:learn"}.get(way) or notebook(source)[
        "learn"
    ]
    (run,) = run_study(learn, **ONE_RUN).runs
    next(Path().glob("typed.*")).unlink()
    forget_modules(Path.cwd())
    assert evaluate(Path("study", run.policy), "greedy", games=2, rounds=1, trust=True).pairings
