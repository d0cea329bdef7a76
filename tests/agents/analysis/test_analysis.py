"""Move values, points lost, and the coach."""

import functools
import io
import itertools
import random
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import reference
from helpers import OPTIONS, dawdle, position, refusal

from benchmarks.mistakes import FAULTS, Faulty
from ripple_agents import Results, evaluate, load, move_values
from ripple_agents.analysis.analyst import get_analyst
from ripple_agents.analysis.mistakes import MISTAKE_KINDS, classify_mistakes
from ripple_agents.analysis.review import review
from ripple_agents.cli import play, replay
from ripple_agents.reports import viewer
from ripple_env import DISCARD, DRAW_STOCK, TAKE_PILE, Game, Phase, Replay, Rules
from ripple_env.game.game import ONLY_ROW


def brute_force(view):
    """The last turn's values, by the rules in `reference`, over every deal of the cards."""
    rules, me = view.rules, view.seat
    grids = [tuple(None if c < 0 else c for c in grid.ravel().tolist()) for grid in view.grids]
    stock = view.unseen if view.stock_counts is None else view.stock_counts
    first_pool = tuple((view.unseen - (0 if view.stock_counts is None else stock)).tolist())

    @functools.cache
    def draws(pool):
        return [
            (rank, count / sum(pool), (*pool[:rank], count - 1, *pool[rank + 1 :]))
            for rank, count in enumerate(pool)
            if count
        ]

    @functools.cache
    def score(grid):
        return reference.score(grid, rules)

    def mean_score(grid, pool):
        return mean_hidden_score(grid, pool) if None in grid else score(grid)

    @functools.cache
    def mean_hidden_score(grid, pool):
        slot = grid.index(None)
        return sum(
            odds * mean_score(put(grid, slot, rank), rest) for rank, odds, rest in draws(pool)
        )

    def put(grid, slot, card):
        return (*grid[:slot], card, *grid[slot + 1 :])

    def ripples(grid, slot, card):
        partner = grid[slot - 5]
        return (
            grid[slot] is None
            and partner is not None
            and reference.kind(partner, rules) == reference.kind(card, rules)
        )

    @functools.cache
    def stop(grid, pool):
        others = [mean_score(each, pool) for seat, each in enumerate(grids) if seat != me]
        return sum(others) / len(others) - mean_score(grid, pool)

    @functools.cache
    def place(grid, slot, card, pool):
        after = put(grid, slot, card)
        if grid[slot] is not None or not (ripples(grid, slot, card) or rules.ripple_start == "any"):
            return stop(after, pool)
        return sum(
            odds
            * max(
                stop(after, rest),
                *(place(after, s, rank, rest) for s in range(10) if ripples(after, s, rank)),
                -999,
            )
            for rank, odds, rest in draws(pool)
        )

    def hold(card, pool):
        return max(
            stop(grids[me], pool), *(place(grids[me], slot, card, pool) for slot in range(10))
        )

    def value(action):
        if action >= TAKE_PILE:
            return hold(view.discards[(me + action - TAKE_PILE) % rules.players][-1], first_pool)
        if action == DRAW_STOCK:
            apart = view.stock_counts is not None
            return sum(
                odds * hold(rank, first_pool if apart else rest)
                for rank, odds, rest in draws(tuple(stock.tolist()))
            )
        return (
            stop(grids[me], first_pool)
            if action == DISCARD
            else place(grids[me], action, view.held, first_pool)
        )

    return {action: value(action) for action in view.legal_actions}


def last_turn(rules, seed, stall):
    """The views of a round's last turn, after `stall` turns that burn the stock."""
    game, rng, greedy, views = Game(rules, seed), random.Random(seed), load("greedy"), []
    while not game.is_over:
        view = game.view()
        if view.closer == (view.seat + 1) % rules.players:
            views.append(view)
        game.step(dawdle(game, rng, 1) if view.turns < stall else greedy.act(view))
    return views


