"""Planning in batch: expand, redeal, put, from_observations and move_values."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
import reference
from helpers import (
    OPTIONS,
    after_reshuffle,
    any_rules,
    at_phase,
    dawdle,
    legal_choice,
    position,
    same,
    seeds,
)
from hypothesis import given, strategies
from scipy import stats

from ripple_agents import move_values
from ripple_env import DISCARD, DRAW_STOCK, BatchGame, Game, IllegalAction, Phase, Rules
from ripple_env.engine import state as s
from ripple_env.game import planning
from ripple_env.game.game import ONLY_ROW
from ripple_env.game.planning import branch

positions = strategies.builds(
    position, any_rules, seeds, strategies.integers(0, 400), strategies.sampled_from([0, 0.95])
)


def played(games=40, moves=30, seed=0, rules=None, **keywords):
    batch, rng = BatchGame(games, rules, seed, **keywords), np.random.default_rng(0)
    for _ in range(moves):
        batch.step(legal_choice(batch.observe()["action_mask"], rng))
    return batch


def everything(tree):
    """All that can be read from an expansion, with the games that follow."""
    games, later = tree.games.take(range(len(tree.games))), []
    for _ in range(40):
        later.append(games.step(games.observe()["action_mask"].argmax(axis=1)).rewards)
    games.reset()
    return [vars(tree) | {"games": tree.games.state()}, later, games.state()]


@given(positions, strategies.booleans())
def test_expand_is_the_same_whatever_the_hidden_cards(game, sample):
    ours, theirs = (BatchGame.from_views([game.view()], seed) for seed in (1, 2))
    before = ours.state()
    assert same(*(everything(each.expand(sample=sample)) for each in (ours, theirs)))
    assert same(ours.state(), before)


def test_expand_does_not_foretell_a_batch_that_was_dealt_from_the_same_seed():
    batch = BatchGame(50, seed=0)
    children = batch.expand(np.zeros(50, int), seed=0, sample=True).games
    batch.reset(), children.reset()
    assert not (batch.state() == children.state()).all(axis=1).any()


@given(positions)
def test_expand_lists_every_move_and_card_in_order(game):
    batch = BatchGame.from_views([game.view()] * 2, encoding="cards")
    tree, expected = batch.expand(), []
    for parent, action in itertools.product(range(2), game.legal_actions()):
        odds = game.chances(action)
        ranks = [(-1, 1)] if odds is None else [(r, odds[r]) for r in odds.nonzero()[0]]
        expected += [(parent, action, *each) for each in ranks]
    assert list(zip(tree.parents, tree.actions, tree.cards, tree.odds, strict=True)) == expected
    for row in np.flatnonzero(~tree.round_over)[::7]:
        twin = game.clone()
        twin.step(tree.actions[row], None if tree.cards[row] < 0 else tree.cards[row])
        assert tree.games.game(row).view() == twin.view() and not tree.rewards[row].any()


def last_move(rules, reshuffled, seed):
    """A round's last placement, with at most three cards face down at each seat."""
    for attempt in itertools.count(seed * 1000):
        game, rng = Game(rules, attempt), random.Random(attempt)
        while reshuffled and game.view().stock_counts is None:
            game.step(dawdle(game, rng, 1))
        while not game.history:
            view = game.view()
            last = view.closer == (view.seat + 1) % rules.players and view.phase == Phase.PLACE
            if last and (view.grids < 0).sum(axis=(1, 2)).max() <= 3:
                return game
            down = np.flatnonzero(view.grids[view.seat] < 0).tolist()
            slow = view.seat > 0 and len(down) <= 3
            fill = DISCARD if slow or view.phase == Phase.RIPPLE else rng.choice(down)
            game.step(DRAW_STOCK if view.phase == Phase.DRAW else fill)


def brute_force_score(grid, pool, rules):
    down, total = [slot for slot in range(10) if grid[slot] < 0], 0
    for ranks in itertools.product(np.flatnonzero(pool).tolist(), repeat=len(down)):
        left, odds, full = list(pool), 1, list(grid)
        for slot, rank in zip(down, ranks, strict=True):
            odds, full[slot] = odds * left[rank] / sum(left), rank
            left[rank] = max(left[rank] - 1, 0) if odds else left[rank]
        total += odds and odds * reference.score(full, rules)
    return total


