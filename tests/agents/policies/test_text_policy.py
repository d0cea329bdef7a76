"""Text policies in tournaments and on the suite of positions, and positions as training data."""

import csv
import json
import re
import sys
import types

import numpy as np
import pytest
from helpers import refusal
from readers import as_greedy

from ripple_agents import (
    PolicyFailure,
    Results,
    TextPolicy,
    evaluate,
    load,
    move_values,
    positions,
    rollout_values,
    text_reward,
)
from ripple_agents.analysis.frozen import frozen_positions
from ripple_agents.cli import evaluate as command
from ripple_agents.storage.archive import read_archive
from ripple_agents.training.freeze_positions import freeze
from ripple_env import BatchGame, Game, text

SUITE = "positions-v0"


@pytest.fixture
def server(monkeypatch):
    """What lies behind `ask_server`. Like a real one, it is no part of the policy."""
    state = types.ModuleType("a_server")
    state.calls, state.fails_after, state.model = [], 10**9, "greedy"
    monkeypatch.setitem(sys.modules, "a_server", state)
    return state


def ask_server(chats):
    state = sys.modules["a_server"]
    if sum(state.calls) >= state.fails_after:
        raise ConnectionError("the server has gone")
    state.calls.append(len(chats))
    return as_greedy(chats, state.model)


@pytest.mark.usefixtures("few_rollouts")
def test_a_reader_plays_as_its_policy_does_and_is_asked_about_all_games_at_once(server, tmp_path):
    options = {"games": 12, "players": 3, "rounds": 1, "turn_limit": 6, "analyse": True}
    results = evaluate(TextPolicy(ask_server), "heuristic", html=tmp_path / "page", **options)
    ours, theirs = results.pairings[0], evaluate("greedy", "heuristic", **options).pairings[0]
    assert (ours.margin, ours.points_lost) == (theirs.margin, theirs.points_lost)
    assert (ours.invalid_replies, ours.calls, ours.opponent_calls) == (0, sum(server.calls), None)
    assert server.calls[:9] == [12] * 9 and results.versions["prompt"] == text.VERSION
    assert f"took {ours.calls} calls" in str(results)
    assert f"took {ours.calls} calls" in (tmp_path / "page").read_text()


def test_a_bad_reply_gets_one_more_try_with_the_reason_and_then_the_fallback(caplog):
    chats = []

    def second_time_right(asked):
        chats.extend(asked)
        return ["turn up slot 1 or turn up slot 2" if len(asked[0]) == 2 else "slot 6"]

    assert TextPolicy(second_time_right).act(Game(seed=0).view()) == 6
    assert [message["role"] for message in chats[1]] == ["system", "user", "assistant", "user"]
    assert 'no "Move:" line' in chats[1][-1]["content"] and not caplog.text

    mute = TextPolicy(lambda asked: ["\x1b[2J<script>"] * len(asked), name="mute")
    assert mute.act(view := Game(seed=0).view()) in view.legal_actions and "random" in caplog.text
    results = evaluate("greedy", mute, games=3, players=3, rounds=1)
    assert results.pairings[0].opponent_invalid_replies == 1 and "\x1b" not in str(results)


@pytest.mark.parametrize(
    ("ask", "cause"),
    [
        (lambda chats: 1 / 0, "ZeroDivisionError"),
        (lambda chats: ["slot 1"], "but returned 1 replies"),
        (lambda chats: "1" * len(chats), "not a str"),
        (lambda chats: [None] * len(chats), "must be a string"),
    ],
)
@pytest.mark.parametrize("how", [{"against": "greedy", "games": 4}, {"suite": SUITE}])
def test_a_fault_of_ask_is_a_failure_and_no_move(ask, cause, how):
    with pytest.raises(PolicyFailure, match=cause) as failure:
        evaluate(TextPolicy(ask), **how)
    assert not failure.value.results.pairings and failure.value.results.position_loss is None


