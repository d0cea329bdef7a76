import gymnasium
import numpy as np
import pytest
from helpers import legal_choice, same
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecCheckNan, VecNormalize

import ripple_agents
from ripple_agents.training.policy import RipplePolicy
from ripple_env.sb3 import make_vec_env

STRICT = {"on_illegal": "raise", "rounds": 1, "turn_limit": 5}


def strict_env():
    return Monitor(gymnasium.make("ripple_env:Ripple-v0", **STRICT))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["features", "cards"])
def test_the_checker_passes_with_no_warning(encoding):
    check_env(gymnasium.make("Ripple-v0", encoding=encoding))


@pytest.mark.parametrize(
    "keywords", [{"rounds": 1}, {"players": 3, "target": 999, "max_rounds": 1}]
)
def test_the_vec_env_equals_a_dummy_vec_env(keywords):
    ours = make_vec_env(3, seed=5, **keywords)
    theirs = DummyVecEnv([lambda: Monitor(gymnasium.make("Ripple-v0", **keywords))] * 3)
    theirs.seed(5)
    assert same(ours.reset(), dict(theirs.reset()))
    rng, ended = np.random.default_rng(0), 0
    for _ in range(120):
        assert same(get_action_masks(ours), get_action_masks(theirs))
        actions = legal_choice(get_action_masks(ours), rng)
        (*mine, my_infos), (*others, their_infos) = ours.step(actions), theirs.step(actions)
        assert same(mine, others)
        for a, b in zip(my_infos, their_infos, strict=True):
            if "episode" in b:
                ended += 1
                record, expected = a.pop("episode"), b.pop("episode")
                assert (record["r"], record["l"]) == pytest.approx((expected["r"], expected["l"]))
            assert same(a, b)
    assert ended


@pytest.mark.parametrize(
    "make",
    [
        lambda: VecCheckNan(VecNormalize(make_vec_env(2, **STRICT), norm_obs=False)),
        lambda: SubprocVecEnv([strict_env] * 2, start_method="fork"),
        lambda: DummyVecEnv([strict_env] * 2),
    ],
)
@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_masks_survive_wrappers_and_callbacks(make):
    env, evaluation = make(), make()
    callback = MaskableEvalCallback(evaluation, eval_freq=32, n_eval_episodes=2, verbose=0)
    model = MaskablePPO("MultiInputPolicy", env, n_steps=32, n_epochs=1, seed=0, device="cpu")
    model.learn(64, callback)  # an illegal move would raise
    assert np.isfinite(callback.last_mean_reward)
    env.close()
    evaluation.close()


@pytest.mark.parametrize(
    ("algorithm", "policy", "encoding"),
    [
        (PPO, "MultiInputPolicy", "cards"),
        (MaskablePPO, "MultiInputPolicy", "features"),
        (MaskablePPO, RipplePolicy, "features"),
    ],
)
def test_a_users_model_joins_the_ladder(algorithm, policy, encoding, tmp_path):
    env = make_vec_env(4, encoding=encoding)
    model = algorithm(policy, env, n_steps=16, n_epochs=1, seed=0, device="cpu").learn(64)
    model.save(tmp_path / "model.zip")
    with pytest.raises(ValueError, match="--trust"):
        ripple_agents.load(tmp_path / "model.zip")
    live, seen = ripple_agents.from_sb3(model), env.reset()
    actions = live.act_batch(seen)
    assert seen["action_mask"][range(4), actions].all()
    assert same(ripple_agents.load(tmp_path / "model.zip", trust=True).act_batch(seen), actions)
    if algorithm is MaskablePPO:
        assert same(
            model.predict(seen, action_masks=seen["action_mask"], deterministic=True)[0], actions
        )
    assert ripple_agents.evaluate(live, "greedy", games=4, rounds=1).pairings[0].games == 4


def test_a_model_for_another_game_is_refused():
    with pytest.raises(ValueError, match="not trained on Ripple"):
        ripple_agents.from_sb3(PPO("MlpPolicy", "CartPole-v1", device="cpu"))
