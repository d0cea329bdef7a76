import io
import sys
from dataclasses import fields

import gymnasium
import numpy as np
import pytest
from helpers import OPTIONS, TABLE_SIZES, position
from pettingzoo.test import render_test
from PIL import Image

import ripple_env
from ripple_env import Game, Rules
from ripple_env.render import Renderer
from ripple_env.render.film import make_gif
from ripple_env.render.how_to_play import describe_options, how_to_play
from ripple_env.render.picture import PAIR, PARTY, table_picture
from ripple_env.render.text import grid_lines


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("driver", [None, "dummy"])
def test_pettingzoos_render_test(driver, no_display, monkeypatch):
    if driver:
        monkeypatch.setenv("SDL_VIDEODRIVER", driver)
    render_test(ripple_env.env)


@pytest.mark.parametrize("players", TABLE_SIZES)
def test_pictures_keep_their_size_and_show_no_hidden_card(players):
    game, render = (
        position(Rules(players), 0, 14 * players, stalling=0.5),
        Renderer("rgb_array").render,
    )
    assert np.array_equal(render(game), render(Game.from_view(game.view(), seed=1)))
    long_game = position(Rules(players, rounds=12, turn_limit=1), 0, 999)
    assert render(game).shape == render(long_game).shape
    assert not np.array_equal(render(game), render(Game(game.rules, 0)))


def test_pairs_and_block_parties_are_marked():
    grid = np.array([[5, 8, 2, 0, 9], [5, 8, 3, 0, -1]])
    assert grid_lines(grid, Rules()) == [
        "  0:5   1:8   2:2   3:Jkr 4:9",
        "  5:5   6:8   7:3   8:Jkr 9:##",
        "  ===========       -----        Block Party",
    ]
    view = Game(seed=0).view()
    party = tuple(bytes.fromhex(PARTY[1:]))
    assert party not in {colour for _, colour in table_picture(view, ()).getcolors(9999)}
    view.grids[0] = grid
    assert {party, tuple(bytes.fromhex(PAIR[1:]))} <= {
        colour for _, colour in table_picture(view, ()).getcolors(9999)
    }


@pytest.mark.parametrize("seat", range(3))
def test_the_learners_seat_is_marked_and_its_opponents_are_named(seat):
    keywords = {"players": 3, "seat": seat, "opponent": ["greedy", "random"]}
    names = np.roll(["learner (you)", "greedy", "random"], seat).tolist()
    env = gymnasium.make("Ripple-v0", render_mode="rgb_array", **keywords).unwrapped
    envs = gymnasium.make_vec("Ripple-v0", 1, render_mode="rgb_array", **keywords)
    env.reset(seed=0)
    envs.reset(seed=0)
    env.opponent = "heuristic"  # from the next episode
    expected = np.array(table_picture(env.game.view(), (), names))
    assert np.array_equal(env.render(), expected) and np.array_equal(envs.render()[0], expected)


def test_a_pools_member_is_named_in_text():
    pool = ripple_env.Pool({"random": 1})
    env = gymnasium.make("Ripple-v0", players=3, seat=1, opponent=pool, render_mode="ansi")
    env.reset(seed=0)
    assert "Round  random 0  learner (you)  random 2" in env.render()


def test_every_rule_option_is_explained_in_words():
    changes = [*OPTIONS[1:-1], {"turn_limit": 9}, {"rounds": 1}, {"rounds": 3}, {"target": 50}]
    texts = [str(how_to_play(Rules(**change))) for change in [{}, *changes]]
    assert len(set(texts)) == len(texts) and not any("_" in text for text in texts)
    described = describe_options(Rules(3, turn_limit=9, max_rounds=7, **OPTIONS[-1]))
    assert len(described) == len(fields(Rules)) - len(["players", "target", "rounds"])
    assert describe_options(Rules()) == []


def test_record_video(tmp_path):
    env = gymnasium.make("RippleRound-v0", render_mode="rgb_array", turn_limit=2)
    env = gymnasium.wrappers.RecordVideo(env, str(tmp_path / "videos"))
    env.reset(seed=0)
    while not env.step(env.get_wrapper_attr("action_masks")().argmax())[2]:
        pass
    env.close()
    assert next((tmp_path / "videos").glob("*.mp4")).stat().st_size > 5000


def test_a_missing_extra_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    monkeypatch.delitem(sys.modules, "ripple_env.render.window", raising=False)
    with pytest.raises(gymnasium.error.DependencyNotInstalled, match="pip install pygame-ce"):
        ripple_env.env(render_mode="human").reset()


def test_a_missing_display_is_logged_once(monkeypatch, caplog):
    monkeypatch.setenv("SDL_VIDEODRIVER", "absent")
    env = ripple_env.env(render_mode="human")
    env.reset()
    env.step(0)
    assert caplog.text.count('use render_mode="ansi"') == 1


def test_a_gifs_last_frame_is_the_table():
    game, names = Game(seed=0), ["Ann", "Bo"]
    with Image.open(io.BytesIO(make_gif(game, [0, 1, 2, 3], names))) as film:
        film.seek(4)
        shown = np.array(film.convert("RGB"), int)
    table = np.array(table_picture(game.view(), (), names), int)
    assert np.abs(shown - table)[96:].mean() < 2  # below the caption
