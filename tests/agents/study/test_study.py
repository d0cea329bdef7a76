import csv
import platform
import shutil
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace
from types import SimpleNamespace

import algorithms
import numpy as np
import policies
import pytest
from helpers import FIXTURES, local_cluster, positions_in_play, python, refusal
from scipy import stats

from ripple_agents import Study, Task, load, run_study
from ripple_agents.cli.study import main
from ripple_agents.policies.pickled import add_trailer
from ripple_agents.storage import migrations
from ripple_agents.storage.folder import ResumableFolder
from ripple_agents.study import figure, statistics, tables, testing, trial
from ripple_agents.study.entries import SINGLE_SEAT, load_entry
from ripple_agents.study.findings import Run, summarise, tasks_in
from ripple_agents.study.folder import StudyFolder
from ripple_agents.study.report import write_outputs
from ripple_agents.study.results import references, with_references
from ripple_agents.study.study import study_from_folder
from ripple_agents.user_code import pickling
from ripple_env import DRAW_STOCK, TAKE_PILE
from ripple_env.game.options import Options
from ripple_env.tasks import TASKS

MINE = algorithms.__file__


@pytest.fixture
def short_tests(monkeypatch):
    for task, test in testing.TESTS.items():
        monkeypatch.setitem(testing.TESTS, task, test._replace(final_games=48, curve_games=2))


def outcome_of(name, steps=200, seed=0):
    return trial.Trial(load_entry(f"{MINE}:{name}"), "round", seed, steps).run(np.zeros(8, int))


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
    assert ("1 / seed" in (outcome.details or "")) == (name == "raises")


@pytest.mark.parametrize(
    ("name", "task"),
    [*zip(SINGLE_SEAT, ["round", "six", "same", "raw"], strict=True), ("ripple-ppo", "win")],
)
def test_a_built_in_algorithm_updates_its_policy_within_any_budget(name, task):
    budget, seen = Task(task, steps=700), Task(task).make_vec(8).reset()[0]
    weights = []

    def layers(policy):
        return policy.weights.values() if name == "ripple-ppo" else policy._network.parameters()

    for policy in load_entry(name).load(task)(budget, 0):
        weights.append(sum(abs(layer).sum().item() for layer in layers(policy)))
    assert 600 < budget.steps_used <= 735 and len(weights) == 10 and weights[0] != weights[-1]
    assert seen["action_mask"][range(8), policy.act_batch(seen)].all()


@pytest.mark.parametrize("name", SINGLE_SEAT)
@pytest.mark.parametrize("rewarded", [DRAW_STOCK, TAKE_PILE + 1])
@pytest.mark.slow
def test_a_built_in_algorithm_learns_the_draw_that_is_rewarded(name, rewarded, monkeypatch):
    """The real rewards take 100,000 steps to learn from, so one kind of draw is paid instead."""
    step = Options.step

    def paying_for_the_draw(options, games, rows, actions, autoreset=False):
        movers = games.movers[rows]
        result = step(options, games, rows, actions, autoreset)
        result.rewards[:] = 0
        result.rewards[np.arange(len(rows)), movers] = actions == rewarded
        return result

    seen = positions_in_play(games=16, moves=30)
    can_choose = seen["action_mask"][:, TAKE_PILE + 1] == 1
    monkeypatch.setattr(Options, "step", paying_for_the_draw)
    *_, policy = load_entry(name).load("round")(Task("round", steps=6000), 0)
    assert (policy.act_batch(seen)[can_choose] == rewarded).mean() > 0.9


@pytest.mark.usefixtures("no_figures")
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
    assert statistics.probability_of_improvement(
        [[1, 2, 3], [5, 5, 5]], [[0, 2, 9], [5, 5, 5]]
    ).value == pytest.approx(0.5)
    assert statistics.probability_of_improvement([[1, 2, 3]], [[0, 0, 2]]).value == pytest.approx(
        7.5 / 9
    )
    assert (
        statistics.mean([1, 2]).interval
        is statistics.interquartile_mean(scores[:, :2]).interval
        is None
    )


