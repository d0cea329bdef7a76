"""Any SB3 model plays as it was trained, or is refused with the reason."""

import pickle
from types import SimpleNamespace
from zipfile import ZipFile

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FlattenObservation, NormalizeObservation
from helpers import legal_choice, same
from sb3_contrib import ARS, QRDQN, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from ripple_agents import (
    EvaluationCallback,
    League,
    PolicyFailure,
    SelfPlayCallback,
    evaluate,
    from_sb3,
    load,
)
from ripple_agents.training.onehot_policy import OneHotPolicy
from ripple_agents.training.policy import RipplePolicy
from ripple_env.sb3 import make_vec_env

ON_POLICY, OFF_POLICY = {"n_steps": 16}, {"buffer_size": 200, "learning_starts": 20}


def flattened(encoding):
    return DummyVecEnv(
        [lambda: FlattenObservation(gymnasium.make("Ripple-v0", encoding=encoding))] * 4
    )


FORMS = {
    "dict": lambda encoding: make_vec_env(4, encoding=encoding),
    "flat": lambda encoding: make_vec_env(4, encoding=encoding, flat=True),
    "flattened": flattened,
    "normalised dict": lambda e: VecNormalize(FORMS["dict"](e), norm_obs_keys=["observation"]),
    "normalised flat": lambda encoding: VecNormalize(FORMS["flat"](encoding), clip_obs=2),
    "rewards normalised": lambda e: VecNormalize(FORMS["dict"](e), norm_obs=False),
}


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch")
@pytest.mark.parametrize(
    ("algorithm", "network", "form", "encoding"),
    [
        (PPO, "MultiInputPolicy", "normalised dict", "features"),
        (PPO, "MlpPolicy", "flattened", "cards"),
        (A2C, "MlpPolicy", "flattened", "onehot"),
        (TRPO, "MlpPolicy", "flat", "features"),
        (MaskablePPO, "MultiInputPolicy", "rewards normalised", "cards"),
        (MaskablePPO, RipplePolicy, "dict", "features"),
        (MaskablePPO, OneHotPolicy, "flat", "onehot"),
        (RecurrentPPO, "MlpLstmPolicy", "normalised flat", "onehot"),
        (DQN, "MlpPolicy", "normalised flat", "onehot"),
        (QRDQN, "MultiInputPolicy", "dict", "features"),
    ],
)
def test_a_model_makes_the_moves_of_its_own_predict(algorithm, network, form, encoding, tmp_path):
    env, settings = FORMS[form](encoding), OFF_POLICY if algorithm in (DQN, QRDQN) else ON_POLICY
    if algorithm is RecurrentPPO:
        settings = settings | {"policy_kwargs": {"lstm_hidden_size": 8, "n_lstm_layers": 2}}
    model = algorithm(network, env, seed=0, device="cpu", **settings).learn(64)
    model.save(tmp_path / "model.zip")
    if isinstance(env, VecNormalize):
        env.training = False
        env.save(tmp_path / "vecnormalize.pkl")
    live = from_sb3(model)
    copies = [pickle.loads(pickle.dumps(live)), load(tmp_path / "model.zip", trust=True)]

    plain, rng, memory = make_vec_env(4, seed=9, encoding=encoding), np.random.default_rng(0), None
    env.seed(9)
    theirs, ours = env.reset(), plain.reset()
    state = (live.initial_state(4),) if algorithm is RecurrentPPO else ()
    for _ in range(12):
        predicted, memory = model.predict(theirs, memory, deterministic=True)
        answers = [policy.act_batch(ours, *state) for policy in (live, *copies)]
        assert same(answers[0], answers[1]) and same(answers[0], answers[2])
        actions, *state = answers[0] if state else (answers[0],)
        legal = ours["action_mask"][range(4), predicted] == 1
        assert ours["action_mask"][range(4), actions].all() and same(
            actions[legal], predicted[legal]
        )
        if algorithm is MaskablePPO:
            assert same(
                model.predict(theirs, deterministic=True, action_masks=ours["action_mask"])[0],
                actions,
            )
        if state:
            np.testing.assert_allclose(state[0].transpose(1, 2, 0, 3), memory, atol=1e-6)
        seen = live._inputs.prepare(ours)
        assert same(seen, dict(theirs) if isinstance(seen, dict) else theirs)
        moves = legal_choice(ours["action_mask"], rng)
        theirs, ours = env.step(moves)[0], plain.step(moves)[0]
    assert evaluate(live, "greedy", games=4, rounds=1).pairings[0].games == 4


