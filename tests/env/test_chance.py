"""Odds, forced cards, and batches for planning."""

from collections import Counter

import numpy as np
import pytest
from helpers import after_reshuffle, any_rules, at_phase, position, same, seeds
from hypothesis import given, strategies

from ripple_agents import load
from ripple_env import DISCARD, DRAW_STOCK, BatchGame, Game, Phase, Replay, Rules


@given(any_rules, seeds, strategies.integers(0, 400), strategies.sampled_from([0, 0.95]))
def test_odds_are_those_of_the_hidden_cards_and_any_of_them_can_be_forced(
    rules, seed, moves, stalling
):
    game = position(rules, seed, moves, stalling)
    view = game.view()
    stock = view.unseen if view.stock_counts is None else view.stock_counts
    face_down = view.unseen if view.stock_counts is None else view.unseen - stock
    for action in view.legal_actions:
        hidden = action < 10 and view.grids[view.seat].flat[action] < 0
        pool = stock if action == DRAW_STOCK else face_down if hidden else None
        if pool is None:
            assert game.chances(action) is None
            continue
        assert game.chances(action) == pytest.approx(pool / pool.sum())
        rank, forced = pool.nonzero()[0][seed % np.count_nonzero(pool)], game.clone()
        forced.step(action, card=rank)
        now = forced.view(view.seat)
        if now.round == view.round and now.phase != Phase.OVER:
            assert rank in (
                now.held,
                *now.discards[view.seat][-1:],
                now.grids[view.seat].flat[action % 10],
            )
            Game.from_view(now)  # which checks that the cards add up
            state = forced._record[0]
            down = state["grids"][: rules.players][now.grids.reshape(-1, 10) < 0]
            left = np.bincount(state["loose"][: now.stock_size], minlength=14)
            assert same(left + np.bincount(down, minlength=14), now.unseen)
            assert now.stock_counts is None or same(left, now.stock_counts)


def test_forcing_a_card_leaves_the_others_evenly_shuffled():
    batch = BatchGame(20_000, seed=0)
    batch.step(np.zeros(20_000, int), cards=np.full(20_000, 13))
    kings = (batch.state()[:, 143:] == 13).mean(axis=0)
    hidden = np.r_[1:20, 60:148]
    assert kings[0] == 1 and np.abs(kings[hidden] - 7 / 107).max() < 0.008


def test_a_batch_from_views_branches_like_its_games():
    views = [
        after_reshuffle(seed=1).view(),
        at_phase(Phase.PLACE, Rules()).view(),
        Game(seed=0).view(),
    ]
    batch = BatchGame.from_views(views, seed=[5, 6, 7], encoding="cards")
    games = [Game.from_view(view, 5 + index) for index, view in enumerate(views)]
    children, rows = batch.take([0, 1, 1, 2, 0]), [0, 1, 1, 2, 0]
    actions = [DRAW_STOCK, DISCARD, int(views[1].grids[views[1].seat].argmin()), 3, DRAW_STOCK]
    odds = children.chances(actions)
    cards = [odds[0].argmax(), -1, odds[2].argmax(), 0, -1]
    children.step(actions, cards=cards)
    for child, (row, action, card) in enumerate(zip(rows, actions, cards, strict=True)):
        game = games[row].clone()
        assert same(
            odds[child], np.zeros(14) if game.chances(action) is None else game.chances(action)
        )
        game.step(action, card=None if card < 0 else card)
        assert children.game(child)._record.tobytes() == game._record.tobytes()
    assert [batch.game(index).view() for index in range(3)] == views
    assert len(batch.take([]).step([]).rewards) == 0


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (
            lambda game, batch: game.step(DRAW_STOCK, card=game.chances(DRAW_STOCK).argmin()),
            "cannot come",
        ),
        (lambda game, batch: game.step(12, card=3), "shows no hidden card"),
        (lambda game, batch: game.step(0, card=3), "illegal"),
        (lambda game, batch: game.step(DRAW_STOCK, card=14), "from 0 to 13"),
        (lambda game, batch: game.chances(0), "illegal"),
        (
            lambda game, batch: batch.step([11, 12], cards=[game.chances(11).argmax(), 3]),
            "game 1: rank 3",
        ),
        (lambda game, batch: batch.step([11, 11], cards=[1]), r"shape \(2,\)"),
        (lambda game, batch: batch.take([2]), "from 0 to 1"),
        (lambda game, batch: batch.take([True, False]), "integers"),
        (lambda game, batch: BatchGame.from_views([]), "one View or more"),
        (
            lambda game, batch: BatchGame.from_views([game.view(), Game(Rules(3)).view()]),
            "same rules",
        ),
    ],
)
def test_bad_input_names_the_cause_and_changes_nothing(attempt, cause):
    game = after_reshuffle(players=6)
    while game.view().stock_counts.all():
        game.step(DRAW_STOCK)
        game.step(DISCARD)
    batch = BatchGame.from_views([game.view()] * 2)
    before = game._record.tobytes(), batch.state()
    with pytest.raises((TypeError, ValueError), match=cause):
        attempt(game, batch)
    assert game._record.tobytes() == before[0] and same(batch.state(), before[1])
    Replay.of(game)


def test_a_game_with_a_forced_card_is_no_replay():
    game = Game(seed=0)
    game.step(0, card=5)
    with pytest.raises(ValueError, match="cards was forced"):
        Replay.of(game)


def test_views_are_keys():
    game = position(Rules(), 0, 30)
    views = [game.view(), Game.from_view(game.view()).view(), game.view(1 - game.current_player)]
    assert sorted(Counter(views).values()) == [1, 2]


@pytest.mark.parametrize("players", [2, 4])
def test_the_champions_assessment_is_calibrated(players):
    champion, batch = load("champion"), BatchGame(400, Rules(players, rounds=1), 0, autoreset=False)
    for _ in range(14 * players):
        batch.step(champion.act_batch(batch.observe()))
    seats, seen = batch.current_player, batch.observe()
    guess, live = champion.assess(seen), seen["action_mask"].any(axis=1)
    assert same(guess.probabilities.argmax(axis=1)[live], champion.act_batch(seen)[live])
    assert guess.probabilities.sum(axis=1) == pytest.approx(live * 1)
    assert not guess.probabilities[seen["action_mask"] == 0].any()
    margins = 0
    while batch.observe()["action_mask"].any():
        margins += batch.step(champion.act_batch(batch.observe())).rewards[range(400), seats] * 50
    assert np.polyfit(guess.margin[live], margins[live], 1)[0] == pytest.approx(1, abs=0.25)
    assert guess.win[live].mean() == pytest.approx(1 / players, abs=0.05)
    assert np.corrcoef(guess.win[live], margins[live])[0, 1] > 0.3


def test_an_assessment_of_one_observation_asks_for_a_batch():
    with pytest.raises(ValueError, match="a batch is needed"):
        load("champion").assess(Game(seed=0).view().observation())
