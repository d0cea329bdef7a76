"""Signals, kills and lost workers: no finished work is lost, and no process is left.

`RIPPLE_KILLS=20 pytest tests/agents/jobs/test_stopping.py -k random_moments` is the full version.
"""

import json
import os
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import algorithms
import dask
import policies
import pytest
from helpers import command, contents, local_cluster, wait_for
from threadpoolctl import threadpool_info, threadpool_limits

from ripple_agents import Results, evaluate
from ripple_agents.jobs import backends, stopping
from ripple_agents.storage.archive import read_archive
from ripple_env import Replay

KILLS = int(os.environ.get("RIPPLE_KILLS", "2"))
MINE = policies.__file__


@pytest.mark.parametrize(
    "stop",
    [
        pytest.param(signal.SIGINT, marks=pytest.mark.slow),
        signal.SIGTERM,
        pytest.param(signal.SIGHUP, marks=pytest.mark.slow),
    ],
)
def test_a_signal_keeps_the_finished_pairings(stop, tmp_path):
    arguments = "greedy", "random", f"{MINE}:Signals", "--games", 4, "--json", "out.json"
    with command("evaluate", tmp_path, *arguments) as process:
        wait_for((tmp_path / "reached").exists)
        time.sleep(0.2)
        process.send_signal(stop)
        output, errors = process.communicate()
    results = Results.load(tmp_path / "out.json")
    assert process.returncode == 128 + stop and b"Traceback" not in errors and b"win rate" in output
    assert results.interrupted and len(results.pairings) == 1


@pytest.mark.slow
def test_a_closed_pipe_keeps_the_finished_pairings(tmp_path):
    arguments = "greedy", "random", "heuristic", "--games", 4, "--json", "out.json"
    with command("evaluate", tmp_path, *arguments) as process:
        process.stderr.close()
    assert process.returncode == 141 and len(Results.load(tmp_path / "out.json").pairings) == 1


@pytest.mark.slow
def test_a_hang_up_saves_the_game_in_the_terminal(tmp_path):
    with command(
        "play", tmp_path, "greedy", "--save", "game.json", stdin=subprocess.PIPE
    ) as process:
        process.stdin.write(b"4\n")
        process.stdin.flush()
        while b"turns up slot 4" not in process.stdout.readline():
            assert process.poll() is None
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 129 and Replay.load(tmp_path / "game.json").actions == (4,)


@pytest.mark.slow
def test_a_worker_inside_a_long_call_does_not_outlive_a_killed_parent(tmp_path):
    with command("evaluate", tmp_path, f"{MINE}:InLongCall", "greedy") as process:
        wait_for((tmp_path / "reached").exists)
        process.kill()


@pytest.mark.slow
def test_a_timeout_ends_a_policy_with_processes_of_its_own(tmp_path):
    with command("evaluate", tmp_path, f"{MINE}:Pooled", "greedy", "--move-timeout", 1) as process:
        assert b"move timeout" in process.communicate(timeout=100)[1]


@pytest.mark.real_workers
def test_a_killed_workers_games_are_played_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    after_a_kill, unbroken = (
        evaluate(f"{MINE}:KilledOnce", "greedy", games=4, rounds=1, workers=count)
        for count in (1, None)
    )
    assert replace(after_a_kill, timings={}) == replace(unbroken, timings={})


