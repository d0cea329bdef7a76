"""The pages, in a real browser. They are skipped without one, except in CI."""

import os
import shutil
from dataclasses import replace

import policies
import pytest
from helpers import FIXTURES, position

from ripple_agents import Results, Study, evaluate, move_values
from ripple_agents.arena.outputs import write_report
from ripple_agents.cli import replay
from ripple_agents.study.report import write_outputs
from ripple_env import CARD_POINTS, DISCARD, Game, Replay, Rules
from ripple_env.core.cards import RANK_NAMES

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_rollouts")]
NAME = "</script><img src=x onerror=alert(1)>"
PHONE = {"width": 320, "height": 740}


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not os.environ.get("RIPPLE_NEEDS_BROWSER"):
        pytest.importorskip("playwright", reason="needs the `browser` extra")
        if program is None:
            pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page, trouble = browser.new_page(viewport=PHONE), []
    page.on("console", lambda message: trouble.append(message.text))
    for event in ("pageerror", "dialog"):
        page.on(event, lambda what: trouble.append(what))
    page.on("request", lambda request: request.url.startswith("http") and trouble.append(request))
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    page.close()
    assert trouble == []


READ_EVERY_FRAME = """() => {
  const texts = (selector) => [...document.querySelectorAll(selector)];
  const frames = [];
  for (let more = true; more; document.getElementById("next").click()) {
    const cards = texts(".column .card").map((card) => card.firstChild.data ?? "");
    frames.push([document.getElementById("verdict").textContent, cards, texts("#moves tr").length]);
    more = !document.getElementById("next").disabled;
  }
  return frames;
}"""


@pytest.mark.parametrize("players", [2, 6])
def test_the_viewer_steps_through_a_whole_game_as_its_movers_saw_it(players, page, tmp_path):
    rules = Rules(players, rounds=2, turn_limit=6)
    saved = Replay.of(position(rules, 1, 999, stalling=0.2), [NAME, *["greedy"] * (players - 1)])
    saved.save(tmp_path / "game.json")
    assert replay.main([str(tmp_path / "game.json"), "--html", str(tmp_path / "game.html")]) == 0
    page.goto((tmp_path / "game.html").as_uri())
    assert page.inner_text("#title") == f"Round 1: {NAME} to turn up a card"

    frames, game = page.evaluate(READ_EVERY_FRAME), Game(rules, 1)
    assert "Game over" in page.inner_text("#title") and len(frames) == len(saved.actions) + 2
    for (_, cards, moves), action in zip(
        [each for each in frames if each[0]], saved.actions, strict=True
    ):
        ranks = game.view().grids.transpose(0, 2, 1).ravel()
        assert cards == ["" if rank < 0 else RANK_NAMES[rank] for rank in ranks]
        assert moves == len(game.legal_actions())
        game.step(action)

    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#verdict").startswith("Move 2 ")
    page.keyboard.press("m")
    number = int(page.inner_text("#verdict.mistake").split()[1])
    values = move_values(Replay(rules, 1, saved.actions[: number - 1]).game().view())
    shown = page.inner_text("#moves .played td:last-child")
    assert float(shown) == pytest.approx(values[saved.actions[number - 1]], abs=0.06)
    assert page.locator("#chart circle").count() > 0


RISES = """(paths) => paths.map((path) => {
  const [, from, , to] = path.getAttribute("d").slice(1).split(/[ L]/);
  return from - to;
})"""


def viewer_of(game, page, folder, *flags):
    Replay.of(game, ["Ann with a long name", "Bo"]).save(folder / "game.json")
    assert (
        replay.main([str(folder / "game.json"), "--html", str(folder / "game.html"), *flags]) == 0
    )
    page.goto((folder / "game.html").as_uri())


