import errno
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from helpers import ROOT, contents, refusal, same
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ripple_agents import load
from ripple_agents.cli import train
from ripple_agents.policies.network import MARGIN_GOAL, WIN_GOAL, Network, arrange
from ripple_agents.training import fit_luck, folder, rollout, tune_heuristic
from ripple_agents.training.league import SELF, League
from ripple_agents.training.learner import Learner
from ripple_agents.training.settings import Settings
from ripple_env import Game

TINY = [
    "--games",
    "16",
    "--rollout",
    "512",
    "--batch-size",
    "256",
    "--width",
    "4",
    "--snapshot-every",
    "512",
]


@pytest.fixture(autouse=True)
def short_final_evaluation(monkeypatch):
    monkeypatch.setattr(train, "FINAL_ROUNDS", 20)


def run(*arguments):
    assert train.main([str(each) for each in arguments]) == 0


@pytest.fixture
def done(tmp_path):
    run(*TINY, "--steps", 1500, "--out", tmp_path / "run")
    return tmp_path / "run"


def small(**keywords):
    usual = {"games": 12, "rollout": 1500, "width": 4, "players": (2, 3, 6), "self_play": 0.5}
    return Settings(**usual | {"rules": {"rounds": 2, "turn_limit": 3}} | keywords)


def test_the_aec_environment_and_the_batch_give_the_same_transitions():
    outcomes = []
    for env in ("batch", "aec"):
        learner = Learner(small(env=env))
        learner.learn(0)
        taken, steps = learner.rollout, learner.steps
        seen = {key: array[:steps] for key, array in taken.seen.items()}
        outcomes.append([seen, taken.actions[:steps], taken.returns, learner.policy.export()])
    assert same(*outcomes)


@pytest.mark.parametrize("opponent", [None, "random"])
def test_each_move_is_credited_with_its_own_seats_rewards(opponent, monkeypatch):
    settings = small(games=1, players=(3,), gae_lambda=1, win_weight=1, rollout=300, self_play=1)
    learner = Learner(settings, opponent and load(opponent))
    taken, tables = learner.rollout, learner.rollout._games
    monkeypatch.setattr(taken._luck, "of_moves", lambda *_: np.zeros((1, 3)))
    monkeypatch.setattr(rollout, "luck_of_scoring", lambda *_: 0)
    moves, advance = [], taken._advance

    def watched(rows, chosen):
        moves.append((len(rows), Game._from_array(tables, 0)))
        return advance(rows, chosen)

    actions, step = [], taken._source.step
    monkeypatch.setattr(taken, "_advance", watched)
    monkeypatch.setattr(taken._source, "step", lambda each: actions.append(each[0]) or step(each))
    taken.collect(learner.policy)

    learners = [index for index, (mine, _) in enumerate(moves) if mine]
    for stored, index in enumerate(learners[:150]):
        game = moves[index][1]
        seat, later = game.current_player, iter(actions[index:])
        while not game.is_over:
            game.step(next(later))
        scores, winners = game.history[0].scores, len(game.winners)
        margin = ((sum(scores) - scores[seat]) / 2 - scores[seat]) / 50
        win = 0 if winners == 3 else 1 / winners if seat in game.winners else -1 / (3 - winners)
        assert taken._returns[stored, 0, [MARGIN_GOAL, WIN_GOAL]] == pytest.approx(
            [margin, win], abs=1e-4
        )


def test_numpy_and_torch_compute_the_same_network():
    learner = Learner(small())
    learner.learn(0)
    features = learner.rollout.seen["observation"][:300]
    with torch.no_grad():
        expected = learner.policy._run(arrange(features))
    found = Network(learner.policy.export()).forward(arrange(features))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_training_learns():
    from ripple_agents.arena.tournament import round_margin
    from ripple_env import Rules

    learner = Learner(Settings(games=256, rollout=4096, batch_size=512, width=16))
    for update in range(50):
        learner.learn(update / 50)
    assert (
        round_margin(learner.snapshot(), "greedy", Rules(), 400, seed=1)[0] > -20
    )  # it starts at -80


def test_the_league_favours_those_that_the_learner_loses_to():
    league, rng = League(self_play=0.5), np.random.default_rng(0)
    league.record(np.array([0, 1, SELF] * 300), np.array([False, True, True] * 300))
    met = np.bincount(league.draw(4000, rng) - SELF)
    assert met[0] == pytest.approx(2000, abs=150) and met[2] > 10 * met[1] > 0


