import numpy as np
import pytest
import reference
from helpers import any_rules, position, seeds
from hypothesis import given, settings, strategies

from ripple_env import Rules
from ripple_env.encodings import ENCODINGS, onehot
from ripple_env.engine import feature_layout as f


def plain_features(view):
    """The documented meaning of each feature, worked out slowly from the view."""
    rules, n = view.rules, view.rules.players
    order = [(view.seat + place) % n for place in range(n)]
    grids = [[None if c < 0 else c for c in view.grids[seat].ravel().tolist()] for seat in order]
    piles = [[*view.discards[seat][::-1], None, None][:2] for seat in order]
    pool = view.unseen if view.stock_counts is None else view.stock_counts
    chances = pool / max(pool.sum(), 1)
    held, downs = view.held, [grid.count(None) for grid in grids]

    def match(a, b):
        return None not in (a, b) and reference.kind(a, rules) == reference.kind(b, rules)

    def points(card):
        return 0 if card is None else reference.POINTS[card]

    def odds(card):
        return min(4, 8 * sum(chances[rank] for rank in range(14) if match(rank, card)))

    def paired(grid, slot):
        return match(grid[slot], grid[slot - 5])

    def gain(grid, slot, card, scoring=rules):
        after = [card if each == slot else grid[each] for each in range(10)]
        return reference.score(grid, scoring, 5.04) - reference.score(after, scoring, 5.04)

    def pair_want(grid, slot):
        if grid[slot - 5] is None or paired(grid, slot):
            return 0
        uncapped = Rules(match_by=rules.match_by, block_party=rules.block_party)
        return (20 + gain(grid, slot, grid[slot - 5], uncapped)) / 40

    def want(grid, card):
        wants = [pair_want(grid, slot) * match(grid[slot - 5], card) for slot in range(10)]
        for column, beside in [
            (c, c + side) for c in range(5) for side in (-1, 1) if 0 <= c + side < 5
        ]:
            if rules.block_party == "same" and paired(grid, column) and not paired(grid, beside):
                wants.append(0.25 * match(grid[column], card))
        return max(wants)

    def spent(grid, slot):
        return paired(grid, slot) and rules.block_party == "any"

    def ripples(grid, card):
        return any(grid[slot] is None and match(grid[slot - 5], card) for slot in range(10))

    def card_group(card):
        on_offer = [held, *(each for pile in piles for each in pile)]
        twins = max(0, sum(match(card, other) for other in on_offer) - 1)
        wants = [value(grid, card) for grid in grids[:2] for value in (want, ripples)]
        later = max([want(grid, card) for grid in grids[2:]], default=0)
        return [points(card) / 10, odds(card), *wants, later, twins / 4]

    def slot_group(grid, slot):
        card = grid[slot]
        loose = None if spent(grid, slot) else card
        values = [
            card is None,
            paired(grid, slot),
            points(card) / 10,
            odds(loose),
            match(loose, held),
        ]
        values.append(any(match(loose, pile[0]) for pile in piles))
        for other in grids[:2]:
            rest = [
                s for s in range(10) if not spent(other, s) and (other is not grid or s != slot)
            ]
            values.append(want(other, card) * any(match(other[s], card) for s in rest))
        return values

    def placement(slot):
        grid = grids[0]
        columns = [column for column in (slot % 5 - 1, slot % 5 + 1) if 0 <= column < 5]
        beside = [grid[column + row] for column in columns for row in (0, 5)]
        mine = held is not None and view.current_player == view.seat
        return [
            gain(grid, slot, held) / 20 if mine else 0,
            pair_want(grid, slot),
            not paired(grid, slot) and any(match(grid[slot - 5], pile[1]) for pile in piles),
            sum(match(grid[slot], card) for card in beside) / 2,
            sum(match(held, card) for card in beside) / 2,
            sum(paired(grid, column) for column in columns) / 2,
        ]

    def seat_group(place):
        seat, grid, pile = order[place], grids[place], piles[place]
        total, rivals = view.totals[seat], view.totals[:seat] + view.totals[seat + 1 :]
        wants = np.array([want(grid, rank) for rank in range(14)])
        return [
            *(value for slot in range(10) for value in slot_group(grid, slot)),
            *(1, seat == view.current_player and view.phase != 4, seat == view.closer),
            *(downs[place] / 5, downs[place] == 1, sum(paired(grid, c) for c in range(5)) / 5),
            reference.score(grid, rules, 5.04) / 50,
            *(total / rules.target, (min(rivals) - total) / 100),
            *(
                2 * chances @ (wants > 0),
                2 * chances @ wants,
                want(grid, held),
                ripples(grid, held),
            ),
            max(want(grid, each[0]) for each in piles),
            *(pile[0] is not None, pile[1] is not None, *card_group(pile[0]), *card_group(pile[1])),
        ]

    known = view.stock_counts is not None
    values = [
        *(np.arange(5) == view.phase),
        *(held is not None, *card_group(held), view.closer is not None, min(downs[1:]) / 5),
        *((n - 2) / 4, chances @ reference.POINTS / 10, view.turns / (n * rules.turn_limit)),
        *(view.stock_size / 100, known, *(view.unseen / 8), *(pool * known / 8)),
        *(rules.match_by == "points", rules.block_party == "same", rules.five_pair_bonus == 60),
        *(rules.ripple_start == "any", 1 / (rules.rounds - view.round) if rules.rounds else 0),
        *((rules.target - 100) / 100, (rules.turn_limit - 60) / 60),
        *(value for slot in range(10) for value in placement(slot)),
        *(value for place in range(n) for value in seat_group(place)),
    ]
    return np.clip(np.pad(np.array(values, float), (0, f.SIZE - len(values))), -4, 4)


