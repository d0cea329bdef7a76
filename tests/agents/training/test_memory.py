"""Networks with memory, and networks that see their opponents' moves."""

import shutil
from pathlib import Path

import gymnasium
import networks
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import same
from torch import nn

from ripple_agents import RipplePPO, Task, evaluate, from_sb3, load, train
from ripple_env import DRAW_STOCK, BatchGame
from ripple_env.sb3 import make_vec_env

pytestmark = pytest.mark.usefixtures("in_a_project")
SIZES = {"network": networks.Recurrent, "rollout": 300, "batch_size": 100, "epochs": 1}
RULES = {"rounds": 2, "turn_limit": 3}
SOURCES = {
    "league": lambda: {"games": 6, "players": [2, 3, 4], "self_play": 0.5, **RULES},
    "aec": lambda: {"games": 2, "env": "aec", **RULES},
    "opponent": lambda: {"games": 4, "opponent": "greedy", **RULES},
    "task": lambda: {"games": 4, "task": Task("table")},
    "env": lambda: {"env": make_vec_env(4, 0, encoding="cards", opponent_moves=True, **RULES)},
}


class Cue(gymnasium.Wrapper):
    """The first observation says whether the second draw should be from the stock."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, **keywords):
        info = self.env.reset(**keywords)[1]
        self.cue, self.draws = self.np_random.choice([-1, 1]), 0
        return np.float32([self.cue, 0]), info

    def step(self, action):
        is_draw = bool(self.unwrapped.action_masks()[DRAW_STOCK])
        info = self.env.step(action)[-1]
        self.draws += is_draw
        is_over = self.draws == 2
        reward = float(is_over and (action == DRAW_STOCK) == (self.cue > 0))
        return np.float32([0, self.draws / 2]), reward, is_over, False, info


class Forgets(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.out = nn.GRUCell(2, 16), nn.Linear(16, 18)

    def forward(self, observation):
        hidden = self.cell(observation)
        return self.out(hidden), hidden


class Remembers(Forgets):
    def initial_state(self, games):
        return torch.zeros(games, 16)

    def forward(self, observation, state):
        state = self.cell(observation, state)
        return self.out(state), state, state


def test_memory_solves_a_task_that_the_same_network_cannot_without_it():
    def mean_reward(network):
        envs = make_vec_env(16, seed=0, wrapper_class=Cue, encoding="cards")
        sizes = {"rollout": 256, "batch_size": 128, "epochs": 4, "stats_window_size": 200}
        model = RipplePPO(envs, network=network, learning_rate=0.05, **sizes).learn(6000)
        return np.mean(model.rollout_buffer.rewards[model.rollout_buffer.dones])

    assert mean_reward(Remembers) > 0.9 > 0.7 > mean_reward(Forgets)


@pytest.mark.parametrize("source", SOURCES)
def test_the_update_replays_what_was_played_and_reaches_back_in_time(source):
    batches = []

    class Replays(RipplePPO):
        def loss(self, batch):
            batch.observations.requires_grad_()
            policy = self.policy.get_distribution(batch.inputs, batch.action_masks)
            log_prob = policy.log_prob(batch.actions)
            torch.testing.assert_close(log_prob, batch.old_log_prob, atol=1e-4, rtol=0)
            (slope,) = torch.autograd.grad(self.hidden(batch)[-1].sum(), batch.observations)
            batches.append((batch.indices.numpy(), batch.indices[slope.any(1)].numpy()))
            return super().loss(batch)

    model = Replays(learning_rate=0, sequence_length=5, **SIZES, **SOURCES[source]()).learn(1)
    batches.clear()
    buffer = model.learn(1, reset_num_timesteps=False).rollout_buffer  # from the middle of games
    assert same(np.sort(np.concatenate([rows for rows, _ in batches])), buffer.usable)
    for _, reached in batches:
        assert len(reached) == 5
        assert len({*zip(buffer.games[reached], buffer.seats[reached], strict=True)}) == 1
    assert model.network.first.grad.any() or not buffer.starts.any()


@pytest.mark.parametrize("keywords", [{"self_play": 1.0}, {"opponent": "greedy"}, "task"])
def test_each_seat_has_its_own_memory_and_moves_as_in_a_tournament(keywords):
    """An independent account, from the buffer's observations alone."""
    keywords = {"task": Task("duel")} if keywords == "task" else keywords | RULES
    model = RipplePPO(learning_rate=0, games=1, **SIZES | {"rollout": 600}, **keywords).learn(1)
    buffer, network, states, starts = model.rollout_buffer, model.network, {}, 0
    seen = {key: torch.tensor(array).float() for key, array in buffer.observations.items()}
    for row, place in enumerate(zip(buffer.games, buffer.seats, strict=True)):
        view = BatchGame.from_observations(buffer.observations["observation"][[row]]).game(0).view()
        if view.round == 0 and (view.grids[view.seat] < 0).all():  # its first move of a game
            states[place], starts = network.initial_state(1), starts + 1
            assert (seen["opponent_moves"][row, :, 0] > 0).sum() == (view.grids >= 0).sum()
        logits, _, states[place] = network(
            seen["observation"][[row]], states[place], seen["opponent_moves"][[row]]
        )
        log_probs = logits[0].masked_fill(seen["action_mask"][row] == 0, -1e8).log_softmax(0)
        assert log_probs[buffer.actions[row]].item() == pytest.approx(
            buffer.log_probs[row], abs=1e-4
        )
    assert starts > 2 and seen["opponent_moves"].any()


