import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from helpers import legal_choice, same
from test_aec import payoff

from ripple_env import IllegalAction, Pool


class Lowest:
    def act(self, view):
        return view.legal_actions[0]


class Cheat:
    def act(self, view):
        return 17


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Ripple-v0", "RippleRound-v0"])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"encoding": "cards", "players": 5, "opponent": "random"},
        {"encoding": "onehot", "flat": True, "luck": True},
    ],
)
def test_the_checker_passes_with_no_warning(name, keywords, no_display):
    check_env(gymnasium.make(f"ripple_env:{name}", **keywords).unwrapped)


@pytest.mark.parametrize("reward", ["margin", "score", "win"])
@pytest.mark.parametrize("seat", [0, 1, 2, None])
def test_the_return_is_the_seats_payoff(reward, seat):
    env = gymnasium.make(
        "Ripple-v0",
        players=3,
        seat=seat,
        reward=reward,
        opponent=["random", Lowest()],
        turn_limit=9,
    )
    rng, total, done = np.random.default_rng(0), 0, False
    env.reset(seed=4)
    while not done:
        assert env.unwrapped.game.current_player == env.unwrapped.seat
        _, paid, done, _, _ = env.step(legal_choice(env.get_wrapper_attr("action_masks")(), rng))
        total += paid
    assert total == pytest.approx(payoff(env.unwrapped.game, reward)[env.unwrapped.seat])
    with pytest.raises(ResetNeeded, match="over"):
        env.step(0)


def test_the_seat_is_drawn_each_episode():
    env = gymnasium.make("RippleRound-v0", players=4).unwrapped
    env.reset(seed=0)
    assert {env.reset() and env.seat for _ in range(40)} == {0, 1, 2, 3}


def episodes(envs, steps, seed=3):
    """A trace in which a tenth of the actions ignore the mask, as do those of reset steps."""
    rng, trace = np.random.default_rng(0), [envs.reset(seed=seed)]
    for _ in range(steps):
        masks = trace[-1][0]["action_mask"] | (rng.random((envs.num_envs, 1)) < 0.1)
        trace.append(envs.step(legal_choice(masks, rng)))
    envs.close()
    return trace


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"players": 4, "opponent": ["random", "greedy", "heuristic"], "reward": "win", "rounds": 2},
        {"players": 6, "opponent": "random", "encoding": "cards", "seat": 5, "turn_limit": 3},
        {"opponent": Lowest(), "reward": "score", "target": 999, "max_rounds": 2, "turn_limit": 4},
        {"max_episode_steps": 20},
        {"opponent": Pool({"random": 1, "heuristic": 2}), "luck": True, "rounds": 1, "players": 3},
    ],
)
def test_native_sync_and_async_agree_step_for_step(keywords):
    native, sync, forked = (
        episodes(gymnasium.make_vec("Ripple-v0", 3, vectorization_mode=mode, **keywords), 200)
        for mode in (None, "sync", "async")
    )
    assert any(step[2].any() or step[3].any() for step in native[1:])
    assert same(native, sync) and same(sync, forked)


def test_games_do_not_depend_on_the_batch_size():
    last = []
    for games in (1, 5):
        envs = gymnasium.make_vec("RippleRound-v0", games, opponent="random", players=3)
        seen = envs.reset(seed=0)[0]
        for _ in range(150):
            seen = envs.step(seen["action_mask"].argmax(axis=1))[0]
        last.append(seen["observation"][0])
    assert same(*last)


def test_a_reset_mask_and_a_deck_work_as_in_sync():
    results = []
    for mode in (None, "sync"):
        envs = gymnasium.make_vec("Ripple-v0", 3, vectorization_mode=mode)
        envs.reset(seed=[5, 9, 2])
        envs.step([0, 0, 0])
        options = {"reset_mask": np.array([True, False, True]), "deck": list(range(14))}
        results.append([envs.reset(seed=[None, 1, 1], options=options)[0], envs.step([1, 1, 1])])
    assert same(*results)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("games", [None, 2])
def test_a_copy_continues_identically(duplicate, games):
    env = gymnasium.make_vec("Ripple-v0", games) if games else gymnasium.make("Ripple-v0")
    env.reset(seed=0)
    twin, action = duplicate(env), [11] * games if games else 11
    assert same([twin.step(action) for _ in range(20)], [env.step(action) for _ in range(20)])


def test_a_refused_vector_step_moves_no_game():
    envs, twin = (gymnasium.make_vec("Ripple-v0", 2, on_illegal="raise") for _ in range(2))
    with pytest.raises(ResetNeeded):
        envs.step([0, 0])
    assert same(envs.reset(seed=0), twin.reset(seed=0))
    for actions in ([0, 11], [0], [0, 0.5], [0, -1]):
        with pytest.raises((TypeError, ValueError)):
            envs.step(actions)
    assert same(envs.step([0, 0]), twin.step([0, 0]))


def test_an_opponents_illegal_move_is_never_replaced():
    keywords = {"opponent": Cheat(), "seat": 1}
    for env in (
        gymnasium.make("Ripple-v0", **keywords),
        gymnasium.make_vec("Ripple-v0", 2, **keywords),
    ):
        with pytest.raises(IllegalAction, match="opponent"):
            env.reset(seed=0)


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"opponent": "gredy"}, "random, greedy, heuristic, champion, search"),
        ({"opponent": ["greedy"] * 2}, "need one opponent or 1"),
        ({"opponent": 3}, "act"),
        ({"seat": 2}, "seat"),
        ({"luck": True, "reward": "win"}, "paid in points"),
        ({"flat": "no"}, "True or False"),
        ({"frameskip": 1}, "unexpected keyword argument 'frameskip'"),
        ({"oponent": "greedy"}, "opponent, seat"),
    ],
)
def test_bad_keywords(make, keywords, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make("Ripple-v0", **keywords)