def assert_covers_and_is_of_use(studies, truth):
    estimates = [statistics.interquartile_mean(each) for each in studies]
    errors, halves = np.array([(abs(at - truth), high - at) for at, (_, high) in estimates]).T
    assert np.mean(errors <= halves) >= 0.94
    # At five seeds, Student's factor and the widening for skew alone make this ratio about 1.7.
    assert np.median(halves) < 2.5 * np.quantile(errors, 0.95)


@pytest.mark.parametrize(
    ("noise", "means", "deviations"),
    [
        (stats.norm(), [0.1, 0.3, 0.75, 0.8, 0.9], [0.02, 0.1, 0.03, 0.05, 0.01]),
        (stats.expon(-1), [0.1, 0.3, 0.75, 0.8, 0.9], [0.02, 0.1, 0.03, 0.05, 0.01]),
        (stats.expon(-1), [0.4, 0.05, 0.05], [0.15, 0.005, 0.005]),
    ],
    ids=["normal", "skewed", "one task far from the rest"],
)
def test_the_aggregates_interval_covers_at_five_seeds(noise, means, deviations):
    rng, means, deviations = np.random.default_rng(0), np.c_[means], np.c_[deviations]
    truth = stats.trim_mean(means - deviations * noise.rvs((len(means), 100_000), rng), 0.25, None)
    studies = means - deviations * noise.rvs((400, len(means), 5), rng)
    assert_covers_and_is_of_use(studies, truth)


def test_the_reference_results_tell_algorithms_apart():
    (reference,) = [each for each in references() if each.steps > 1e5 and "round" in each.tasks]
    for task in set(TASKS) - {"win"}:
        rows = [row for row in reference.summary if row.task == task]
        worst, *_, best = sorted(rows, key=lambda row: row.score)
        assert worst.score_ci[1] < best.score_ci[0]


def test_names_stay_text_in_the_report_and_the_table(tmp_path):
    study, name = Study.load(FIXTURES / "study-v1" / "study.json"), "=$\\bad$<script>\x1b"
    runs = [replace(run, algorithm=name) for run in study.runs]
    study = replace(study, runs=runs, summary=summarise(runs, list(study.tasks), study.steps))
    assert write_outputs(study, tmp_path) == []
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "://" not in page
    assert "\x1b" not in str(study) and (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert first["algorithm"].startswith("'=") and float(first["score"]) == study.summary[0].score


def test_a_policy_is_tested_with_the_globals_that_it_was_yielded_with(short_tests):
    assert outcome_of("spoils_its_global").curve[-1]["margin"] > -50  # with no skill, -90


def test_the_steps_of_an_environment_made_by_the_tasks_id_count(short_tests):
    assert outcome_of("makes_its_own_environment").curve[-1]["steps"] == 12


def study_of(scores, steps=1_000_000, failed=(), used=None):
    """A study with these scores, by algorithm and task."""
    runs = []
    for (algorithm, task), values in scores.items():
        for seed, score in enumerate(values):
            point = {"steps": steps if used is None else used, "score": score, "win_rate": 0.1}
            point |= {"margin": 88 * (score - 1), "margin_ci": [-99, 9]}
            runs.append(Run(algorithm, task, seed, score, point["margin"], [point], None))
    runs += [Run(*each, 99, None, None, [], None, error="it broke") for each in failed]
    tasks = {task: TASKS[task].id for task in tasks_in(runs)}
    return Study(steps, tasks, runs, summarise(runs, list(tasks), steps), [], [], False, {})


def test_tasks_weigh_the_same_whatever_their_seeds():
    rng = np.random.default_rng(0)
    many, few = rng.normal(0.89, 0.01, 9), rng.normal(0, 0.01, 3)
    assert statistics.interquartile_mean([many, few]).value == pytest.approx(0.445, abs=0.01)
    scores = list(rng.normal(size=(4, 3)))
    repeated = statistics.interquartile_mean([np.tile(scores[0], 5), *scores[1:]])
    assert repeated.value == pytest.approx(statistics.interquartile_mean(scores).value)


def test_equal_seeds_give_the_released_aggregate():
    scores = np.random.default_rng(0).normal(size=(5, 5))
    value = statistics.interquartile_mean(scores).value
    assert value == pytest.approx(stats.trim_mean(scores, 0.25, None))


def test_the_aggregates_interval_covers_with_unequal_seeds():
    rng, tasks = np.random.default_rng(0), [(0.2, 0.05, 3), (0.5, 0.1, 9), (0.8, 0.03, 5)]
    truth = statistics._interquartile_mean(*(rng.normal(m, d, 99_999) for m, d, _ in tasks))
    studies = ([rng.normal(*task) for task in tasks] for _ in range(300))
    assert_covers_and_is_of_use(studies, truth)


@pytest.mark.parametrize(("tasks", "truth", "spread"), [(1, 0.92, 1), (5, 0.92, 1), (5, 0.5, 0.05)])
def test_the_interval_of_a_probability_of_improvement_covers(tasks, truth, spread):
    rng, shift = np.random.default_rng(0), stats.norm.ppf(truth) * np.hypot(1, spread)
    intervals = [
        statistics.probability_of_improvement(
            rng.normal(shift, 1, (tasks, 5)), rng.normal(0, spread, (tasks, 5))
        )[1]
        for _ in range(400)
    ]
    assert 0.93 <= np.mean([low <= truth <= high for low, high in intervals]) <= 0.995


def test_a_probability_of_improvement_takes_little_memory():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5, 1000))
    tracemalloc.start()
    low, high = statistics.probability_of_improvement(ours, theirs).interval
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 and 0 < high - low < 0.03