def test_every_form_of_the_policy_plays_alike():
    model = RipplePPO(players=3, **SIZES, **RULES).learn(1)
    model.save("model")
    policies = [model.snapshot(), from_sb3(model), load("model.zip", trust=True)]
    envs = make_vec_env(6, 1, encoding="cards", opponent_moves=True, **RULES)  # at a smaller table
    seen, state, starts = envs.reset(), None, np.ones(6, bool)
    states, forgetful = [policy.initial_state(6) for policy in policies], []
    for _ in range(40):
        actions, state = model.predict(seen, state, starts, deterministic=True)
        forgetful.append(model.predict(seen, deterministic=True)[0] != actions)
        for index, policy in enumerate(policies):
            states[index][starts] = policy.initial_state(6)[starts]
            own, states[index] = policy.act_batch(seen, states[index])
            assert same(own, actions)
        seen, _, starts, _ = envs.step(actions)
    assert np.any(forgetful)
    with pytest.raises(ValueError, match="network with memory"):
        model.policy.predict_values(model.policy.obs_to_tensor(seen)[0])


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run_resumes_and_its_policy_file_plays_anywhere(workers):
    keywords = {"snapshot_every": 300, "self_play": 0.3, "workers": workers, "out": "run"}
    first = train(steps=900, target_kl=0.01, **SIZES, **RULES, **keywords)
    run = train(resume="run", steps=1900, trust=True)
    assert run.resumed_steps == first.steps and run.model.league.snapshots
    assert run.model.settings.sequence_length == 32 and run.model.n_envs == first.model.n_envs
    shutil.copy("run/policy.npz", "alone.npz")
    for players in (2, 5):
        pairings = [
            evaluate(policy, "greedy", games=players, players=players, trust=True, **RULES).pairings
            for policy in ("alone.npz", from_sb3(run.model))
        ]
        assert pairings[0][0].margin == pairings[1][0].margin


class NamesItOtherwise(networks.Plain):
    def forward(self, observation, h=None):
        return super().forward(observation)


class TakesNoState(networks.Plain):
    def initial_state(self, games):
        return torch.zeros(games, 2)


class TakesNoMoves(networks.Plain):
    opponent_moves = True


class ReturnsNoState(networks.Recurrent):
    def forward(self, *arguments, **keywords):
        return super().forward(*arguments, **keywords)[:2]


class HasTwoStates(networks.Recurrent):
    def initial_state(self, games):
        return torch.zeros(games, 6), torch.zeros(games, 6)


class HasLayersFirst(networks.Recurrent):
    def initial_state(self, games):
        return torch.zeros(1, games, 6)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (NamesItOtherwise, "takes `h`.*initial_state.*`state`"),
        (TakesNoState, "does not take `state`"),
        (TakesNoMoves, "does not take `opponent_moves`"),
        (ReturnsNoState, r"\(logits, hidden, state\)"),
        (HasTwoStates, "one float32 tensor, not tuple"),
        (HasLayersFirst, r"shape \(games, ...\)"),
    ],
)
def test_a_network_that_would_silently_lack_its_memory_is_refused(network, cause):
    with pytest.raises(ValueError, match=cause):
        train(network=network, steps=1, out="run")
    assert not Path("run").exists()


def test_a_single_seat_task_has_no_moves_to_show():
    with pytest.raises(ValueError, match="does not show the opponents' moves"):
        RipplePPO(Task("raw"), network=networks.Recurrent).learn(1)
