"""The game in words, the parser, and the environment of strings."""

import hashlib
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import FIXTURES, OPTIONS, TABLE_SIZES, after_reshuffle, at_phase, dawdle, position
from hypothesis import given
from hypothesis import strategies as st
from readers import cards_from

from ripple_env import (
    DISCARD,
    DRAW_STOCK,
    TAKE_PILE,
    Game,
    IllegalAction,
    Phase,
    Replay,
    Rules,
    text,
)
from ripple_env.text.replies import MAX_REPLY

LENGTHS = [{"rounds": 2, "turn_limit": 3}, {"target": 10, "max_rounds": 5}]
STYLES = [
    "{}",
    "{}.",
    "- {}",
    "```\n{}\n```",
    "**{}**",
    "Move: {}",
    "I will {}!",
    "One possible move: {other}. It is weak.\nMove: {}",
    "I could {other}, but that is not safe.\n\n{}",
    "I might {other}. So I'll {}.",
    "Options:\n- {other}\n- {0}\n\n**Final answer:** `{0}`.\nGood luck!",
    "### Move:\n\n{}\n\nIt beats trying to {other}.",
    "<think>Move: {other}</think>{}",
    "To {other} would be worse. <answer>{}</answer>",
    r"Not {other}. $\boxed{{\text{{{}}}}}$",
    '{{"reason": "not {other}", "move": "{}"}}',
    "The best thing here seems to be to {}, given the odds.",
]
NO_CHOICE = [
    "{} or {other}",
    "{}\n{other}",
    "{}. {other}.",
    "- {}\n- {other}",
    "Move: {} / {other}",
    "Move: {}\nMove: {other}",
    "Move:\n- {}\n- {other}",
    "I will not {}.",
    "Don't {}",
    "One possible move: {other}\nBut I prefer to {}, which is safer.",
    "Should I {}?",
    "I will {}. To {other} is tempting too.",
    "<think>I will {}",
]


@pytest.mark.parametrize("players", TABLE_SIZES)
def test_a_reader_of_the_text_rebuilds_every_seats_observation(players):
    games = [after_reshuffle(players)]
    games += [Game(Rules(players, **options), 1) for options in (*OPTIONS, *LENGTHS)]
    rng, phases = np.random.default_rng(players), set()
    for game in games:
        for move in range(250):
            if game.is_over or move % 3 == 0:
                for seat in {game.current_player, move % players}:
                    view = game.view(seat)
                    expected = view.observation("cards")["observation"]
                    assert cards_from(text.describe(view)).tolist() == expected.tolist()
                    phases.add(view.phase)
            if game.is_over:
                break
            game.step(dawdle(game, rng, 0.1))
    assert phases == set(Phase)


@given(st.integers(2, 6), st.integers(0, 99), st.integers(0, 300))
def test_hidden_cards_change_no_text(players, seed, moves):
    game = position(Rules(players), seed, moves)
    for seat in range(players):
        other = Game.from_view(game.view(seat), seed + 1)
        assert text.chat(other.view(seat)) == text.chat(game.view(seat))


def test_every_option_changes_the_rules_words():
    changes = {"players": 5, "target": 70, "rounds": 3, "match_by": "points", "block_party": "same"}
    changes |= {"five_pair_bonus": 60, "ripple_start": "any", "turn_limit": 9, "max_rounds": 7}
    assert changes.keys() == vars(Rules()).keys()
    words = {text.rules(), *(text.rules(Rules(**{name: changes[name]})) for name in changes)}
    assert len(words) == len(changes) + 1


def test_the_words_are_those_of_their_version():
    digest = hashlib.sha256()
    for name in json.loads((FIXTURES / "golden.json").read_text())["games"]:
        replay = Replay.load(FIXTURES / name)
        game = Game(replay.rules, replay.seed)
        for action in replay.actions[:200]:
            digest.update(json.dumps(text.chat(game.view())).encode())
            game.step(action)
    assert (text.VERSION, digest.hexdigest()[:16]) == ("text-v0", "b7ce26d61c25be34")


