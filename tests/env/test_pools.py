"""Pools, changing the opponent, and self-play with a league."""

from collections import Counter

import gymnasium
import numpy as np
import policies
import pytest
from helpers import same
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from ripple_agents import (
    EvaluationCallback,
    League,
    ResultsCallback,
    SelfPlayCallback,
    evaluate,
    from_sb3,
)
from ripple_env import Pool
from ripple_env.core.seeds import derive_seed
from ripple_env.sb3 import make_vec_env

SHORT = {"rounds": 1, "turn_limit": 2}


def finish(env):
    while not (step := env.step(env.get_wrapper_attr("action_masks")().argmax()))[2]:
        assert "result" not in step[4]
    return step[4]["result"]


def opponents_met(envs, steps):
    """The names in the results, in order, from a Gymnasium vector environment."""
    names = []
    for _ in range(steps):
        infos = envs.step(np.argmax(envs.call("action_masks"), axis=1))[4]
        names += infos["result"]["opponent"][infos["_result"]].tolist() if "result" in infos else []
    return names


def test_a_pool_is_drawn_by_weight_from_each_episodes_seed():
    pool = Pool({"greedy": 1, "random": 3, policies.Batched(): 0})
    envs = gymnasium.make_vec("Ripple-v0", 2000, opponent=pool, **SHORT)
    met = []
    for seed in (0, 0, 5000):
        envs.reset(seed=seed)
        met.append(opponents_met(envs, 9))
    assert met[0] == met[1] != met[2]
    assert Counter(met[0]) == pytest.approx({"greedy": 500, "random": 1500}, abs=70)
    assert pool.probabilities == {"greedy": 0.25, "random": 0.75, "Batched": 0}


def test_the_result_is_how_the_game_went():
    env = gymnasium.make(
        "Ripple-v0", players=3, opponent=["heuristic", "random"], luck=True, turn_limit=9
    )
    env.reset(seed=3)
    result, game, seat = finish(env), env.unwrapped.game, env.unwrapped.seat
    own, rounds = game.totals[seat], len(game.history)
    assert result == {
        "margin": pytest.approx(((sum(game.totals) - own) / 2 - own) / rounds),
        "points": own,
        "win": (seat in game.winners) / len(game.winners),
        "rounds": rounds,
        "opponent": "heuristic",
    }
    assert [type(value) for value in result.values()] == [float, float, float, int, str]


def test_a_new_opponent_plays_from_the_next_episode():
    env = gymnasium.make("Ripple-v0", **SHORT)
    env.reset(seed=0)
    env.unwrapped.opponent = "random"
    met = [finish(env)["opponent"]]
    for options in (None, {"opponent": Pool({"heuristic": 1})}, None):
        env.reset(options=options)
        met.append(finish(env)["opponent"])
    assert met == ["greedy", "random", "heuristic", "heuristic"]
    env.unwrapped.opponent.add(policies.Batched(), name="new")
    env.unwrapped.opponent.remove("heuristic")
    fresh = gymnasium.make("Ripple-v0", opponent=policies.Batched(), **SHORT)
    for each in (env, fresh):
        each.reset(seed=1)
        finish(each)
    assert same(env.unwrapped.state(), fresh.unwrapped.state())


