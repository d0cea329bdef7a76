"""Training with several workers. Every address is this machine's own."""

import errno
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from helpers import ROOT, TINY, checkpoint_of, contents, python, recorded_in, refusal, same
from torch.distributed import HashStore

from ripple_agents import load
from ripple_agents.cli import train
from ripple_agents.training import distributed
from ripple_agents.training.distributed import ProcessGroup

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_evaluations")]


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


@pytest.fixture
def free_port(listener):
    with listener:
        return listener.getsockname()[1]


def run(*arguments):
    assert train.main([str(each) for each in arguments]) == 0


def steps_of(run):
    return checkpoint_of(run).meta["steps"]


def placed(rank, port):
    """The variables that torchrun would set for one of two workers."""
    variables = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    return {name: str(value) for name, value in variables.items()}


def test_two_launches_of_torchrun_repeat_two_local_workers(tmp_path, free_port):
    def launch(node):
        return python(
            "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}",
            "--master-addr=127.0.0.1", f"--master-port={free_port}", "--local-addr=127.0.0.1",
            "train.py", *TINY, "--steps=3000", "--out", tmp_path / f"node{node}",
        )  # fmt: skip

    with ThreadPoolExecutor(2) as pool:
        launches = list(pool.map(launch, range(2)))
    assert [each.returncode for each in launches] == [0, 0], launches
    assert "exchange" in launches[0].stdout and not (tmp_path / "node1").exists()
    for workers in (1, 2):
        run(*TINY, "--steps=3000", "--workers", workers, "--out", tmp_path / str(workers))
    launched, one, two = (load(tmp_path / name).weights for name in ("node0", "1", "2"))
    assert same(launched, two) and not same(one, two)


def test_when_a_worker_dies_the_rest_stop_and_any_number_can_resume(tmp_path):
    run(*TINY, "--steps=1000", "--out", tmp_path)
    alone = steps_of(tmp_path)
    code = "from ripple_agents.training import run; run.CHECKPOINT_SECONDS = 0\n"
    code += "import sys; from ripple_agents.cli.train import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "--resume", tmp_path, "--minutes=5", "--workers=2"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as leader:
        try:
            while leader.poll() is None and steps_of(tmp_path) == alone:
                time.sleep(0.1)
            (helper,) = psutil.Process(leader.pid).children()
            helper.kill()
            errors = leader.communicate(timeout=60)[1]
        finally:
            leader.kill()
    assert leader.returncode > 0 and "Traceback" not in errors
    assert "another worker has stopped" in errors and "--resume" in errors
    together = steps_of(tmp_path)
    assert recorded_in(tmp_path).workers == 2
    run("--resume", tmp_path, "--steps", together + 1, "--workers=1")
    assert alone < together < steps_of(tmp_path)


def test_workers_with_different_settings_all_refuse(tmp_path, free_port, monkeypatch, capsys):
    run(*TINY, "--steps=1", "--out", tmp_path)
    before, flags = contents(tmp_path), [*TINY, "--out", tmp_path, "--overwrite"]
    for name, value in placed(0, free_port).items():
        monkeypatch.setenv(name, value)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(python, "train.py", *flags, "--seed=1", **placed(1, free_port))
        message = refusal(train.main, capsys, *flags)
    for said in (message, other.result().stderr):
        assert "--seed is 0 for worker 0 and 1 for worker 1" in said
    assert contents(tmp_path) == before


def test_a_meeting_point_that_never_answers(tmp_path, listener):
    port, out = listener.getsockname()[1], tmp_path / "run"
    result = python("train.py", "--rendezvous-timeout=0.5", "--out", out, **placed(1, port))
    assert (
        f"not every worker reached the rendezvous at 127.0.0.1:{port} within 0.5 s" in result.stderr
    )
    assert result.returncode > 0 and "Traceback" not in result.stderr and not out.exists()


def test_a_sandbox_that_refuses_a_scheduling_policy_still_trains(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "sched_setscheduler", refuse, raising=False)
    monkeypatch.setenv("MPLBACKEND", "absent_inline")
    run(*TINY, "--steps=1000", "--workers=2", "--out", tmp_path)
    assert steps_of(tmp_path) >= 1000


DIES_ONCE = """
import os, pathlib, sys
from ripple_agents.cli import train
from ripple_agents.training import evaluation, ppo, run

run.CHECKPOINT_SECONDS, evaluation.FINAL_ROUNDS, iterate = 0, 2, ppo.RipplePPO.iterate

def dying(self, progress, callback):
    if self.group.rank == 1 and progress > 0.4 and not pathlib.Path("died").exists():
        pathlib.Path("died").touch()
        os._exit(9)
    return iterate(self, progress, callback)

ppo.RipplePPO.iterate = dying
sys.exit(train.main())
"""


def test_a_restart_by_torchrun_carries_on_and_never_overwrites(tmp_path, free_port):
    (tmp_path / "dying.py").write_text(DIES_ONCE)
    result = python(
        "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1",
        "--master-addr=127.0.0.1", f"--master-port={free_port}", "--local-addr=127.0.0.1",
        "dying.py", *TINY, "--steps=6000", "--out=run", "--overwrite", cwd=tmp_path,
    )  # fmt: skip
    assert result.returncode == 0 and "Resuming from the 3," in result.stdout, result
    assert steps_of(tmp_path / "run") >= 6000 and len(recorded_in(tmp_path / "run")[1]) == 2


def test_workers_meet_again_in_a_used_store_whatever_their_restart_counts():
    store, names = HashStore(), []
    for late in (0, 1, 2):

        def join(rank, late=late):
            time.sleep(0.1 * (rank == late))
            return distributed._agree_on_store_prefix(store, ProcessGroup(rank, 3))

        with ThreadPoolExecutor(3) as pool:
            (name,) = set(pool.map(join, range(3)))
        names.append(name)
    assert len(set(names)) == 3