@pytest.mark.parametrize(
    ("options", "players", "stall"),
    list(zip(OPTIONS * 2, [2, 3] * 3 + [3, 2] * 3, [0, 0, 90] * 4, strict=True)),
)
def test_the_last_turns_values_equal_a_brute_force(options, players, stall):
    rules, checked = Rules(players, rounds=1, **options), 0
    for seed in itertools.count():
        views = last_turn(rules, seed, stall)
        down = (views[0].grids < 0).sum(axis=(1, 2)) if views else [9]
        if max(down) <= 2 and down[views[0].seat] == 2:
            assert (views[0].stock_counts is not None) == bool(stall)
            for view in views:
                assert move_values(view) == pytest.approx(brute_force(view), abs=1e-9)
            if (checked := checked + 1) == 2:
                break


@pytest.mark.parametrize("options", OPTIONS)
def test_long_chains_and_hidden_columns_equal_a_brute_force_on_a_small_pool(options):
    """Seven cards are face down, and after a reshuffle only they are left in their pool."""
    hand = [3, 3, 12, 5, 13, 3, 3, 13, 5, 12]
    game = Game(Rules(rounds=1, **options), seed=1, deck=[*range(1, 11), *hand])
    for action in [0, 1, 2, 0, 1, 2]:
        game.step(action)
    while (view := game.view()).closer is None:
        hurry = view.seat == 0 and view.stock_counts is not None
        game.step(
            DRAW_STOCK
            if view.phase == Phase.DRAW
            else int(view.grids[0].argmin())
            if hurry and view.phase == Phase.PLACE
            else DISCARD
        )
    assert (view.grids[1] < 0).sum() == 7
    assert move_values(view) == pytest.approx(brute_force(view), abs=1e-9)


def test_the_turn_limits_last_turn_is_exact_unless_going_out_could_prolong_it():
    def at_limit(flips):
        game = Game(Rules(rounds=1, turn_limit=3), seed=0)
        for action in [0, 1, 2, 0, 1, 2, 11, 10, 11, flips[0], 11, 10, 11, flips[1], 11, 10]:
            game.step(action)
        return get_analyst().evaluate_positions(game._as_array(), ONLY_ROW).exact[0]

    assert at_limit([3, 10]) and not at_limit([3, 4])


def test_values_come_from_the_view_alone_and_look_one_card_ahead():
    game, champion = position(Rules(players=3), 4, 30, stalling=0.3), load("champion")
    while game.view().phase != Phase.DRAW:
        game.step(game.legal_actions()[0])
    view, expected = game.view(), 0
    for rank in np.flatnonzero(game.chances(DRAW_STOCK)):
        child = game.clone()
        child.step(DRAW_STOCK, card=rank)
        seen = {key: array[None] for key, array in child.view().observation().items()}
        expected += game.chances(DRAW_STOCK)[rank] * champion.assess(seen).margin[0]
    values = move_values(view)
    assert list(values) == view.legal_actions and values[DRAW_STOCK] == pytest.approx(
        expected, abs=1e-3
    )
    assert values == move_values(Game.from_view(view, seed=9).view())
    with pytest.raises(ValueError, match="is not to move"):
        move_values(game.view((view.seat + 1) % 3))


class Erring:
    """The champion, but for its last choice in many decisions of one kind."""

    encoding = "features"

    def __init__(self, phase):
        self.phase, self.champion = phase, load("champion")

    def act_batch(self, observations):
        liking = self.champion.assess(observations).probabilities + observations["action_mask"]
        features = observations["observation"]
        errs = (features[:, self.phase] == 1) & (
            (features[:, 21:35].sum(axis=1) * 8 % 3 == 0) | (self.phase in (0, 3))
        )
        worst = np.where(observations["action_mask"], liking, 9).argmin(axis=1)
        return np.where(errs, worst, liking.argmax(axis=1))