@pytest.mark.parametrize(
    "how", [{"against": "greedy", "games": 10, "rounds": 1}, {"suite": SUITE, "positions": 300}]
)
def test_a_crash_wastes_no_call_and_resuming_makes_none_to_identify_the_model(
    how, server, tmp_path
):
    def figures(**more):
        server.calls = []
        results = evaluate(TextPolicy(ask_server), **how, **more)
        return results.pairings, results.position_scores

    whole, needed = figures(), sum(server.calls)
    server.fails_after = 150
    with pytest.raises(PolicyFailure, match="the server has gone"):
        figures(out=tmp_path)
    paid, server.fails_after = sum(server.calls), 10**9
    with pytest.raises(ValueError, match="resume=True"):
        figures(out=tmp_path)
    assert not server.calls
    assert figures(out=tmp_path, resume=True) == whole and paid + sum(server.calls) == needed
    assert figures(out=tmp_path, resume=True) == whole and not server.calls


def test_the_suite_tells_the_ladder_apart_and_writes_every_output(tmp_path, capsys):
    ladder = ["random", "greedy", "heuristic", "champion"]
    files = [f"--{kind}={tmp_path / kind}" for kind in ("json", "csv", "html")]
    assert command.main([*ladder, "--suite", SUITE, *files]) == 0
    results = Results.load(tmp_path / "json")
    assert str(results) in capsys.readouterr().out
    _, lows, highs = np.transpose([score.loss for score in results.position_scores])
    assert (lows[:-1] > highs[1:]).all()
    first = results.position_scores[0]
    assert json.loads((tmp_path / "json").read_text())["position_loss"] == first.loss
    assert sum(part[0] for part in first.mistakes.values()) == pytest.approx(first.loss[0])
    rows = list(csv.DictReader((tmp_path / "csv").open(encoding="utf-8-sig")))
    mean = np.mean([float(row["loss"]) for row in rows if row["policy"] == "random"])
    assert mean * frozen_positions().decisions_per_round == pytest.approx(first.loss[0], abs=0.01)
    assert "missed a pair" in (tmp_path / "html").read_text()


def test_the_suite_ends_in_paired_differences(tmp_path):
    results = evaluate("champion-v0", "champion-v2", suite=SUITE, html=tmp_path / "page")
    older, newer = results.position_scores
    assert older.loss[1] < newer.loss[2]  # their own intervals overlap
    assert newer.lead_over["champion-v0"][0] == pytest.approx(older.loss[0] - newer.loss[0])
    sentence = "champion-v2 is better than champion-v0: the paired difference is +2.2 [+0.8, +3.6]"
    assert sentence in str(results).splitlines()[-1] and sentence in (tmp_path / "page").read_text()


@pytest.mark.parametrize(("baseline", "index"), [("first move", 0), ("last move", -1)])
def test_a_policy_that_ignores_the_cards_scores_as_its_baseline(baseline, index):
    def ask(chats):
        return [re.findall("\n- (.*)", chat[1]["content"])[index] for chat in chats]

    results = evaluate(TextPolicy(ask, "blind"), suite=SUITE, positions=100)
    assert results.position_loss == results.position_baselines[baseline]
    assert "blind is worse than champion-v2" in str(results)
    assert "blind is better" not in str(results) and "no opponents' moves" in str(results)


def test_a_suite_whose_only_policy_fails_gives_the_true_count(tmp_path):
    with pytest.raises(PolicyFailure) as failure:
        evaluate(TextPolicy(lambda _: 1 / 0), suite=SUITE, positions=40, html=tmp_path / "page")
    for shown in (str(failure.value.results), (tmp_path / "page").read_text()):
        assert "only the first 40 of its 982" in shown and "TextPolicy failed" in shown


