"""An analysed margin adds up, and the output claims no more than that allows."""

from dataclasses import replace

import pytest

from ripple_agents import evaluate
from ripple_agents.arena import tally
from ripple_agents.arena.entrants import load_entrant
from ripple_agents.arena.outputs import write_report
from ripple_agents.arena.schedule import Chunk
from ripple_agents.arena.totals import Totals
from ripple_agents.reports import account
from ripple_env import Rules


@pytest.fixture(scope="module")
def results():
    return evaluate("greedy", "champion", games=8, rounds=1, analyse=True)


def leaving(results, unexplained, spread):
    """The same results, with so much of the margin unexplained."""
    pairing = results.pairings[0]
    margin = pairing.margin_analysed - pairing.unexplained[0] + unexplained
    figure = [unexplained, unexplained - spread, unexplained + spread]
    return replace(results, pairings=[replace(pairing, margin_analysed=margin, unexplained=figure)])


def test_the_parts_add_up_at_a_mixed_table_too(results):
    keywords = {"games": 3, "players": 3, "rounds": 1, "turn_limit": 4, "analyse": True}
    for each in (results, evaluate("greedy", "heuristic", "champion", mixed=True, **keywords)):
        for pairing, found in zip(each.pairings, account.accounts(each), strict=True):
            parts = found.own_moves.value + found.opponents_moves.value + pairing.unexplained[0]
            assert parts == pytest.approx(pairing.margin_analysed)
            assert f"{pairing.unexplained[0]:+.2f}" in str(each).partition("unexplained")[2]


def test_no_cause_comes_before_a_larger_unexplained_part(results, tmp_path):
    first = next(iter(results.pairings[0].mistakes))
    assert f"greedy loses most where it {first}" in str(leaving(results, 0.1, 1))
    vague = leaving(results, -90, 95)
    assert "loses most" not in str(vague) and "no cause is as large as the 90.00" in str(vague)
    write_report(replace(vague, worst_moves=[]), tmp_path / "report.html")
    causes = (tmp_path / "report.html").read_text().partition('"name">by cause')[2]
    assert causes.partition('<th class="name">')[2].startswith("unexplained")


def test_points_lost_that_leave_too_much_unexplained_are_called_unreliable(results):
    text = str(leaving(results, -4, 0.5))
    assert "this breakdown is unreliable" in text and " loses " not in text


@pytest.mark.parametrize(
    ("margin", "wins", "verdict"),
    [
        (-0.03, 0.51, "worse by margin, better by wins"),
        (0, 0.49, "cannot be told apart by margin, worse by wins"),
        (0.03, 0.51, "better"),
        (0.03, 0.5, "better"),
    ],
)
def test_the_verdict_says_both_where_wins_and_margin_disagree(margin, wins, verdict, results):
    totals = Totals((0, 1), 2_000_000, 2)
    totals.sums[...] = 1000
    totals.sums[:, 1, tally.SCORE] += 1000 * margin
    totals.sums[:, 0, tally.WINS] *= wins
    template = Chunk((), (), Rules(), 0, range(1), luck=False)
    pairing = totals.pairing(0, 1, [load_entrant("greedy"), load_entrant("champion")], template)
    text = str(replace(results, pairings=[pairing], analysis=None))
    assert pairing.verdict == verdict and (f": {verdict}." in text) == (" by " in verdict)
    assert not margin or f"{margin:+.2f}" in text
