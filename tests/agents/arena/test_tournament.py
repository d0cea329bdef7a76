import csv
import dataclasses
import json
import re
import socket
import tracemalloc
from collections import Counter

import numpy as np
import policies
import psutil
import pytest
from helpers import FIXTURES, ROOT, local_cluster, python, refusal

from ripple_agents import PolicyFailure, Results, Search, evaluate
from ripple_agents.arena import runner, schedule, suites
from ripple_agents.arena.outputs import write_report
from ripple_agents.cli.evaluate import main
from ripple_agents.jobs import backends
from ripple_env import Game, Replay, Rules, View

MINE = policies.__file__


def figures(results):
    return dataclasses.replace(results, timings={})


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_seats_rotate_over_shared_deals_and_the_figures_follow_from_the_games(tmp_path):
    results = evaluate(
        "heuristic",
        "greedy",
        "random",
        games=9,
        players=3,
        csv=tmp_path / "games.csv",
        replays=tmp_path / "replays",
    )
    rows = rows_of(tmp_path / "games.csv")
    assert set(Counter((row["seed"], row["seat"]) for row in rows).values()) == {3}
    assert len({row["seed"] for row in rows}) == 3

    ahead = rounds = wins = 0
    for row in rows[:9]:
        game, seat = (
            Replay.load(tmp_path / "replays" / f"match0-game{row['game']}.json").game(),
            int(row["seat"]),
        )
        assert (game.seed, game.totals[seat]) == (int(row["seed"]), float(row["policy_total"]))
        ahead += (sum(game.totals) - game.totals[seat]) / 2 - game.totals[seat]
        rounds += len(game.history)
        wins += (seat in game.winners) / len(game.winners)
    pairing, luck = results.pairings[0], sum(float(row["luck"]) for row in rows[:9])
    assert (pairing.games, pairing.rounds) == (9, rounds)
    assert (pairing.margin, pairing.win_rate) == pytest.approx((ahead / rounds, wins / 9))
    assert pairing.margin_corrected == pytest.approx((ahead + luck) / rounds, abs=1e-3)


def test_style_is_what_the_games_show(tmp_path):
    style = evaluate("heuristic", "greedy", games=10, rounds=1, replays=tmp_path).policies[0][
        "style"
    ]
    counts = Counter()
    for path in tmp_path.iterdir():
        replay = Replay.load(path)
        game, seat = Game(replay.rules, replay.seed), replay.players.index("heuristic")
        for action in replay.actions:
            counts["ripples"] += (
                game.current_player == seat and game.view().phase == 3 and action < 10
            )
            game.step(action)
        result = game.history[0]
        paired = "".join("p" if a == b else " " for a, b in result.grids[seat].T)
        counts.update(
            score=result.scores[seat], went_out=result.closer == seat, pairs=paired.count("p")
        )
        counts["block_parties"] += sum(len(run) > 1 for run in paired.split())
    assert {name: style[name] * 10 for name in counts} == pytest.approx(dict(counts))
    assert style["card_points"] - style["bonus"] == pytest.approx(style["score"])


def test_one_spec_meets_the_ladder_and_none_plays_it_all():
    assert [p.opponent for p in evaluate("greedy", games=2, rounds=1).pairings] == [
        "random",
        "heuristic",
        "champion",
        "search",
    ]
    assert len(evaluate(games=2, rounds=1).pairings) == 10


def test_equal_policies_cannot_be_told_apart_and_greedy_anchors_the_ratings():
    results = evaluate("heuristic", "heuristic-v0", games=40)
    assert "heuristic and heuristic-v0 cannot be told apart" in str(results)
    assert (len(results.pairings), len(results.anchor_pairings)) == (1, 1)
    assert {each.policy: each.rating for each in results.ratings}["greedy"] == 0


def test_a_mixed_table_compares_every_pair():
    results = evaluate("champion", "greedy", "random", mixed=True, players=3, games=60, rounds=1)
    first, second, third = (each.margin for each in results.pairings)
    assert first > 0 < third and first + third == pytest.approx(second)
    assert [each.policy for each in results.ratings] == ["champion", "greedy", "random"]