def test_rows_come_best_first_with_a_verdict_for_each_task():
    scores = {
        ("a", "round"): [0.1, 0.11, 0.12],
        ("b", "round"): [1.09, 1.095, 1.1],
        ("a", "six"): [0.9, 1.0, 1.1],
        ("b", "six"): [0.8, 0.95, 1.1],
    }
    study = study_of(scores)
    assert with_references(study).ranked[:2] == ["b", "ripple-ppo (reference)"]
    assert "On round, b is best, and its lead is beyond chance" in str(study)
    assert "On six, a is best, but cannot be told apart from ripple-ppo" in str(study)
    assert "2 of 5 tasks" in str(study) and " all" not in str(study)
    other_budget = with_references(study_of(scores, steps=200_000))
    assert other_budget.ranked == ["b", "a"] and len(other_budget.apart) == len(SINGLE_SEAT)
    assert {each.other for each in other_budget.comparisons} == {"a", "b"}


def test_a_verdict_names_all_that_are_not_shown_beaten_and_keeps_the_rest():
    close, clear = [0.8, 0.9, 1.0], [0.1, 0.11, 0.12]
    scores = {"best": [0.9, 0.95, 1.0], "close": close, "lone": [0.94], "far": clear}
    text = str(study_of({(name, "round"): each for name, each in scores.items()}, steps=200_000))
    assert (
        "best is best, but cannot be told apart from close, and is not shown to beat lone, "
        "because they have too few seeds. Its lead over the rest is beyond chance."
    ) in text
    lucky = study_of({("lone", "round"): [1.2], ("far", "round"): clear}, steps=200_000)
    assert "lone is best, but has too few seeds" in str(lucky)


def test_an_entry_far_short_of_its_budget_is_shown_and_never_ranked():
    shown = with_references(study := study_of({("a", "round"): [2, 2.1, 2.2]}, used=0))
    assert shown.ranked[-1] == "a" and not shown.comparisons and not study.comparisons
    assert "a is best" not in str(study) and "only 0 steps, not ranked" in str(study)


