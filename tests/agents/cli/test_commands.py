"""What all the commands share: terminals of every kind, and where they import from."""

import sys
from pathlib import Path

import pytest
from helpers import ROOT, python

from ripple_agents.cli import evaluate, watch
from ripple_agents.cli.common import COMPILING
from ripple_env import Replay

QUICK = ["greedy", "random", "--games", "2", "--rounds", "1"]


@pytest.mark.slow
def test_an_ascii_terminal_and_a_stray_random_py(tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('it ran')")
    result = python(
        ROOT / "evaluate.py", *QUICK, "--workers", 1, cwd=tmp_path, PYTHONIOENCODING="ascii"
    )
    assert result.returncode == 0 and "win rate" in result.stdout, result.stderr


def test_disabling_the_compiler_is_refused_by_name():
    result = python("evaluate.py", *QUICK, NUMBA_DISABLE_JIT="1")
    assert result.stderr.splitlines() == [
        "error: Ripple's engine must be compiled: unset NUMBA_DISABLE_JIT"
    ]


@pytest.mark.parametrize(
    ("spec", "cause", "has_moved"),
    [
        (f"{ROOT}/tests/policies.py:Raises", "it raised KeyError at policies.py", True),
        ("policies:Illegal", "is illegal", True),
        ("at_once.py:Agent", "it raised ZeroDivisionError", False),
    ],
)
@pytest.mark.usefixtures("few_rollouts")
def test_watching_a_policy_that_fails_loses_no_move(
    spec, cause, has_moved, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("at_once.py").write_text("class Agent:\n    def act(self, view): 1 / 0")
    assert watch.main([spec, "greedy", "--seed=0", "--html=page", "--save=game.json"]) == 1
    line, moves = capsys.readouterr().err.splitlines()[-1], Replay.load("game.json").actions
    assert f"{spec} failed in seat 0, at move {len(moves) + 1}" in line and cause in line
    assert bool(moves) == has_moved and "A game of Ripple" in Path("page").read_text()


def test_a_command_imports_from_its_folder_only_for_a_module_spec(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert evaluate.main(QUICK) == 0 and str(tmp_path) not in sys.path


@pytest.mark.parametrize("launcher", ["train.py", "evaluate.py"])
def test_launchers(launcher):
    uninstalled = python("-S", launcher)
    assert uninstalled.returncode == 1 and "pip install -e ." in uninstalled.stderr
    helped = python("-X", "importtime", launcher, "--help")
    assert "--players" in helped.stdout and "numpy" not in helped.stderr


@pytest.mark.slow
def test_a_command_says_once_that_it_is_compiling_and_not_the_next_time(tmp_path):
    command = ROOT / "evaluate.py", "random", "greedy", "--games=2", "--rounds=1", "--no-luck"
    cold, warm = (python(*command, cwd=tmp_path, NUMBA_CACHE_DIR="cache") for _ in range(2))
    assert cold.stderr.splitlines()[0] == COMPILING and cold.stderr.count(COMPILING) == 1
    assert COMPILING not in warm.stderr and warm.stdout == cold.stdout != ""
