import itertools
import random
from collections import Counter

import numpy as np
import pytest
import reference
from helpers import OPTIONS, TABLE_SIZES, any_rules, dawdle, position, seeds
from hypothesis import given, strategies

from ripple_env import DISCARD, DRAW_STOCK, TAKE_PILE, Game, Phase, Rules, score_grid
from ripple_env.core.cards import RANK_NAMES
from ripple_env.engine.state import STOCK_SIZE

WORKED_SCORES = [
    ("A 2 3 4 5", "6 7 8 9 10", {}, 48),
    ("K 7 J Joker Q", "K J 7 A 10", {}, 21),
    ("K 7 J Joker Q", "K J 7 A 10", {"match_by": "points"}, -39),
    ("5 8 2 9 9", "5 8 3 9 9", {}, -35),
    ("5 8 2 9 9", "5 8 3 9 9", {"block_party": "same"}, -15),
    ("4 4 4 K 2", "4 4 4 Q 2", {}, -20),
    ("4 4 4 K 2", "4 4 4 Q 2", {"match_by": "points"}, -80),
    ("3 A 6 2 3", "3 2 6 A 3", {}, 6),
    ("Joker J 7 9 K", "Joker J 7 9 A", {}, -49),
    ("Joker J 7 9 K", "Joker J 7 9 A", {"block_party": "same"}, 11),
    ("2 3 4 5 6", "2 3 4 5 6", {}, -80),
    ("2 3 4 5 6", "2 3 4 5 6", {"five_pair_bonus": 60}, -60),
]


@pytest.mark.parametrize(("top", "bottom", "options", "expected"), WORKED_SCORES)
def test_worked_scores(top, bottom, options, expected):
    grid = [[RANK_NAMES.index(name) for name in row.split()] for row in (top, bottom)]
    assert score_grid(grid, Rules(**options)) == expected


@pytest.mark.parametrize("options", OPTIONS)
def test_scores_agree_with_the_reference_on_grids_full_of_pairs(options):
    rules, rng = Rules(**options), random.Random(0)
    for _ in range(500):
        top = rng.choices([0, 4, 7, 10, 12], k=5)
        bottom = [card if rng.random() < 0.7 else rng.randrange(14) for card in top]
        assert score_grid([top, bottom], rules) == reference.score(top + bottom, rules)


def hidden_cards(game):
    state = game._record[0]
    stock = state["loose"][: state["table"][STOCK_SIZE]]
    return state["grids"][: game.rules.players].tolist(), stock[::-1].tolist()


def as_plain(view, names):
    values = {name: getattr(view, name) for name in names} | {"phase": view.phase.name}
    return {k: v.ravel().tolist() if isinstance(v, np.ndarray) else v for k, v in values.items()}


def rippler(game, model, rng):
    """Opens new columns and ripples whenever it can."""
    if model.phase in ("PLACE", "RIPPLE"):
        up = model.up[model.mover]
        fresh = [slot for slot in range(10) if not up[slot] and not up[slot - 5]]
        return rng.choice(model.ripple_slots() or fresh or [DISCARD])
    return rng.choice(game.legal_actions())


def play_beside_reference(rules, seed, style):
    game, rng = Game(rules, seed), random.Random(seed)
    model = reference.Reference(rules, lambda: hidden_cards(game))
    while True:
        for seat in {model.mover, rng.randrange(rules.players)}:
            expected = model.view(seat)
            assert as_plain(game.view(seat), expected) == expected
        assert game.is_over == (model.phase == "OVER")
        if game.is_over:
            break
        action = rippler(game, model, rng) if style is None else dawdle(game, rng, style)
        game.step(action)
        model.step(action)
    rounds = [(r.grids.reshape(-1, 10).tolist(), list(r.scores), r.closer) for r in game.history]
    assert rounds == model.history
    assert game.winners == tuple(s for s, t in enumerate(model.totals) if t == min(model.totals))
    return model.seen


