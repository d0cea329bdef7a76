"""The reference algorithms as files to copy, and their tuning."""

import ast
import importlib
import itertools
import math
import shutil
from pathlib import Path

import pytest

from benchmarks import tuning
from ripple_agents import Task
from ripple_agents.study import kit
from ripple_agents.study.entries import load_entry, reference_module
from ripple_agents.study.single_seat import dqn

EVERY = [each.split(":") for each in tuning.ON_FEATURES]
PUBLIC = ("ripple_env", "ripple_agents")


@pytest.mark.parametrize(("name", "task"), EVERY)
def test_a_reference_runs_as_a_copy_with_public_names_only(name, task, tmp_path):
    copy = shutil.copy(
        importlib.import_module(reference_module(name, task)).__file__, tmp_path / "my.py"
    )
    for node in ast.walk(ast.parse(Path(copy).read_text())):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("ripple")):
            names = {each.name for each in node.names}
            if (node.module, names) != ("ripple_agents.study", {"kit"}):
                assert node.module in PUBLIC
                assert names <= set(importlib.import_module(node.module).__all__)
    budget, few = Task(task, steps=320), {"updates" if name in ("td", "alphazero") else "epochs": 1}
    assert list(load_entry(f"{copy}:learn").load(task)(budget, 0, **few))
    assert 256 <= budget.steps_used <= 336


def test_a_budget_takes_the_settings_of_a_near_one_and_any_changes():
    def settings(steps, **changes):
        return kit.tuned(Task("round", steps=steps), dqn.TUNED, changes)

    assert settings(100) == settings(499_999) == dqn.TUNED[100_000] != settings(500_000)
    assert settings(10**7, rate=1) == dqn.TUNED[1_000_000]._replace(rate=1)
    with pytest.raises(ValueError, match="unknown setting 'lr'"):
        settings(100, lr=1)


def test_the_search_finds_a_peak_within_its_trials_and_its_bounds():
    start = {"games": 256, "rollout": 32, "batch": 256, "epochs": 2, "rate": 2e-3}
    peak = start | {"games": 16, "epochs": 64, "rate": 4e-3}

    def margin_of(settings):
        return -2 * sum(abs(math.log2(settings[name] / peak[name])) for name in peak)

    trials = list(itertools.islice(tuning.search(start, margin_of), tuning.TRIALS))
    assert len({tuple(settings.values()) for settings, *_ in trials}) == tuning.TRIALS
    chosen = [settings for settings, _, is_taken in trials if is_taken][-1]
    assert chosen == peak | {"epochs": 256 // tuning.MIN_STEPS_PER_UPDATE}
