"""The suite `opponents-v0`: its members, its report, and the script that chose them."""

import hashlib
import json

import numpy as np
import pytest
from helpers import positions_in_play

from ripple_agents import HabitPlayer, Results, evaluate, load
from ripple_agents.arena import suites
from ripple_agents.arena.suites import references_file
from ripple_agents.cli import evaluate as command
from ripple_agents.policies.champions import WEIGHTS_FOLDER
from ripple_agents.policies.suite_opponents import MidMatchChange, ScoreDependent, stored_opponents
from ripple_agents.training import freeze_opponents
from ripple_env import BatchGame, Phase, Rules
from ripple_env.engine import feature_layout as f

SUITE = "opponents-v0"
FEW = [
    "generated habits 1",
    "generated habits 2",
    "rule-based 1",
    "rule-based 2",
    suites.PLAIN,
]


@pytest.fixture
def few_opponents(monkeypatch):
    few = [opponent for opponent in suites.varied_opponents() if opponent.name in FEW]
    monkeypatch.setitem(suites.OPPONENTS, SUITE, lambda: few)
    monkeypatch.setitem(suites.SUITES, SUITE, suites.SUITES[SUITE]._replace(games=4))


def test_the_members_are_frozen_and_small():
    files = sorted(WEIGHTS_FOLDER.glob(f"{SUITE}*"))
    content = b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in files)
    assert hashlib.sha256(content).hexdigest()[:16] == "dd6d8bc2e27a63f1"
    assert len(content) + references_file(SUITE).stat().st_size < 10**6


def test_a_third_are_familiar_and_no_specialists_gain_decides_a_group():
    panel = suites.panel_of(suites.varied_opponents())
    assert {group: len(names) for group, names in panel.groups.items()} == {
        "familiar": 20,
        "novel": 40,
    }
    assert len(panel.families) == 1 + 5
    _, specialist = json.loads(references_file(SUITE).read_text())
    for names in panel.groups.values():
        gains = np.array([specialist["by_opponent"][name][0] for name in names])
        assert gains.mean() >= 3 and gains.max() <= 0.1 * gains.sum()


def test_each_member_plays_legally_and_in_a_way_of_its_own():
    features, opponents = (
        positions_in_play(games=4, moves=500, rounds=10),
        suites.varied_opponents(),
    )
    batches = {"features": features, "cards": positions_in_play(4, 500, "cards", rounds=10)}
    styles = set()
    for opponent in opponents:
        actions = opponent.policy.act_batch(batches[opponent.policy.encoding])
        assert features["action_mask"][np.arange(len(actions)), actions].all()
        styles.add(actions.tobytes())
    assert len(styles) == len(opponents)
    assert (actions == load("champion-v2").act_batch(features)).all()  # the last is the plain one


def test_two_moods_follow_the_round_or_the_score():
    first, second = {"proud": 100}, {"magpie": 100}
    games, rounds = BatchGame(1, Rules(rounds=10), seed=0, encoding="features"), set()
    for _ in range(330):
        seen, view = games.observe(), games.game(0).view()
        moods = [HabitPlayer(habits).act_batch(seen) for habits in (first, second)]
        if view.phase == Phase.DRAW and moods[0] != moods[1]:
            own, other = seen["observation"][0, f.SEATS + f.SEAT_SCORE :: f.SEAT_WIDTH][:2]
            assert ScoreDependent(first, second).act_batch(seen) == moods[int(own <= other)]
            assert MidMatchChange(first, second, 3).act_batch(seen) == moods[view.round >= 3]
            rounds.add(view.round)
        games.step(load("champion").act_batch(seen))
    assert rounds >= {2, 3}


def test_the_report_has_each_group_family_and_opponent(few_opponents, tmp_path, capsys):
    files = [f"--{kind}={tmp_path / kind}" for kind in ("json", "html")]
    assert command.main(["adaptive-v1", "--suite", SUITE, *files]) == 0
    results, printed = Results.load(tmp_path / "json"), capsys.readouterr().out
    gains = results.gains[0]
    assert json.loads((tmp_path / "json").read_text())["gain"].keys() == {"familiar", "novel"}
    assert list(gains.by_opponent) == FEW and gains.by_opponent[suites.PLAIN] == [0, 0, 0]
    expected = np.mean([gains.by_opponent[name][0] for name in FEW[2:4]])
    assert results.gain["novel"][0] == pytest.approx(expected)
    assert gains.by_family["rule-based"] == results.gain["novel"]
    for shown in (printed, (tmp_path / "html").read_text()):
        assert all(word in shown for word in (*FEW, "all novel", "adaptive-v0", "specialist"))
        assert "Against the plain champion, adaptive-v1" in shown
        assert "On novel opponents, adaptive-v1" in shown and "citable" not in shown


def test_a_quick_run_is_not_citable(few_opponents, tmp_path):
    results = evaluate("greedy", suite=SUITE, games=2, html=tmp_path / "page")
    assert results.quick and results.gain["novel"][0] < 0
    assert "not citable" in str(results) and "not citable" in (tmp_path / "page").read_text()


def test_an_interrupted_suite_shows_what_finished_and_resumes(few_opponents, tmp_path):
    def stop_after_three_opponents(done, total):
        if done == 3 * 2 * 4:
            raise KeyboardInterrupt

    options = {"suite": SUITE, "out": tmp_path / "out", "html": tmp_path / "page"}
    partial = evaluate("greedy", progress=stop_after_three_opponents, **options)
    gains = partial.gains[0]
    assert partial.interrupted and partial.gain is None and gains.partial
    assert list(gains.by_opponent) == FEW[:3] and list(gains.gain) == ["familiar"]
    for shown in (str(partial), (tmp_path / "page").read_text()):
        assert "Partial: greedy finished 3 of the 5 opponents" in shown
        assert FEW[2] in shown and FEW[3] not in shown
    whole = evaluate("greedy", **options)
    assert whole.timings["reused_games"] == 24 and not whole.gains[0].partial
    assert whole.gain["familiar"] == gains.gain["familiar"]


@pytest.mark.slow
def test_the_suite_can_be_chosen_again(tmp_path):
    anything = (-200, 200)
    selection = freeze_opponents.Selection(1, 1, 2, 128, anything, anything, anything)
    freeze_opponents.make_suite(tmp_path, selection, games=2, workers=1)
    families = [member.family for member in stored_opponents(tmp_path)]
    assert families == list(dict.fromkeys(member.family for member in stored_opponents()))
    references = json.loads((tmp_path / references_file(SUITE).name).read_text())
    assert [gains["policy"] for gains in references] == ["adaptive-v0", "specialist"]
