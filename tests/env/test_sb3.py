import gymnasium
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecCheckNan, VecNormalize

from ripple_env.sb3 import make_vec_env

STRICT = {"on_illegal": "raise", "rounds": 1, "turn_limit": 5}


def strict_env():
    return Monitor(gymnasium.make("ripple_env:Ripple-v0", **STRICT))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["features", "cards", "onehot"])
def test_the_checker_passes_with_no_warning(encoding):
    check_env(gymnasium.make("Ripple-v0", encoding=encoding))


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
