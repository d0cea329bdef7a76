"""The game and the champion in JAX. These skip without the extra, and are slow to compile."""

import pickle

import numpy as np
import pytest
from helpers import FIXTURES, ROOT, python

import ripple_agents
from benchmarks import twins
from ripple_env import DISCARD, DRAW_STOCK, BatchGame, Rules

jax = pytest.importorskip("jax", reason="needs the `jax` extra")
import jax.numpy as jnp  # noqa: E402

from ripple_agents.jax import load  # noqa: E402
from ripple_env.jax import Ripple  # noqa: E402

pytestmark = pytest.mark.slow
KEY = np.zeros(2, np.uint32)  # raw, or collecting would start JAX's threads before others fork
QUICK_COMPILE = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # for runs that spend their time compiling


@pytest.fixture(scope="module")
def env():
    return Ripple(encoding="cards", turn_limit=2)


def leaves_equal(one, other):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, one, other)))


@pytest.mark.parametrize("case", [0, 1])
def test_given_the_same_cards_it_agrees_with_the_engine(case):
    counts = twins.compare(*twins.CASES[case], games=24, steps=500, seed=0)
    wanted = ("games", "reshuffles", "turn limits", "substitutes", *["truncations"] * (case == 0))
    assert all(counts[name] > 0 for name in wanted) and counts["rounds"] > counts["games"]


def test_left_to_chance_greedy_scores_as_in_the_engine_and_no_card_is_lost():
    env, games, greedy = (
        Ripple(encoding="cards", reward="score"),
        6000,
        ripple_agents.load("greedy"),
    )
    state, step = jax.vmap(env.init)(jax.random.split(KEY, games)), jax.jit(jax.vmap(env.step))
    moves, paid = 0, 0
    while not state.terminated.all():
        seen = {"observation": state.observation, "action_mask": state.legal_action_mask}
        keys = jax.random.split(jax.random.key(moves := moves + 1), games)
        state = step(state, greedy.act_batch(jax.device_get(seen)), keys)
        paid += np.asarray(state.rewards)
    assert paid == pytest.approx(-np.asarray(state.totals) / 50, abs=1e-6)
    table = jax.device_get(state._table)
    in_grids = (table.grids.reshape(games, -1, 1) == np.arange(14)).sum(axis=1)
    assert (in_grids + table.discarded + table.unseen == Rules().copies).all()
    assert table.unseen.min() >= 0 and (table.unseen.sum(axis=1) == table.stock_size).all()

    scores = np.asarray(state.totals).mean(axis=1)
    style = ripple_agents.evaluate("greedy", "greedy", games=2 * games, rounds=1).pairings[0].style
    error = np.hypot(1.96 * scores.std() / games**0.5, np.ptp(style["score_ci"]) / 2)
    assert abs(scores.mean() - style["score"]) < error < 1


def test_the_cards_for_scoring_come_evenly_from_the_pool():
    from ripple_env.jax.rounds import turn_up

    pool, grids = jnp.int8([3, 0, 1, *[0] * 10, 2]), jnp.int8([[-1, 5] * 5, [4] * 10])
    dealt = np.asarray(jax.vmap(lambda key: turn_up(grids, pool, key))(jax.random.split(KEY, 4000)))
    assert (dealt[:, grids >= 0] == grids[grids >= 0]).all()
    by_rank = dealt[:, 0, ::2, None] == np.arange(14)
    assert (by_rank.sum(axis=1) <= pool).all()
    assert by_rank.mean(axis=0) == pytest.approx(np.tile(pool / 6, (5, 1)), abs=0.03)


@pytest.mark.parametrize("action", [DISCARD, -1, 18, 256])
def test_a_masked_or_stray_action_is_replaced_and_flagged(env, action):
    state = env.init(KEY)
    wrong, lowest = env.step(state, action, KEY), env.step(state, 0, KEY)
    assert wrong.illegal_action and not lowest.illegal_action
    assert wrong.rewards.tolist() == pytest.approx([-0.02, 0])
    assert leaves_equal(wrong._table, lowest._table)
    assert np.array_equal(env.chances(state, action), env.chances(state, 0))


def test_a_card_that_cannot_come_is_left_to_chance_and_flagged(env):
    state = env.init(KEY)
    for slot in (0, 1, 2, 0):
        state = env.step(state, slot, KEY, card=0)
        assert not state.impossible_card
    assert env.chances(state, 1)[0] == 0
    by_chance = env.step(state, 1, KEY)
    for card in (0, 15, -2, 257, 14):
        after = env.step(state, 1, KEY, card=card)
        assert leaves_equal(after._table, by_chance._table) and after.impossible_card == (
            card != 14
        )


def play_to_the_last_move(env):
    state = env.init(KEY)
    for number, action in enumerate([0, 1, 2] * 2 + [DRAW_STOCK, DISCARD] * 3 + [DRAW_STOCK]):
        state = env.step(state, action, jax.random.key(number))
    return state


def test_a_step_after_the_end_changes_nothing_and_pays_nothing(env):
    ended = env.step(play_to_the_last_move(env), DISCARD, KEY)
    assert ended.terminated and ended.round_over and ended.rewards.any()
    assert ended.legal_action_mask.all() and env.chances(ended, 0)[14] == 1
    expected = ended.replace(rewards=jnp.zeros(2), round_over=False)
    assert leaves_equal(env.step(ended, 0, KEY, card=3), expected)


