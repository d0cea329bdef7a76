"""`RipplePPO`: its rollouts and updates, and what SB3's users expect of it."""

import itertools
from pathlib import Path

import networks
import numpy as np
import pytest
import torch
from helpers import same
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CheckpointCallback,
    StopTrainingOnMaxEpisodes,
)
from stable_baselines3.common.logger import KVWriter, Logger
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ripple_agents import (
    EvaluationCallback,
    ResultsCallback,
    RipplePPO,
    Task,
    evaluate,
    from_sb3,
    load,
)
from ripple_agents.arena.match import quick_pairing
from ripple_agents.networks.slots.in_torch import TorchNetwork, on_device
from ripple_agents.networks.slots.inputs import arrange
from ripple_agents.networks.slots.layers import MARGIN_GOAL, WIN_GOAL
from ripple_agents.training import fast_path
from ripple_agents.training.distributed import ProcessGroup
from ripple_agents.training.optimiser import FlatSoap
from ripple_env import Game, Rules
from ripple_env.sb3 import make_vec_env
from ripple_env.tasks import STUDY_TASKS

SMALL = {
    "games": 12,
    "rollout": 1500,
    "batch_size": 1024,
    "epochs": 1,
    "rounds": 2,
    "turn_limit": 3,
}


def small(kind=RipplePPO, **keywords):
    """A model whose games have been dealt."""
    width = {} if "network" in keywords else {"width": 4}
    model = kind(**SMALL | width | {"players": (2, 3, 6), "self_play": 0.5} | keywords)
    model.set_logger(Logger(None, []))
    return model.learn(0)


def weights(model):
    return model.policy.module.to_arrays()


def without_luck(model, monkeypatch):
    games = model.env._games
    monkeypatch.setattr(model.env._luck, "of_moves", lambda *_: np.zeros((len(games), games.seats)))
    monkeypatch.setattr(model.env._luck, "of_scoring", lambda *_: 0)


def test_the_aec_environment_and_the_batch_give_the_same_transitions():
    outcomes = []
    for env in ("batch", "aec"):
        model = small(env=env).learn(1)
        taken, steps = model.rollout_buffer, model.num_timesteps
        seen = {key: array[:steps] for key, array in taken.storage.items()}
        outcomes.append([seen, taken.actions, taken.seat_returns[taken.usable], weights(model)])
    assert same(*outcomes)


@pytest.mark.parametrize("opponent", [None, "random"])
def test_each_move_is_credited_with_its_own_seats_rewards(opponent, monkeypatch):
    model = small(
        games=1, players=3, gae_lambda=1, win_weight=1, rollout=300, self_play=1, opponent=opponent
    )
    without_luck(model, monkeypatch)
    games, moves, actions = model.env, [], []
    play, move = games.play, games._step_all

    def watched(rows, *rest):
        moves.append((len(rows), Game._from_array(games._games, 0)))
        return play(rows, *rest)

    monkeypatch.setattr(games, "play", watched)
    monkeypatch.setattr(
        games, "_step_all", lambda chosen: actions.append(chosen[0]) or move(chosen)
    )
    model.collect_rollouts()

    learners = [index for index, (mine, _) in enumerate(moves) if mine]
    for stored, index in enumerate(learners[:150]):
        game = moves[index][1]
        seat, later = game.current_player, iter(actions[index:])
        while not game.is_over:
            game.step(next(later))
        scores, winners = game.history[0].scores, len(game.winners)
        margin = ((sum(scores) - scores[seat]) / 2 - scores[seat]) / 50
        win = 0 if winners == 3 else 1 / winners if seat in game.winners else -1 / (3 - winners)
        returns = model.rollout_buffer.seat_returns[stored, 0, [MARGIN_GOAL, WIN_GOAL]]
        assert returns == pytest.approx([margin, win], abs=1e-4)


