import errno
import itertools
import json
import os
import shutil
import signal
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
from helpers import ROOT, TINY, contents, refusal, same
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ripple_agents import load
from ripple_agents.arena.quick import quick_pairing
from ripple_agents.cli import train
from ripple_agents.networks.slots.in_torch import TorchNetwork, on_device
from ripple_agents.networks.slots.inputs import arrange
from ripple_agents.networks.slots.layers import MARGIN_GOAL, WIN_GOAL
from ripple_agents.storage.archive import read_archive
from ripple_agents.training import fit_luck, folder, tune_heuristic
from ripple_agents.training.group import ProcessGroup
from ripple_agents.training.launch import usable_cores
from ripple_agents.training.learner import Learner
from ripple_agents.training.optimiser import _STEPS_PER_BASIS, Soap
from ripple_agents.training.seats_policy import AllSeatsPolicy
from ripple_agents.training.settings import Settings
from ripple_env import Game, Rules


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
        learner.iterate(0)
        taken, steps = learner.rollout_buffer, learner.num_timesteps
        seen = {key: array[:steps] for key, array in taken.seen.items()}
        outcomes.append([seen, taken.actions[:steps], taken.returns, learner.policy.export()])
    assert same(*outcomes)


@pytest.mark.parametrize("opponent", [None, "random"])
def test_each_move_is_credited_with_its_own_seats_rewards(opponent, monkeypatch):
    settings = small(games=1, players=(3,), gae_lambda=1, win_weight=1, rollout=300, self_play=1)
    learner = Learner(settings, opponent and load(opponent))
    taken, tables = learner.rollout_buffer, learner.rollout_buffer._games
    monkeypatch.setattr(taken._luck, "of_moves", lambda *_: np.zeros((1, 3)))
    monkeypatch.setattr(taken._luck, "of_scoring", lambda *_: 0)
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


def living_units(learner):
    """The share of the trunk's first ReLUs that any position of the last rollout switches on."""
    network, outputs = TorchNetwork(dict(learner.policy.layers)), {}
    hidden = network._hidden
    network._hidden = lambda name, *a, **k: outputs.setdefault(name, hidden(name, *a, **k))
    with torch.no_grad():
        network.forward(
            on_device(arrange(learner.rollout_buffer.seen["observation"][:4000]), "cpu")
        )
    return (outputs["trunk"] > 0).any(dim=0).float().mean().item()


def test_the_first_updates_leave_the_trunks_units_alive(monkeypatch):
    def after_an_update():
        learner = Learner(Settings(seed=77))
        learner.iterate(0)
        return living_units(learner)

    warmed_up = after_an_update()
    monkeypatch.setattr("ripple_agents.training.learner.WARM_UP_STEPS", 1)
    assert warmed_up > 0.5 > 1.5 * after_an_update()


def test_a_whole_update_runs_on_another_device_and_reads_nothing_back():
    learner = Learner(small(batch_size=32))
    learner.iterate(0)  # on the CPU, since games cannot be played with tensors that hold no values
    learner.policy.to("meta")
    optimiser = learner.policy.optimizer = Soap(learner.policy.parameters(), lr=0.1)
    for layer in learner.policy.parameters():
        optimiser.state_of(layer)["step"] += _STEPS_PER_BASIS - 1  # so that the bases are renewed
    transfers = {}
    for learner._minibatches in (1, 3):
        with Transfers() as counted:
            assert learner._update().is_meta
        transfers[learner._minibatches] = counted.count
    assert transfers[1] == transfers[3] > 0
    assert all(tensor.is_meta for _, moment, tensor in learner._moments() if moment != "step")