@given(st.integers(2, 6), st.integers(0, 999), st.integers(0, 150))
def test_replies_are_read_as_models_write_them_and_never_guessed(players, seed, moves):
    view = position(Rules(players, rounds=9), seed, moves, stalling=0.3).view()
    offers = text.moves(view)
    assert list(offers) == view.legal_actions and len(set(offers.values())) == len(offers)
    for action, words in offers.items():
        assert words in text.describe(view)
        other = next((each for each in offers.values() if each != words), "turn up slot 4")
        for style in STYLES:
            reply = style.format(words, other=other)
            assert text.parse(reply, view) == text.parse(reply.upper(), view) == action, reply
        for style in NO_CHOICE:
            assert text.parse(reply := style.format(words, other=other), view) is None, reply


def test_short_and_wrong_replies():
    game = Game(Rules(), 0, deck=[5] * 3 + [9] * 7 + [2] * 8 + [3] * 2 + [13, 4])
    for action in (0, 1, 2, 0, 1, 2, DRAW_STOCK):
        game.step(action)
    placing = game.view()
    game.step(DISCARD)
    for view, replies in {
        placing: {
            **dict.fromkeys(["7", "Slot 7.", "Place the king into slot 7", "Hmm. So, slot 7"], 7),
            **dict.fromkeys(["discard", "I discard it", "Move: Discard the K"], DISCARD),
            **dict.fromkeys(["10", "-7", "1.7", "slot 17", "slot 7 or 8", "put the 4 in slot 7"]),
            **dict.fromkeys(["put it in slot 7, 8", "turn up slot 7", "discard the 5", "stock"]),
            **dict.fromkeys(["", " \n", "Move:", "Slot 7 is face down", text.describe(placing)]),
        },
        game.view(): {
            **dict.fromkeys(["stock", "Draw a card from the deck"], DRAW_STOCK),
            **dict.fromkeys(["Take the K from Player 0\u2019s discard pile"], TAKE_PILE + 1),
            **dict.fromkeys(["take the 4 from player 0's pile", "take from my own pile", "0"]),
        },
    }.items():
        assert {reply: text.parse(reply, view) for reply in replies} == replies


@pytest.mark.parametrize(
    "unit", ["slot ", "move:", "put the ", "9", "-", "- a\n", "\0\x1b\ud800", " "]
)
def test_a_hostile_reply_is_invalid(unit):
    view = at_phase(Phase.PLACE).view()
    assert text.parse(unit * (MAX_REPLY // len(unit)), view) is None
    assert text.parse(" " * MAX_REPLY + "discard", view) is None
    with pytest.raises(TypeError, match="must be a string"):
        text.parse(None, view)


def test_the_environment_plays_the_games_of_the_usual_one():
    options = {"opponent": "heuristic", "players": 3, "match_by": "points"}
    env = gymnasium.make("ripple_env:RippleText-v0", **options)
    twin = gymnasium.make("RippleRound-v0", **options)
    check_env(env.unwrapped, skip_render_check=True)
    (seen, info), _, over = env.reset(seed=4), twin.reset(seed=4), False
    while not over:
        view = twin.unwrapped.game.view()
        assert seen == text.describe(view) and info["chat"] == text.chat(view)
        seen, reward, over, _, info = env.step(info["moves"][-1 if view.turns % 2 else 0])
        assert reward == twin.step(view.legal_actions[-1 if view.turns % 2 else 0])[1]
    assert info["result"]["rounds"] == 1 and seen in env.observation_space
    assert gymnasium.make("RippleText-v0", target=50).unwrapped.rules.rounds is None


def test_an_invalid_reply_is_an_illegal_action():
    env = gymnasium.make("RippleText-v0")
    env.reset(seed=0)
    _, reward, *_, info = env.step("pass")
    assert info["illegal_action"] and reward < 0
    strict = gymnasium.make("RippleText-v0", on_illegal="raise")
    strict.reset(seed=0)
    with pytest.raises(IllegalAction, match="states no move"):
        strict.step("pass")
    with pytest.raises(TypeError, match="strings"):
        gymnasium.make("RippleText-v0", encoding="cards")
