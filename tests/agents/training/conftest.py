import sys

import pytest


@pytest.fixture
def in_a_project(monkeypatch, tmp_path):
    """Runs are made in an empty folder, with brief evaluations and no curve."""
    monkeypatch.setattr("ripple_agents.cli.train.FINAL_ROUNDS", 4)
    monkeypatch.setattr("ripple_agents.training.evaluation._FEWEST_ROUNDS", 4)
    monkeypatch.setattr("ripple_agents.training.run.draw_curve", lambda _: b"")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