class Transfers(TorchFunctionMode):
    """Counts copies to the meta device. Like a GPU, it refuses to mix devices in any other way."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        given = [x for x in tree_leaves([arguments, keywords]) if isinstance(x, torch.Tensor)]
        assert len({x.device for x in given if x.ndim}) <= 1, function
        result = function(*arguments, **keywords or {})
        if function in (torch.as_tensor, torch.tensor, torch.Tensor.to):
            self.count += result.is_meta and not any(x.is_meta for x in given)
        return result


def test_torch_and_the_kernels_make_the_same_update(monkeypatch):
    def gradients():
        learner = Learner(small(learning_rate=0))
        learner.iterate(0)
        return torch.cat([layer.grad.flatten() for layer in learner.policy.parameters()])

    compiled = gradients()
    monkeypatch.setattr(AllSeatsPolicy, "is_compiled", False)
    np.testing.assert_allclose(compiled, gradients(), atol=1e-5)


def test_training_learns():
    learner = Learner(Settings(games=256, rollout=4096, batch_size=512, width=16))
    for update in range(50):
        learner.iterate(update / 50)
    pairing = quick_pairing(learner.snapshot(), "greedy", Rules(rounds=1), 400, seed=1)
    assert pairing.margin_corrected > -20  # it starts at -80


@pytest.mark.parametrize("gae_lambda", [0, 0.7])
def test_returns_are_lambda_returns(gae_lambda, monkeypatch):
    learner = Learner(small(games=3, players=(3,), gae_lambda=gae_lambda, rollout=400))
    with torch.no_grad():  # so that the critic's values are far from 0
        learner.policy.layers["own_out"].mul_(300)
        learner.policy.layers["seat_out"].mul_(300)
    taken, calls = learner.rollout_buffer, []
    work_out = taken._work_out_returns
    monkeypatch.setattr(taken, "_work_out_returns", lambda *a: calls.append(a) or work_out(*a))
    taken.collect(learner.policy)
    steps, checked = calls[0][0], 0

    def stored_at(when, game):
        rows = steps[when].rows.tolist()
        return steps[when].stored.start + rows.index(game) if game in rows else None

    def lambda_return(when, game, seat, goal):
        """The rewards up to the learner's next move, and then a mix of value and return."""
        total = 0
        while True:
            total += steps[when].rewards[game, seat, goal]
            if not steps[when].goes_on[game, 0, goal]:
                return total
            when += 1
            if (index := stored_at(when, game)) is not None:
                order = steps[when].order[index - steps[when].stored.start].tolist()
                value = taken._values[index, order.index(seat), goal]
                later = lambda_return(when, game, seat, goal)
                return total + (1 - gae_lambda) * value + gae_lambda * later

    for when, game, goal in itertools.product(range(40), range(3), (MARGIN_GOAL, WIN_GOAL)):
        if (index := stored_at(when, game)) is not None:
            for place, seat in enumerate(steps[when].order[index - steps[when].stored.start][:3]):
                expected = lambda_return(when, game, seat, goal)
                assert taken._returns[index, place, goal] == pytest.approx(expected, abs=1e-3)
                checked += 1
    assert checked > 200 and np.abs(taken._values[:100]).max() > 0.1


def test_the_luck_correction_takes_noise_out_of_training_rewards(monkeypatch):
    def spread(corrected):
        learner = Learner(small(games=64, players=(2,), gae_lambda=1, rollout=6000, self_play=1))
        taken = learner.rollout_buffer
        if not corrected:
            monkeypatch.setattr(taken._luck, "of_moves", lambda *_: np.zeros((64, 2)))
            monkeypatch.setattr(taken._luck, "of_scoring", lambda *_: 0)
        taken.collect(learner.policy)
        return taken.returns.std()

    assert spread(corrected=True) < 0.8 * spread(corrected=False)


def test_soap_is_adam_in_the_eigenbasis_of_the_gradients():
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(3, 3)) @ rng.normal(size=(100, 3, 4)) @ rng.normal(size=(4, 4))
    layer = torch.zeros(3, 4, requires_grad=True)
    optimiser = Soap([layer], lr=0.1)
    expected, mean, square = np.zeros((3, 3, 4))  # the mean is kept in the layer's own basis
    left, right, rows, columns = np.eye(3), np.eye(4), 0, 0
    for step, gradient in enumerate(gradients, 1):
        rows, columns = 0.99 * rows + gradient @ gradient.T, 0.99 * columns + gradient.T @ gradient
        if step % 40 == 0:
            new_left, new_right = np.linalg.eigh(rows)[1], np.linalg.eigh(columns)[1]
            square = (new_left.T @ left) ** 2 @ square @ (right.T @ new_right) ** 2
            left, right = new_left, new_right
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.99 * square + 0.01 * (left.T @ gradient @ right) ** 2
        adam = left.T @ mean @ right / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
        expected -= 0.1 * left @ adam @ right.T
        layer.grad = torch.tensor(gradient, dtype=torch.float32)
        optimiser.step()
    np.testing.assert_allclose(layer.detach(), expected, atol=2e-3)