@pytest.mark.slow
def test_a_lost_scheduler_keeps_the_finished_pairings(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(backends, "CONNECT_SECONDS", 3)
    monkeypatch.chdir(tmp_path)
    with local_cluster() as cluster, ThreadPoolExecutor(1) as thread:

        def lose_everything():
            wait_for((tmp_path / "reached").exists)
            cluster.scale(0)
            wait_for(lambda: "Waiting for Dask workers" in caplog.text)
            cluster.sync(cluster.scheduler.close)

        def progress(done, total):
            if done == 4:
                thread.submit(lose_everything)

        with pytest.raises(RuntimeError, match="has been lost") as caught:
            evaluate(
                "greedy",
                "random",
                f"{MINE}:Signals",
                games=4,
                json="out.json",
                progress=progress,
                scheduler=cluster.scheduler_address,
            )
        # As it closes, the cluster would spend 30 s trying to reach the lost scheduler.
        monkeypatch.setitem(dask.config.get("distributed.comm.timeouts"), "connect", "1s")
    assert (
        Results.load("out.json") == caught.value.results and len(caught.value.results.pairings) == 1
    )


def kill_at_random_moments(name, folder, arguments, finished_work, pause, before=""):
    """Kill it soon after each start has got further, and check that it never goes back."""
    rng, had = random.Random(0), 0
    for _ in range(KILLS):
        with command(name, folder, *arguments, before=before) as process:
            if rng.random() < 0.75:  # or else while it starts
                wait_for(lambda: process.poll() is not None or finished_work() > had)  # noqa: B023
            time.sleep(rng.random() * pause)
            seen = finished_work()
            process.kill()
        assert finished_work() >= seen >= had
        had = finished_work()
    assert had


def figures(path):
    return json.loads(path.read_text()) | {"timings": None}


@pytest.mark.slow
def test_a_tournament_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path):
    before = "from ripple_agents.arena import schedule; schedule._CHUNK_GAMES = 12"
    arguments = [
        *["random", "greedy", "heuristic", "--rounds", "1", "--workers", "2", "--games"],
        60 * KILLS,
    ]
    arguments += ["--out", "kept", "--csv", "games.csv", "--replays", "replays"]
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"

    def games_kept():
        files = broken.glob("kept/kept/*.npz")
        return sum(read_archive(path, "tournament").meta["played"] for path in files)

    kill_at_random_moments("evaluate", broken, arguments, games_kept, 0.1, before)
    assert games_kept() < 180 * KILLS
    for folder in (broken, unbroken):
        with command("evaluate", folder, *arguments, before=before) as process:
            assert process.wait() == 0
    assert figures(broken / "kept/results.json") == figures(unbroken / "kept/results.json")
    assert (broken / "games.csv").read_bytes() == (unbroken / "games.csv").read_bytes()
    assert contents(broken / "replays") == contents(unbroken / "replays") != {}


@pytest.mark.slow
def test_a_study_killed_at_random_moments_ends_as_an_unbroken_one(tmp_path):
    (tmp_path / "short.py").write_text(
        "from ripple_agents.study.testing import TESTS\n"
        "TESTS['round'] = TESTS['round']._replace(final_games=20, curve_games=2)\n"
        + Path(algorithms.__file__).read_text()
    )
    arguments = [
        f"{tmp_path}/short.py:learn",
        *["--tasks", "round", "--steps", "50", "--out", "kept", "--resume", "--seeds"],
        KILLS + 1,
    ]
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    kill_at_random_moments(
        "study", broken, arguments, lambda: len(list(broken.glob("kept/kept/*.npz"))), 1
    )
    for folder, workers in ((broken, 1), (unbroken, 2)):
        with command("study", folder, *arguments, "--workers", workers) as process:
            assert process.wait() == 0
    assert figures(broken / "kept/study.json") == figures(unbroken / "kept/study.json")


@pytest.mark.slow
def test_a_training_run_killed_at_random_moments_keeps_its_checkpoints(tmp_path):
    before = "from ripple_agents.training import run; run.CHECKPOINT_SECONDS = 0"
    checkpoint = tmp_path / "run" / "checkpoint.npz"
    with command(
        "train",
        tmp_path,
        *["--games", "16", "--rollout", "256", "--width", "4", "--out", "run"],
        before=before,
    ) as process:
        wait_for(checkpoint.exists)
        process.kill()

    def steps():
        return read_archive(checkpoint, "checkpoint").meta["steps"]

    kill_at_random_moments("train", tmp_path, ["--resume", "run"], steps, 0.5, before)


def test_threads_leave_the_stop_flag_and_the_blas_limit_as_they_were():
    inside, first_left = threading.Barrier(2), threading.Event()

    def play(first):
        def progress(done, total):
            if not done:
                inside.wait()
                assert first or first_left.wait(60)

        with stopping.deferred():
            evaluate("greedy", "random", games=2, rounds=1, progress=progress)
        first_left.set()

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = threadpool_info()
        first = pool.submit(play, True)
        wait_for(lambda: inside.n_waiting)
        pool.submit(play, False).result(), first.result()
        assert threadpool_info() == before
    with stopping.handling_signals(), pytest.raises(KeyboardInterrupt):
        stopping.request(signal.SIGINT)