@pytest.mark.parametrize(("players", "options"), list(itertools.product(TABLE_SIZES, OPTIONS)))
def test_engine_agrees_with_the_reference_move_for_move(players, options):
    seen = play_beside_reference(Rules(players, max_rounds=3, **options), players, style=0)
    seen += play_beside_reference(Rules(players, rounds=1, **options), 10 + players, style=0.97)
    seen += play_beside_reference(
        Rules(players, turn_limit=7, max_rounds=2, target=999, **options), 1, 0
    )
    for seed in range(40):
        if seed < 2 or not seen["long ripple"]:
            seen += play_beside_reference(Rules(players, **options), 20 + seed, style=None)
    assert seen["long ripple"] and seen["reshuffle"] and seen["turn limit"]


def opened(mine, stock, **options):
    """A stacked two-player game in which both have flipped slots 0, 1 and 2."""
    game = Game(Rules(**options), seed=0, deck=[*mine, *[8, 9] * 5, *stock])
    for slot in (0, 1, 2, 0, 1, 2):
        game.step(slot)
    return game


def test_a_ripple_chain_is_optional_and_never_replaces_a_face_up_card():
    game = opened([1, 2, 3, 4, 5, 2, 3, 13, 6, 6], [1])
    game.step(DRAW_STOCK)
    game.step(5)
    assert (game.view().phase, game.view().held, game.legal_actions()) == (Phase.RIPPLE, 2, [6, 10])
    stopped = game.clone()
    stopped.step(DISCARD)
    assert stopped.view().discards == ((2,), ())
    game.step(6)
    game.step(7)
    assert game.view().grids[0].tolist() == [[1, 2, 3, -1, -1], [1, 2, 3, -1, -1]]
    assert game.legal_actions() == [DRAW_STOCK, TAKE_PILE + 1]
    assert game.view().discards == ((13,), ())


@pytest.mark.parametrize(("start", "phase"), [("match", Phase.DRAW), ("any", Phase.RIPPLE)])
def test_what_starts_a_chain(start, phase):
    game = opened([1, 2, 3, 4, 5, 2, 3, 13, 6, 6], [12], ripple_start=start)
    game.step(DRAW_STOCK)
    game.step(5)
    assert game.view().phase == phase


def test_going_out_on_the_last_allowed_turn_still_gives_the_others_their_turn():
    game = Game(Rules(turn_limit=7, rounds=1), seed=3)
    for action in (0, 1, 2, 0, 1, 2):
        game.step(action)
    for slot in range(3, 10):
        for action in (DRAW_STOCK, DISCARD, DRAW_STOCK, slot):
            game.step(action)
        if game.view().phase == Phase.RIPPLE:
            game.step(DISCARD)
    assert (game.view().closer, game.view().turns, game.is_over) == (1, 14, False)
    game.step(DRAW_STOCK)
    game.step(DISCARD)
    assert game.history[0].closer == 1


def test_equal_lowest_totals_share_the_win():
    game = Game(
        Rules(players=3, rounds=1, turn_limit=1), 0, [1, 2, 3, 4, 5] * 4 + [8] * 5 + [9] * 5
    )
    while not game.is_over:
        game.step(dawdle(game, random.Random(0), 1))
    assert (game.totals, game.winners) == ((-80, -80, 85), (0, 1))


@given(any_rules, seeds, strategies.integers(0, 600))
def test_cards_are_conserved(rules, seed, moves):
    game = position(rules, seed, moves)
    view = game.view()
    grids, stock = hidden_cards(game)
    cards = Counter(
        itertools.chain(*grids, stock, *view.discards, [view.held] * (view.held is not None))
    )
    assert tuple(cards[rank] for rank in range(14)) == rules.copies
    assert view.unseen.sum() == (view.grids < 0).sum() + view.stock_size


def test_a_deal_depends_only_on_the_seed_and_the_round():
    deals = []
    for stalling in (0, 0.95):
        game, rng = Game(Rules(rounds=2), 5), random.Random(1)
        while not game.history:
            game.step(dawdle(game, rng, stalling))
        deals.append(hidden_cards(game))
    assert deals[0] == deals[1] != hidden_cards(Game(Rules(), 5))


def test_the_shuffle_is_even():
    grids = np.array([hidden_cards(Game(seed=seed))[0] for seed in range(3000)]).reshape(3000, 20)
    counts = np.array([np.bincount(slot, minlength=14) for slot in grids.T])
    expected = 3000 * np.array(Rules().copies) / 108
    assert ((counts - expected) ** 2 / expected).sum() < 350  # chi-squared: mean 260, deviation 23