@pytest.mark.parametrize("kind", ["flip", "draw", "place", "ripple"])
def test_a_planted_fault_is_found(kind, few_rollouts):
    results = evaluate(
        Erring(Phase[kind.upper()]), against="champion", games=30, rounds=1, analyse=True
    )
    pairing = results.pairings[0]
    lost = pairing.points_lost
    assert (
        lost[kind][0] > 0.9 * lost["total"][0] > 0
        and pairing.opponent_points_lost["total"][0] < 0.4
    )
    assert results.worst_moves[0].kind == kind and results.analysis == "champion-v2"
    assert "Erring loses most where it" in str(results)


def test_a_loss_beyond_any_margin_lies_within_its_interval(few_rollouts):
    stallers = [SimpleNamespace(act=lambda view: view.legal_actions[0], name=name) for name in "ab"]
    pairing = evaluate(*stallers, games=6, rounds=1, analyse=True).pairings[0]
    mean, low, high = pairing.points_lost["total"]
    assert low < mean < high and mean > 180


@pytest.mark.parametrize(
    "keywords", [{"rounds": 1, "games": 100}, {"players": 3, "rounds": 2, "games": 45}]
)
def test_the_analysed_margin_agrees_with_the_others_with_less_noise(keywords, few_rollouts):
    pairing = evaluate("heuristic", "champion", analyse=True, **keywords).pairings[0]
    low, high = pairing.margin_corrected_ci
    assert low < pairing.margin_analysed < high
    assert np.ptp(pairing.margin_analysed_ci) < np.ptp(pairing.margin_ci) / (
        2.5 if keywords["rounds"] == 1 else 1.2
    )
    _, fewest, most = pairing.points_lost["total"]
    assert fewest < -pairing.margin_analysed_ci[0] and most > -pairing.margin_analysed_ci[1]


@pytest.mark.parametrize("kind", FAULTS)
def test_a_planted_mistake_is_named_and_the_kinds_add_up(kind, few_rollouts):
    results = evaluate(Faulty(kind), against="champion", games=30, rounds=1, analyse=True)
    mistakes, total = results.pairings[0].mistakes, results.pairings[0].points_lost["total"][0]
    assert sum(mean for mean, _, _ in mistakes.values()) == pytest.approx(total)
    assert next(iter(mistakes)) == kind and mistakes[kind][0] > 0.7 * total > 0
    assert f"Faulty loses most where it {kind}: " in str(results)


@pytest.mark.parametrize(
    ("drawn", "played", "better", "kind"),
    [
        (8, DISCARD, 6, "missed a pair"),
        (8, 9, 6, "missed a Block Party"),
        (2, 0, DISCARD, "broke a pair"),
        (12, DISCARD, 2, "fed the next player"),
        (2, DISCARD, 2, "discarded a useful card"),
        (2, 2, DISCARD, "kept a poor card"),
        (2, 2, 1, "chose a worse slot"),
        (2, 1, 3, "left a card face down too long"),
        (2, 3, 1, "turned up a card too soon"),
    ],
)
def test_a_loss_is_sorted_by_what_the_better_move_would_have_done(drawn, played, better, kind):
    """Seat 0 shows 5 8 9 . 8 over 5 . . . ., and seat 1 wants a queen."""
    hands = [5, 8, 9, 1, 8, 5, 1, 1, 1, 1, 12, 3, 4, 6, 6, 6, 6, 6, 6, 6]
    game = Game(seed=0, deck=[*hands, 8, 10, 5, 10, drawn])
    for action in [0, 1, 2, 0, 1, 2, 11, 4, 11, DISCARD, 11, 5, 11, DISCARD, 11]:
        game.step(action)
    found = classify_mistakes(game._as_array(), ONLY_ROW, np.array([played]), np.array([better]))
    assert MISTAKE_KINDS[found[0]] == kind


