"""What games, results, studies and runs show in a notebook."""

import html
import json
import re
import shutil

import pytest
from helpers import FIXTURES, TINY_KEYWORDS, position

from ripple_agents import Results, Study, train
from ripple_env import CARD_POINTS, DRAW_STOCK, Game, Rules, score_grid

NAME = "<img src=x onerror=alert(1)>&\x1b[2J"
ESCAPED = "&lt;img src=x onerror=alert(1)&gt;&amp;\\x1b[2J"


def words_of(page):
    return html.unescape(re.sub(r"<[^>]*>", " ", page)).split()


def check_names_stay_text(thing):
    page = thing._repr_html_()
    assert ESCAPED in page and "<img" not in page and "\x1b" not in page
    assert len(repr(thing)) < 200 and repr(thing).isprintable()


def renamed(file, name, tmp_path):
    text = re.sub(f'(?<!"version": )"{name}"', lambda _: json.dumps(NAME), file.read_text())
    (tmp_path / "renamed.json").write_text(text)
    return tmp_path / "renamed.json"


def test_card_points_are_what_the_engine_scores():
    grids = [[[rank, 0, 0, 0, 0], [11 if rank == 7 else 7] * 5] for rank in range(14)]
    assert [score_grid(grid) for grid in grids] == list(CARD_POINTS)


def test_a_game_shows_only_what_its_mover_sees():
    game = position(Rules(players=3), 1, 40, stalling=0.3)
    lookalike = Game.from_view(game.view(), seed=2)
    assert game._repr_html_() == lookalike._repr_html_() and repr(game) == repr(lookalike)
    assert words_of(game._repr_html_()).count("?") == (game.view().grids < 0).sum() > 0
    assert re.fullmatch(r"<Game of 3 players. Round 1: player_\d to .*\(0, 0, 0\)>", repr(game))


def test_a_view_hides_a_card_that_another_seat_has_drawn():
    game = position(Rules(), 0, 6)
    game.step(DRAW_STOCK)
    assert ["In hand" in game.view(seat)._repr_html_() for seat in (0, 1)] == [True, False]
    assert repr(game.view(1)).startswith("<View from seat 1. Round 1: player_0 to place")


@pytest.mark.parametrize("name", ["results-v1", "results-habits-v1", "results-positions-v1"])
def test_results_show_their_printed_summary_as_tables(name, tmp_path):
    file = FIXTURES / f"{name}.json"
    results = Results.load(renamed(file, Results.load(file).policies[0]["policy"], tmp_path))
    check_names_stay_text(results)
    assert "<table" in results._repr_html_()
    assert words_of(results._repr_html_()) == str(results).split()


def test_a_study_shows_its_printed_summary_as_tables(tmp_path):
    file = FIXTURES / "study-v1" / "study.json"
    study = Study.load(renamed(file, Study.load(file).runs[0].algorithm, tmp_path))
    check_names_stay_text(study)
    assert words_of(study._repr_html_()) == str(study).split()


@pytest.mark.usefixtures("in_a_project")
def test_a_run_shows_its_evaluations():
    shutil.copy(FIXTURES / "run-v1" / "best.npz", f"{NAME}.npz")
    run = train(out=NAME, steps=1, opponent=f"{NAME}.npz", turn_limit=2, **TINY_KEYWORDS)
    check_names_stay_text(run)
    assert run._repr_html_().count(ESCAPED) == 2
    assert f"{run.evaluations[-1]['margins']['greedy'][0]:+.1f} ±" in run._repr_html_()
    assert f"{run.steps:,} steps" in repr(run)
