"""Rollouts, and the gambles and worst moves that they decide."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import position, refusal

from ripple_agents import load, move_values, rollout_values
from ripple_agents.analysis.analyst import get_analyst
from ripple_agents.analysis.commentary import summarise_round
from ripple_agents.analysis.precision import critic_error, judge_move
from ripple_agents.analysis.review import review
from ripple_agents.arena.audit import Audit, confirm_worst_moves
from ripple_agents.arena.findings import WorstMove
from ripple_agents.cli import replay, watch
from ripple_env import DRAW_STOCK, Game, Replay, Rules
from ripple_env.game.game import ONLY_ROW

NAMES = ["Ann", "Bo"]


def last_turn(seed, players=2):
    game, greedy = Game(Rules(players, rounds=1), seed), load("greedy")
    while (view := game.view()).closer != (view.seat + 1) % players:
        game.step(greedy.act(view))
    return game


def test_intervals_hold_the_exact_values_of_last_turns():
    held = []
    for seed in range(12):
        game = last_turn(seed, 2 + seed % 3)
        game.step(DRAW_STOCK)
        exact, found = move_values(game.view()), rollout_values(game.view(), 300, seed)
        assert list(found) == game.legal_actions()
        held += [low - 1e-4 <= exact[move] <= high + 1e-4 for move, (_, low, high) in found.items()]
    assert np.mean(held) > 0.85


def test_rollouts_come_from_the_view_and_the_seed_and_play_only_this_round():
    view = position(Rules(), 4, 40, stalling=0.3).view()
    found = rollout_values(view, 20)
    assert (
        found == rollout_values(Game.from_view(view, 7).view(), 20) != rollout_values(view, 20, 1)
    )
    assert all(low < mean < high for mean, low, high in found.values())
    gaps = [found[move][0] - value for move, value in move_values(view).items()]
    assert abs(np.mean(gaps)) < 8


def test_bad_input_is_refused():
    game = Game(seed=0)
    for arguments, cause in [
        ((game.view(1),), "seat 1 is not to move"),
        ((game.view(), 100_001), "100,?000"),
        ((game.view(), 1), "rollouts"),
        ((game.view(), 10, -1), "seed"),
        ((game,), "must be a View"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            rollout_values(*arguments)


@pytest.fixture
def gamble():
    """A last turn on which the best move for points is not the likeliest to win."""
    for seed in range(200):
        game = last_turn(seed)
        for action in game.legal_actions():
            (note,) = review(get_analyst(), game, [action])
            if note.kind == "played for the win" and note.loss > 2:
                return game, note
    pytest.fail("no last turn has a gamble")


def test_a_move_that_raises_the_chance_of_winning_is_no_mistake(gamble, monkeypatch):
    game, note = gamble
    assert not judge_move(get_analyst(), note).is_mistake
    summary = summarise_round(get_analyst(), [note], note.view.seat, NAMES)
    assert "No mistake cost" in summary and "is not a mistake: it gives up" in summary

    audit = Audit(get_analyst(), game._as_array(), np.array([[0, 1]]))
    audit.before_moves(ONLY_ROW, np.array([note.action]))
    assert audit.worst_mistakes(note.view.seat, ONLY_ROW) == []
    assert audit.mistakes[0, note.view.seat, -1] == pytest.approx(note.loss) == audit.lost.sum()

    saved = Replay.of(game)
    actions = [*saved.actions, note.action]
    move = WorstMove("Bo", note.loss, "draw", len(actions), note.choice, saved.seed, NAMES, actions)
    monkeypatch.setattr(
        "ripple_agents.arena.audit._CONFIRMATION_BATCHES", [512]
    )  # it seldom comes off
    assert confirm_worst_moves(get_analyst(), [move], game.rules) == []


def test_rollouts_confirm_a_blunder_and_clear_a_good_move():
    game = last_turn(1)
    game.step(DRAW_STOCK)
    values, saved = move_values(game.view()), Replay.of(game)
    worst, *_, best = sorted(values, key=values.get)
    loss, number = values[best] - values[worst], len(saved.actions) + 1
    blunder = WorstMove("a", loss, "place", number, best, 1, NAMES, [*saved.actions, worst])
    slander = replace(blunder, better=worst, actions=[*saved.actions, best])
    (kept,) = confirm_worst_moves(get_analyst(), [slander, blunder], game.rules)
    assert kept.actions == blunder.actions and kept.mistake
    assert kept.loss_in_rollouts[0] == pytest.approx(loss, abs=2)


def test_a_move_that_rollouts_prefer_is_no_mistake_anywhere(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    game = Game(Rules(5), 8)
    policies = [load(name) for name in ["greedy", "heuristic", *["champion"] * 3]]
    for _ in range(72):
        game.step(policies[game.current_player].act(game.view()))
    Replay.of(game).save("game.json")
    for flags in (["--html", "game.html"], ["--analyse"]):
        assert replay.main(["game.json", "--first=72", *flags]) == 0
    for shown in (Path("game.html").read_text(), capsys.readouterr().out):
        assert "Move 72 is too close to call" in shown and "Better" not in shown
        assert "At 5 seats, a loss by champion-v2 is typically off by" in shown


def test_a_loss_is_a_mistake_only_beyond_the_critics_error_or_by_rollouts():
    analyst, game = get_analyst(), Game(Rules(), 0, deck=[9, 1, 2, *[3] * 7, *[4] * 8, 5, 5, 9])
    for action in (0, 1, 2, 0, 1, 2, DRAW_STOCK):
        game.step(action)
    notes = [next(review(analyst, game, [action])) for action in game.legal_actions()]
    worst = max(notes, key=lambda note: note.loss)
    error, values = critic_error(analyst.version, game.rules), worst.values
    assert worst.loss > 3 * error and judge_move(analyst, worst) == (True, None)

    def with_loss(played, better, loss):
        claimed = {played: values[better] - loss, better: values[better]}
        return judge_move(analyst, worst._replace(action=played, choice=better, values=claimed))

    understated = with_loss(worst.action, worst.choice, error)
    assert understated.is_mistake and understated.rollouts.loss[1] > 0
    reversed_ = with_loss(worst.choice, worst.action, 2 * error)
    assert not reversed_.is_mistake and reversed_.rollouts.loss[0] < 0
    assert with_loss(worst.action, worst.choice, 1) == (False, None)


def test_the_error_is_that_of_the_analyst_and_table_and_unknown_under_other_rules():
    assert critic_error("champion-v0", Rules(6)) > critic_error("champion-v2", Rules(6))
    assert critic_error("champion-v2", Rules(6)) > critic_error("champion-v2", Rules(2, rounds=1))
    for rules in (Rules(block_party="same"), Rules(target=900)):
        assert critic_error("champion-v2", rules) is None


def test_a_game_is_watched_and_one_of_its_moves_rolled_out(tmp_path, monkeypatch, capsys):
    opened = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("webbrowser.open", opened.append)
    flags = ["--players=3", "--rounds=1", "--turn-limit=3", "--seed=1", "--save=game.json"]
    assert watch.main(["greedy", "heuristic", *flags]) == 0
    (page,), saved = tmp_path.glob("*.html"), Replay.load("game.json")
    assert opened == [page.as_uri()] and "heuristic 2" in page.read_text()
    assert "No browser could be opened" in capsys.readouterr().out  # `append` returns None
    assert saved.players == ("greedy", "heuristic", "heuristic") and saved.game().is_over
    assert "already exists" in refusal(watch.main, capsys, "greedy", *flags)

    assert replay.main(["game.json", "--roll-out=11", "--rollouts=8"]) == 0
    table = capsys.readouterr().out.partition("gain over the move played")[2].splitlines()[1:]
    view = replace(saved, actions=saved.actions[:10]).game().view()
    best = max(mean for mean, _, _ in rollout_values(view, 8).values())
    assert f"{best:+.1f} [" in table[0] and sum(" played " in row for row in table) == 1
    assert "--roll-out" in refusal(replay.main, capsys, "game.json", "--roll-out=999")