def test_the_plot_draws_a_mistake_as_a_fall_of_its_cost_and_its_parts_add_up(page, tmp_path):
    game = position(Rules(rounds=1), 3, 999, stalling=0.2)
    viewer_of(game, page, tmp_path)
    page.select_option("#whose", "1")
    costs = []
    while page.is_enabled("#mistake"):
        page.click("#mistake")
        verdict = page.inner_text("#verdict")
        assert ". Bo " in verdict and "Better: " in verdict
        costs.append(float(verdict.split()[3]))
        assert page.locator("#verdict").bounding_box()["y"] < 150
    falls = page.eval_on_selector_all("#chart .error.fall", RISES)
    scale = min(falls) / max(costs)
    assert len(costs) > 5 and [fall / scale for fall in falls] == pytest.approx(costs, abs=0.15)
    *parts, final = map(float, page.locator("#sums td:last-child").all_inner_texts())
    assert sum(parts) == pytest.approx(final, abs=0.3) and final == game.totals[0] - game.totals[1]
    assert sorted(parts[1:], key=abs, reverse=True) == parts[1:]
    for cause in ("error", "others", "luck", "unexplained"):
        drawn = sum(page.eval_on_selector_all(f"#chart path.{cause}", RISES)) / -scale
        listed = float(page.inner_text(f"#sums .{cause} td:last-child"))
        assert drawn == pytest.approx(listed, abs=0.1, rel=0.01)


def test_a_phone_shows_the_erring_seat_and_any_warning_on_its_first_screen(page, tmp_path):
    Replay.of(position(Rules(6, turn_limit=7), 1, 60)).save(tmp_path / "game.json")
    assert replay.main([str(tmp_path / "game.json"), "--html", str(tmp_path / "game.html")]) == 0
    page.goto((tmp_path / "game.html").as_uri())
    movers = set()
    while page.is_enabled("#mistake"):
        page.keyboard.press("m")
        movers.add(page.inner_text(".mover b"))
        assert page.input_value("#seat") == "0"
        for part in (".mover", "#warning"):
            box = page.locator(part).bounding_box()
            assert 0 < box["y"] < box["y"] + box["height"] < PHONE["height"]
    assert len(movers) > 3


def test_the_viewer_steps_back_to_a_mistake_and_keeps_its_place_over_a_reload(page, tmp_path):
    viewer_of(position(Rules(rounds=1), 3, 999, stalling=0.2), page, tmp_path, "--last", "30")
    assert page.is_disabled("#previous-mistake") and "off by" in page.inner_text("#precision")
    page.click("#mistake")
    first = page.inner_text("#verdict.mistake")
    page.click("#mistake")
    page.select_option("#seat", "1")
    second = page.inner_text("#verdict.mistake")
    page.reload()
    assert page.inner_text("#verdict") == second != first and page.input_value("#seat") == "1"
    page.click("#previous-mistake")
    assert page.inner_text("#verdict") == first
    page.keyboard.press("End")
    assert "This part ends here, after move 30 of" in page.inner_text("#story")


def test_the_viewer_says_what_it_shows(page, tmp_path):
    game = position(Rules(target=900, max_rounds=1, turn_limit=50), 5, 999, stalling=1)
    viewer_of(game, page, tmp_path, "--first", "100")
    assert page.inner_text("#about").startswith(
        "2 players, to 900 points, a turn limit of 50, a round limit of 1. Seed 5. "
        "Moves 100 to 206 of 206."
    )
    assert "was not trained for target=900" in page.inner_text("#warning")
    stories = page.evaluate("JSON.parse(document.getElementById('viewer-data').textContent)")
    assert sum("shuffled" in frame["story"] for frame in stories["games"][0]["frames"]) == 1
    page.focus("#seat")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#verdict").startswith("Move 101 ") and page.input_value("#seat") == "0"
    page.keyboard.press("End")
    top = RANK_NAMES[game.view().discards[1][-1]]
    assert Replay.of(game).actions[-1] == DISCARD and "max_rounds cuts" in page.inner_text("#title")
    assert (
        page.inner_text("#story")
        == f"Bo discards the {top}. No one has gone out by the turn limit."
    )
    assert page.locator(".seat .stack .card").all_inner_texts()[1].strip() == top