def test_a_live_policy_follows_the_model_and_a_frozen_one_does_not():
    model = MaskablePPO("MlpPolicy", make_vec_env(4, flat=True), seed=0)
    seen = make_vec_env(8, seed=0).reset()
    live, frozen = from_sb3(model), from_sb3(model, frozen=True)
    before = live.act_batch(seen)
    with torch.no_grad():
        model.policy.action_net.bias[9] = 99
    assert (
        same(frozen.act_batch(seen), before)
        and (live.act_batch(seen) == 9).all() != (before == 9).all()
    )
    results = evaluate(live, frozen, "greedy", games=2, rounds=1)
    assert [each["policy"] for each in results.policies] == [
        "MaskablePPO",
        "MaskablePPO #2",
        "greedy",
    ]


def test_a_zip_needs_trust_and_its_statistics(tmp_path):
    env, path = FORMS["normalised flat"]("features"), tmp_path / "model.zip"
    PPO("MlpPolicy", env, **ON_POLICY).learn(64).save(path)
    with pytest.raises(ValueError, match=r"--trust.*ripple_agents.load\(.*trust=True\)"):
        gymnasium.make("Ripple-v0", opponent=str(path))
    with pytest.raises(ValueError, match=r"beside the zip as model_vecnormalize\.pkl"):
        load(path, trust=True)
    with pytest.raises(ValueError, match=r"VecNormalize\.load"):
        from_sb3(PPO.load(path))
    env.save(tmp_path / "model_vecnormalize.pkl")
    gymnasium.make("Ripple-v0", opponent=load(path, trust=True), seat=1).reset(seed=0)


