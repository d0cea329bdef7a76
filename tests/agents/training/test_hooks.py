"""What a subclass of `RipplePPO` can add: advantages, batch fields, modules and saved state."""

import runpy
from collections import deque
from pathlib import Path

import networks
import numpy as np
import pytest
import torch
from helpers import ROOT, contents, same
from torch import nn

from ripple_agents import RipplePPO, Task, load, train
from ripple_agents.storage import archive
from ripple_agents.user_code.errors import log_note_once
from ripple_env import Game
from ripple_env.sb3 import make_vec_env

pytestmark = pytest.mark.usefixtures("in_a_project")
SMALL = {"games": 8, "rollout": 256, "batch_size": 64, "epochs": 1, "rounds": 1, "turn_limit": 5}
RUN = SMALL | {"width": 4, "out": "run"}


def example(file, name):
    path = ROOT / "examples" / file
    assert len(path.read_text().splitlines()) < 20
    return runpy.run_path(str(path))[name]


def with_a_lively_critic(kind=RipplePPO, **keywords):
    model = kind(**SMALL | {"width": 4, "learning_rate": 0} | keywords)
    with torch.no_grad():
        model.network.layers["own_out"].mul_(300)
        model.network.layers["seat_out"].mul_(300)
    return model


@pytest.mark.parametrize(
    "keywords",
    [
        {"opponent": "random", "players": [2, 4], "gamma": 0.9, "gae_lambda": 0.6},
        {"opponent": "random", "rounds": 3, "turn_limit": 2, "gamma": 0.9, "gae_lambda": 0},
        {"self_play": 0.5, "players": 3, "gae_lambda": 1},
    ],
)
def test_textbook_gae_on_the_public_arrays_gives_our_advantages(keywords):
    model = with_a_lively_critic(**keywords).learn(1)
    buffer, advantages = model.rollout_buffer, np.zeros(len(model.rollout_buffer) + 1)
    errors = buffer.rewards + model.gamma * buffer.next_values - buffer.values
    for row, following in reversed(list(enumerate(buffer.next_indices))):
        advantages[row] = errors[row] + model.gamma * model.gae_lambda * advantages[following]
    np.testing.assert_allclose(advantages[:-1], buffer.advantages, atol=1e-4)
    linked = buffer.next_indices >= 0
    for column in (buffer.games, buffer.seats):
        assert same(column[linked], column[buffer.next_indices[linked]])
    assert buffer.dones.any() and not (linked & buffer.dones).any()


def test_another_estimator_reaches_the_loss_and_the_critics_targets():
    class Checked(example("n_step_returns.py", "NStepPPO")):
        def loss(self, batch):
            assert same(batch.advantages, self.rollout_buffer.advantages[batch.indices])
            torch.testing.assert_close(batch.seat_returns[:, 0].sum(1), batch.returns)
            return super().loss(batch)

    buffer = with_a_lively_critic(Checked, gamma=0.9).learn(1).rollout_buffer
    second = buffer.next_indices[0]
    third = buffer.next_indices[second]
    parts = [*buffer.rewards[[0, second, third]], buffer.next_values[third]]
    assert buffer.returns[0] == pytest.approx(np.dot(parts, 0.9 ** np.arange(4)), abs=1e-5)


@pytest.mark.parametrize("opponent", [None, "random"])
def test_a_subclass_can_change_the_rewards_and_add_a_field(opponent):
    class Bonus(RipplePPO):
        def compute_returns_and_advantage(self):
            self.rollout_buffer.rewards += 1
            self.rollout_buffer.doubled = self.rollout_buffer.actions * 2
            super().compute_returns_and_advantage()

        def loss(self, batch):
            assert same(self.rollout_buffer.doubled[batch.indices], batch.actions * 2)
            return super().loss(batch)

    plain, paid = (
        with_a_lively_critic(kind, opponent=opponent, gae_lambda=0).learn(1).rollout_buffer
        for kind in (RipplePPO, Bonus)
    )
    np.testing.assert_allclose((paid.advantages - plain.advantages)[plain.usable], 1, atol=1e-4)


def test_advantages_of_the_wrong_shape_are_refused():
    class Wrong(RipplePPO):
        def compute_returns_and_advantage(self):
            self.rollout_buffer.advantages = self.rollout_buffer.values[:, None]

    with pytest.raises(ValueError, match=r"advantages must be .* not \(\d+, 1\)"):
        Wrong(width=4, **SMALL).learn(1)


def test_the_opponents_next_moves_are_those_that_were_played(monkeypatch):
    model, moves = RipplePPO(width=4, **SMALL | {"games": 1, "players": 3}).learn(0), []
    move = model.env._step_all

    def watched(actions):
        game = Game._from_array(model.env._games, 0)
        moves.append((game.current_player, actions[0], len(game.history) or game.seed))
        return move(actions)

    monkeypatch.setattr(model.env, "_step_all", watched)
    model.env._self_play_share = 1
    model.env._self_play[:] = True
    found = model.learn(1).rollout_buffer.next_opponent_actions
    for row, (seat, _, deal) in enumerate(moves):
        later = [action for other, action, of in moves[row:] if other != seat and of == deal]
        assert found[row] == (later[0] if later else -1)