def test_the_viewer_explains_the_rules_and_says_who_leads(page, tmp_path):
    game = position(Rules(rounds=2, turn_limit=4, match_by="points"), 3, 999, stalling=0.2)
    Replay.of(game, [NAME, "Bo"]).save(tmp_path / "game.json")
    assert replay.main([str(tmp_path / "game.json"), "--html", str(tmp_path / "game.html")]) == 0
    page.goto((tmp_path / "game.html").as_uri())
    page.click("#how-to-play summary")
    assert "worth the same points" in page.inner_text("#rules")
    assert "cards match by their points, a turn limit of 4" in page.inner_text("#about")
    assert "level" in page.inner_text("#standing") and not page.locator(".seat mark").count()

    page.click("#next")
    points = CARD_POINTS[position(game.rules, 3, 1, stalling=0.2).view().grids.max()]
    assert f"face-up score {points}," in page.locator(".seat header").first.inner_text()
    assert f"Bo leads by {points} on the face-up cards" in page.inner_text("#standing")

    page.keyboard.press("End")
    winner, lead = [NAME, "Bo"][game.winners[0]], max(game.totals) - min(game.totals)
    assert page.inner_text("#standing") == f"The lowest total wins. {winner} leads by {lead}."
    assert page.inner_text(".seat:has(mark) b") == winner
    for seat, header in enumerate(page.locator(".seat header span").all_inner_texts()):
        assert f"scores {game.history[-1].scores[seat]}, total {game.totals[seat]}" in header


def test_the_report_opens_each_worst_move_in_the_viewer(page, tmp_path):
    policy = policies.Batched()
    policy.name = NAME
    results = evaluate(
        policy, "greedy", games=4, rounds=2, analyse=True, html=tmp_path / "report.html"
    )
    page.goto((tmp_path / "report.html").as_uri())
    moves = sorted(results.worst_moves, key=lambda move: move.policy != NAME)
    for index, move in enumerate(moves):
        page.select_option("#games", index=index)
        words = page.inner_text("#verdict").split()
        assert (int(words[1]), words[3]) == (move.move, f"{move.loss:.1f}")
    assert len(moves) > 4
    verdict = page.inner_text("#verdict")
    page.click("h1")
    page.keyboard.press("Home")
    assert page.inner_text("#verdict") == verdict
    page.click("#title")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#verdict") != verdict


def test_a_studys_report_draws_every_panel(page, tmp_path):
    study = Study.load(FIXTURES / "study-v1" / "study.json")
    write_outputs(study, tmp_path)
    page.goto((tmp_path / "report.html").as_uri())
    widths = page.evaluate("[...document.images].map((image) => image.naturalWidth)")
    assert len(widths) == len(study.tasks) + 1 and min(widths) > 300
    assert "maskable-ppo (reference" in page.inner_text("body")


HIDDEN_WIDTHS = """() => [...document.querySelectorAll(".scroll")].map(
  (table) => table.scrollWidth - table.clientWidth
)"""


def test_no_table_needs_scrolling_sideways_on_a_phone(page, tmp_path):
    policy, long = policies.Batched(), "/a_folder_with_no_break" * 6
    policy.name = long
    keywords = {"games": 8, "rounds": 1, "players": 4, "turn_limit": 3, "analyse": True}
    evaluate(policy, "greedy", html=tmp_path / "tournament.html", **keywords)
    study = Study.load(FIXTURES / "study-v1" / "study.json")
    runs = [replace(run, algorithm=long, error=long if run.seed else None) for run in study.runs]
    write_outputs(replace(study, runs=runs), tmp_path)
    suite = {"suite": "positions-v0", "positions": 30, "html": tmp_path / "positions.html"}
    evaluate(policy, "greedy", "heuristic", **suite)
    write_report(Results.load(FIXTURES / "results-habits-v1.json"), tmp_path / "habits.html")
    for name in ("tournament.html", "report.html", "positions.html", "habits.html"):
        page.goto((tmp_path / name).as_uri())
        assert set(page.evaluate(HIDDEN_WIDTHS)) == {0}, name
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        assert "numpy" in page.inner_text("body").partition("Provenance")[2]
