import csv
import json
import shutil
from dataclasses import replace

import algorithms
import numpy as np
import pytest
from helpers import FIXTURES, contents, local_cluster, refusal
from scipy import stats

from ripple_agents import Study, Task, evaluate, load, run_study
from ripple_agents.cli.study import main
from ripple_agents.study import algorithms as built_in
from ripple_agents.study import statistics, testing, trial
from ripple_agents.study.entries import BUILT_IN, entry_for
from ripple_agents.study.reference import REFERENCE_FILE
from ripple_agents.study.report import write_outputs
from ripple_agents.study.results import summarise
from ripple_env.tasks import TASKS

MINE = algorithms.__file__


@pytest.fixture
def short_tests(monkeypatch):
    for task, test in testing.TESTS.items():
        monkeypatch.setitem(testing.TESTS, task, test._replace(final_games=48, curve_games=2))


def outcome_of(name, steps=200, seed=0):
    return trial.Trial(entry_for(f"{MINE}:{name}"), "round", seed, steps).run(np.zeros(8, int))


def test_yielding_at_every_step_gives_twenty_points_and_the_last_policy(short_tests):
    curve = outcome_of("learn", steps=3000).curve
    assert len(curve) == 20 and 3000 <= curve[-1]["steps"] < 3010
    assert [point["games"] for point in curve] == [2] * 19 + [48] and curve[-1]["margin"] > -55


def test_a_run_past_its_budget_is_ended_with_the_policy_as_it_was_yielded(short_tests):
    outcome = outcome_of("overruns")
    assert outcome.overran and outcome.error is None
    assert [point["steps"] for point in outcome.curve] == [0] and outcome.curve[0]["margin"] > -50


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("never_yields", "shorten the rollout, or yield earlier"),
        ("raises", "ZeroDivisionError"),
        ("returns", "must yield"),
        ("yields_nothing", "yielded nothing"),
        ("yields_a_number", "no policy"),
        ("yields_a_cheat", "is illegal"),
    ],
)
def test_a_bad_algorithm_is_named(name, cause, short_tests):
    outcome = outcome_of(name)
    assert cause in outcome.error
    assert ("1 / seed" in (outcome.traceback or "")) == (name == "raises")


@pytest.mark.parametrize(
    ("name", "task"),
    [*zip(BUILT_IN, ["round", "six", "same", "raw"], strict=True), ("ripple-ppo", "win")],
)
def test_a_built_in_algorithm_learns_within_any_budget(name, task):
    budget, seen = Task(task, steps=700), Task(task).make_vec(8).reset()[0]
    weights = []
    for policy in entry_for(name).load()(budget, 0):
        weights.append(sum(layer.abs().sum().item() for layer in policy._network.parameters()))
    assert 600 < budget.steps_used <= 700 and len(weights) == 10 and weights[0] != weights[-1]
    assert seen["action_mask"][range(8), policy.act_batch(seen)].all()


def test_round_by_round_pays_what_the_margin_reward_would():
    from ripple_env.sb3 import make_vec_env

    keywords = {"seed": 0, "flat": True, "turn_limit": 4}
    shaped, plain = (
        built_in.RoundByRound(make_vec_env(4, reward="win", **keywords)),
        make_vec_env(4, **keywords),
    )
    shaped.reset(), plain.reset()
    ends = 0
    for _ in range(150):
        actions = plain.action_masks().argmax(axis=1)
        (_, rewards, dones, _), (_, expected, *_) = shaped.step(actions), plain.step(actions)
        assert rewards == pytest.approx(expected, abs=1e-5) and dones[expected != 0].all()
        ends += dones.sum()
    assert ends < 70


