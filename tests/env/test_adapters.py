"""The native vector environments beside the libraries' own, over every public name of those.

A name that a library adds fails here until it has a probe, or a reason to have none.
"""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import legal_choice
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from ripple_env import Game, Pool
from ripple_env.sb3 import make_vec_env

GAMES = 3
SHORT = {"rounds": 1, "turn_limit": 3}
ATTRIBUTES = ("seat", "rules", "opponent", "render_mode", "np_random_seed", "game", "action_space")


def comparable(value):
    """Plain data that shows types and shapes too."""
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items() if key != "t"}  # a clock
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(comparable, value)]
    if isinstance(value, np.ndarray):
        return (
            comparable(value.tolist()) if value.dtype == object else (value.dtype, value.tolist())
        )
    if isinstance(value, np.random.Generator):
        return value.random()
    return value.view() if isinstance(value, Game) else value


def public_names(env):
    return {name for name in dir(env) if not name.startswith("_")}


def gymnasium_steps(envs):
    rng, trace = np.random.default_rng(0), []
    for _ in range(40):
        masks = np.array(envs.call("action_masks")) | (rng.random((GAMES, 1)) < 0.1)
        trace.append(envs.step(legal_choice(masks, rng)))
        ended = trace[-1][2] | trace[-1][3]
        if envs.autoreset_mode == AutoresetMode.DISABLED and ended.any():
            trace.append(envs.reset(options={"reset_mask": ended}))
    assert any(len(step) == 5 and (step[2] | step[3]).any() for step in trace)
    return trace


def gymnasium_resets(envs):
    some = {"reset_mask": np.array([True, False, True]), "deck": list(range(14))}
    return [
        envs.reset(seed=np.arange(GAMES)),
        envs.reset(seed=[None, 7, 8], options=some),
        envs.reset(options={"opponent": "random"}),
        envs.reset(seed=4),
    ]


GYMNASIUM = {
    "reset": gymnasium_resets,
    "set_attr": lambda envs: envs.set_attr("opponent", ["greedy", "heuristic", "random"]),
    "step": gymnasium_steps,
    "call": lambda envs: [envs.call(name) for name in ("action_masks", "state", "render", "seat")],
    "get_attr": lambda envs: [envs.get_attr(name) for name in ATTRIBUTES],
    "render": lambda envs: envs.render(),
    "unwrapped": lambda envs: envs.unwrapped is envs,
    "spec": lambda envs: envs.spec.id,
    "close_extras": lambda envs: envs.close_extras(),
    "close": lambda envs: envs.close(),
}
ONLY_FOR_A_LIST_OF_ENVS = {"envs", "env_fns", "copy", "observation_mode"}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "keywords",
    [{"max_episode_steps": -1}, {"max_episode_steps": 9, "flat": True, "encoding": "onehot"}],
)
def test_the_native_vector_environment_equals_a_sync_one(mode, keywords):
    keywords = {**keywords, **SHORT, "render_mode": "ansi"}
    ours = gymnasium.make_vec("Ripple-v0", GAMES, autoreset_mode=mode, **keywords)
    theirs = gymnasium.make_vec("Ripple-v0", GAMES, "sync", {"autoreset_mode": mode}, **keywords)
    assert isinstance(theirs, SyncVectorEnv)
    for name, probe in GYMNASIUM.items():
        assert comparable(probe(ours)) == comparable(probe(theirs)), name
    for name in public_names(theirs) - GYMNASIUM.keys() - ONLY_FOR_A_LIST_OF_ENVS:
        assert comparable(getattr(ours, name)) == comparable(getattr(theirs, name)), name


def sb3_steps(envs):
    rng, trace = np.random.default_rng(0), []
    for _ in range(40):
        masks = np.array(envs.env_method("action_masks")) | (rng.random((GAMES, 1)) < 0.1)
        trace += [envs.step(legal_choice(masks, rng)), list(envs.reset_infos)]
    assert any(step[2].any() for step in trace[::2])
    return trace


def sb3_methods(envs):
    calls = [("action_masks", None), ("state", -1), ("action_masks", [2, 0])]
    answers = [envs.env_method(name, indices=indices) for name, indices in calls]
    return [*answers, envs.env_method("set_wrapper_attr", "opponent", "heuristic", indices=[-2])]


SB3 = {
    "seed": lambda envs: envs.seed(5),
    "set_options": lambda envs: envs.set_options([{}, {"deck": [1, 2]}, {"opponent": "random"}]),
    "reset": lambda envs: [envs.reset(), list(envs.reset_infos)],
    "env_method": sb3_methods,
    "step": sb3_steps,
    "step_async": lambda envs: envs.step_async(np.zeros(GAMES, int)),
    "step_wait": lambda envs: envs.step_wait(),
    "get_attr": lambda envs: [envs.get_attr(name, at) for name in ATTRIBUTES for at in (None, -1)],
    "has_attr": lambda envs: [envs.has_attr(name) for name in ("action_masks", "state", "absent")],
    "env_is_wrapped": lambda envs: [envs.env_is_wrapped(Monitor, -1), envs.env_is_wrapped(dict)],
    "get_images": lambda envs: [image.tobytes() for image in envs.get_images()],
    "render": lambda envs: envs.render().tobytes(),
    "unwrapped": lambda envs: envs.unwrapped is envs,
    "getattr_depth_check": lambda envs: envs.getattr_depth_check("step", False),
    "close": lambda envs: envs.close(),
}
# A DummyVecEnv's set_attr stops at the Monitor, so ours is tested apart.
ONLY_FOR_A_DUMMY = {
    "envs",
    "keys",
    "actions",
    "buf_obs",
    "buf_dones",
    "buf_rews",
    "buf_infos",
    "set_attr",
}


@pytest.mark.parametrize(
    "keywords",
    [
        SHORT | {"opponent": "greedy"},
        SHORT | {"max_episode_steps": 9, "flat": True, "luck": True},
        {"players": 3, "target": 999, "max_rounds": 1, "turn_limit": 3},
    ],
)
def test_the_sb3_environment_equals_a_dummy_one(keywords):
    keywords = {**keywords, "render_mode": "rgb_array"}
    ours = make_vec_env(GAMES, **keywords)
    theirs = DummyVecEnv([lambda: Monitor(gymnasium.make("Ripple-v0", **keywords))] * GAMES)
    for name, probe in SB3.items():
        assert comparable(probe(ours)) == comparable(probe(theirs)), name
    for name in public_names(theirs) - SB3.keys() - ONLY_FOR_A_DUMMY:
        assert comparable(getattr(ours, name)) == comparable(getattr(theirs, name)), name


def test_the_sb3_environment_sets_only_its_opponent():
    envs, pool = make_vec_env(GAMES), Pool({"random": 1})
    envs.set_attr("opponent", pool, indices=-1)
    assert envs.get_attr("opponent") == ["greedy", "greedy", pool]
    with pytest.raises(AttributeError, match="only 'opponent'"):
        envs.set_attr("seat", 1)


def test_flat_observations_pass_through_sb3s_wrappers():
    envs = VecNormalize(VecFrameStack(make_vec_env(GAMES, flat=True, **SHORT), 2))
    envs.reset()
    for _ in range(20):
        seen = envs.step(np.argmax(envs.env_method("action_masks"), axis=1))[0]
    assert seen.shape == (GAMES, 2 * 788)


def test_torchrl_builds_the_registered_environment():
    envs = pytest.importorskip("torchrl.envs", reason="needs the `frameworks` extra")
    assert len(envs.GymEnv("ripple_env:Ripple-v0").rollout(3)) == 3
