import io
import sys

import gymnasium
import numpy as np
import pytest
from helpers import TABLE_SIZES, position
from pettingzoo.test import render_test
from PIL import Image

import ripple_env
from ripple_env import Game, Rules
from ripple_env.render import Renderer
from ripple_env.render.film import make_gif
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