@pytest.mark.slow
def test_a_study_carries_on_and_is_the_same_on_any_back_end(tmp_path, capsys):
    source = shutil.copy(MINE, tmp_path / "mine.py")
    spec, out = f"{source}:raises", tmp_path / "study"
    arguments = [spec, "--tasks", "round", "--steps", "100", "--out", str(out)]
    assert main([*arguments, "--seeds=2", "--workers=2"]) == 1
    output, errors = capsys.readouterr()
    assert 'mine.py", line' in errors and "round, seed 0 failed" in errors
    assert "Too few seeds" in output and "maskable-ppo (reference, 1,000,000 steps)" in output
    saved = json.loads((out / "study.json").read_text())
    failed, finished = saved["runs"]
    assert failed["score"] is None and finished["score"] == pytest.approx(0.62, abs=0.03)
    assert [(row["task"], row["score"], row["score_ci"]) for row in saved["summary"]] == [
        (task, finished["score"], None) for task in ("round", "all")
    ]

    before = contents(out)
    assert "steps 100 where this one has 200" in refusal(main, capsys, *arguments, "--steps", 200)
    source.write_text(source.read_text() + "\n# changed")
    assert "--changed redo" in refusal(main, capsys, *arguments)
    assert contents(out) == before
    assert (
        evaluate(load(out / finished["policy"], trust=True), "greedy", games=4).pairings[0].margin
        == 0
    )

    ended = []
    keywords = {"tasks": "round", "steps": 100, "seeds": 2, "out": out}
    keywords["progress"] = lambda done, total, run: run and ended.append(run.seed)
    kept = run_study(spec, changed="keep", **keywords)
    assert ended == [0]  # only the run that had failed
    with local_cluster() as cluster:
        redone = run_study(spec, changed="redo", scheduler=cluster.scheduler_address, **keywords)
    assert sorted(ended) == [0, 0, 1] and redone.runs[1].sha256 != kept.runs[1].sha256
    assert replace(redone.runs[1], sha256=None) == replace(kept.runs[1], sha256=None)


def test_an_algorithm_that_ends_its_process_costs_only_its_run(tmp_path):
    study = run_study(f"{MINE}:dies", tasks=["round"], seeds=1, out=tmp_path)
    assert "exit status 7" in study.runs[0].error and Study.load(tmp_path / "study.json") == study


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ppo --tasks rond", "'round', 'raw', 'win', 'six', 'same'"),
        ("pp0", "unknown algorithm"),
        ("ppo ppo", "same name"),
        ("ppo --seeds 0", "seeds must be"),
        ("ppo --steps 0", "steps must be"),
        (f"{MINE}:absent", "no attribute"),
        (f"{MINE}:Mixture", "learn(task, seed)"),
    ],
)
def test_bad_input_writes_nothing(arguments, cause, tmp_path, capsys):
    assert cause in refusal(main, capsys, *arguments.split(), "--out", tmp_path / "study")
    assert not list(tmp_path.iterdir())


def test_the_statistics_are_what_they_say():
    scores = np.random.default_rng(0).normal([[0.2], [0.5], [0.6], [0.9]], 0.05, (4, 5))
    expected = stats.ttest_1samp(scores[0], 0).confidence_interval()
    assert statistics.mean(scores[0]).interval == pytest.approx(expected)
    assert statistics.interquartile_mean(scores).value == pytest.approx(
        np.sort(scores, None)[5:15].mean()
    )
    assert statistics.improvement(
        [[1, 2, 3], [5, 5, 5]], [[0, 2, 9], [5, 5, 5]]
    ).value == pytest.approx(0.5)
    assert statistics.improvement([[1, 2, 3]], [[0, 0, 2]]).value == pytest.approx(7.5 / 9)
    assert (
        statistics.mean([1, 2]).interval
        is statistics.interquartile_mean(scores[:, :2]).interval
        is None
    )


def test_the_aggregates_interval_covers_at_five_seeds():
    rng, means = np.random.default_rng(0), np.array([[0.1], [0.3], [0.75], [0.8], [0.9]])
    deviations = np.array([[0.02], [0.1], [0.03], [0.05], [0.01]])
    truth = stats.trim_mean(rng.normal(means, deviations, (5, 100_000)), 0.25, None)
    intervals = [
        statistics.interquartile_mean(rng.normal(means, deviations, (5, 5)))[1] for _ in range(400)
    ]
    assert 0.92 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.98


def test_the_reference_results_are_whole_and_tell_algorithms_apart():
    reference = Study.load(REFERENCE_FILE)
    runs = {(run.algorithm, run.task, run.seed) for run in reference.runs if run.score is not None}
    assert runs == {(a, task, seed) for a in BUILT_IN for task in TASKS for seed in range(5)}
    for run in reference.runs:
        assert run.score == pytest.approx(testing.score_of(run.task, run.margin))
    for task in TASKS:
        rows = [row for row in summarise(reference.runs, [task]) if row.task == task]
        worst, *_, best = sorted(rows, key=lambda row: row.score)
        assert worst.score_ci[1] < best.score_ci[0]


def test_names_stay_text_in_the_report_and_the_table(tmp_path):
    study, name = Study.load(FIXTURES / "study-v1" / "study.json"), "=$\\bad$<script>\x1b"
    runs = [replace(run, algorithm=name) for run in study.runs]
    study = replace(study, runs=runs, summary=summarise(runs, list(study.tasks)))
    assert write_outputs(study, tmp_path) == []
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "://" not in page
    assert "\x1b" not in str(study) and (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert first["algorithm"].startswith("'=") and float(first["score"]) == study.summary[0].score