def test_an_environment_shows_the_opponents_next_moves_only_if_it_has_them():
    envs = make_vec_env(4, seed=0, opponent_moves=True)
    buffer = RipplePPO(envs, width=4, rollout=128).learn(1).rollout_buffer
    rows = np.flatnonzero(buffer.next_indices >= 0)
    told = buffer.observations["opponent_moves"][buffer.next_indices[rows], 0]
    assert same(buffer.next_opponent_actions[rows][told[:, 0] > 0], told[told[:, 0] > 0, 1])
    for source in (make_vec_env(4), Task("round", steps=200)):
        with pytest.raises(ValueError, match="opponent_moves=True"):
            example("opponent_head.py", "PredictingPPO")(source, width=4).learn(1)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "network", [{"width": 8}, {"encoding": "onehot", "width": 4}, {"network": networks.Recurrent}]
)
def test_a_head_learns_to_predict_the_opponents_next_move(network):
    losses = []

    class Watched(example("opponent_head.py", "PredictingPPO")):
        def loss(self, batch):
            moves = torch.tensor(self.rollout_buffer.next_opponent_actions)[batch.indices]
            logits = self.extras["head"](self.hidden(batch))
            losses.append(nn.functional.cross_entropy(logits, moves, ignore_index=-1).item())
            return super().loss(batch)

    Watched(opponent="greedy", learning_rate=0.1, **SMALL | network | {"epochs": 4}).learn(1000)
    assert np.mean(losses[-4:]) < losses[0] - 1


class WithExtras(RipplePPO):
    def extra_modules(self):
        return {"head": nn.Linear(self.hidden_size, 1)}

    @property
    def own_head(self):
        return self.extras["head"]

    def loss(self, batch):
        return super().loss(batch) + (self.own_head(self.hidden(batch)) - 1).square().mean()


class WithAttribute(WithExtras):
    extra_modules, own_head = RipplePPO.extra_modules, None

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.own_head = nn.Linear(self.hidden_size, 1)


class WithParamGroup(WithAttribute):
    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.policy.optimizer.add_param_group({"params": self.own_head.parameters()})


def head_and_moments(model):
    moments = [model.policy.optimizer.state[each] for each in model.own_head.parameters()]
    return [model.own_head.state_dict(), moments]


@pytest.mark.parametrize("kind", [WithExtras, WithParamGroup])
@pytest.mark.parametrize("optimizer", [None, torch.optim.Adam])
def test_a_head_trains_and_is_saved_and_resumes(kind, optimizer):
    first = train(algorithm=kind, optimizer_class=optimizer, steps=500, **RUN).model
    untrained = kind(width=4).own_head.bias
    assert first.own_head.bias > untrained and first.own_head.bias.grad.abs() <= 0.5
    first.save("model")
    for model in (train(algorithm=kind, resume="run").model, kind.load("model")):
        assert same(head_and_moments(model), head_and_moments(first))
        assert model.learn(1).own_head.bias > first.own_head.bias
    assert load("model.zip", trust=True) and load("run")
    with pytest.raises(ValueError, match="class that saved it"):
        RipplePPO.load("model")


def test_a_parameter_in_no_optimiser_is_an_error():
    with pytest.raises(ValueError, match=r"self\.own_head\.\w+ gets a gradient.*extra_modules"):
        WithAttribute(width=4, **SMALL).learn(1)
    frozen, with_its_own = WithAttribute(width=4, **SMALL), WithAttribute(width=4, **SMALL)
    frozen.own_head.requires_grad_(False)
    with_its_own.head_optimizer = torch.optim.SGD(with_its_own.own_head.parameters())
    assert frozen.learn(1).num_timesteps and with_its_own.learn(1).num_timesteps


class Adapts(RipplePPO):
    saved_attributes = ("beta", "history", "ent_coef")

    def _setup_model(self):  # where SB3's own subclasses often add theirs
        super()._setup_model()
        self.beta, self.constant, self.forgotten = 1.0, [5], []
        self.history = {0: deque(maxlen=2), "api_key": "hunter2hunter2", "x": torch.ones(2)}

    def train(self):
        super().train()
        self.beta, self.ent_coef, self.gamma = self.beta / 2, self.beta / 10, 0.9
        self.history[0].append((np.array([np.nan, self.beta]), True))
        self.forgotten.append(1)


def test_saved_attributes_resume_and_unsaved_ones_are_reported(caplog):
    log_note_once.cache_clear()
    first = train(algorithm=Adapts, steps=600, **RUN).model
    (note,) = [record.message for record in caplog.records]
    assert "changes forgotten and gamma as it trains" in note and "saved_attributes" in note
    assert b"hunter2" not in Path("run/checkpoint.npz").read_bytes()
    again = train(algorithm=Adapts, resume="run").model
    assert (again.beta, again.ent_coef) == (first.beta, first.ent_coef) == (0.125, 0.025)
    assert repr(again.history[0]) == repr(first.history[0]) and same(again.history["x"], [1, 1])


def test_state_that_cannot_be_saved_is_refused_before_training():
    class Holds(RipplePPO):
        saved_attributes, file = ("file",), Path()

    with pytest.raises(ValueError, match=r"Cannot save file: it holds a \w*Path"):
        train(algorithm=Holds, steps=600, **RUN)
    assert not Path("run").exists()


def test_a_checkpoint_that_could_not_be_read_is_never_written(monkeypatch):
    with pytest.raises(ValueError, match="too large"):
        train(optimizer_class=torch.optim.LBFGS, steps=1, **RUN | {"width": 128})
    train(steps=1, **RUN)
    before = contents(Path("run"))
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ValueError, match="could not be read back"):
        archive.write_archive(Path("run/checkpoint.npz"), "checkpoint", {}, {"a": np.ones(999)})
    assert contents(Path("run")) == before