@pytest.mark.parametrize(
    ("breach", "words"),
    [
        ({"simulated": 5}, "used the simulator"),
        ({"simulated_per_move": 0.5}, "used the simulator"),
        ({"forbidden_policy": "read the features"}, "read the features"),
    ],
)
@pytest.mark.usefixtures("no_figures")
def test_an_entry_that_broke_the_protocol_is_shown_and_never_ranked(breach, words, tmp_path):
    study = study_of({("a", "round"): [2, 2.1, 2.2]})
    assert "a is best" in str(study)
    study = replace(study, runs=[replace(study.runs[0], **breach), *study.runs[1:]])
    shown = with_references(study)
    assert shown.ranked[-1] == "a" and not shown.comparisons and "a is best" not in str(study)
    assert write_outputs(study, tmp_path) == [] and words in (tmp_path / "table.csv").read_text()
    label = figure.line_styles(shown)["a"]["label"]
    for text in (str(study), (tmp_path / "report.html").read_text(), label):
        assert f"{words}, not ranked" in text
    assert f"{words}, not ranked" in tables.steps_to_rows(shown)[-1][1]


def test_a_built_in_policy_is_forbidden_and_so_are_features_on_raw_cards(short_tests):
    class Mine:
        name, encoding = "greedy", "features"

    forbidden = [task for task in testing.TESTS if testing.find_protocol_breach(Mine(), task)]
    assert forbidden == ["raw", "zero"]

    def borrows(task, seed):
        yield load("heuristic")

    outcome = trial.Trial(load_entry(borrows), "round", 0, 1).run(np.zeros(8, int))
    assert outcome.forbidden_policy == "yielded a built-in policy"


def test_steps_to_is_where_the_mean_curve_stays_within_each_distance():
    def run(seed, margins):
        points = [
            {"steps": 100 * at, "margin": margin, "score": 0, "win_rate": 0}
            for at, margin in enumerate(margins, 1)
        ]
        return Run("a", "round", seed, 0, margins[-1], points, None)

    runs = [run(0, [-30, -2, -12, -8, -4]), run(1, [-10, -4, -12, -4, -2])]
    on_round, on_six, overall = summarise(runs, ["round", "six"], 500)
    assert on_round.steps_to == {"10": 400, "5": 500, "2": None}
    assert set(on_six.steps_to.values()) == set(overall.steps_to.values()) == {None}


def test_algorithms_get_distinct_colours_and_then_distinct_dashes():
    for count, distinct in ((8, ["color"]), (12, ["color", "linestyle"])):
        names = [f"algorithm {number}" for number in range(count)]
        study = study_of({(name, "round"): [0.5] for name in names})
        lines = figure.line_styles(with_references(study))
        assert len({tuple(lines[name][key] for key in distinct) for name in names}) == count


@pytest.mark.parametrize("how", ["by name", "in a global", "as a teacher of the task's kind"])
def test_an_entry_that_loads_a_built_in_policy_is_marked(how, short_tests):
    teacher = load("champion-v2") if how == "in a global" else None

    def borrows(task, seed):
        task.make().reset()
        yield policies.Batched()
        assert teacher or load("champion" if how == "by name" else "heuristic-v0")
        yield policies.Batched()

    outcome = trial.Trial(load_entry(borrows), "round", 0, 1).run(np.zeros(8, int))
    assert (
        outcome.forbidden_policy == f"loaded {'heuristic-v0' if 'kind' in how else 'champion-v2'}"
    )


@pytest.mark.parametrize("task", ["round", "duel"])
def test_our_own_trainer_is_not_marked(task, short_tests):
    outcome = trial.Trial(load_entry("ripple-ppo"), task, 0, 300).run(np.zeros(8, int))
    assert outcome.curve and outcome.forbidden_policy is None


