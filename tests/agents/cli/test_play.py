"""The commands ripple-play and ripple-replay."""

import io
import sys

import pexpect
import pytest
from helpers import position, refusal
from PIL import Image

from ripple_agents.cli import play, replay
from ripple_env import Game, Replay, Rules


@pytest.fixture
def saved(tmp_path):
    game = position(Rules(players=3, rounds=2, turn_limit=4), 2**64 - 1, 999, stalling=0.3)
    Replay.of(game, ["Ann\x1b[2J", "greedy", "greedy"]).save(tmp_path / "game.json")
    return tmp_path / "game.json"


def test_a_replay_in_words_and_as_a_gif(saved, tmp_path, capsys, monkeypatch):
    assert replay.main([str(saved)]) == 0
    words = capsys.readouterr().out
    assert "End of round 2" in words and "Game over" in words and "\x1b" not in words
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n\n"))
    assert replay.main([str(saved), "--step"]) == 0
    assert capsys.readouterr().out.count("turns up") == 2
    assert (
        replay.main(
            [str(saved), "--gif", str(tmp_path / "game.gif"), "--first", "3", "--last", "7"]
        )
        == 0
    )
    with Image.open(tmp_path / "game.gif") as film:
        assert film.n_frames == 6


def test_a_whole_game_through_a_terminal_with_a_break_in_it(tmp_path):
    child = terminal(tmp_path, "greedy", "--seed", "1")
    for typed, answer in [
        ("flop", "'flop' is not a legal move"),
        ("  SLOT  1 ", "turns up slot 1"),
        ("Sheet", "Total"),
    ]:
        child.expect("Human> ")
        child.sendline(typed)
        child.expect(answer)
    child.expect("Human> ")
    child.sendintr()
    child.expect("ripple-play --resume (\\S+)")
    path = tmp_path / child.match[1]
    assert "Traceback" not in child.read() and child.wait() == 130
    assert Replay.load(path).actions == (1,)

    child = terminal(tmp_path, "--resume", path.name)
    child.delaybeforesend = None
    while child.expect(["Human> ", "Game over"]) == 0:
        child.sendline("HINT")
        child.expect("would play: (\\S+) ")
        key = child.match[1]
        child.expect("Human> ")
        child.sendline(key.upper())
    assert "Total" in child.before
    child.read()
    assert child.wait() == 0 and Replay.load(path).game().is_over


def test_two_people_at_one_keyboard_and_the_end_of_input(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "stdin", io.StringIO("0\n1\n2\nflip 0\n1\n2\nDraw\n discard\ntake ANN\n\n4\n")
    )
    assert (
        play.main(["human:Ann", "human:Bo", "--seed", "0", "--save", str(tmp_path / "game.json")])
        == 0
    )
    assert Replay.load(tmp_path / "game.json").actions == (0, 1, 2, 0, 1, 2, 11, 10, 13, 4)
    assert "from Ann's pile" in capsys.readouterr().out
    assert "already exists" in refusal(play.main, capsys, "--save", tmp_path / "game.json")


def test_the_rules_command_follows_the_games_options(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO(" Rules\n"))
    assert play.main(["greedy", "--five-pair-bonus=60", "--rounds=3"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "scores of 3 rounds" in said and "and five 60." in said
    assert "The face-up cards score: Human 0, greedy 0" in said


def test_resuming_never_runs_code_that_a_replay_names(tmp_path, capsys):
    (tmp_path / "bot.py").write_text("raise SystemExit('it ran')")
    Replay.of(Game(), ["human", f"{tmp_path}/bot.py:Bot"]).save(tmp_path / "game.json")
    assert "seats again" in refusal(play.main, capsys, "--resume", tmp_path / "game.json")


def terminal(folder, *arguments):
    code = "import sys; from ripple_agents.cli.play import main; sys.exit(main())"
    return pexpect.spawn(
        sys.executable, ["-c", code, *arguments], cwd=folder, encoding="utf-8", timeout=200
    )