@pytest.mark.parametrize("mode", [None, "sync", "async"])
def test_set_attr_reaches_every_gymnasium_vector_environment(mode):
    envs = gymnasium.make_vec("Ripple-v0", 2, vectorization_mode=mode, **SHORT)
    envs.reset(seed=0)
    envs.set_attr("opponent", [League({"random": 1}), policies.Counting()])
    met = opponents_met(envs, 30)
    envs.close()
    assert met[:2] == ["greedy"] * 2 and set(met[2:]) == {"random", "Counting"}


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda pool, env: Pool({}), "empty"),
        (lambda pool, env: Pool({"greedy": 0}), "empty"),
        (lambda pool, env: Pool(["greedy"]), "specs and weights"),
        (lambda pool, env: pool.add("random", -1), "not negative"),
        (lambda pool, env: pool.add("random", float("nan")), "finite"),
        (lambda pool, env: pool.add("random", float("inf")), "finite"),
        (lambda pool, env: pool.add("random", name="greedy"), "already has"),
        (lambda pool, env: pool.add("gredy"), "unknown policy"),
        (lambda pool, env: pool.remove("gredy"), "no 'gredy': its members are greedy"),
        (lambda pool, env: pool.remove("greedy"), "empty"),
        (lambda pool, env: env.set_wrapper_attr("opponent", 3), "act"),
        (lambda pool, env: env.reset(options={"opponent": "gredy"}), "unknown policy"),
        (lambda pool, env: League().record({"opponent": "gredy", "win": 0}), "no 'gredy'"),
        (lambda pool, env: League().record({"result": {}}), "info"),
        (lambda pool, env: SelfPlayCallback(pool), "League"),
    ],
)
def test_bad_input_names_the_cause_and_changes_nothing(attempt, cause):
    pool = Pool({"greedy": 1})
    env = gymnasium.make("Ripple-v0", opponent=pool, **SHORT)
    env.reset(seed=0)
    with pytest.raises((TypeError, ValueError), match=cause):
        attempt(pool, env)
    assert finish(env)["opponent"] == "greedy" and env.unwrapped.opponent is pool
    assert pool.probabilities == {"greedy": 1}


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_an_unknown_reset_option_is_logged_once(make, caplog):
    env = make("Ripple-v0")
    for _ in range(2):
        env.reset(options={"oponent": "random"})
    assert caplog.text.count("ignores the option 'oponent'. It knows: deck, opponent") == 1


def test_a_league_favours_whoever_beats_the_learner_and_drops_its_easiest_snapshot():
    league, learner = League(snapshots=2), policies.Batched()
    easy, hard = (league.add_snapshot(learner) for _ in range(2))
    learner.encoding = "onehot"
    assert league[easy].encoding == "cards"
    names = np.array(["greedy", "heuristic", easy, hard, None], object)
    for _ in range(300):
        league.record(
            {"opponent": names, "win": np.array([1, 0, 1, 0, 0]), "_opponent": names.astype(bool)}
        )
    assert league.probabilities["heuristic"] > 20 * league.probabilities["greedy"] > 0
    newest = league.add_snapshot(learner)
    league.record({"opponent": easy, "win": 0.0})  # an episode that was still under way
    assert list(league) == ["greedy", "heuristic", hard, newest]


def monitored():
    return Monitor(gymnasium.make("ripple_env:Ripple-v0", flat=True, **SHORT))


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_vec_env(2, flat=True, luck=True, **SHORT),
        lambda: DummyVecEnv([monitored] * 2),
        lambda: SubprocVecEnv([monitored] * 2, start_method="fork"),
    ],
)
def test_self_play_in_every_sb3_environment(make):
    envs, league, met = make(), League({"random": 1}), []
    model = MaskablePPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0)
    callback = SelfPlayCallback(league, every=100)
    callback._on_result = lambda result: (
        met.append(result["opponent"]) or SelfPlayCallback._on_result(callback, result)
    )
    model.learn(384, callback)
    envs.close()
    assert league.snapshots_taken == 3 and "snapshot-1" in met
    assert league.loss_rates["random"] != 0.5
    weights = [league[name]._network.action_net.weight for name in ("snapshot-1", "snapshot-3")]
    assert not same(*(each.detach() for each in weights))


def test_callbacks_log_results_and_evaluations():
    rows = []
    logger = Logger(None, [])
    logger.dump = lambda step=0: rows.append(dict(logger.name_to_value))
    model = DQN("MlpPolicy", make_vec_env(4, flat=True, **SHORT), buffer_size=999, seed=0)
    model.set_logger(logger)
    evaluation = EvaluationCallback("greedy", every=120, games=20, seed=1)
    model.learn(200, [ResultsCallback(), evaluation])
    assert [steps for steps, _ in evaluation.history] == [120, 208]
    expected = evaluate(
        from_sb3(model), "greedy", games=20, seed=derive_seed(1, "validation"), **SHORT
    ).pairings[0]
    assert [rows[-1][f"eval/margin{end}"] for end in ("_low", "_high")] == pytest.approx(
        expected.margin_corrected_ci
    )
    assert rows[-1]["eval/win_rate"] == expected.win_rate
    assert rows[-1]["rollout/points"] > 20 and 0 <= rows[-1]["rollout/win_rate"] < 0.6