def test_a_run_keeps_what_it_should(done, capsys):
    recorded = json.loads((done / "run.json").read_text())
    assert (recorded["settings"]["seed"], recorded["settings"]["rules"]["target"]) == (0, 100)
    assert torch.__version__.startswith(recorded["versions"]["torch"])
    assert (done / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert same(load(done).weights, load(done / "best.npz").weights)
    tags = EventAccumulator(str(done)).Reload().Tags()["scalars"]
    assert {"margin/greedy", "train/approx_kl", "train/explained_variance"} <= set(tags)


def test_the_seed_and_steps_decide_the_weights(done, tmp_path):
    for seed in (0, 1):
        run(*TINY, "--steps", 1500, "--seed", seed, "--out", tmp_path / str(seed))
    first, again, other = (load(path).weights for path in (done, tmp_path / "0", tmp_path / "1"))
    assert same(first, again) and not same(first, other)


def test_resuming_carries_everything_on(done):
    before = folder.read_checkpoint(done)
    restored = Learner(folder.read_run(done)[0], steps=before.meta["steps"])
    restored.restore(*before)
    meta, arrays = restored.state()
    assert meta.items() <= before.meta.items() and len(meta["league"]) > 2
    assert same(arrays, {f"{g}/{n}": a for g in before.groups for n, a in before.groups[g].items()})

    run("--resume", done, "--steps", 2 * before.meta["steps"])
    after = folder.read_checkpoint(done)
    assert after.meta["steps"] >= 2 * before.meta["steps"]
    assert after.groups["step"]["trunk"] > before.groups["step"]["trunk"] > 0
    rates = EventAccumulator(str(done)).Reload().Scalars("train/learning_rate")
    resumed = next(each.value for each in rates if each.step > before.meta["steps"])
    assert resumed == pytest.approx(0.51 * Settings().learning_rate, rel=1e-3)


def test_a_fixed_opponent_and_a_starting_network(tmp_path):
    run(*TINY, "--steps", 500, "--learning-rate", 0, "--init", "champion", "--opponent", "champion",
        "--players", 3, "--out", tmp_path)  # fmt: skip
    assert same(load(tmp_path).weights, load("champion").weights)
    assert [name for name, _ in folder.read_checkpoint(tmp_path).meta["league"]] == ["fixed"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_and_a_live_one_is_locked(stop, tmp_path, capsys):
    code = "from ripple_agents.training import run; run.CHECKPOINT_SECONDS = 0\n"
    code += "import sys; from ripple_agents.cli.train import main; sys.exit(main())"
    command = [sys.executable, "-c", code, *TINY, "--minutes", "5", "--out", tmp_path]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            while process.poll() is None and not (
                (tmp_path / "policy.npz").exists()
                and folder.read_checkpoint(tmp_path).meta["steps"]
            ):
                time.sleep(0.1)
            assert "another run" in refusal(train.main, capsys, "--resume", tmp_path)
            assert "another run" in refusal(train.main, capsys, "--out", tmp_path, "--overwrite")
        finally:
            process.send_signal(stop)
        output, errors = process.communicate()
    assert b"Traceback" not in errors
    assert stop == signal.SIGKILL or (process.returncode == 130 and b"--resume" in output)
    steps = folder.read_checkpoint(tmp_path).meta["steps"]
    run("--resume", tmp_path, "--steps", steps + 1)
    assert folder.read_checkpoint(tmp_path).meta["steps"] > steps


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
        (["--out", tmp_path, "--overwrite"], "no training run"),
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
    assert folder.read_checkpoint(done).meta["steps"] < 1000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--players 7", "from 2 to 6"),
        ("--minutes nan", "positive"),
        ("--steps many", "invalid int"),
        ("--match-by suit", "'rank', 'points'"),
        ("--device tpu9", "--device"),
        ("--init greedy", "trained network"),
        ("--width 1", "--width"),
    ],
)
def test_bad_flags_write_nothing(arguments, cause, tmp_path, capsys):
    assert cause in refusal(train.main, capsys, *arguments.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_scripts_that_fit_the_shipped_constants_run(tmp_path, capsys):
    tune_heuristic.main(["--generations", "1", "--population", "4", "--rounds", "40"])
    assert capsys.readouterr().out.startswith("Weights(hidden_odds=")
    fit_luck.main([str(tmp_path / "luck.npz"), "--deals", "2"])
    first, second = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines())
    assert second < first