def test_autoreset_gives_the_endings_rewards_with_the_next_games_position(env):
    resetting = Ripple(encoding="cards", turn_limit=2, autoreset=True)
    ended, reset = (
        each.step(play_to_the_last_move(env), DISCARD, KEY) for each in (env, resetting)
    )
    kept = {name: getattr(ended, name) for name in ("rewards", "terminated", "round_over")}
    assert leaves_equal(reset, env.init(KEY).replace(**kept))
    assert leaves_equal(resetting.step(reset, 0, KEY), env.step(env.init(KEY), 0, KEY))


def test_one_game_a_batch_and_a_batch_of_batches_agree(env):
    state, keys = play_to_the_last_move(env), jax.random.split(KEY, (2, 3))
    batch = jax.vmap(jax.vmap(lambda key: env.step(state, DISCARD, key)))(keys)
    assert len(np.unique(batch.totals)) > 4
    assert leaves_equal(
        jax.tree.map(lambda x: x[1, 2], batch), env.step(state, DISCARD, keys[1, 2])
    )


def test_mistakes_that_can_be_seen_outside_jit_are_refused(env):
    for keywords, cause in (
        ({"players": 7}, "players must be"),
        ({"luck": True}, "unexpected keyword argument 'luck'"),
        ({"encoding": "pixels"}, "unknown encoding"),
        ({"reward": "points"}, "unknown reward"),
    ):
        with pytest.raises((ValueError, TypeError), match=cause):
            Ripple(**keywords)
    with pytest.raises(TypeError, match=r"use jax\.vmap"):
        env.step(jax.vmap(env.init)(jax.random.split(KEY, 3)), 0, KEY)
    with pytest.raises(TypeError, match="action must be one integer"):
        env.step(env.init(KEY), 0.5, KEY)
    with pytest.raises(ValueError, match="seat must be"):
        env.observe(env.init(KEY), 2)
    with pytest.raises(ValueError, match="neither a champion nor a run"):
        load("greedy")
    with pytest.raises(ValueError, match='needs the "features" encoding'):
        load("champion")(env.init(KEY).observation)


@pytest.mark.parametrize("spec", ["champion-v0", "champion-v1", "champion-v2", FIXTURES / "run-v1"])
def test_a_network_makes_the_engines_moves(spec):
    policy, seen = ripple_agents.load(spec), []
    for rules in (Rules(2), Rules(3), Rules(6), Rules(3, block_party="same")):
        games = BatchGame(16, rules, seed=0)
        for _ in range(90):
            seen.append(games.observe())
            games.step(policy.act_batch(seen[-1]))
    seen = {key: np.concatenate([each[key] for each in seen]) for key in seen[0]}
    logits, margin = load(spec)(seen["observation"])
    moves = np.where(seen["action_mask"], logits, -np.inf).argmax(axis=1)
    assert (moves == policy.act_batch(seen)).mean() > 0.999
    assert np.allclose(margin, policy.evaluate(seen["observation"])[1][:, 0, 0] * 50, atol=2e-3)


def test_it_compiles_no_numba_kernel_and_needs_no_64_bit_mode(tmp_path):
    code = """
import jax, numba.core.dispatcher as numba
numba.Dispatcher.compile = None
from ripple_env.jax import Ripple
from ripple_agents.jax import load
env, key = Ripple(), jax.random.key(0)
state = jax.eval_shape(lambda: env.step(env.init(key), 0, key))
assert {leaf.dtype.itemsize for leaf in jax.tree.leaves(state)} <= {1, 4}
print(*(each.shape for each in jax.eval_shape(load("champion"), state.observation)))
"""
    done = python("-W", "error::UserWarning", "-c", code)
    assert done.stdout == "(18,) ()\n", done.stderr


def test_the_ppo_example_trains_several_seeds_and_enters_a_tournament(tmp_path):
    flags = ["--steps=8192", "--games=64", "--test-rounds=0"]
    done = python(ROOT / "examples/jax_ppo.py", *flags, cwd=tmp_path, **QUICK_COMPILE)
    assert done.returncode == 0, done.stderr
    first, second = np.load(tmp_path / "jax_ppo.npz")["slot"]
    assert not np.array_equal(first, second)
    arguments = [
        f"{ROOT}/examples/jax_ppo.py:Trained",
        "--against=greedy",
        "--rounds=1",
        "--games=20",
    ]
    done = python(ROOT / "evaluate.py", *arguments, cwd=tmp_path)
    assert done.returncode == 0 and "jax_ppo.py:Trained" in done.stdout, done.stderr


def test_the_search_example_plays_about_as_well_as_its_champion():
    done = python("examples/jax_search.py", 64, 4, **QUICK_COMPILE)
    assert done.returncode == 0, done.stderr
    assert abs(float(done.stdout.split()[3])) < 15


def test_it_works_under_jaxs_strict_checks_and_can_be_pickled():
    env = pickle.loads(pickle.dumps(Ripple(players=3, autoreset=True, block_party="same")))
    assert env.rules == Rules(3, rounds=1, block_party="same")
    champion, keys = load("champion"), jax.random.split(jax.random.key(0), 2)

    def move(state, key):
        action = champion(state.observation)[0].argmax()
        return env.step(state, action, key), env.chances(state, action), env.observe(state, 1)

    states = jax.vmap(env.init)(keys)
    with (
        jax.debug_key_reuse(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        for traced in (jax.jit(jax.vmap(move)), jax.vmap(move)):
            assert jax.eval_shape(traced, states, keys)[1].shape == (2, 15)
        assert env.step(env.init(keys[0]), 0, jax.random.key(1)).observation_mask[0]
