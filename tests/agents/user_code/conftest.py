"""A user's project, and the three ways in which a user can give us its code."""

import sys
import textwrap
from pathlib import Path

import pytest

from ripple_agents.jobs import backends
from ripple_agents.study import testing


@pytest.fixture(autouse=True)
def project(few_rollouts, tmp_path, monkeypatch, forget_modules, short_evaluations, no_figures):
    """The working folder. Training and the reports are cut short."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    others = [entry for entry in sys.path if not Path(entry).is_relative_to(tmp_path.parent)]
    monkeypatch.setattr(sys, "path", [*others, str(folder)])
    monkeypatch.setattr(sys, "argv", ["main.py"])
    return folder


@pytest.fixture
def no_workers(monkeypatch):
    """Run jobs in this process, with short tests for a study's policies."""
    monkeypatch.setattr(backends, "in_workers", lambda _: backends.in_process())
    test = testing.TESTS["round"]._replace(final_games=2, curve_games=1)
    monkeypatch.setitem(testing.TESTS, "round", test)


@pytest.fixture(params=["file", "module", "script"])
def give(request):
    """Turns some source into what a command takes: a spec, or an object from a script."""

    def give(source, attribute, name="mine"):
        source = textwrap.dedent(source)
        if request.param == "script":
            namespace = {"__name__": "__main__", "__file__": f"{name}.py"}
            exec(compile(source, f"{name}.py", "exec"), namespace)
            return namespace[attribute]
        Path(f"{name}.py").write_text(source)
        return f"{name}.py:{attribute}" if request.param == "file" else f"{name}:{attribute}"

    give.way = request.param
    return give