def test_cpu_time_counts_child_processes_and_not_sleep(short_tests):
    burn = "import time\nwhile time.process_time() < 0.5: pass\nprint(flush=True)\ninput()"
    children = []

    def learn(task, seed):
        task.make().reset()
        yield policies.Batched()
        if seed:
            time.sleep(1.5)
            subprocess.run([sys.executable, "-c", burn], input=b"\n", check=True)
            children.append(subprocess.Popen([sys.executable, "-c", burn], stdin=-1, stdout=-1))
            children[0].stdout.readline()

    entry = SimpleNamespace(load=lambda task: learn)
    _, outcome = (trial.Trial(entry, "round", seed, 1).run(np.zeros(8, int)) for seed in (0, 1))
    children[0].communicate(b"\n")
    assert outcome.forbidden_policy is None
    assert 0.95 < outcome.cpu_seconds < outcome.seconds - outcome.test_seconds - 1


def test_a_time_says_which_clock_measured_it():
    study = study_of({("new", "round"): [0.5, 0.6], ("old", "round"): [0.5, 0.6]})
    timings = {"seconds": [40] * 4, "test_seconds": [9] * 4, "cpu_seconds": [2, 4, 3, None]}
    times = with_references(replace(study, timings=timings)).times
    assert (times["new"], times["old"]) == ("3 CPU seconds", "31 wall seconds")
    assert times["dqn (reference)"].endswith("wall seconds")
    assert times["ripple-ppo (reference)"].endswith("CPU seconds")


@pytest.mark.slow
def test_the_runs_of_the_trainers_previous_version_get_their_number(tmp_path, monkeypatch):
    keywords = {"tasks": "round", "seeds": 1, "steps": 64, "out": tmp_path}
    with monkeypatch.context() as earlier:
        earlier.setitem(migrations.ALGORITHM_VERSIONS, "ripple-ppo", 1)
        run_study("ripple-ppo", **keywords)
    study = run_study("ripple-ppo", **keywords)
    assert [run.algorithm for run in study.runs] == ["ripple-ppo", "ripple-ppo-v1"]


def test_the_stored_comparisons_are_those_of_the_page():
    folder = StudyFolder(ResumableFolder(FIXTURES / "study-v1", "study"))
    for key, record in folder.scored.items():
        curve = [point | {"steps": 100_000} for point in record.run.curve]
        folder.scored[key] = replace(record, run=replace(record.run, curve=curve))
    study = study_from_folder(folder, 100_000, interrupted=False)
    assert {each.other for each in study.comparisons} == {f"{it} (reference)" for it in SINGLE_SEAT}


@pytest.mark.usefixtures("no_figures")
def test_failed_and_short_runs_are_marked_wherever_they_are_shown(tmp_path):
    study = study_of({("a", "round"): [0.5]}, failed=[("a", "round")], used=0)
    assert write_outputs(study, tmp_path) == []
    label = figure.line_styles(with_references(study))["a"]["label"]
    for text in (str(study), (tmp_path / "report.html").read_text(), label):
        assert "1 failed, only 0 steps" in text
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["failed"], first["short_steps"], first["covers"]) == ("1", "0", "round")


def test_the_legend_is_whole_and_long_names_are_told_apart(monkeypatch):
    names = [f"{'very/' * 20}{middle}/{'long/' * 9}algo.py:learn" for middle in "ab"]
    shown, drawn = with_references(study_of({(name, "round"): [0.5] for name in names})), []
    render = figure.render_figure
    monkeypatch.setattr(
        figure,
        "render_figure",
        lambda draw, *rest: render(lambda f: drawn.append(f) or draw(f), *rest),
    )
    figure.whole_figure(shown, "png")
    (whole,) = drawn
    legend = whole.legends[0].get_window_extent()
    assert legend.x0 >= 0 and legend.x1 <= whole.bbox.x1 and legend.y0 >= 0
    texts = [each.get_text().replace("\n", "") for each in whole.legends[0].get_texts()]
    assert all(any(name in text for text in texts) for name in names)
    assert len({each.get_text() for each in whole.axes[-1].get_yticklabels()}) == len(shown.ranked)


