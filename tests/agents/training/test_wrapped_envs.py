"""`RipplePPO(env)`, and models that train on a wrapper's observations."""

import functools
import pickle
import runpy

import gymnasium
import networks
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from helpers import ROOT, legal_choice, same
from sb3_contrib import MaskablePPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from ripple_agents import (
    EvaluationCallback,
    League,
    RipplePPO,
    SelfPlayCallback,
    Task,
    evaluate,
    from_sb3,
    load,
    train,
)
from ripple_env import DRAW_STOCK
from ripple_env.core.errors import RippleError
from ripple_env.sb3 import make_vec_env

BRIEF = {"rounds": 1, "turn_limit": 4}
SIZES = {"rollout": 128, "batch_size": 64, "epochs": 2}


class Halved(gymnasium.ObservationWrapper):
    """The first 50 values of "cards", scaled, as a Box."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (50,), np.float32)

    def observation(self, observation):
        return observation["observation"][:50].astype(np.float32) / 2


class WithExtraKey(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Dict(
            {**env.observation_space.spaces, "extra": spaces.Box(-np.inf, np.inf, (50,))}
        )

    def observation(self, observation):
        return observation | {"extra": observation["observation"][:50].astype(np.float32)}


class TakesFifty(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.out = nn.Linear(50, 6), nn.Linear(6, 18)

    def forward(self, observation):
        observation = observation["extra"] if isinstance(observation, dict) else observation
        hidden = self.body(observation).tanh()
        return self.out(hidden), hidden


class TakesCards(networks.Plain):
    encoding = "cards"


def doubled(env):
    def double(seen):
        return seen | {"observation": seen["observation"] * 2}

    return TransformObservation(env, double, None)


def wrapped(wrapper, n_envs=4, **keywords):
    return make_vec_env(n_envs, seed=0, wrapper_class=wrapper, **BRIEF | keywords)


def positions(encoding="cards", **keywords):
    envs, generator = (
        make_vec_env(16, seed=5, encoding=encoding, **keywords),
        np.random.default_rng(0),
    )
    envs.reset()
    for _ in range(12):
        seen = envs.step(legal_choice(envs.action_masks(), generator))[0]
    return seen


def test_a_wrapper_shapes_what_is_learned():
    class PaysForTheStock(gymnasium.Wrapper):
        def __init__(self, env, pay):
            super().__init__(env)
            self.pay = pay

        def step(self, action):
            seen, _, *rest = self.env.step(action)
            return seen, self.pay * (action == DRAW_STOCK), *rest

    def share_of_the_stock(pay):
        envs = wrapped(PaysForTheStock, 8, wrapper_kwargs={"pay": pay})
        buffer = (
            RipplePPO(envs, width=4, gamma=0.0, learning_rate=0.05, **SIZES)
            .learn(1500)
            .rollout_buffer
        )
        may_draw = buffer.observations["action_mask"][:, DRAW_STOCK] == 1
        return np.mean(buffer.actions[may_draw] == DRAW_STOCK)

    assert share_of_the_stock(1) > share_of_the_stock(-1) + 0.5


def test_the_shaping_example_is_short_and_reaches_the_buffer():
    path = ROOT / "examples/shaped_reward.py"
    envs = runpy.run_path(str(path))["make_envs"]()
    buffer = RipplePPO(envs, width=4, rollout=512).learn(1).rollout_buffer
    assert set(np.round(buffer.rewards[~buffer.dones] / 0.002, 3)) >= {0, 1}
    assert len(path.read_text().splitlines()) < 20


def test_the_returns_are_those_of_sb3_with_a_time_limit_too():
    steps = []

    class Keeps(BaseCallback):
        def _on_step(self):
            steps.append({key: self.locals[key] for key in ("rewards", "dones", "infos", "values")})
            return True

    limited = functools.partial(gymnasium.make, "Ripple-v0", players=3, rounds=1, turn_limit=3)
    envs = DummyVecEnv([functools.partial(limited, max_episode_steps=n) for n in (5, 7, 99, 99)])
    envs.seed(0)
    model = RipplePPO(envs, width=4, gamma=0.9, gae_lambda=0.8, learning_rate=0, **SIZES)
    with torch.no_grad():  # so that the critic's values are far from 0
        model.network.layers["own_out"].mul_(300)
    buffer = model.learn(1, callback=Keeps()).rollout_buffer

    def value(observation):
        with torch.no_grad():
            return model.policy.predict_values(model.policy.obs_to_tensor(observation)[0])

    box = spaces.Box(0, 1, (1,))
    theirs, starts = RolloutBuffer(32, box, box, "cpu", 0.8, 0.9, 4), np.ones(4)
    for step in steps:
        rewards = step["rewards"].copy()
        for row, info in enumerate(step["infos"]):
            if info["TimeLimit.truncated"]:
                rewards[row] += 0.9 * value(info["terminal_observation"]).item()
        theirs.add(np.zeros((4, 1)), np.zeros(4), rewards, starts, step["values"], torch.zeros(4))
        starts = step["dones"]
    theirs.compute_returns_and_advantage(value(model._last_obs), starts)
    np.testing.assert_allclose(buffer.advantages, theirs.advantages.ravel(), atol=1e-4)
    np.testing.assert_allclose(buffer.rewards, theirs.rewards.ravel(), atol=1e-4)
    infos = [info for step in steps for info in step["infos"] if "terminal_observation" in info]
    ends = [info["TimeLimit.truncated"] for info in infos]
    assert set(ends) == {True, False} and np.abs(buffer.values).max() > 0.1


@pytest.mark.parametrize(
    "make",
    [
        lambda: TransformReward(gymnasium.make("Ripple-v0", **BRIEF), np.sign),
        lambda: gymnasium.make("ripple/Adapt-v0"),
        lambda: make_vec_env(4, flat=True, encoding="onehot", **BRIEF),
        lambda: VecNormalize(make_vec_env(4, **BRIEF), norm_obs=False),
        lambda: DummyVecEnv([lambda n=n: gymnasium.make("Ripple-v0", players=n) for n in (2, 5)]),
        lambda: Task("round").make_sb3(4),
    ],
)
def test_our_networks_train_on_unchanged_observations_and_repeat_with_a_seed(make, tmp_path):
    model, again = (RipplePPO(make(), seed=3, width=4, **SIZES).learn(100) for _ in range(2))
    assert same(model.snapshot().weights, again.snapshot().weights)
    model.save(path := tmp_path / "model.zip")
    for policy in (from_sb3(model), load(path, trust=True)):
        seen = positions(policy.encoding)
        assert same(policy.act_batch(seen), model.predict(seen, deterministic=True)[0])
    with pytest.raises(ValueError, match=r"trained on an environment.*env="):
        RipplePPO.load(path).learn(1)
    assert RipplePPO.load(path, make()).learn(1, reset_num_timesteps=False).num_timesteps > 200


def test_set_env_moves_a_model_from_its_league_to_an_environment():
    model, envs = RipplePPO(width=4, **SIZES).learn(1), make_vec_env(3, **BRIEF)
    model.set_env(envs)
    assert model.learn(1).get_env() is envs and set(model.rollout_buffer.games) == {0, 1, 2}


def test_a_callback_can_switch_the_environment_in_the_middle_of_a_rollout():
    def make(n_envs):
        return make_vec_env(n_envs, encoding="cards", opponent_moves=True, **BRIEF)

    class Switches(BaseCallback):
        def _on_step(self):
            if self.n_calls == 3:
                self.model.set_env(make(2))
            return True

    model = RipplePPO(make(4), network=networks.Recurrent, **SIZES).learn(200, Switches())
    assert set(model.rollout_buffer.games) == {0, 1}


class NoMasks(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (788,)), spaces.Discrete(18)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: RipplePPO(NoMasks()), "no action_masks.*gymnasium.make"),
        (lambda: RipplePPO(gymnasium.make("RippleText-v0")), "gymnasium.make"),
        (lambda: train(env=make_vec_env(2)), r"RipplePPO\(env\)"),
        (lambda: RipplePPO(gymnasium.make_vec("Ripple-v0", 2)), "make_vec_env"),
        (lambda: RipplePPO(wrapped(Halved)), r"unchanged, but their space is \(50,\).*network="),
        (lambda: RipplePPO(wrapped(WithExtraKey)), "unchanged.*network="),
        (lambda: RipplePPO(wrapped(doubled)).learn(1), "changes their values.*network="),
        (lambda: RipplePPO(VecNormalize(make_vec_env(2, flat=True))), "norm_obs=True"),
        (lambda: RipplePPO(make_vec_env(2, encoding="cards")), "give your own `network=`"),
        (lambda: RipplePPO(make_vec_env(2), network=TakesCards), "encoding='cards'"),
        (lambda: RipplePPO(make_vec_env(2), network=TakesFifty), "cannot run TakesFifty"),
        (lambda: RipplePPO(make_vec_env(2), network=networks.Recurrent), "opponent_moves=True"),
        (lambda: RipplePPO(make_vec_env(2), opponent="greedy"), "takes no opponent"),
        (lambda: RipplePPO(make_vec_env(2), rounds=3), "takes no rounds"),
        (lambda: RipplePPO(make_vec_env(2), games=3), "has 2"),
        (
            lambda: RipplePPO(wrapped(lambda e: TransformReward(e, lambda _: np.nan))).learn(1),
            "finite",
        ),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(make, cause):
    with pytest.raises(RippleError, match=cause):
        make()


MODELS = {
    "ours": lambda envs: RipplePPO(envs, network=TakesFifty, **SIZES),
    "stock": lambda envs: MaskablePPO(
        "MlpPolicy" if envs.observation_space.shape else "MultiInputPolicy", envs, n_steps=32
    ),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("wrapper", [Halved, WithExtraKey])
def test_a_model_with_its_own_observations_plays_through_preprocess(kind, wrapper, tmp_path):
    envs = wrapped(wrapper, encoding="cards")
    inputs = {"encoding": "cards", "preprocess": envs.envs[0].observation}
    league, evaluation = League({"random": 1}), EvaluationCallback("greedy", games=2, **inputs)
    callbacks = [evaluation, SelfPlayCallback(league, every=30, **inputs)]
    model = MODELS[kind](envs).learn(128, callback=callbacks)
    assert len(evaluation.history) == 1 and len(league.snapshots) == 3
    with pytest.raises(ValueError, match="preprocess"):
        from_sb3(model)

    seen, expected = positions(), []
    for row in range(16):
        one = inputs["preprocess"]({key: array[row] for key, array in seen.items()})
        masks = seen["action_mask"][row]
        expected.append(model.predict(one, deterministic=True, action_masks=masks)[0])
    model.save(tmp_path / "model")
    by_function = (
        from_sb3(model, preprocess=lambda seen: Halved.observation(None, seen), encoding="cards")
        if wrapper is Halved
        else from_sb3(model, True, **inputs)
    )
    for policy in (
        from_sb3(model, preprocess=inputs["preprocess"]),
        from_sb3(type(model).load(tmp_path / "model"), **inputs),
        pickle.loads(pickle.dumps(by_function)),
    ):
        assert same(policy.act_batch(seen), expected)
    assert evaluate(from_sb3(model, **inputs), "greedy", games=2, **BRIEF).pairings


def test_observations_that_keep_their_shape_are_noticed_too(tmp_path):
    model = RipplePPO(wrapped(doubled, encoding="cards"), network=TakesCards, **SIZES).learn(1)
    model.save(path := tmp_path / "model.zip")
    for play in (model.snapshot, lambda: from_sb3(model), lambda: load(path, trust=True)):
        with pytest.raises(ValueError, match="preprocess"):
            play()
    with pytest.raises(ValueError, match=r"preprocess gives \(50,\)"):
        from_sb3(model, preprocess=lambda seen: seen["observation"][:50])


def test_normalised_integers_survive_in_our_buffer_and_are_refused_in_sb3s(tmp_path):
    def normalised(*keys):
        envs = make_vec_env(4, encoding="cards", opponent_moves=True, **BRIEF)
        return VecNormalize(envs, norm_obs_keys=list(keys))

    envs = normalised("observation", "opponent_moves")
    model = RipplePPO(envs, network=networks.Recurrent, **SIZES).learn(1)
    for key in ("observation", "opponent_moves"):
        assert (model.rollout_buffer.observations[key] % 1).any()
    model.save(path := tmp_path / "model.zip")
    with pytest.raises(ValueError, match="VecNormalize"):
        load(path, trust=True)
    envs.save(tmp_path / "model_vecnormalize.pkl")
    seen = positions(opponent_moves=True)
    expected = model.predict(envs.normalize_obs(seen), deterministic=True)[0]
    for policy in (from_sb3(model), load(path, trust=True)):
        assert same(policy.act_batch(seen, policy.initial_state(16))[0], expected)
    for key in ("observation", "opponent_moves"):
        stock = MaskablePPO("MultiInputPolicy", normalised(key), n_steps=16)
        with pytest.raises(ValueError, match=f"'{key}'.*as integers"):
            stock.learn(1, callback=EvaluationCallback("greedy"))


@pytest.mark.parametrize("wrapper", [None, Halved])
def test_make_vec_env_writes_monitor_files_and_deals_the_same_games(wrapper, tmp_path):
    def returns(envs):
        generator, _ = np.random.default_rng(0), envs.reset()
        infos = []
        for _ in range(30):
            infos += envs.step(legal_choice(np.stack(envs.env_method("action_masks")), generator))[
                3
            ]
        return sorted(round(float(info["episode"]["r"]), 4) for info in infos if "episode" in info)

    found = returns(wrapped(wrapper, monitor_dir=tmp_path / "logs"))
    assert found == returns(wrapped(None)) and len(found) > 4
    pytest.importorskip("pandas")
    assert sorted(load_results(str(tmp_path / "logs")).r.round(4)) == found
