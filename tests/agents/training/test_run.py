"""The command, and its folder."""

import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import policies
import pytest
import torch
from helpers import ROOT, TINY, TINY_KEYWORDS, checkpoint_of, contents, recorded_in, refusal, same
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer import event_file_writer

import ripple_agents
from ripple_agents import RipplePPO, load
from ripple_agents.cli import train
from ripple_agents.storage.folder import ResumableFolder
from ripple_agents.training import folder
from ripple_agents.training.checkpoint import encode_model
from ripple_agents.training.optimiser import FlatSoap
from ripple_agents.training.settings import MAX_AUTO_WORKERS, Settings
from ripple_agents.training.train import _count_workers

pytestmark = pytest.mark.usefixtures("short_evaluations")


def run(*arguments):
    assert train.main([str(each) for each in arguments]) == 0


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """A short run, which is trained once. Tests use the copy that `done` makes."""
    out = tmp_path_factory.mktemp("finished") / "run"
    ripple_agents.train(out=out, steps=1500, **TINY_KEYWORDS)
    return out


@pytest.fixture
def done(finished_run, tmp_path, no_figures):
    return shutil.copytree(finished_run, tmp_path / "run")


def test_a_run_keeps_what_it_should(done, capsys):
    recorded = json.loads((done / "run.json").read_text())
    assert (recorded["settings"]["seed"], recorded["settings"]["rules"]["target"]) == (0, 100)
    assert torch.__version__.startswith(recorded["versions"]["torch"])
    assert (done / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert same(load(done).weights, load(done / "best.npz").weights)
    tags = EventAccumulator(str(done)).Reload().Tags()["scalars"]
    assert {"margin/greedy", "train/approx_kl", "train/explained_variance"} <= set(tags)


def test_a_tool_that_patches_tensorboards_writer_finds_the_log(in_a_project, monkeypatch):
    folders = []

    class Patched(event_file_writer.EventFileWriter):  # as Weights & Biases does
        def __init__(self, logdir, **keywords):
            folders.append(logdir)
            super().__init__(logdir, **keywords)

    monkeypatch.setattr(event_file_writer, "EventFileWriter", Patched)
    run(*TINY, "--steps=600", "--rounds=1", "--turn-limit=3", "--out=run")
    (log,) = Path(*folders).glob("events.*")
    assert socket.gethostname() in log.name
    assert EventAccumulator(str(log)).Reload().Scalars("rollout/ep_rew_mean")


def test_the_seed_and_steps_decide_the_weights(done, tmp_path):
    for seed in (0, 1):
        run(*TINY, "--steps", 1500, "--seed", seed, "--out", tmp_path / str(seed))
    first, again, other = (load(path).weights for path in (done, tmp_path / "0", tmp_path / "1"))
    assert same(first, again) and not same(first, other)


def test_resuming_carries_everything_on(done):
    before = checkpoint_of(done)
    meta, arrays = encode_model(ripple_agents.train(resume=done).model)
    assert json.loads(json.dumps(meta)).items() <= before.meta.items() and len(meta["league"]) > 2
    assert same(arrays, {f"{g}/{n}": a for g in before.groups for n, a in before.groups[g].items()})

    run("--resume", done, "--steps", 2 * before.meta["steps"])
    after = checkpoint_of(done)
    assert after.meta["steps"] >= 2 * before.meta["steps"]
    assert after.groups["step"]["trunk"] > before.groups["step"]["trunk"] > 0
    rates = EventAccumulator(str(done)).Reload().Scalars("train/learning_rate")
    resumed = next(each.value for each in rates if each.step > before.meta["steps"])
    assert resumed == pytest.approx(0.51 * Settings().learning_rate, rel=1e-3)


def test_a_fixed_opponent_and_a_starting_network(tmp_path, no_figures):
    run(*TINY, "--steps", 500, "--learning-rate", 0, "--init", "champion", "--opponent", "champion",
        "--width", 64, "--players", 4, "--out", tmp_path)  # fmt: skip
    assert same(load(tmp_path).weights, load("champion").weights)
    assert [name for name, _ in checkpoint_of(tmp_path).meta["league"]] == ["fixed"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_run_resumes_and_a_live_one_is_locked(stop, tmp_path, capsys):
    code = "from ripple_agents.training import run; run.CHECKPOINT_SECONDS = 0\n"
    code += "import sys; from ripple_agents.cli.train import main; sys.exit(main())"
    command = [sys.executable, "-c", code, *TINY, "--minutes", "5", "--out", tmp_path]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            while process.poll() is None and not (
                (tmp_path / "policy.npz").exists() and checkpoint_of(tmp_path).meta["steps"]
            ):
                time.sleep(0.1)
            assert "another run" in refusal(train.main, capsys, "--resume", tmp_path)
            assert "another run" in refusal(train.main, capsys, "--out", tmp_path, "--overwrite")
        finally:
            process.send_signal(stop)
        output, errors = process.communicate()
    assert b"Traceback" not in errors
    assert stop == signal.SIGKILL or (process.returncode == 143 and b"--resume" in output)
    steps = checkpoint_of(tmp_path).meta["steps"]
    run("--resume", tmp_path, "--steps", steps + 1)
    assert checkpoint_of(tmp_path).meta["steps"] > steps


def test_a_full_disk_leaves_the_last_checkpoint(done, monkeypatch, capsys):
    before, syncs = (done / "checkpoint.npz").read_bytes(), []

    def fill_up(descriptor):
        syncs.append(descriptor)
        if len(syncs) > 1:  # run.json fits, and the checkpoint does not
            os.ftruncate(descriptor, 100)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fill_up)
    assert "checkpoint.npz: No space" in refusal(
        train.main, capsys, "--resume", done, "--steps", 9000
    )
    assert (done / "checkpoint.npz").read_bytes() == before and not list(done.glob(".*.part"))


def test_refusals_leave_the_run_as_it_was(done, tmp_path, capsys):
    before = contents(done)
    for arguments, cause in [
        (["--out", done], "already exists"),
        (["--out", tmp_path, "--overwrite"], "holds no training run"),
        (["--resume", tmp_path], "not a training run"),
        (["--resume", done, "--players", 3], "--players"),
        (["--resume", done, "--block-party", "same"], "the run has any"),
        (["--resume", done, "--steps", 10], "is the total"),
        (["--out", done, "--overwrite", "--opponent", "gredy"], "unknown policy"),
    ]:
        assert cause in refusal(train.main, capsys, *arguments)
    assert contents(done) == before
    (done / "checkpoint.npz").write_bytes(before["checkpoint.npz"][:999])
    assert "cut short" in refusal(train.main, capsys, "--resume", done)
    run(*TINY, "--steps", 1, "--out", done, "--overwrite")
    assert checkpoint_of(done).meta["steps"] < 1000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--players 7", "from 2 to 6"),
        ("--minutes nan", "positive"),
        ("--steps many", "invalid int"),
        ("--steps 5 --minutes 1", "not both"),
        ("--match-by suit", "'rank', 'points'"),
        ("--device tpu9", "--device"),
        ("--device cuda:99", "cannot use --device cuda:99"),
        ("--workers 0", "from 1 to 256"),
        ("--workers 3 --games 2", "3 workers cannot share 2 games"),
        ("--players 2 3 6 --games 2", "too few"),
        ("--init greedy", "a network that Ripple has trained"),
        ("--width 1", "--width"),
        ("--init champion --width 32", "whose width is 64"),
    ],
)
def test_bad_flags_write_nothing(arguments, cause, tmp_path, capsys):
    assert cause in refusal(train.main, capsys, *arguments.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_best_policy_is_chosen_against_a_fixed_opponent(tmp_path, monkeypatch):
    margins = {"random": iter([9, 0]), "greedy": iter([0, 9]), "heuristic": iter([0, 9])}

    def scripted(policy, opponent, rules, games, seed):
        margin = next(margins[opponent.label]) if games > 2 else 0
        return SimpleNamespace(
            margin_corrected=margin, margin_corrected_ci=[margin - 1, margin + 1]
        )

    monkeypatch.setattr("ripple_agents.training.evaluation.quick_pairing", scripted)
    monkeypatch.setattr(train, "_report_strength", lambda _: None)
    run(*TINY, "--steps", 1, "--opponent", "random", "--out", tmp_path)
    first = load(tmp_path).weights
    run("--resume", tmp_path, "--steps", 1000)
    assert same(load(tmp_path).weights, first) and not same(
        load(tmp_path / "policy.npz").weights, first
    )


def test_overwriting_keeps_the_old_run_until_the_new_one_has_a_checkpoint(done, monkeypatch):
    before, again = contents(done), [*TINY, "--steps", 1, "--out", done, "--overwrite"]
    with pytest.raises(KeyError, match="oops"):
        run(*again, "--opponent", f"{policies.__file__}:Raises")
    assert contents(done) == before
    with monkeypatch.context() as killed:  # after the new files are whole, and before they move
        killed.setattr(ResumableFolder, "_recover_from_kill", lambda _: None)
        killed.setattr("ripple_agents.training.run.EventLog", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            run(*again, "--seed", 5)
    assert (done / "checkpoint.npz").read_bytes() == before["checkpoint.npz"]
    run("--resume", done, "--steps", 1000)
    assert recorded_in(done).settings.seed == 5 and not list(done.glob(".[nr]*"))


def test_a_kill_during_the_first_file_or_a_twin_in_the_same_second_stops_no_run(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    assert [folder.RunFolder.dated().folder.name for _ in range(3)] == ["now", "now-2", "now-3"]
    (tmp_path / "runs" / "now" / ".run.json.1.part").write_text("{")
    run(*TINY, "--steps", 1, "--out", "runs/now")
    assert not list(tmp_path.rglob("*.part"))


def test_a_run_that_diverges_keeps_its_last_good_weights(done, monkeypatch, capsys):
    before = load(done).weights
    monkeypatch.setattr(
        FlatSoap,
        "step",
        lambda self, closure: closure() and self.param_groups[0]["params"][0].data.fill_(np.nan),
    )
    assert "diverged" in refusal(train.main, capsys, "--resume", done, "--steps", 2100)
    assert same(load(done).weights, before) and same(load(done / "policy.npz").weights, before)


def test_tensorboard_drops_the_steps_that_a_kill_undid(done):
    checkpoint = (done / "checkpoint.npz").read_bytes()
    run("--resume", done, "--steps", 3000)
    (done / "checkpoint.npz").write_bytes(checkpoint)
    run("--resume", done, "--steps", 3500)
    steps = [each.step for each in EventAccumulator(str(done)).Reload().Scalars("train/approx_kl")]
    assert steps == sorted(set(steps)) and steps[0] < 1000 < 3500 <= steps[-1]


def stopped_early(arguments, monkeypatch):
    with monkeypatch.context() as patch:
        iterate = RipplePPO.iterate
        patch.setattr(
            RipplePPO, "iterate", lambda *a: iterate(*a) and not signal.raise_signal(signal.SIGUSR1)
        )
        assert train.main(list(map(str, arguments))) == 128 + signal.SIGUSR1


@pytest.mark.parametrize("restart", [None, "SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"])
def test_the_same_command_carries_on_to_its_first_length(restart, tmp_path, monkeypatch, capsys):
    arguments = [*TINY, "--steps", 1500, "--out", tmp_path, *["--overwrite"] * bool(restart)]
    stopped_early(arguments, monkeypatch)
    kept = checkpoint_of(tmp_path).meta["steps"]
    if restart:
        monkeypatch.setenv(restart, "1")
    run(*arguments)
    assert 0 < kept < 1500 <= checkpoint_of(tmp_path).meta["steps"] < 2100
    assert f"from the {kept:,} steps" in capsys.readouterr().out
    assert len(recorded_in(tmp_path)[1]) == 2
    before = contents(tmp_path)
    run(*arguments)
    assert "has finished" in capsys.readouterr().out
    message = refusal(train.main, capsys, *arguments, "--seed", 1)
    assert "--seed 0 where" in message and ("never overwrites" in message) == bool(restart)
    assert contents(tmp_path) == before


def test_a_requeued_resume_adds_its_minutes_once(done, monkeypatch):
    stopped_early(["--resume", done, "--minutes", 5], monkeypatch)
    planned = recorded_in(done).settings.minutes
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    stopped_early(["--resume", done, "--minutes", 5], monkeypatch)
    assert recorded_in(done).settings.minutes == planned


def test_a_run_outlives_a_new_rule_option_and_a_new_setting(done):
    recorded = json.loads((done / "run.json").read_text())
    del recorded["settings"]["rules"]["ripple_start"], recorded["settings"]["epochs"]
    (done / "run.json").write_text(json.dumps(recorded))
    run(*TINY, "--steps", 1500, "--out", done)
    run("--resume", done, "--ripple-start", "match", "--steps", 2100)


def test_an_error_of_the_system_is_never_taken_for_a_closed_pipe(monkeypatch, capsys):
    for number in (errno.EINVAL, errno.EIO, errno.EPIPE):

        def fail(*_, number=number):
            raise OSError(number, os.strerror(number))

        monkeypatch.setattr(train, "_train", fail)
        assert os.strerror(number) in refusal(train.main, capsys)


OPPONENT = """
import os, pathlib, ripple_agents
pathlib.Path("it ran").touch()
def Agent():
    return ripple_agents.load(os.environ.get("PLAYS", "random"))
"""


@pytest.fixture
def brief(in_a_project):
    Path("rival.py").write_text(OPPONENT)
    yield [*TINY, "--steps=1", "--turn-limit=4", "--rounds=1"]
    sys.modules.pop("rival", None)


@pytest.mark.parametrize("spec", ["rival.py:Agent", "rival:Agent"])
def test_an_opponent_runs_only_when_named_and_must_be_the_same(spec, brief, monkeypatch, capsys):
    run(*brief, f"--opponent={spec}", "--out=run")
    Path("it ran").unlink()
    Path("rival.py").write_text(OPPONENT + "# edited")
    before, more = contents(Path("run")), ["--resume=run", "--steps=1100"]
    assert "--opponent again, or --trust" in refusal(train.main, capsys, *more)
    assert not Path("it ran").exists()
    assert "rival.py" in refusal(train.main, capsys, *more, "--trust")
    Path("rival.py").write_text(OPPONENT)
    with monkeypatch.context() as changed:
        changed.setenv("PLAYS", "greedy")
        assert "different moves" in refusal(train.main, capsys, *more, f"--opponent={spec}")
    assert contents(Path("run")) == before
    monkeypatch.chdir("run")
    if ".py" in spec:
        assert "as a path from this folder" in refusal(train.main, capsys, "--resume=.", "--trust")
    run("--resume=../run", "--steps=1100", "--opponent=../rival.py:Agent")


def test_a_run_that_has_trained_on_is_refused_as_opponent_and_as_first_weights(brief, capsys):
    run(*brief, "--out=other")
    commands = [[*brief, f"--{name}=other", f"--out={name}"] for name in ("opponent", "init")]
    for command in commands * 2:
        run(*command)
    run("--resume=opponent", "--steps=1100")
    run(*brief, "--seed=1", "--out=other", "--overwrite")
    assert "best.npz" in refusal(train.main, capsys, "--resume=opponent", "--steps=2200")
    assert "began from" in refusal(train.main, capsys, *commands[1])
    run("--resume=opponent", "--steps=2200", "--changed=keep")


def test_a_run_from_someone_else_is_only_data(brief, capsys):
    for seed in "01":
        run(*brief, f"--seed={seed}", f"--out=run{seed}")
    Path("notes.txt").write_text("mine")
    recorded, more = json.loads(Path("run0/run.json").read_text()), ["--resume=copy", "--steps=999"]

    def refused(change):
        shutil.rmtree("copy", ignore_errors=True)
        change(shutil.copytree("run0", Path("copy")))
        before = contents(Path())
        message = refusal(train.main, capsys, *more)
        assert contents(Path()) == before
        return message

    def says(copy, checkpoint=True, **settings):
        for path in [] if checkpoint else copy.glob("*.npz"):
            path.unlink()
        edited = recorded | {"settings": recorded["settings"] | settings}
        (copy / "run.json").write_text(json.dumps(edited))

    def links(copy, name):
        (copy / name).unlink(missing_ok=True)
        (copy / name).symlink_to("../notes.txt")

    for name in ("opponent", "init", "network"):
        assert "again, or --trust" in refused(
            partial(says, checkpoint=False, **{name: "rival.py:Agent"})
        )
        assert "does not belong to this run" in refused(partial(says, **{name: "rival.py:Agent"}))
        assert "must be text" in refused(partial(says, **{name: 5}))
    assert "champion must be" in refused(
        partial(says, opponent="champion", champion="rival.py:Agent")
    )
    for name in ("curve.png", ".lock", ".next", "policy.npz"):
        assert "leads out" in refused(partial(links, name=name))
    assert "does not belong to this run" in refused(
        lambda copy: shutil.copy("run1/checkpoint.npz", copy)
    )


def test_the_first_weights_stay_the_best_until_they_are_outscored(brief, monkeypatch):
    monkeypatch.setattr("ripple_agents.training.evaluation._MIN_ROUNDS", 30)
    flags = [flag for flag in brief if not flag.startswith(("--width", "--turn-limit"))]
    run(*flags, "--init=champion", "--steps=4000", "--learning-rate=0.1", "--out=run")
    assert same(load("run").weights, load("champion").weights)
    assert not same(load("run/policy.npz").weights, load("champion").weights)
    settings = recorded_in(Path("run")).settings
    assert (settings.entropy, settings.barrier) == (0.008, 0.1)


@pytest.mark.parametrize(("cores", "games", "expected"), [(3, 64, 3), (500, 512, None)])
def test_automatic_workers_fit_the_cores_up_to_the_limit(cores, games, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    count = _count_workers(Settings(workers="auto", games=games))
    assert count == (expected or MAX_AUTO_WORKERS)


def test_a_short_run_says_how_little_it_has_learned_and_where_it_stands(tmp_path, capsys):
    run("--steps", 1, "--width", 4, "--out", tmp_path)
    *_, warning, last = capsys.readouterr().out.splitlines()
    assert "It has learned little" in warning and load(tmp_path)
    assert re.fullmatch(r"Against the champion .* so it is \d\d+\.\d points a round behind\.", last)
