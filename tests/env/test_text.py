"""The game in words, the parser, and the environment of strings."""

import hashlib
import json

import gymnasium
import model_replies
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
from ripple_env.core.cards import RANK_NAMES
from ripple_env.text.replies import read_reply

LENGTHS = [{"rounds": 2, "turn_limit": 3}, {"target": 10, "max_rounds": 5}]
STYLES = [
    "{}",
    "{}.",
    "- {}",
    "```\n{}\n```",
    "**{}**",
    "Move: {}",
    "One possible move: {other}. It is weak.\nMove: {}",
    "Options:\n- {other}\n- {0}\n\n**Final answer:** `{0}`.",
    "Move: {other}\nCorrected move: {}",
    "### Move:\n\n{}",
    "<think>Move: {other}</think>{}",
    "[THINK]\nMove: {other}\nNo.[/THINK]Move: {}",
    "analysis\nMove: {other}\nNo.assistantfinalMove: {}",
    "To {other} would be worse. <answer>{}</answer>",
    r"Not {other}. $\boxed{{\text{{{}}}}}$",
    '{{"reason": "not {other}", "move": "{}"}}',
]
NO_CHOICE = [
    "{} or {other}",
    "{}\n{other}",
    "- {}\n- {other}",
    "Move: {} / {other}",
    "Move: {}, then {other}",
    "Move:\n- {}\n- {other}",
    "Move: {}\nNo, wait.",
    "Move: {other}\nWorst move: {}",
    "Move: {}?",
    "Move: not {}",
    "I will {}!",
    "My first option is to {}. The",
    "I could {other}, but that is not safe.\n\n{}",
    "<think>Hmm. Move: {}",
    "<think>\nMove: {}\n</think>",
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
    assert (text.VERSION, digest.hexdigest()[:16]) == ("text-v1", "b7ce26d61c25be34")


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


@given(
    st.integers(2, 6),
    st.integers(0, 150),
    st.lists(
        st.text(max_size=20)
        | st.sampled_from(["<think>", "</think>", "\nMove: discard\n", "\\boxed{", "not", "```"])
    ),
    st.sampled_from(["", "\n", " \r\n\n"]),
)
def test_the_line_that_the_prompt_asks_for_counts_whatever_comes_before(players, moves, parts, end):
    view = position(Rules(players, rounds=9), players, moves).view()
    for action, words in text.moves(view).items():
        assert text.parse(f"{''.join(parts)}\nMove: {words}{end}", view) == action


@pytest.fixture(scope="module")
def views():
    """The positions of `model_replies`."""
    ranks = "6 Q 3 9 9 Q 9 9 9 9  2 2 2 8 8 8 8 8 8 8  K 4 6"
    game = Game(Rules(), 0, deck=[RANK_NAMES.index(name) for name in ranks.split()])
    turns = {
        "FLIPPING": [],
        "DRAWING": [0, 1, 2, 0, 1, 2, DRAW_STOCK, DISCARD, DRAW_STOCK, DISCARD],
        "PLACING": [DRAW_STOCK],
        "RIPPLING": [5],
    }
    found = {}
    for name, actions in turns.items():
        for action in actions:
            game.step(action)
        found[name] = game.view()
    return found


@pytest.mark.parametrize("name", ["FLIPPING", "DRAWING", "PLACING", "RIPPLING"])
def test_no_reply_in_the_style_of_a_real_model_is_misread(name, views):
    readings = [
        (reply, meant, text.parse(reply, views[name])) for reply, meant in vars(model_replies)[name]
    ]
    assert [reply for reply, meant, action in readings if action not in (meant, None)] == []
    assert any(action is not None for *_, action in readings)


def test_short_and_hard_replies(views):
    expected = {
        "PLACING": {
            **dict.fromkeys(["5", "Slot 5.", "Move: place it into slot 5"], 5),
            "Action: discard the 6\nNo.\nMove: put the 6 in slot 5, which is face down": 5,
            "Move: play the 6 into slot 5, then discard": None,
            "Move: put the 6 face up in slot 5 and discard": None,
            "\\boxed{6}\nSo I'll put the 6 in slot 5.": None,
            **dict.fromkeys(["discard", "Move: Discard it"], DISCARD),
            **dict.fromkeys(["6", "10", "-7", "1.7", "slot 17", "slot 7 or 8", "turn up slot 7"]),
            **dict.fromkeys([" \n", "Move:", "stop", text.describe(views["PLACING"])]),
        },
        "DRAWING": {
            **dict.fromkeys(["stock", "Move: draw a new card from the stock"], DRAW_STOCK),
            "Move: take the 4 from player 1": TAKE_PILE + 1,
            "I can draw from the stock.\nMove: take the 4": None,
            "Action: Draw\nFrom: player 1's pile": TAKE_PILE + 1,
        },
    }
    for name, replies in expected.items():
        assert {reply: text.parse(reply, views[name]) for reply in replies} == replies


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("", "cut off"),
        ("<think>I could discard", "cut off"),
        ("I will discard", 'no "Move:" line'),
        ("A poor move: discard", "does not start a line"),
        ("Move: discard\nThat is safest.", "not exactly one of the legal moves"),
    ],
)
def test_an_invalid_reply_comes_with_its_reason(reply, fault, views):
    assert fault in read_reply(reply, views["PLACING"]).fault


@pytest.mark.parametrize(
    "unit", ["slot ", "move:", "put the ", "9", "-", "- a\n", "\0\x1b\ud800", " ", "</", "<|"]
)
def test_a_hostile_reply_is_invalid(unit):
    view, reply = at_phase(Phase.PLACE).view(), unit * (300_000 // len(unit))
    assert text.parse(reply, view) is None
    assert text.parse(f"{reply}\nMove: {text.moves(view)[DISCARD]}", view) == DISCARD
    with pytest.raises(TypeError, match="must be a string"):
        text.parse(None, view)


def test_an_async_vector_environment_gives_strings_or_says_how_to_get_them():
    with pytest.raises(ValueError, match="shared_memory=False"):
        gymnasium.make_vec("RippleText-v0", 2, "async")
    envs = gymnasium.make_vec("RippleText-v0", 2, "async", {"shared_memory": False})
    positions, _ = envs.reset(seed=0)
    envs.close()
    assert positions[0] == gymnasium.make("RippleText-v0").reset(seed=0)[0]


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
    with pytest.raises(IllegalAction, match="Move:"):
        strict.step("pass")
    with pytest.raises(TypeError, match="strings"):
        gymnasium.make("RippleText-v0", encoding="cards")
