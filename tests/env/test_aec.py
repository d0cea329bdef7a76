import copy
import logging
import pickle

import numpy as np
import pettingzoo
import pytest
from gymnasium.error import ResetNeeded
from helpers import TABLE_SIZES, legal_choice, same
from pettingzoo.test import api_test, seed_test, state_test
from pettingzoo.utils import turn_based_aec_to_parallel

import ripple_env
from ripple_env import Game, IllegalAction


def payoff(game, reward):
    n, totals = game.rules.players, np.array(game.totals)
    if reward == "score":
        return -totals / 50
    if reward == "margin":
        return ((totals.sum() - totals) / (n - 1) - totals) / 50
    won = totals == totals.min()
    return np.zeros(n) if won.all() else np.where(won, 1 / won.sum(), -1 / (~won).sum())


def run(env, seed=0):
    """Play on at random, yielding before each step."""
    rng = np.random.default_rng(seed)
    for agent in env.agent_iter():
        seen, reward, terminated, truncated, _ = env.last()
        action = None if terminated or truncated else legal_choice(seen["action_mask"], rng)
        yield agent, seen, reward, action
        env.step(action)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("players", TABLE_SIZES)
@pytest.mark.parametrize("encoding", ["features", "cards"])
def test_pettingzoo_checks_pass_with_no_warning(players, encoding):
    def make(**keywords):
        return ripple_env.env(players=players, encoding=encoding, **keywords)

    api_test(make(), num_cycles=400)
    seed_test(make, num_cycles=50)
    # It steps without masks.
    state_test(make(on_illegal="substitute"), turn_based_aec_to_parallel(make()), num_cycles=200)


@pytest.mark.parametrize("players", TABLE_SIZES)
@pytest.mark.parametrize("reward", ["margin", "score", "win"])
def test_each_seat_is_paid_its_own_payoff_once(players, reward):
    env = ripple_env.env(players=players, reward=reward)
    env.reset(seed=players)
    by_last, by_rewards, last_steps = (dict.fromkeys(env.agents, 0) for _ in range(3))
    for agent, _, paid, action in run(env):
        by_last[agent] += paid
        last_steps[agent] += action is None
        for each, value in env.rewards.items():
            by_rewards[each] += value
    expected = pytest.approx(payoff(env.unwrapped.game, reward).tolist())
    assert list(by_last.values()) == expected and list(by_rewards.values()) == expected
    assert set(last_steps.values()) == {1}


@pytest.mark.parametrize(
    ("third", "expected"),
    [([8] * 5 + [9] * 5, [0.5, 0.5, -1]), ([6] * 2 + [7, 8, 9] + [6] * 2 + [7, 8, 9], [0, 0, 0])],
)
def test_winners_share_the_win_reward(third, expected):
    env = ripple_env.env(players=3, reward="win", rounds=1, turn_limit=1)
    env.reset(options={"deck": [1, 2, 3, 4, 5] * 4 + third})
    for action in [0, 1, 2] * 3 + [11, 10] * 3:
        env.step(action)
    assert list(env.rewards.values()) == expected


def test_only_the_mover_has_a_mask_and_arrays_belong_to_the_caller():
    env = ripple_env.env(players=3, rounds=2)
    env.reset(seed=0)
    kept = []
    for mover, _, _, action in run(env):
        for seat, agent in enumerate(env.possible_agents):
            seen = env.observe(agent)
            assert same(seen, env.game.view(seat).observation())
            assert seen["action_mask"].dtype == seen["observation_mask"].dtype == np.int8
            assert seen["action_mask"].any() == (agent == mover and action is not None)
            if agent in env.infos:
                assert same(env.infos[agent]["action_mask"], seen["action_mask"])
                kept.append(((seen, env.infos[agent]), copy.deepcopy((seen, env.infos[agent]))))
    assert all(same(*pair) for pair in kept)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_keeps_the_game(duplicate):
    env = ripple_env.env()
    env.reset(seed=0)
    env.step(3)
    assert same([step[1:3] for step in run(duplicate(env))], [step[1:3] for step in run(env)])


def test_an_illegal_action_raises_and_changes_nothing():
    env = ripple_env.env()
    env.reset(seed=0)
    before = env.last(), env.state()
    for action, error in ((11, IllegalAction), (None, TypeError), (18, ValueError)):
        with pytest.raises(error):
            env.step(action)
    assert same((env.last(), env.state()), before)


def test_substitution_is_flagged_charged_and_logged_once(caplog):
    env = ripple_env.env(on_illegal="substitute")
    env.reset(seed=0)
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            env.step(11)
            assert env.rewards == {"player_0": -0.02, "player_1": 0}
            assert env.infos["player_0"]["illegal_action"]
    assert len(caplog.records) == 1
    assert env.game.legal_actions()[0] == 2
    env.step(5)
    assert env.rewards["player_0"] == 0 and not env.infos["player_0"]["illegal_action"]
    with pytest.raises(ValueError, match="from 0 to 17"):
        env.step(99)


def test_stepping_outside_a_game_raises():
    env = ripple_env.env(rounds=1)
    for attempt in (lambda: env.step(0), env.last, env.state, lambda: env.observe("player_0")):
        with pytest.raises(ResetNeeded, match="no game yet"):
            attempt()
    env.reset(seed=0)
    for *_, action in run(env):
        if action is None:
            with pytest.raises(IllegalAction, match="game is over"):
                env.step(0)
    with pytest.raises(ResetNeeded, match="game is over"):
        env.step(None)


@pytest.mark.parametrize(
    ("keywords", "truncated"),
    [
        ({"max_cycles": 5}, True),
        ({"max_rounds": 1, "target": 999}, True),
        ({"rounds": 1, "turn_limit": 1}, False),
    ],
)
def test_endings(keywords, truncated):
    env = pettingzoo.make("aec", "ripple/ripple-v0", **keywords)
    env.reset(seed=0)
    for steps, (_, seen, _, action) in enumerate(run(env)):
        if action is None:
            assert set(env.truncations.values()) == {truncated} != set(env.terminations.values())
            assert not seen["action_mask"].any()
            assert steps == 10 or "max_cycles" not in keywords
            break


def test_the_state_shows_every_card_and_the_seed_deals_an_episode_again():
    env = ripple_env.env()
    env.reset(seed=1, options={"deck": [*range(10), *range(10), 13, 12]})
    assert env.state()[143:][:10].tolist() == list(range(10))
    assert env.state()[203:205].tolist() == [13, 12]
    env.reset()
    again = Game(seed=env.game.seed)
    assert env.game.seed != 1
    assert same(again._record["grids"], env.game._record["grids"])


def test_the_parallel_wrapper_plays_a_game():
    env, rng = turn_based_aec_to_parallel(ripple_env.env(players=3)), np.random.default_rng(0)
    seen, returns = env.reset(seed=0)[0], np.zeros(3)
    while env.agents:
        seen, rewards, *_ = env.step(
            {a: legal_choice(seen[a]["action_mask"], rng) for a in env.agents}
        )
        returns += list(rewards.values())
    assert returns == pytest.approx(payoff(env.unwrapped.game, "margin"))


def test_an_unknown_option_lists_the_valid_ones():
    with pytest.raises(TypeError, match=r"'player': choose from players, .*encoding"):
        ripple_env.env(player=3)