@pytest.mark.parametrize("reshuffled", [False, True])
@pytest.mark.parametrize(("number", "options"), list(enumerate(OPTIONS)))
def test_a_rounds_last_reward_is_the_mean_over_the_face_down_cards(number, options, reshuffled):
    rules, reward = Rules(2 + number % 2, **options), ("margin", "score")[number % 3 == 2]
    view = last_move(rules, reshuffled, number).view()
    assert (view.stock_counts is not None) == reshuffled
    tree = BatchGame.from_views([view], reward=reward).expand()
    ended = np.flatnonzero(tree.round_over)
    assert len(ended) > 10
    for row in ended[::-8]:
        grids = view.grids.reshape(-1, 10).tolist()
        pool = view.unseen - (view.stock_counts if reshuffled else 0)
        if tree.actions[row] != DISCARD:
            grids[view.seat][tree.actions[row]] = view.held
        pool[tree.cards[row]] -= tree.cards[row] >= 0
        scores = np.array([brute_force_score(grid, pool.tolist(), rules) for grid in grids])
        others = (scores.sum() - scores) / (rules.players - 1) * (reward == "margin")
        assert tree.rewards[row] == pytest.approx((others - scores) / 50)


def test_expand_takes_actions_or_a_mask_and_passes_over_finished_games():
    batch = played(moves=75, rules=Rules(rounds=1), autoreset=False, encoding="onehot")
    masks = batch.observe()["action_mask"]
    running, actions = masks.any(axis=1), masks.argmax(axis=1)
    assert 0 < running.sum() < len(batch)
    by_action, by_mask = batch.expand(actions), batch.expand(actions[:, None] == np.arange(18))
    assert same(everything(by_action), everything(by_mask))
    assert set(by_action.parents) == set(np.flatnonzero(running))
    assert by_action.games.observe()["observation"].shape[1] == 1186
    assert len(batch.expand(masks * 0).games) == 0 == len(batch.take([]).expand().rewards)
    tree = played(200, 75, rules=Rules(rounds=1)).expand()
    assert tree.terminated.any()
    assert same(tree.games.observe()["action_mask"].any(axis=1), ~tree.terminated)


def test_samples_and_the_cards_left_hidden_come_at_their_odds():
    game = at_phase(Phase.DRAW)
    batch, odds = BatchGame.from_views([game.view()]).take([0] * 6000), game.chances(DRAW_STOCK)
    tree = batch.expand(np.full(len(batch), DRAW_STOCK), sample=True)
    assert same(tree.odds, odds[tree.cards]) and same(tree.parents, np.arange(len(batch)))
    assert stats.chisquare(np.bincount(tree.cards), odds * len(batch)).pvalue > 0.001
    # The same seed at the next draw must not bring the same card again.
    later = tree.games
    later.step(np.full(len(batch), DISCARD))
    again = later.expand(np.full(len(batch), DRAW_STOCK), sample=True).cards
    assert abs(np.corrcoef(tree.cards, again)[0, 1]) < 0.06


@given(positions, seeds)
def test_redeal_changes_only_what_is_hidden(game, seed):
    batch = BatchGame.from_views([game.view()])
    before, seats = batch.game(0), range(game.rules.players)
    hidden = batch.state()[0, s.TABLE_SIZE :]
    batch.redeal(seed)
    assert all(batch.game(0).view(seat) == before.view(seat) for seat in seats)
    now = batch.state()[0, s.TABLE_SIZE :]
    assert sorted(now) == sorted(hidden) and (game.view().stock_size < 30 or not same(now, hidden))


def test_after_a_reshuffle_redeal_keeps_the_stocks_cards_in_the_stock():
    view = after_reshuffle().view()
    batch = BatchGame.from_views([view] * 20)
    batch.redeal(3)
    for stock in batch.state()[:, s.TABLE_SIZE + 60 :]:
        assert same(np.bincount(stock[stock >= 0], minlength=14), view.stock_counts)


def test_put_makes_independent_copies():
    home, other = played(5), played(2, seed=9)
    before = home.state()
    home.put([3, 1], other)
    assert same(home.state()[[3, 1]], other.state())
    assert same(home.state()[[0, 2, 4]], before[[0, 2, 4]])
    other.reset()
    home.put([4, 3, 2, 1, 0], home)
    assert same(home.state()[[4, 2, 0]], before[[0, 2, 4]])


@given(positions, strategies.integers(0, 5))
def test_a_game_from_any_seats_observation_looks_the_same(game, seat):
    view = game.view(seat % game.rules.players)
    seen = {key: np.stack([each] * 2) for key, each in view.observation("cards").items()}
    for given_as in (seen, seen["observation"].astype(np.float32)):
        batch = BatchGame.from_observations(given_as, encoding="cards")
        assert batch.rules == game.rules and same(batch.observe(view.seat), seen)