@settings(max_examples=80)
@given(any_rules, seeds, strategies.integers(0, 400), strategies.sampled_from([0, 0.5, 0.95]))
def test_features_mean_what_the_layout_says(rules, seed, moves, stalling):
    game = position(rules, seed, moves, stalling)
    for view in (game.view(), game.view(seed % rules.players)):
        np.testing.assert_allclose(
            view.observation()["observation"], plain_features(view), atol=1e-5
        )


@given(any_rules, seeds, strategies.integers(0, 400))
def test_cards_and_masks_show_the_table_from_the_observer(rules, seed, moves):
    view = position(rules, seed, moves).view(seed % rules.players)
    seen = view.observation("cards")
    grids = np.full((6, 10), -1)
    grids[: rules.players] = np.roll(view.grids.reshape(-1, 10), -view.seat, axis=0)
    blocks = seen["observation"][:96].reshape(6, 16)
    assert (blocks[:, :10] == grids).all()
    assert (seen["observation_mask"] == (grids >= 0).ravel()).all()
    assert np.flatnonzero(seen["action_mask"]).tolist() == view.legal_actions
    for place in range(rules.players):
        seat = (view.seat + place) % rules.players
        pile = view.discards[seat]
        expected = [
            *[*pile[::-1], -1, -1, -1][:3],
            len(pile),
            view.totals[seat],
            (grids[place] < 0).sum(),
        ]
        assert blocks[place, 10:].tolist() == expected


@pytest.mark.parametrize("encoding", ["cards", "features", "onehot"])
@pytest.mark.parametrize(
    "rules", [Rules(6, target=1, match_by="points"), Rules(rounds=800, turn_limit=1, target=30_000)]
)
def test_observations_stay_in_their_space_under_extreme_rules(encoding, rules):
    space = ENCODINGS[encoding].space()
    for moves in (0, 7, 100, 10_000):
        assert space.contains(position(rules, 0, moves, 0).view().observation(encoding))


@given(any_rules, seeds, strategies.integers(0, 400), strategies.sampled_from([0, 0.95]))
def test_onehot_is_the_table_as_its_layout_says(rules, seed, moves, stalling):
    view = position(rules, seed, moves, stalling).view(seed % rules.players)
    seen = view.observation("onehot")["observation"]
    cards, seats = [view.held], []
    for place in range(rules.players):
        seat = (view.seat + place) % rules.players
        grid, pile = view.grids[seat].ravel(), view.discards[seat]
        cards += [*grid, *[*pile[::-1], None, None, None][:3]]
        moving = seat == view.current_player and view.phase != 4
        seats += [
            1,
            moving,
            seat == view.closer,
            (grid < 0).sum() / 8,
            len(pile) / 32,
            view.totals[seat] / 128,
        ]
    planes = np.zeros((onehot.CARDS, 14))
    planes[: len(cards)] = [[card == rank for rank in range(14)] for card in cards]
    known = view.stock_counts is not None
    values = [
        *planes.ravel(),
        *(view.unseen / 8),
        *(view.stock_counts / 8 if known else np.zeros(14)),
        *(np.arange(5) == view.phase),
        view.observation("cards")["observation"][129],
        *(view.stock_size / 128, known, view.turns / 128),
        (rules.rounds - view.round) / 8 if rules.rounds else 0,
        *(rules.target / 128, rules.turn_limit / 128, rules.match_by == "points"),
        *(rules.block_party == "same", rules.five_pair_bonus == 60, rules.ripple_start == "any"),
        *seats,
    ]
    expected = np.pad(np.array(values, float), (0, onehot.SIZE - len(values))).clip(-4, 4)
    assert seen.dtype == np.float16 and seen.tolist() == expected.tolist()