@pytest.mark.slow
def test_figures_ignore_the_users_matplotlib_settings(tmp_path):
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\nsavefig.bbox: tight")
    code = (
        "import pathlib, sys; from ripple_agents import Study\n"
        "from ripple_agents.study.report import write_outputs\n"
        "assert not write_outputs(Study.load(sys.argv[1]), pathlib.Path(sys.argv[2]))"
    )
    study, plain = FIXTURES / "study-v1" / "study.json", tmp_path / "plain"
    plain.mkdir()
    assert not python("-c", code, study, ".", cwd=tmp_path, MPLBACKEND="absent_inline").stderr
    write_outputs(Study.load(study), plain)
    assert (tmp_path / "figure.png").read_bytes() == (plain / "figure.png").read_bytes()


@pytest.mark.slow
def test_a_run_that_dask_gives_up_on_fails_alone(tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import os, signal, time, ripple_agents\n"
        "def learn(task, seed):\n"
        "    if seed == 0:\n"
        "        os.kill(os.getppid(), signal.SIGKILL)  # its Dask worker\n"
        "        time.sleep(99)\n"
        "    yield ripple_agents.load('greedy')"
    )
    import dask

    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), local_cluster() as cluster:
        keywords = {"tasks": "round", "seeds": 2, "steps": 1, "out": tmp_path / "study"}
        study = run_study(
            f"{tmp_path}/fatal.py:learn", scheduler=cluster.scheduler_address, **keywords
        )
    assert "Dask gave up" in study.runs[0].error and study.runs[1].score > 0.5
    assert (tmp_path / "study" / "report.html").exists()


@pytest.mark.slow
def test_a_saved_policy_plays_without_the_modules_beside_its_algorithm(tmp_path):
    code = tmp_path / "code"
    code.mkdir()
    shutil.copy(MINE, code / "beside.py")
    (code / "algo.py").write_text("import beside\ndef learn(task, seed): yield beside.Mixture(1)")
    study = run_study(f"{code}/algo.py:learn", tasks="round", seeds=1, steps=1, out=tmp_path / "s")
    shutil.rmtree(code)
    result = python(
        "evaluate.py", tmp_path / "s" / study.runs[0].policy, "greedy", "--trust", "--games=4"
    )
    assert "cannot be told apart" in result.stdout, result.stderr


def test_a_saved_policy_from_another_python_names_both_versions(tmp_path, monkeypatch):
    class Local:
        def act(self, view):
            return 0

    (tmp_path / "new.pkl").write_bytes(add_trailer(pickling.dumps(Local())))
    released = shutil.copytree(FIXTURES / "own-code-v1" / "study", tmp_path / "study")
    with_code, without = sorted(released.glob("policies/*"))
    ours = platform.python_version()
    monkeypatch.setattr(platform, "python_version", lambda: "3.99.0")
    for path, version in ((tmp_path / "new.pkl", ours), (with_code, "3.11.7")):
        with pytest.raises(ValueError, match=f"Python {version}, which Python 3.99.0 cannot"):
            load(path, trust=True)
    assert load(without, trust=True).name == "greedy"


def test_a_saved_policy_from_a_gpu_plays_on_a_cpu(tmp_path, monkeypatch):
    import torch

    policy = load(FIXTURES / "own-code-v1/references/ripple-ppo-round-seed0.pkl", trust=True)
    policy.device = torch.device("cuda:99")
    with monkeypatch.context() as gpu:
        gpu.setattr(torch.serialization, "location_tag", lambda _: "cuda:99")
        (tmp_path / "gpu.pkl").write_bytes(add_trailer(pickling.dumps(policy)))
    assert (tmp_path / "gpu.pkl").read_bytes().count(b"cuda:99") > 9
    loaded, seen = load(tmp_path / "gpu.pkl", trust=True), Task("round").make_vec(8).reset()[0]
    assert loaded.device.type == "cpu" and (loaded.act_batch(seen) == policy.act_batch(seen)).all()