@pytest.mark.parametrize("gae_lambda", [0, 0.7])
@pytest.mark.parametrize("gamma", [1, 0.9])
def test_returns_are_lambda_returns(gae_lambda, gamma):
    model = small(games=3, players=3, gamma=gamma, gae_lambda=gae_lambda, rollout=400)
    with torch.no_grad():  # so that the critic's values are far from 0
        model.network.layers["own_out"].mul_(300)
        model.network.layers["seat_out"].mul_(300)
    model.collect_rollouts()
    taken, checked = model.rollout_buffer, 0
    turns, places, payouts = zip(*taken._steps, strict=True)

    def found(when, game):
        """Where the learner's move is stored, and its seats from the mover on."""
        rows = turns[when].rows.tolist()
        if game in rows:
            return places[when].start + rows.index(game), turns[when].order[
                rows.index(game)
            ].tolist()

    def lambda_return(when, game, seat, goal):
        """The rewards up to the learner's next move, and then a mix of value and return."""
        total = 0
        while True:
            total += payouts[when].rewards[game, seat, goal]
            if not payouts[when].not_done[game, 0, goal]:
                return total
            when += 1
            if move := found(when, game):
                value = taken.seat_values[move[0], move[1].index(seat), goal]
                later = lambda_return(when, game, seat, goal)
                return total + gamma * ((1 - gae_lambda) * value + gae_lambda * later)

    for when, game, goal in itertools.product(range(40), range(3), (MARGIN_GOAL, WIN_GOAL)):
        if move := found(when, game):
            for place, seat in enumerate(move[1][:3]):
                expected = lambda_return(when, game, seat, goal)
                assert taken.seat_returns[move[0], place, goal] == pytest.approx(expected, abs=1e-3)
                checked += 1
    assert checked > 200 and np.abs(taken.seat_values[:100]).max() > 0.1


def test_the_luck_correction_takes_noise_out_of_training_rewards(monkeypatch):
    def spread(corrected):
        model = small(games=64, players=2, gae_lambda=1, rollout=6000, self_play=1)
        if not corrected:
            without_luck(model, monkeypatch)
        model.collect_rollouts()
        return model.rollout_buffer.seat_returns[model.rollout_buffer.usable, 0, MARGIN_GOAL].std()

    assert spread(corrected=True) < 0.8 * spread(corrected=False)


def test_the_first_updates_leave_the_trunks_units_alive(monkeypatch):
    def living_units():
        """The share of the trunk's first ReLUs that any position of the rollout switches on."""
        model = RipplePPO(seed=77, games=1024, rollout=16_384, batch_size=1024, epochs=1).learn(1)
        network, outputs = TorchNetwork(dict(model.network.layers)), {}
        hidden = network._hidden
        network._hidden = lambda name, *a, **k: outputs.setdefault(name, hidden(name, *a, **k))
        with torch.no_grad():
            network.forward(
                on_device(arrange(model.rollout_buffer.storage["observation"][:4000]), "cpu")
            )
        return (outputs["trunk"] > 0).any(dim=0).float().mean().item()

    warmed_up = living_units()
    monkeypatch.setattr("ripple_agents.training.ppo.WARM_UP_STEPS", 1)
    assert warmed_up > 0.5 > 1.5 * living_units()