def test_a_policy_gets_only_views_and_seeds_that_hide_the_deal(tmp_path):
    class Spy(policies.Seeded):
        def reset(self, seed):
            (tmp_path / f"{seed}.seed").touch()
            super().reset(seed)

        def act(self, view):
            assert type(view) is View and view.seat == view.current_player
            return super().act(view)

    evaluate(Spy(), "greedy", games=6, rounds=1, csv=tmp_path / "games.csv")
    seeds = {int(path.stem) for path in tmp_path.glob("*.seed")}
    assert len(seeds) == 6
    assert not seeds & {int(row["seed"]) for row in rows_of(tmp_path / "games.csv")}


def test_the_figures_do_not_depend_on_the_workers(monkeypatch):
    monkeypatch.setattr(schedule, "_CHUNK_GAMES", 12)
    monkeypatch.setattr(schedule, "_SLOW_CHUNK_GAMES", 6)
    entrants = (f"{MINE}:Seeded", policies.Batched(), "champion", "random")
    alone, shared = (evaluate(*entrants, games=26, rounds=1, workers=count) for count in (None, 2))
    assert figures(alone) == figures(shared)


@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker_gives_the_same_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_SLOW_CHUNK_GAMES", 4)
    source = tmp_path / "sent.py"
    source.write_text((ROOT / "tests" / "policies.py").read_text())
    arguments, keywords = (f"{source}:Seeded", "champion"), {"games": 100, "rounds": 1}
    local = evaluate(*arguments, **keywords)
    with local_cluster() as cluster:
        victim = cluster.workers[0].process.process

        def progress(done, total):
            source.unlink(missing_ok=True)  # so the workers need the copy that they were sent
            if done == 20:
                psutil.Process(victim.pid).kill()

        remote = evaluate(
            *arguments, **keywords, scheduler=cluster.scheduler_address, progress=progress
        )
        assert not victim.is_alive()
    assert figures(remote) == figures(local)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Raises", "KeyError"),
        ("Illegal", "is illegal"),
        ("Rambles", "'stock'"),
        ("Hangs", "timeout"),
        ("Dies", "exit status 9"),
    ],
)
def test_a_failing_policy_is_named_and_the_rest_finish(name, cause, tmp_path, capsys):
    spec, out = f"{MINE}:{name}", tmp_path / "out.json"
    status = main(
        [
            spec,
            "greedy",
            "random",
            "--games",
            "4",
            "--move-timeout",
            "0.4" if name == "Hangs" else "60",
            "--json",
            str(out),
            "--csv",
            str(tmp_path / "games.csv"),
        ]
    )
    results, errors = Results.load(out), capsys.readouterr().err
    assert status == 1 and "\x1b" not in errors
    assert ('policies.py", line' in errors) == (name == "Raises")  # the user's own traceback
    assert [(each.policy, each.opponent) for each in results.pairings] == [("greedy", "random")]
    assert len(rows_of(tmp_path / "games.csv")) == 4
    failure = results.failures[0]
    assert failure.policy == spec and cause in failure.cause
    assert f"seed {failure.seed}, seat {failure.seat}, move {failure.move}" in errors

    from ripple_agents import load

    game, seats = (
        Game(Rules(), failure.seed),
        {failure.seat: load(spec), 1 - failure.seat: load("greedy")},
    )
    for _ in range(failure.move - 1):
        game.step(seats[game.current_player].act(game.view()))
    assert (game.current_player, game.view().turns) == (failure.seat, 3)


def test_a_batched_failure_is_traced_to_its_game():
    with pytest.raises(PolicyFailure, match="a king") as caught:
        evaluate(policies.BatchRaises(), "greedy", games=100)
    failure = caught.value.results.failures[0]
    assert (
        Replay(Rules(), failure.seed, failure.actions).game().view().grids[failure.seat, 0, 0] == 13
    )


def test_against_plays_each_policy_with_those_named_only():
    results = evaluate(
        "random", "greedy", against=["heuristic", policies.Batched()], games=2, rounds=1
    )
    assert [(each.policy, each.opponent) for each in results.pairings] == [
        (policy, opponent)
        for policy in ("random", "greedy")
        for opponent in ("heuristic", "Batched")
    ]


