"""The folder that saved work resumes from."""

import errno
import os
from dataclasses import replace

import pytest
from helpers import contents, refusal

from ripple_agents import evaluate
from ripple_agents.arena import schedule
from ripple_agents.cli.evaluate import main
from ripple_agents.storage.folder import lock_folder


@pytest.mark.usefixtures("few_rollouts")
def test_a_tournament_plays_only_the_rest_and_refuses_another_ones_folder(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(schedule, "_CHUNK_GAMES", 6)
    monkeypatch.chdir(tmp_path)
    keywords, steps = {"games": 24, "rounds": 1, "analyse": True}, []

    def interrupt(done, total):
        if done == 12:
            raise KeyboardInterrupt

    assert evaluate("greedy", "random", out="kept", progress=interrupt, **keywords).interrupted
    carried_on = evaluate(
        "greedy", "random", out="kept", progress=lambda done, _: steps.append(done), **keywords
    )
    assert steps == [12, 18, 24]
    assert replace(carried_on, timings={}) == replace(
        evaluate("greedy", "random", **keywords), timings={}
    )

    again = ["--games", "24", "--rounds", "1", "--analyse", "--out", "kept"]
    before = contents(tmp_path)
    for arguments, cause in [
        (["greedy", "heuristic", *again], "with policies"),
        (["greedy", "random", *again, "--seed", 1], "seed 0 where this one has 1"),
        (["greedy", "random", *again, "--players", 3], "{'players': 2}"),
        (["greedy", "random", "--out", "."], "holds no tournament"),
    ]:
        assert cause in refusal(main, capsys, *arguments)
    with lock_folder(tmp_path / "kept"):
        assert "another run" in refusal(main, capsys, "greedy", "random", *again)
    assert contents(tmp_path) == before
    for name in ("kept/match0.csv", "kept/match0.npz", "setup.json"):
        path = tmp_path / "kept" / name
        path.write_bytes(path.read_bytes()[:-30])
        damaged = contents(tmp_path)
        assert "damaged" in refusal(main, capsys, "greedy", "random", *again)
        assert contents(tmp_path) == damaged


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_stale_lock_is_named(number, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    with lock_folder(tmp_path):
        (marker,) = (path for path in tmp_path.iterdir() if path.stat().st_size)
    marker.write_text("1\nanother-node\n")
    with pytest.raises(ValueError, match=f"{marker} .*delete it"), lock_folder(tmp_path):
        pass
    marker.unlink()
    assert evaluate("greedy", "random", games=2, rounds=1, out=tmp_path).pairings