def normalised_by_gymnasium():
    return NormalizeObservation(gymnasium.make("Ripple-v0", flat=True))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: PPO("MlpPolicy", "CartPole-v1"), r"not trained on Ripple.*\(4,\).*\(788,\)"),
        (
            lambda: PPO("MlpPolicy", VecFrameStack(FORMS["flat"]("features"), 2)),
            r"\(1576,\).*Stacked",
        ),
        (lambda: A2C("MlpPolicy", normalised_by_gymnasium()).learn(20), "a wrapper changed"),
        (lambda: ARS("LinearPolicy", gymnasium.make("Ripple-v0", flat=True)), "not ARS"),
        (lambda: "model.zip", "needs a model"),
    ],
)
def test_what_cannot_be_played_faithfully_is_refused(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        from_sb3(make())


def test_a_model_that_is_loaded_without_its_statistics_is_refused(tmp_path):
    env, plain = FORMS["normalised flat"]("features"), FORMS["flat"]("features")
    MaskablePPO("MlpPolicy", env, **ON_POLICY).learn(64).save(tmp_path / "model")
    for other in (plain, VecNormalize(plain)):
        with pytest.raises(ValueError, match=r"VecNormalize\.load"):
            from_sb3(MaskablePPO.load(tmp_path / "model", env=other))
    assert from_sb3(MaskablePPO.load(tmp_path / "model", env=env))._inputs._normaliser


def test_statistics_that_are_not_the_models_own_are_refused_unless_they_are_named(tmp_path):
    env, other = (FORMS["normalised flat"]("features") for _ in range(2))
    model = PPO("MlpPolicy", env, **ON_POLICY).learn(64)
    model.save(path := tmp_path / "model.zip")
    env.save(tmp_path / "own.pkl")
    seen = make_vec_env(4, seed=1).reset()
    expected = from_sb3(model)._inputs.prepare(seen)
    loaded = PPO.load(path, env=other)
    other.reset()
    with pytest.raises(ValueError, match="statistics=VecNormalize"):
        from_sb3(loaded)
    for statistics in (env, tmp_path / "own.pkl"):
        assert same(from_sb3(loaded, statistics=statistics)._inputs.prepare(seen), expected)
    PPO("MlpPolicy", other, **ON_POLICY).learn(64)
    other.save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(ValueError, match="may be another's"):
        load(path, trust=True)
    with pytest.raises(TypeError, match="from_sb3"):
        evaluate(model, "greedy")


@pytest.mark.parametrize("form", ["flat", "normalised flat"])
def test_a_dqn_that_was_loaded_with_an_environment_must_say_what_it_had(form, tmp_path):
    env = FORMS[form]("features")
    model = DQN("MlpPolicy", env, seed=0, **OFF_POLICY).learn(64)
    model.save(tmp_path / "first")
    loaded = DQN.load(tmp_path / "first", env=FORMS["flat"]("features"))
    loaded.save(tmp_path / "again")
    for play in (lambda: from_sb3(loaded), lambda: load(tmp_path / "again.zip", trust=True)):
        with pytest.raises(ValueError, match="statistics=None"):
            play()
    if form == "flat":
        again = from_sb3(loaded, statistics=None)
    else:
        env.save(tmp_path / "vecnormalize.pkl")
        again = load(tmp_path / "again.zip", trust=True)
    seen = make_vec_env(4, seed=1).reset()
    assert same(again._inputs.prepare(seen), from_sb3(model)._inputs.prepare(seen))


def test_values_that_are_nan_are_a_failure():
    model = DQN("MlpPolicy", FORMS["flat"]("features"), **OFF_POLICY)
    torch.nn.init.constant_(model.q_net.q_net[0].weight, np.nan)
    with pytest.raises(PolicyFailure, match="NaN"):
        evaluate(from_sb3(model), "greedy", games=2)


def test_normalised_cards_are_refused_where_sb3_truncates_them():
    with pytest.raises(ValueError, match="as integers"):
        from_sb3(PPO("MlpPolicy", FORMS["normalised flat"]("cards"), **ON_POLICY))
    assert from_sb3(DQN("MlpPolicy", FORMS["normalised flat"]("cards"), **OFF_POLICY))


def test_freezing_a_compiled_model_leaves_it_untouched(tmp_path):
    model = PPO("MlpPolicy", FORMS["flat"]("features"), **ON_POLICY)
    model.policy = torch.compile(model.policy, backend="eager")
    frozen, seen = from_sb3(model, frozen=True), make_vec_env(4, seed=1).reset()
    assert model.policy.optimizer is not None
    model.save(tmp_path / "model")
    assert same(load(tmp_path / "model.zip", trust=True).act_batch(seen), frozen.act_batch(seen))


def test_a_model_in_jax_is_refused_by_name(tmp_path):
    model = PPO("MlpPolicy", FORMS["flat"]("features"), **ON_POLICY)
    model.save(tmp_path / "torch.zip")
    with ZipFile(tmp_path / "torch.zip") as whole, ZipFile(tmp_path / "jax.zip", "w") as part:
        part.writestr("data", whole.read("data"))  # SBX keeps its weights in there
    with pytest.raises(ValueError, match="in JAX"):
        load(tmp_path / "jax.zip", trust=True)
    model.policy = SimpleNamespace()
    with pytest.raises(TypeError, match="in JAX"):
        from_sb3(model)


def test_callbacks_count_their_steps_across_calls_of_learn():
    league = League(snapshots=9)
    model = MaskablePPO("MlpPolicy", make_vec_env(8, opponent=league, flat=True), n_steps=8)
    evaluation = EvaluationCallback("greedy", every=96, games=2, rounds=1, turn_limit=2)
    callbacks = [SelfPlayCallback(league, every=128), evaluation]
    for _ in range(8):
        model.learn(64, callback=callbacks)
    assert league.snapshots_taken == 4
    assert {steps for steps, _ in evaluation.history} == {*range(64, 513, 64), *range(96, 513, 96)}