def test_soaps_state_follows_its_layers_to_another_device():
    layer = torch.nn.Linear(3, 2)
    optimiser = Soap(layer.parameters(), lr=0.1)
    layer.double()  # as a move to a device does, this replaces the data after the optimiser is made
    assert optimiser.state_of(layer.weight)["mean"].dtype == torch.float64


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
    restored = Learner(folder.read_run(done).settings, steps=before.meta["steps"])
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
        "--width", 64, "--players", 3, "--out", tmp_path)  # fmt: skip
    assert same(load(tmp_path).weights, load("champion").weights)
    assert [name for name, _ in folder.read_checkpoint(tmp_path).meta["league"]] == ["fixed"]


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
    assert stop == signal.SIGKILL or (process.returncode == 143 and b"--resume" in output)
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
        ("--device cuda:99", "cannot use --device cuda:99"),
        ("--workers 0", "give 1 to 256"),
        ("--workers 3 --games 2", "3 workers cannot share 2 games"),
        ("--players 2 3 6 --games 2", "too few"),
        ("--init greedy", "trained network"),
        ("--width 1", "--width"),
        ("--init champion --width 32", "whose width is 64"),
    ],
)
def test_bad_flags_write_nothing(arguments, cause, tmp_path, capsys):
    assert cause in refusal(train.main, capsys, *arguments.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_fitting_the_luck_network_lowers_the_variance_of_fresh_rounds(tmp_path, monkeypatch):
    monkeypatch.setattr(fit_luck, "ROUNDS_PER_DEAL", 1024)
    fit_luck.main([str(tmp_path / "luck.npz"), "--deals", "3"])
    arrays = read_archive(tmp_path / "luck.npz", "luck").arrays
    events, margins = fit_luck.play(load("heuristic"), load("heuristic"), seed=99)
    luck = fit_luck.predicted_luck({k: torch.tensor(v) for k, v in arrays.items()}, events)
    assert (margins - np.bincount(events.game, luck.numpy())).var() < 0.8 * margins.var()


def test_tuning_the_heuristic_improves_on_a_poor_start(monkeypatch, capsys):
    poor = tune_heuristic.START._replace(hidden_cost=1, pile_bias=6)
    monkeypatch.setattr(tune_heuristic, "START", poor)
    tune_heuristic.main(["--generations", "3", "--population", "8", "--rounds", "200"])
    tuned = eval(capsys.readouterr().out, {"Weights": tune_heuristic.Weights})
    before, after = (tune_heuristic.mean_margin(each, "any", 7, 2000) for each in (poor, tuned))
    assert after > before + 0.05


def test_the_best_policy_is_chosen_against_a_fixed_opponent(tmp_path, monkeypatch):
    margins = {"random": iter([9, 0]), "greedy": iter([0, 9]), "heuristic": iter([0, 9])}

    def scripted(policy, opponent, rules, games, seed):
        margin = next(margins[opponent.label]) if games > 2 else 0
        return SimpleNamespace(
            margin_corrected=margin, margin_corrected_ci=[margin - 1, margin + 1]
        )

    monkeypatch.setattr("ripple_agents.training.run.quick_pairing", scripted)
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
        killed.setattr(folder, "tidy", lambda _: None)
        killed.setattr("ripple_agents.training.run.EventLog", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            run(*again, "--seed", 5)
    assert (done / "checkpoint.npz").read_bytes() == before["checkpoint.npz"]
    run("--resume", done, "--steps", 1000)
    assert folder.read_run(done).settings.seed == 5 and not list(done.glob(".[nr]*"))


def test_a_kill_during_the_first_file_or_a_twin_in_the_same_second_stops_no_run(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    assert [folder.dated_folder().name for _ in range(3)] == ["now", "now-2", "now-3"]
    (tmp_path / "runs" / "now" / ".run.json.1.part").write_text("{")
    run(*TINY, "--steps", 1, "--out", "runs/now")
    assert not list(tmp_path.rglob("*.part"))


def test_a_run_that_diverges_keeps_its_last_good_weights(done, monkeypatch, capsys):
    before = load(done).weights
    monkeypatch.setattr(
        Soap, "step", lambda self: self.param_groups[0]["params"][0].data.fill_(np.nan)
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


def test_soap_moves_each_group_at_its_own_rate():
    layers = [torch.zeros(2, 2, requires_grad=True) for _ in range(2)]
    optimiser = Soap([{"params": layers[:1]}, {"params": layers[1:], "lr": 0.3}], lr=0.1)
    sum(layers).sum().backward()
    optimiser.step()
    assert [layer[0, 0].item() for layer in layers] == pytest.approx([-0.1, -0.3])


@pytest.mark.parametrize("workers", [2, 3])
def test_workers_have_the_tables_that_one_worker_has(workers):
    def tables(group):
        return Learner(small(games=4), group=group).rollout_buffer._games.players.tolist()

    shared = [size for rank in range(workers) for size in tables(ProcessGroup(rank, workers))]
    assert shared == tables(ProcessGroup()) == [2, 3, 6, 2]


def stopped_early(arguments, monkeypatch):
    with monkeypatch.context() as patch:
        iterate = Learner.iterate
        patch.setattr(
            Learner, "iterate", lambda *a: iterate(*a) or signal.raise_signal(signal.SIGUSR1)
        )
        assert train.main(list(map(str, arguments))) == 128 + signal.SIGUSR1


@pytest.mark.parametrize("restart", [None, "SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT"])
def test_the_same_command_carries_on_to_its_first_length(restart, tmp_path, monkeypatch, capsys):
    arguments = [*TINY, "--steps", 1500, "--out", tmp_path, *["--overwrite"] * bool(restart)]
    stopped_early(arguments, monkeypatch)
    kept = folder.read_checkpoint(tmp_path).meta["steps"]
    if restart:
        monkeypatch.setenv(restart, "1")
    run(*arguments)
    assert 0 < kept < 1500 <= folder.read_checkpoint(tmp_path).meta["steps"] < 2100
    assert f"from the {kept:,} steps" in capsys.readouterr().out
    assert len(folder.read_run(tmp_path)[1]) == 2
    before = contents(tmp_path)
    run(*arguments)
    assert "has finished" in capsys.readouterr().out
    message = refusal(train.main, capsys, *arguments, "--seed", 1)
    assert "--seed 0 where" in message and ("never overwrites" in message) == bool(restart)
    assert contents(tmp_path) == before


def test_a_requeued_resume_adds_its_minutes_once(done, monkeypatch):
    stopped_early(["--resume", done, "--minutes", 5], monkeypatch)
    planned = folder.read_run(done).settings.minutes
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    stopped_early(["--resume", done, "--minutes", 5], monkeypatch)
    assert folder.read_run(done).settings.minutes == planned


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


def test_the_champions_recipe_values_moves_as_the_analysis_does(monkeypatch):
    from ripple_agents import move_values
    from ripple_agents.training.champion import self_play

    monkeypatch.setattr(self_play, "GAMES", 8)
    monkeypatch.setattr(self_play, "_LENGTHS", (1,))
    champion, rules = load("champion"), Rules(3, rounds=1)
    policy, critic = champion.weights_for(rules), champion.critic_for(rules)
    games = self_play.SelfPlay([rules], seed=0)
    games.burn_in(policy, 0.1, steps=20)
    views = [games._games.view(row) for row in range(8)]
    samples = games.collect(policy, critic, 0.1)
    for view, tried, advantages in zip(
        views, samples.tried[-8:], samples.advantages[-8:], strict=True
    ):
        values, moves = move_values(view), np.flatnonzero(tried)
        expected = [values[move] - values[champion.act(view)] for move in moves]
        assert len(moves) > 1 and advantages[moves] == pytest.approx(expected, abs=1e-2)
    assert abs(samples.values.sum(axis=1)[:, 0]).max() < 1e-4 and not samples.values[:, 3:].any()


def test_the_champions_recipe_learns_and_goes_on_from_its_files(tmp_path, monkeypatch):
    from ripple_agents.training.champion import __main__ as recipe
    from ripple_agents.training.champion import self_play

    monkeypatch.setattr(self_play, "GAMES", 32)
    monkeypatch.setattr(recipe, "_BURN_IN", 40)
    monkeypatch.setattr(recipe, "_TAUGHT", 1)
    monkeypatch.setattr(recipe, "time", SimpleNamespace(monotonic=itertools.count(0, 2).__next__))
    errors = [now.error for now in recipe.train([Rules()], 1, 5e-3, 0, [])]
    assert np.mean(errors[-5:]) < 0.7 * np.mean(errors[:5])
    first, second = str(tmp_path / "first"), str(tmp_path / "second")
    recipe.main(["--minutes=0.01", "--out", first])
    recipe.main(["--minutes=0.01", "--learning-rate=0", "--init", first, "--out", second])
    before, after = (load(f"{folder}/critic.npz") for folder in (first, second))
    assert same(before.weights, after.weights) and len(after.meta["provenance"]["commands"]) == 2
    third, kept = str(tmp_path / "third"), ROOT / "agents/weights/champion-v1.npz"
    recipe.main(["--minutes=0.01", "--init", first, f"--keep-policy={kept}", "--out", third])
    assert same(load(f"{third}/policy.npz").weights, load(kept).weights)
    assert not same(load(f"{third}/critic.npz").weights, before.weights)


OPPONENT = """
import os, pathlib, ripple_agents
pathlib.Path("it ran").touch()
def Agent():
    return ripple_agents.load(os.environ.get("PLAYS", "random"))
"""


@pytest.fixture
def brief(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("ripple_agents.training.run._FEWEST_ROUNDS", 4)
    monkeypatch.setattr("ripple_agents.training.run.draw_curve", lambda _: b"")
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
        assert "other moves" in refusal(train.main, capsys, *more, f"--opponent={spec}")
    assert contents(Path("run")) == before
    monkeypatch.chdir("run")
    if ".py" in spec:
        assert "as it is found from here" in refusal(train.main, capsys, "--resume=.", "--trust")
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
        assert "not of this run" in refused(partial(says, **{name: "rival.py:Agent"}))
        assert "must be text" in refused(partial(says, **{name: 5}))
    assert "champion must be" in refused(
        partial(says, opponent="champion", champion="rival.py:Agent")
    )
    for name in ("curve.png", ".lock", ".next", "policy.npz"):
        assert "leads out" in refused(partial(links, name=name))
    assert "not of this run" in refused(lambda copy: shutil.copy("run1/checkpoint.npz", copy))


def test_the_first_weights_stay_the_best_until_they_are_outscored(brief, monkeypatch):
    monkeypatch.setattr("ripple_agents.training.run._FEWEST_ROUNDS", 30)
    flags = [flag for flag in brief if not flag.startswith(("--width", "--turn-limit"))]
    run(*flags, "--init=champion", "--steps=4000", "--learning-rate=0.1", "--out=run")
    assert same(load("run").weights, load("champion").weights)
    assert not same(load("run/policy.npz").weights, load("champion").weights)
    settings = folder.read_run(Path("run")).settings
    assert (settings.entropy, settings.barrier) == (0.008, 0.1)


def test_automatic_workers_heed_a_quota(monkeypatch):
    from joblib.externals.loky.backend import context

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(context, "_cpu_count_cgroup", lambda _: 2)
    assert usable_cores() == 2
