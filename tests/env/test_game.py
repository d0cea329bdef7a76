import copy
import dataclasses
import gc
import pickle
import random

import numpy as np
import pytest
from helpers import after_reshuffle, any_rules, at_phase, dawdle, position, same, seeds
from hypothesis import given, strategies

import ripple_env
from ripple_env import DRAW_STOCK, Game, IllegalAction, Phase, Rules, score_grid
from ripple_env.engine.state import STATE


def finish(game, seed=0):
    rng, reshuffled = random.Random(seed), False
    while not game.is_over:
        game.step(dawdle(game, rng, 0.95))
        reshuffled |= game.view().stock_counts is not None
    return game.history, game.totals, reshuffled


@pytest.mark.parametrize("phase", Phase)
@pytest.mark.parametrize(
    "duplicate", [Game.clone, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))]
)
def test_copies_continue_identically_through_a_reshuffle(phase, duplicate):
    game = at_phase(phase)
    before = game.view()
    ending = finish(duplicate(game))
    assert game.view() == before
    assert finish(game) == ending
    assert ending[2] or phase == Phase.OVER


def shown_to(game, seat):
    """Everything that any interface gives this seat."""
    env = ripple_env.env(**dataclasses.asdict(game.rules), render_mode="ansi")
    env.reset(seed=0)
    env._game = game.clone()
    env._game._history = ()  # a game from a view has no score sheet
    view = game.view(seat)
    render = env.render() if seat == game.current_player else ""
    return [pickle.dumps(view), view.observation("cards"), env.observe(f"player_{seat}"), render]


@given(any_rules, seeds, strategies.integers(0, 500), strategies.sampled_from([0, 0.95]))
def test_hidden_cards_change_nothing_that_a_seat_sees(rules, seed, moves, stalling):
    game = position(rules, seed, moves, stalling)
    for seat in range(rules.players):
        assert same(shown_to(game, seat), shown_to(Game.from_view(game.view(seat), seed=1), seat))


@pytest.mark.parametrize("phase", Phase)
def test_from_view_keeps_the_view_and_redraws_the_rest_in_every_phase(phase):
    game = at_phase(phase)
    for seat in (0, 1):
        guess = Game.from_view(game.view(seat), seed=1)
        assert same(shown_to(game, seat), shown_to(guess, seat))
        assert guess._record["loose"].tobytes() != game._record["loose"].tobytes()
        finish(guess)


def test_a_card_from_the_stock_shows_to_its_holder_alone():
    game = after_reshuffle()
    waiting, before = 1 - game.current_player, game.view()
    game.step(DRAW_STOCK)
    theirs = game.view(waiting)
    assert game.view().held is not None and theirs.held is None
    assert same([theirs.unseen, theirs.stock_counts], [before.unseen, before.stock_counts])
    assert len({Game.from_view(theirs, seed).view().held for seed in range(20)}) > 1


def test_from_view_respects_a_known_stock():
    view = after_reshuffle(players=4).view()
    for seed in range(5):
        stock = Game.from_view(view, seed)._record["loose"][0, : view.stock_size]
        assert same(np.bincount(stock, minlength=14), view.stock_counts)


def test_a_view_has_no_path_to_the_game():
    game = position(Rules(), 0xFEEDFACECAFEBEEF, 30)
    view = game.view()
    assert game.seed.to_bytes(8, "little") not in pickle.dumps(view)
    todo = [view]
    while todo:
        each = todo.pop()
        assert not isinstance(each, Game)
        if isinstance(each, np.ndarray):
            assert each.dtype != STATE
            todo.append(each.base)
        elif not isinstance(each, type | Phase):
            todo += gc.get_referents(each)


def test_a_view_is_a_snapshot():
    game = Game(seed=0)
    view, twin = game.view(), game.view()
    game.step(0)
    assert view == twin != game.view()
    view.grids[:] = 5
    assert game.view().grids.min() == -1


def test_an_altered_view_is_refused():
    view = position(Rules(), 0, 60, 1).view()
    with pytest.raises(ValueError, match="do not add up"):
        Game.from_view(dataclasses.replace(view, discards=((), ())))


@pytest.mark.parametrize(
    "action", [-1, 18, 2**70, 1.0, "1", None, True, [1], np.array([1]), np.float32(1)]
)
def test_what_is_no_action_raises_and_changes_nothing(action):
    game = Game(seed=0)
    with pytest.raises((TypeError, ValueError), match="action must be"):
        game.step(action)
    assert game.view() == Game(seed=0).view()


def test_an_illegal_action_names_the_phase_and_the_legal_moves():
    game = at_phase(Phase.DRAW)
    before = game.view()
    with pytest.raises(IllegalAction, match=r"phase DRAW; legal: 11 \(draw from the stock\)"):
        game.step(3)
    assert game.view() == before
    with pytest.raises(IllegalAction, match="has ended"):
        at_phase(Phase.OVER).step(0)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Rules(players=7), "players must be from 2 to 6"),
        (lambda: Rules(players=2.0), "players must be an integer"),
        (lambda: Rules(match_by="suit"), "'rank', 'points'"),
        (lambda: Rules(five_pair_bonus=70), "80, 60"),
        (lambda: Rules(rounds=0), "rounds must be from 1"),
        (lambda: Game(2), "must be a Rules"),
        (lambda: Game(seed=-1), "seed must be from 0"),
        (lambda: Game(deck=[0] * 5), r"5 of rank 0 \(Joker\)"),
        (lambda: Game(deck=[14]), "deck must be from 0 to 13"),
        (lambda: Game(deck="AK"), "deck must have shape"),
        (lambda: Game().view(2), "seat must be from 0 to 1"),
        (lambda: Game().view().observation("pixels"), "'features', 'cards'"),
        (lambda: score_grid([[1] * 5]), r"shape \(2, 5\)"),
        (lambda: score_grid([[-1] * 5] * 2), "from 0 to 13"),
    ],
)
def test_bad_input_names_the_cause(attempt, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        attempt()


@pytest.mark.parametrize(
    "change", [{"totals": (5, 0)}, {"rules": Rules(block_party="same")}, {"turns": 7}, {"seat": 1}]
)
def test_a_view_with_any_other_field_altered_is_refused(change):
    with pytest.raises(ValueError, match="has been altered"):
        Game.from_view(dataclasses.replace(Game(seed=0).view(), **change))
