import copy

import numpy as np
import pytest
from helpers import TABLE_SIZES, legal_choice, same

from ripple_env import BatchGame, Game, IllegalAction, Rules
from ripple_env.policies.baselines import Random


@pytest.mark.parametrize("players", TABLE_SIZES)
@pytest.mark.parametrize("encoding", ["cards", "features", "onehot"])
def test_a_batch_plays_the_games_that_its_seeds_deal(players, encoding):
    rules, rng = Rules(players, rounds=2, turn_limit=5), np.random.default_rng(0)
    batch = BatchGame(3, rules, seed=range(7, 10), encoding=encoding)
    games, finished = [Game(rules, 7 + index) for index in range(3)], 0
    for _ in range(250):
        seats = rng.integers(players, size=3)
        seen, others = batch.observe(), batch.observe(seats)
        actions = legal_choice(seen["action_mask"], rng)
        assert batch.current_player.tolist() == [game.current_player for game in games]
        assert same(
            batch.state(), [game._as_array().full_states(np.zeros(1, int))[0] for game in games]
        )
        result = batch.step(actions)
        for index, game in enumerate(games):
            assert same({k: v[index] for k, v in seen.items()}, game.view().observation(encoding))
            assert same(
                {k: v[index] for k, v in others.items()},
                game.view(seats[index]).observation(encoding),
            )
            rounds = len(game.history)
            game.step(actions[index])
            assert result.round_over[index] == (len(game.history) > rounds)
            assert (tuple(result.totals[index]), result.terminated[index]) == (
                game.totals,
                game.is_over,
            )
            if game.is_over:
                games[index], finished = Game(rules, batch.game(index).seed), finished + 1
                assert games[index].seed != game.seed and batch.game(index).history == ()
    assert finished >= 3


def trace(batch, steps=300):
    chooser, results = Random(), []
    for _ in range(steps):
        seen = batch.observe()
        results.append([seen, vars(batch.step(chooser.act_batch(seen)))])
    return results


def test_threads_and_copies_change_no_result():
    expected = trace(BatchGame(7, seed=0))
    assert same(trace(BatchGame(7, seed=0, threads=3)), expected)
    assert same(trace(copy.deepcopy(BatchGame(7, seed=0))), expected)


def test_without_autoreset_a_game_stays_until_reset():
    batch = BatchGame(4, Rules(target=999, max_rounds=1), seed=0, autoreset=False, reward="win")
    results = [step[1] for step in trace(batch, 400)]
    assert results[-1]["truncated"].all() and not results[-1]["terminated"].any()
    assert not batch.observe()["action_mask"].any()
    wins = sum(result["rewards"] for result in results)
    assert [tuple(np.flatnonzero(row >= 0)) for row in wins] == [
        batch.game(i).winners for i in range(4)
    ]
    batch.reset(where=[True, False, False, True])
    assert [batch.game(index).is_over for index in range(4)] == [False, True, True, False]


def test_observe_fills_out_and_otherwise_returns_new_arrays():
    batch = BatchGame(2, Rules(players=3), seed=0)
    first = batch.observe()
    kept, out = copy.deepcopy(first), {key: np.full_like(array, 3) for key, array in first.items()}
    batch.step([0, 1])
    assert batch.observe(out=out) is out
    assert same(out, batch.observe()) and same(first, kept) and not same(first, out)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda batch: batch.step([0, 11]), "game 1: action 11"),
        (lambda batch: batch.step([0, 18]), "from 0 to 17"),
        (lambda batch: batch.step([0.0, 1.0]), "integers"),
        (lambda batch: batch.step([[0, 1]]), r"shape \(2,\)"),
        (lambda batch: batch.observe([0, 2]), "seats must be from 0 to 1"),
        (lambda batch: batch.observe(out=BatchGame(3).observe()), "out"),
        (lambda batch: batch.observe(out=BatchGame(2, encoding="cards").observe()), "float32"),
        (lambda batch: batch.reset([0, 1]), "boolean mask"),
        (lambda batch: batch.game(2), "index"),
        (lambda batch: BatchGame(10**9), "from 1 to 4000000"),
        (lambda batch: BatchGame(2, reward="fun"), "'margin', 'score', 'win'"),
    ],
)
def test_bad_input_moves_no_game(attempt, cause):
    batch = BatchGame(2, seed=0)
    with pytest.raises((TypeError, ValueError, IllegalAction), match=cause):
        attempt(batch)
    assert same(batch.observe(), BatchGame(2, seed=0).observe())


def test_substitution_is_flagged_and_charged_to_the_mover():
    batch, twin = BatchGame(2, seed=0, on_illegal="substitute"), BatchGame(2, seed=0)
    result = batch.step([4, 11])
    twin.step([4, 0])
    assert result.illegal_action.tolist() == [False, True]
    assert result.rewards.tolist() == [[0, 0], [-0.02, 0]]
    assert same(batch.observe(), twin.observe())


def test_batches_from_different_seeds_share_no_deal():
    views, seen = [Game(seed=0).view()] * 256, BatchGame(256, encoding="cards").observe()
    for make in (
        lambda seed: BatchGame(256, seed=seed),
        lambda seed: BatchGame.from_views(views, seed),
        lambda seed: BatchGame.from_observations(seen, seed),
    ):
        deals = [row.tobytes() for seed in (0, 1, 256) for row in make(seed).state()]
        assert len(set(deals)) == len(deals) and same(make(1).state(), make(1).state())
        assert same(make(range(256)).state()[1:], make(np.arange(1, 257)).state()[:-1])
        for seeds, cause in (([1, 2], "one each"), ([-1] * 256, "from 0"), ("seed", "integer")):
            with pytest.raises((ValueError, TypeError), match=cause):
                make(seeds)