def test_the_anchors_games_stay_out_of_the_style_and_each_pairing_has_its_own():
    first, second, _ = evaluate("heuristic", "heuristic-v0", games=40).policies
    assert first["style"]["went_out"] == second["style"]["went_out"] == 0.5
    results = evaluate("heuristic", against=["random", "greedy"], games=40, rounds=1)
    against_random, against_greedy = (each.style["went_out"] for each in results.pairings)
    assert against_random > against_greedy + 0.2
    assert results.policies[0]["style"]["went_out"] == pytest.approx(
        (against_random + against_greedy) / 2
    )


def test_at_a_mixed_table_the_win_rate_is_about_the_pair(tmp_path):
    results = evaluate(
        "heuristic", "greedy", "random", mixed=True, players=3, games=90, csv=tmp_path / "c"
    )
    assert results.pairings[0].win_rate < results.pairings[1].win_rate == 1
    rows = rows_of(tmp_path / "c")[:90]
    lower = [float(row["opponent_total"]) - float(row["policy_total"]) for row in rows]
    assert results.pairings[0].win_rate == pytest.approx(np.mean((1 + np.sign(lower)) / 2))
    assert "lower total" in str(results)


@pytest.mark.slow
def test_memory_is_flat_in_the_length_of_games():
    peaks = []
    for rounds in (1, 6, 24):  # the first is only to load the kernels
        tracemalloc.start()
        evaluate(policies.Batched(), "greedy", games=960, rounds=rounds, turn_limit=60, luck=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1.5e6


def test_names_stay_text_in_the_page_the_terminal_and_a_spreadsheet(tmp_path):
    policy = policies.Batched()
    policy.name = "=cmd()<script>alert(1)</script>\x1b[31m[bold],\n"
    results = evaluate(policy, "greedy", games=4, csv=tmp_path / "games.csv")
    write_report(results, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "://" not in page
    assert r"\x1b[31m[bold],\n" in str(results) and "\x1b" not in str(results)
    assert rows_of(tmp_path / "games.csv")[0]["policy"].startswith("'=cmd()")


def test_the_suite_is_fixed_and_results_say_what_played(tmp_path, monkeypatch):
    assert suites.SUITES["v0"] == (
        ("random", "greedy", "heuristic-v0", "champion-v0"),
        Rules(),
        6000,
        20261225,
    )
    monkeypatch.setitem(suites.SUITES, "v0", suites.SUITES["v0"]._replace(games=4))
    assert main(["champion", "--suite", "v0", "--json", str(tmp_path / "out.json")]) == 0
    saved = json.loads((tmp_path / "out.json").read_text())
    conclusion = str(Results.load(tmp_path / "out.json")).splitlines()[-1]
    assert "champion-v0: the paired difference is" in conclusion
    assert (saved["format_version"], saved["suite"], saved["luck"], saved["seed"]) == (
        1,
        "v0",
        "luck-v0",
        20261225,
    )
    assert (
        saved["policies"][0]["version"] == "champion-v2"
        and len(saved["policies"][0]["sha256"]) == 64
    )
    assert [each["opponent"] for each in saved["pairings"]] == [
        "random",
        "greedy",
        "heuristic-v0",
        "champion-v0",
    ]


@pytest.mark.slow
def test_results_are_the_same_in_another_process(tmp_path):
    for salt in "12":
        python(
            "evaluate.py",
            "random",
            "heuristic",
            "--games",
            6,
            "--json",
            tmp_path / salt,
            PYTHONHASHSEED=salt,
        )
    assert figures(Results.load(tmp_path / "1")) == figures(Results.load(tmp_path / "2"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("gredy", "unknown policy"),
        ("greedy --games 0", "games must be"),
        ("greedy --players 7", "from 2 to 6"),
        ("greedy --workers 0", "workers must be"),
        ("greedy --move-timeout 0", "positive"),
        ("greedy --json absent/out.json", "no folder"),
        ("greedy --html .", "is a folder"),
        ("greedy --json a --csv a", "different files"),
        ("greedy --suite v0 --games 5", "fixes"),
        ("greedy --suite v9", "'v0'"),
        ("greedy --mixed", "mixed table"),
        ("greedy random --mixed --against greedy", "no --against"),
        ("greedy --suite v0 --against greedy", "fixes"),
        ("greedy --against gredy", "unknown policy"),
        ("greedy --scheduler tcp://127.0.0.1:{port}", "does not answer"),
    ],
)
def test_bad_input_fails_before_any_game(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backends, "CONNECT_SECONDS", 0.3)
    monkeypatch.setattr(runner.TournamentRunner, "run", lambda *_: pytest.fail("a game was played"))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        assert cause in refusal(
            main, capsys, *arguments.format(port=silent.getsockname()[1]).split()
        )
    assert not list(tmp_path.iterdir())


def test_a_search_with_another_budget_says_so():
    results = evaluate(Search(budget=14), Search(), games=1, rounds=1, turn_limit=1)
    assert (results.pairings[0].policy, results.pairings[0].opponent) == (
        "search-v0 (budget 14)",
        "search-v0",
    )


def both_forms(results, tmp_path):
    write_report(results, tmp_path / "report.html")
    return str(results), (tmp_path / "report.html").read_text()


def test_a_bigger_table_says_who_holds_which_seats(tmp_path):
    results = evaluate("heuristic", "greedy", mixed=True, players=4, games=40, rounds=1)
    for text in both_forms(results, tmp_path):
        assert "heuristic holds 2, greedy holds 2" in text and "even share is 25.0%" in text
        assert f"won {2 * results.pairings[0].win_rate:.1%} of the games" in text
    assert "its opponent the other 2" in str(evaluate("random", "greedy", players=3, games=3))


def test_the_anchor_has_no_style_from_games_that_are_not_shown(tmp_path):
    results = evaluate("heuristic", against="random", games=4, rounds=1)
    text, page = both_forms(results, tmp_path)
    assert results.policies[-1]["style"] is None and "\ngreedy" not in text
    assert "greedy" not in page.partition("<h2>Round scores")[2].partition("<h2>Provenance")[0]


@pytest.mark.usefixtures("few_rollouts")
def test_a_mixed_table_gives_each_policys_rows_once(tmp_path):
    names = "heuristic", "greedy", "random"
    results = evaluate(*names, mixed=True, players=3, games=6, rounds=1, turn_limit=4, analyse=True)
    text, page = both_forms(results, tmp_path)
    assert (
        text.count("the others")
        == page.count(">against the others")
        == page.count(" against the others<")
        == 3
    )  # in two tables
    assert "own games" not in page


def test_one_deal_shows_no_interval_and_zero_has_no_sign(tmp_path):
    for text in both_forms(evaluate("greedy", "greedy", games=2, rounds=1), tmp_path):
        assert not re.search(r"±|\[[-+\d]|[-+]0\.0\b", text.rpartition("</style>")[2])
    assert not re.search(r"[-+]0\.0\b", str(evaluate("greedy", "greedy", games=8, rounds=1)))


@pytest.mark.usefixtures("few_rollouts")
def test_the_head_to_head_names_the_margin_that_it_shows(tmp_path):
    results = Results.load(FIXTURES / "tournament-v1" / "results.json")
    pairing = dataclasses.replace(results.pairings[0], margin_analysed_ci=[1, 2])
    page = both_forms(dataclasses.replace(results, pairings=[pairing]), tmp_path)[1]
    assert "The row's analysed margin" in page


@pytest.mark.slow
@pytest.mark.real_workers
def test_a_worker_finds_a_module_in_a_folder_with_a_colon(tmp_path):
    (folder := tmp_path / "run 12:30").mkdir()
    (folder / "algo.py").write_text((ROOT / "tests" / "policies.py").read_text())
    result = python(ROOT / "evaluate.py", "algo:Batched", "greedy", "--games=2", cwd=folder)
    assert result.returncode == 0, result.stderr


def test_a_batched_policys_traceback_is_its_own_alone():
    with pytest.raises(PolicyFailure) as failure:
        evaluate(policies.BatchRaises(), "greedy", games=60, rounds=1)
    assert failure.value.results.failures[0].details.count("Traceback") == 1
