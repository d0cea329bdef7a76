import json

import pytest
from helpers import position, refusal

from ripple_agents.cli import play, replay
from ripple_env import Game, Replay, Rules
from ripple_env.game import replay as replay_format


@pytest.fixture
def saved(tmp_path):
    game = position(Rules(players=3, rounds=2, turn_limit=4), 2**64 - 1, 999, stalling=0.3)
    Replay.of(game, ["Ann\x1b[2J", "greedy", "greedy"]).save(tmp_path / "game.json")
    return tmp_path / "game.json"


def test_a_replay_brings_back_a_stacked_game(tmp_path):
    game = Game(seed=4, deck=[13, 12, 11])
    game.step(1)
    Replay.of(game).save(tmp_path / "game.json")
    again = Replay.load(tmp_path / "game.json").game()
    assert again._record.tobytes() == game._record.tobytes()
    with pytest.raises(ValueError, match="no record"):
        Replay.of(Game.from_view(game.view()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_replay_that_an_editor_saved_opens_the_same(saved, encoding):
    before = Replay.load(saved)
    saved.write_text(saved.read_text(), encoding=encoding, newline="\r\n")
    assert Replay.load(saved) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "newer"),
        ({"actions": [0, 1, 1]}, "move 3: action 1 (slot 1) is illegal"),
        ({"actions": [0, "1"]}, "move 2"),
        ({"actions": None}, "'actions'"),
        ({"seed": None}, "seed"),
        ({"rules": {"players": 9}}, "players"),
        ({"players": ["Ann"]}, "3 names"),
        ({"padding": " " * 5000}, "larger than the limit"),
        (None, "cut short"),
    ],
)
def test_bad_replays(saved, change, cause, capsys, monkeypatch):
    monkeypatch.setattr(replay_format, "MAX_BYTES", 4000)
    text = saved.read_text()
    saved.write_text(json.dumps(json.loads(text) | change) if change else text[:-9])
    assert cause in refusal(replay.main, capsys, saved)
    assert cause in refusal(play.main, capsys, "--resume", saved)