def test_buried_cards_are_guessed_from_the_seed():
    view = position(Rules(), 0, 80, stalling=1).view()
    seen = view.observation("cards")["observation"][None]
    piles = [BatchGame.from_observations(seen, n).game(0).view().discards for n in (0, 0, 1)]
    assert piles[0] == piles[1] != piles[2]
    assert sorted(sum(piles[2], ())) == sorted(sum(view.discards, ()))


def test_an_altered_observation_is_refused_or_gives_a_game_that_plays():
    rng, refused = np.random.default_rng(0), 0
    seen = played(60, 45, encoding="cards").observe()["observation"]
    for row in rng.integers(len(seen), size=1500):
        altered = seen[row : row + 1].copy()
        altered[0, rng.integers(s.PLAYERS + 1)] += rng.choice([-2, -1, 1, 2])
        try:
            batch = BatchGame.from_observations(altered, encoding="cards")
        except ValueError:
            refused += 1
            continue
        assert same(batch.observe(altered[0, s.OBSERVER])["observation"], altered)
        children = batch.expand(sample=True).games
        BatchGame.from_observations(children.observe())
    assert refused > 1300


def test_move_values_of_a_batch_are_those_of_its_views():
    batch = played(12, 62, rules=Rules(rounds=1), autoreset=False)
    values, masks = move_values(batch), batch.observe()["action_mask"]
    assert same(np.isnan(values), masks == 0) and not masks.any(axis=1).all()
    for row in np.flatnonzero(masks.any(axis=1)):
        expected = move_values(batch.game(row).view())
        assert values[row, list(expected)] == pytest.approx(list(expected.values()), abs=1e-3)
    batch.redeal(1)
    assert np.array_equal(move_values(batch), values, equal_nan=True)


def cards(rules=None, **changes):
    seen = BatchGame(2, rules, 0, encoding="cards").observe()["observation"]
    for name, value in changes.items():
        seen[1, getattr(s, name)] = value
    return seen


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda b: b.expand([0, DRAW_STOCK]), "game 1: "),
        (lambda b: b.expand(np.ones((2, 18), bool)), "game 0: "),
        (lambda b: b.expand(np.full((2, 18), 0.5)), "mask of 0s and 1s"),
        (lambda b: b.expand([0]), r"shape \(2,\)"),
        (lambda b: b.expand(seed=-1), "seed"),
        (lambda b: BatchGame(1, reward="win").expand(), 'reward="win"'),
        (lambda b: BatchGame(1, luck=True).expand(), "luck=True"),
        (lambda b: BatchGame(1, on_illegal="substitute").expand([DISCARD]), "game 0: "),
        (lambda b: b.put([0], BatchGame(1, replace(b.rules, five_pair_bonus=60))), "same rules"),
        (lambda b: b.put([0, 0], BatchGame(2)), "a different game"),
        (lambda b: b.put([0], BatchGame(2)), "a different game"),
        (lambda b: b.put([2], BatchGame(1)), "from 0 to 1"),
        (lambda b: b.put([0], Game()), "must be a BatchGame"),
        (lambda b: b.from_observations(b.observe()), 'size of "features"'),
        (lambda b: b.from_observations(cards()[0]), r"shape \(n, 143\)"),
        (lambda b: b.from_observations(cards() + 0.5), "outside the space"),
        (lambda b: b.from_observations(cards(STOCK_SIZE=3)), "observation 1: its cards"),
        (lambda b: b.from_observations(cards(PHASE=1)), "observation 1: .* phase"),
        (lambda b: b.from_observations(cards(FACE_DOWN=9)), "observation 1: a count"),
        (lambda b: b.from_observations(cards(TARGET=50)), "same rules"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, cause):
    batch = BatchGame(2, seed=0)
    before = batch.state()
    with pytest.raises((ValueError, TypeError, IllegalAction), match=cause):
        call(batch)
    assert same(batch.state(), before)


def test_an_expansion_past_the_batch_limit_is_refused(monkeypatch):
    monkeypatch.setattr(planning, "MAX_GAMES", 200)
    assert len(BatchGame(1).expand().games) == 140
    with pytest.raises(ValueError, match=r"280 outcomes, but a batch holds at most 200"):
        BatchGame(2).expand()


def test_search_branches_at_the_true_odds_after_a_reshuffle():
    game = after_reshuffle(players=4)
    children, _, _, odds, _ = branch(game._as_array(), ONLY_ROW, ONLY_ROW + DRAW_STOCK)
    held = [children.view(row).held for row in range(len(odds))]
    assert odds == pytest.approx(game.view().stock_counts[held] / game.view().stock_size)
    assert odds.sum() == pytest.approx(1)