def test_any_champion_analyses_and_other_rules_are_called_rough(
    caplog, capsys, tmp_path, few_rollouts
):
    view = position(Rules(), 0, 30, stalling=0.3).view()
    assert move_values(view) == move_values(view, "champion-v2") != move_values(view, "champion-v0")
    with pytest.raises(ValueError, match="unknown analyst 'greedy'"):
        evaluate("greedy", "random", analyst="greedy")
    assert "rough" not in caplog.text + str(
        evaluate("greedy", "random", games=2, rounds=1, ripple_start="any", analyse=True)
    )

    game = position(Rules(match_by="points", turn_limit=7), 0, 30)
    Replay.of(game).save(tmp_path / "game.json")
    move_values(game.view())
    replay.main([str(tmp_path / "game.json"), "--analyse"])
    results = evaluate("greedy", "random", games=2, rules=game.rules, analyst="champion-v1")
    assert "champion-v1 was not trained for match_by=points, turn_limit=7, so its" in str(results)
    for text in (caplog.text, capsys.readouterr().out):
        assert "champion-v2 was not trained for turn_limit=7, so its" in text


def test_a_tournaments_analysis_is_that_of_its_replays(tmp_path):
    results = evaluate(
        "greedy",
        "random",
        games=3,
        players=3,
        rounds=2,
        analyse=True,
        replays=tmp_path,
        json=tmp_path / "r",
    )
    lost = margin = luck = 0
    for path in tmp_path.glob("match*"):
        saved = Replay.load(path)
        seat, notes = (
            saved.players.index("greedy"),
            list(review(get_analyst(), Game(saved.rules, saved.seed), saved.actions)),
        )
        totals = saved.game().totals
        lost += sum(note.loss for note in notes if note.view.seat == seat)
        luck += sum(note.luck[seat] for note in notes)
        margin += (sum(totals) - totals[seat]) / 2 - totals[seat]
    pairing = results.pairings[0]
    assert pairing.points_lost["total"][0] == pytest.approx(lost / 6, abs=1e-2)
    assert pairing.margin_analysed == pytest.approx((margin - luck) / 6, abs=1e-2)
    assert Results.load(tmp_path / "r") == results

    worst = next(move for move in results.worst_moves if move.policy == "random")
    assert all(move.loss_in_rollouts[1] > 0 for move in results.worst_moves)
    kind = worst.mistake.replace(" ", "-").replace("'", "")
    saved = Replay.load(
        tmp_path / f"worst-random-1-{kind}-lost-{worst.loss:.1f}-at-move-{worst.move}.json"
    )
    values = move_values(
        Replay(saved.rules, saved.seed, saved.actions[: worst.move - 1]).game().view()
    )
    assert values[worst.better] - values[saved.actions[worst.move - 1]] == pytest.approx(
        worst.loss, abs=1e-2
    )


def test_the_coach_hints_and_sums_up_each_round_as_the_replay_does(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("0\n1\n2\ns\nhint\n" + "0\ns\n" * 3))
    path = str(tmp_path / "game.json")
    assert (
        play.main(
            ["greedy", *["--seed", "0", "--rounds", "1", "--turn-limit", "3", "--save"], path]
        )
        == 0
    )
    played = capsys.readouterr().out
    assert "expected margin" in played and "  d  discard" in played
    assert replay.main([path, "--analyse"]) == 0
    analysed = capsys.readouterr().out
    summary = analysed[analysed.index("Human: the margin") : analysed.index("greedy: the margin")]
    assert summary in played and "Better: " in summary
    start, end, *parts = map(float, re.findall(r"[+-]\d+\.\d", summary.splitlines()[0]))
    totals = Replay.load(path).game().totals
    assert start + sum(parts) == pytest.approx(end, abs=0.3) and end == totals[1] - totals[0]
    assert "unexplained" in summary and sorted(parts, key=abs, reverse=True) == parts


def test_a_replay_too_long_for_a_page_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(viewer, "MAX_MOVES", 10)
    Replay.of(position(Rules(), 0, 11)).save(tmp_path / "game.json")
    assert "at most 10 moves" in refusal(
        replay.main, capsys, tmp_path / "game.json", "--html", tmp_path / "page"
    )
    assert not (tmp_path / "page").exists()