def test_any_kind_of_policy_gets_the_same_loss_on_a_stated_part_of_the_suite():
    class ByView:
        def act(self, view):
            return load("greedy").act(view)

    results = evaluate("greedy", ByView(), TextPolicy(as_greedy), suite=SUITE, positions=70)
    assert len({tuple(score.loss) for score in results.position_scores}) == 1
    assert [score.calls for score in results.position_scores] == [None, None, 70]
    assert "only the first 70 of its 982" in str(results)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (f"--suite {SUITE} --players 3", "fixes"),
        (f"--suite {SUITE} --analyse", "plays no games"),
        (f"--suite {SUITE} --positions 1001", "982"),
        ("--positions 10", "only for the suite"),
    ],
)
def test_the_suite_refuses_what_would_change_it(flags, cause, capsys):
    assert cause in refusal(command.main, capsys, "greedy", *flags.split())


def test_the_frozen_losses_agree_with_plain_rollouts():
    suite = frozen_positions()
    rows = np.argsort(-suite.losses[:200].max(axis=1))[[0, 30, 60]]
    for row in rows.tolist():
        values = rollout_values(suite.games(range(row, row + 1)).view(0), 100, 1, "champion-v2")
        worst, best = suite.losses[row].argmax(), suite.best[row]
        width = values[worst][2] - values[worst][1]
        assert abs(values[best][0] - values[worst][0] - suite.losses[row, worst]) < width + 0.01


def test_the_suite_can_be_made_again(tmp_path):
    freeze(tmp_path / "new.npz", games=40, rollouts=2, workers=1)
    arrays = read_archive(tmp_path / "new.npz", "positions").arrays
    assert not arrays["losses"][range(len(arrays["best"])), arrays["best"]].any()
    assert arrays["losses"].any() and arrays.keys() < set(frozen_positions()._fields)


@pytest.mark.parametrize("options", [{}, {"players": 5, "ripple_start": "any"}])
def test_rows_are_json_and_their_reward_is_the_moves_loss(options):
    rows = json.loads(json.dumps(positions(40, seed=3, **options)))
    assert len(rows) == 40 and rows == positions(40, 3, **options) != positions(40, 4, **options)
    for row in rows[:12]:
        view = BatchGame.from_observations([row["cards"]]).game(0).view()
        assert row["values"] == pytest.approx(list(move_values(view).values()), abs=0.01)
        replies = [*row["moves"], "I fold"]
        columns = {name: [value] * len(replies) for name, value in row.items()}
        *legal, invalid = text_reward(completions=replies, trainer_state=None, **columns)
        assert legal == pytest.approx(np.subtract(row["values"], max(row["values"])))
        assert max(legal) == 0 and invalid < min(legal)
        chats = [[{"role": "assistant", "content": reply}] for reply in replies]
        assert text_reward(completions=chats, **columns) == [*legal, invalid]


def test_the_reward_is_for_the_last_text_of_the_assistant():
    (row,) = positions(1, seed=3)
    best = f"Move: {row['moves'][np.argmax(row['values'])]}"
    said, tool = {"role": "assistant", "content": best}, {"role": "tool", "content": best}
    parts = [{"type": "thinking", "thinking": "Move: 3"}, {"type": "text", "text": best}]
    valid = [[said | {"content": parts}], [said, tool | {"content": "done"}]]
    invalid = [None, [], [tool], [{"role": "assistant"}], [said | {"content": None}]]
    invalid += [f"My first option is to {best[6:]}. The"]
    lowest = min(row["values"]) - max(row["values"]) - 10
    for completions, reward in ((valid, 0), (invalid, lowest)):
        columns = {name: [value] * len(completions) for name, value in row.items()}
        assert text_reward(completions, **columns) == pytest.approx([reward] * len(completions))


def test_no_row_is_a_position_of_the_suite():
    games = frozen_positions().games(range(982))
    theirs = {text.describe(games.view(row)) for row in range(982)}
    ours = {row["prompt"][1]["content"].rpartition("\n")[0] for row in positions(400)}
    assert text.describe(Game(games.view(0).rules, 0).view()) in theirs and not ours & theirs