class OneDevice(TorchFunctionMode):
    """Like a GPU, it refuses to mix devices."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        given = [x for x in tree_leaves([arguments, keywords]) if isinstance(x, torch.Tensor)]
        assert len({x.device for x in given if x.ndim}) <= 1, function
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("network", [{}, {"encoding": "onehot"}, {"network": networks.Regularised}])
def test_a_whole_update_runs_on_another_device_and_reads_nothing_back(network):
    model = small(rollout=128, batch_size=32, **network).learn(1)  # games need tensors with values
    model.policy.to("meta")
    optimiser = model.policy.optimizer = FlatSoap(model.policy.parameters(), lr=0.1)
    for layer in model.policy.parameters():
        optimiser.state_of(layer)["step"] += 7  # so that the next step renews the bases
    with OneDevice():
        assert model._update()[-1].is_meta


@pytest.mark.parametrize("slower_path", ["a subclass's loss", "torch's network"])
@pytest.mark.parametrize("normalize", [True, False])
def test_torch_and_the_kernels_make_the_same_update(slower_path, normalize):
    class OwnLoss(RipplePPO):
        def loss(self, batch):
            return super().loss(batch)

    def update(kind, threads):
        model = small(kind, learning_rate=0, batch_size=2000, normalize_advantage=normalize)
        model.collect_rollouts()
        taken = model.rollout_buffer.log_probs
        taken += np.random.default_rng(0).normal(0, 0.3, len(taken))  # so that ratios are clipped
        model.policy.module.use_threads(threads)
        model.train()
        gradient = torch.cat([layer.grad.flatten() for layer in model.policy.parameters()])
        return gradient, dict(model.logger.name_to_value)

    gradient, logged = update(RipplePPO, 1)
    expected = update(OwnLoss, 1) if slower_path == "a subclass's loss" else update(RipplePPO, 2)
    np.testing.assert_allclose(gradient, expected[0], atol=1e-5)
    assert logged == pytest.approx(expected[1], rel=1e-3, abs=1e-5)
    assert 0.2 < logged["train/clip_fraction"] < 0.8


def test_actions_are_sampled_by_their_probabilities_among_the_legal_ones():
    def sample(logits, draws):
        count = len(draws)
        actions, log_probs = np.zeros(count, np.int64), np.zeros(count, np.float32)
        is_finite = fast_path.sample_actions(
            np.tile(logits, (count, 1)),
            np.zeros((count, 6, 4), np.float32),
            np.tile(legal, (count, 1)),
            np.zeros(count, bool),
            draws,
            actions,
            log_probs,
            np.zeros((count, 6, 2), np.float32),
        )
        return is_finite, actions, log_probs

    legal, logits = np.isin(np.arange(18), [2, 5, 11, 17]), np.full(18, 500, np.float32)
    logits[legal] = 100 + np.log([0.1, 0.6, 0.3]).astype(np.float32).take([0, 1, 2, 2])
    logits[17] = -np.inf
    is_finite, actions, log_probs = sample(logits, np.linspace(0, 1, 1000))
    assert is_finite and set(actions) == {2, 5, 11}
    assert np.bincount(actions)[[2, 5, 11]] == pytest.approx([100, 600, 300], abs=1)
    np.testing.assert_allclose(log_probs, logits[actions] - 100, atol=1e-4)
    for broken in (np.nan, np.inf):
        logits[5] = broken
        assert not sample(logits, np.zeros(1))[0]


def test_training_learns():
    model = RipplePPO(width=16).learn(40_000)
    pairing = quick_pairing(model.snapshot(), "greedy", Rules(rounds=1), 400, seed=1)
    assert pairing.margin_corrected > -20  # it starts at -80


@pytest.mark.parametrize("workers", [2, 3])
def test_workers_have_the_tables_that_one_worker_has(workers):
    def tables(group):
        model = RipplePPO(games=4, players=(2, 3, 6), width=4)
        model.group = group
        return model.learn(0).env.players.tolist()

    shared = [size for rank in range(workers) for size in tables(ProcessGroup(rank, workers))]
    assert shared == tables(ProcessGroup()) == [2, 3, 6, 2]


class Shrinking(RipplePPO):
    def loss(self, batch):
        logits = self.network(batch.observations)[0]
        assert batch.returns.shape == batch.advantages.shape == batch.actions.shape
        assert batch.action_masks[range(len(logits)), batch.actions].all()
        return super().loss(batch) + 100 * logits.square().mean()


@pytest.mark.parametrize("network", [{}, {"network": networks.Plain}])
def test_a_subclass_changes_the_loss(network):
    def spread(kind):
        model = small(kind, rollout=256, batch_size=32, **network).learn(4000)
        assert not network or type(model.network) is networks.Plain
        seen = torch.tensor(model.env.reset()["observation"]).float()
        return model.network(seen)[0].square().mean()

    assert spread(Shrinking) < spread(RipplePPO) / 10


@pytest.mark.parametrize("network", [{}, {"encoding": "onehot"}, {"network": networks.Plain}])
def test_it_predicts_saves_loads_and_learns_on(network, tmp_path):
    model = small(Shrinking, optimizer_class=torch.optim.Adam, rollout=256, **network).learn(500)
    model.save(tmp_path / "model")
    loaded = Shrinking.load(tmp_path / "model")
    seen = make_vec_env(8, seed=0, encoding=model.settings.encoding).reset()
    actions = model.predict(seen, deterministic=True)[0]
    assert seen["action_mask"][range(8), actions].all()
    assert (
        loaded.predict(seen["observation"][3], None, None, True, seen["action_mask"][3])[0]
        == actions[3]
    )
    for policy in (
        from_sb3(model),
        from_sb3(loaded, frozen=True),
        load(tmp_path / "model.zip", trust=True),
    ):
        assert same(policy.act_batch(seen), actions)
    assert same(*(each.policy.optimizer.state_dict()["state"] for each in (loaded, model)))
    assert loaded.learn(200, reset_num_timesteps=False).num_timesteps > model.num_timesteps + 200
    assert not same(weights(loaded), weights(model))
    assert evaluate(from_sb3(loaded), "greedy", games=2, rounds=1, turn_limit=2).pairings


class Collected(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append(dict(key_values))


class StopsAt(BaseCallback):
    def _on_step(self):
        return self.num_timesteps < 700


@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_stock_callbacks_and_a_logger_work(tmp_path):
    model, log = small(rollout=256, players=2), Collected()
    model.set_logger(Logger(None, [log]))
    callbacks = [
        CheckpointCallback(40, str(tmp_path)),
        MaskableEvalCallback(
            make_vec_env(2, rounds=1, turn_limit=2), n_eval_episodes=2, eval_freq=50, verbose=0
        ),
        EvaluationCallback("greedy", every=10**6, games=2),
        ResultsCallback(),
        StopsAt(),
    ]
    assert 700 <= model.learn(10**6, callback=callbacks).num_timesteps < 700 + model.n_envs
    assert all(RipplePPO.load(path).num_timesteps for path in [min(Path(tmp_path).glob("*.zip"))])
    logged = {"train/loss", "time/fps", "eval/mean_reward", "eval/margin", "rollout/margin"}
    assert logged <= {key for row in log.rows for key in row}
    assert model.learn(10**6, callback=StopTrainingOnMaxEpisodes(1)).num_timesteps < 2000


@pytest.mark.parametrize("name", STUDY_TASKS)
def test_it_keeps_to_every_tasks_protocol(name):
    task = Task(name, steps=1500)
    with task._counting_every_game():
        model, rates = RipplePPO(task, seed=1, width=4), []
        while task.steps_used < task.steps:
            model.learn(task.steps // 20, log_interval=None, reset_num_timesteps=False)
            rates.append(model.logger.name_to_value["train/learning_rate"])
    assert model.learn(99, reset_num_timesteps=False).num_timesteps == task.steps_used <= 1575
    assert rates == sorted(rates, reverse=True) and rates[-1] < rates[0] / 2
    assert task.simulated_used == 0 and from_sb3(model).encoding == STUDY_TASKS[name].encodings[0]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: RipplePPO("MlpPolicy"), "its own games"),
        (lambda: RipplePPO(Task("duel"), opponent="champion"), "takes no opponent"),
        (lambda: RipplePPO(Task("round"), init="champion"), "takes no init"),
        (lambda: RipplePPO(Task("zero"), encoding="features").learn(1), "unknown encoding"),
        (lambda: RipplePPO(out="run"), "ripple_agents.train"),
        (lambda: RipplePPO(n_steps=8), "unexpected keyword.*here it is rollout"),
        (lambda: RipplePPO(optimizer_class="adam"), "class of torch optimiser"),
        (lambda: small().predict(np.zeros(143)), "takes 788 values"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make()
