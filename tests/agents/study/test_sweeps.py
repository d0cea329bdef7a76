"""Named algorithms, other seeds, merging, and a study's curves."""

import csv
import functools
import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import FIXTURES, contents, refusal

from ripple_agents import Study, load, run_study
from ripple_agents.cli.study import main
from ripple_agents.storage.folder import ResumableFolder
from ripple_agents.study import testing
from ripple_agents.study.entries import SELF_PLAY, SINGLE_SEAT, load_entries, load_entry
from ripple_agents.study.findings import scored_runs
from ripple_agents.study.folder import StudyFolder
from ripple_agents.study.ranking import reference_runs
from ripple_agents.study.results import references
from ripple_agents.study.trial import Trial, TrialResult
from ripple_agents.user_code.sources import changed_sources
from ripple_env.tasks import SELF_PLAY_TASKS, TASKS

SOURCE = """
import ripple_agents

def learn(task, seed, rate=1, opponent="greedy"):
    batch = task.make_batch(1)
    batch.expand()
    while task.steps_used < task.steps:
        batch.step(batch.observe()["action_mask"].argmax(axis=1))
    yield ripple_agents.load(opponent)
"""


def learn(task, seed, rate=1, shape=None):
    yield


def folder_with(path, algorithm, margins, steps=100_000):
    """A study's folder with a run on `duel` for each seed's margin. None is a failure."""
    with (kept := ResumableFolder(path, "study")).opened():
        folder, entry = StudyFolder(kept), load_entries([algorithm])[0]
        folder.begin(steps)
        for seed, margin in margins.items():
            point = {"steps": steps, "margin": margin, "margin_ci": [-99, 0], "win_rate": 0.1}
            outcome = TrialResult([point], policy=b"a pickle", simulated=40 * steps)
            outcome = TrialResult(error="it broke") if margin is None else outcome
            folder.add(Trial(entry, "duel", seed, steps), outcome)
    return str(path)


def test_a_partials_keywords_are_recorded_and_are_part_of_its_code():
    fast = functools.partial(learn, rate=np.float64(0.5), shape={(1, 2): learn})
    named, bare = load_entries([{"fast": fast}, functools.partial(learn, rate=2)])
    assert (named.name, bare.name) == ("fast", "learn(rate=2)")
    assert named.settings == {"rate": 0.5, "shape": "{(1, 2): <function learn>}"}
    other = load_entry(functools.partial(learn, rate=3)).sources.hashes
    assert changed_sources(bare.sources.hashes, other) == ["the setting rate"]
    assert changed_sources(other, load_entry(learn).sources.hashes) == ["the list of settings"]
    first, second = (load_entries([{"mine": each}])[0].sources for each in ("td", "alphazero"))
    assert "the built-in algorithm" in changed_sources(first.hashes, second.hashes)


@pytest.mark.parametrize(
    ("algorithms", "keywords", "cause"),
    [
        (["td"], {}, "td is for the self-play tasks, and not for round: add `tasks="),
        (["dqn"], {"tasks": "self-play"}, "dqn is for the single-seat tasks"),
        ([{"mine": "alphazero"}], {"tasks": ["duel", "six"]}, "not for six"),
        ([{"td": learn}], {}, "name of a built-in"),
        ([{"td (reference)": learn}], {}, "must be text"),
        ([{1: learn}], {}, "must be text"),
        ([{}], {}, "at least one algorithm"),
        ([{"a": learn}, {"a": "ppo"}], {}, "same name"),
        ([functools.partial(learn, speed=1)], {}, "unexpected keyword argument 'speed'"),
        ([learn], {"first_seed": -1}, "first_seed"),
        ([learn], {"first_seed": 2**32 - 1, "seeds": 2}, "first_seed"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_made(algorithms, keywords, cause, tmp_path):
    with pytest.raises((ValueError, TypeError), match=cause):
        run_study(*algorithms, out=tmp_path / "study", **keywords)
    assert not (tmp_path / "study").exists()


@pytest.mark.usefixtures("no_figures")
def test_merging_joins_runs_and_policies_and_can_be_repeated(tmp_path, capsys):
    a = folder_with(tmp_path / "a", "td", {0: -3.0, 1: None, 2: -5.0})
    b = folder_with(tmp_path / "b", "td", {1: -4.0, 2: -5.0, 3: None})
    before, out = contents(tmp_path / "a"), tmp_path / "all"
    assert main(["--merge", a, b, "--out", str(out)]) == 0
    output = capsys.readouterr().out
    assert output.startswith("Margins") and "40 a step" in output
    study = Study.load(out / "study.json")
    assert [run.margin for run in study.runs] == [-3, -4, -5, None]
    assert (out / study.runs[1].policy).read_bytes().startswith(b"a pickle")
    assert contents(tmp_path / "a") == before

    rows = list(csv.DictReader((out / "curves.csv").open(encoding="utf-8-sig")))
    own = [(row["seed"], row["margin"]) for row in rows if row["algorithm"] == "td"]
    assert own == [("0", "-3.0"), ("1", "-4.0"), ("2", "-5.0")]
    shipped = [run for runs in reference_runs(references(), ["duel"]).values() for run in runs]
    assert len(rows) == 3 + sum(len(run.curve) for run in shipped)
    assert {row["budget"] for row in rows if row["reference"] == "1"} == {"100000", "1000000"}

    c = folder_with(tmp_path / "c", "td", {3: -6.0})
    assert main(["--merge", c, str(out), a, "--out", str(out)]) == 0
    assert [run.margin for run in Study.load(out / "study.json").runs] == [-3, -4, -5, -6]


@pytest.mark.usefixtures("no_figures")
def test_a_folder_of_an_earlier_release_merges(tmp_path):
    old = shutil.copytree(FIXTURES / "study-v1", tmp_path / "old")
    assert main(["--merge", str(old), "--out", str(tmp_path / "new")]) == 0
    was, now = (Study.load(tmp_path / name / "study.json").runs for name in ("old", "new"))
    assert [replace(run, policy=None) for run in was] == now


def test_folders_that_disagree_are_not_merged(tmp_path, capsys):
    def mine(name, seed, text="", **keywords):
        (tmp_path / "mine.py").write_text(SOURCE + text)
        algorithm = {"mine": f"{tmp_path}/mine.py:learn"}
        return folder_with(tmp_path / name, algorithm, {seed: -1.0 - len(name)}, **keywords)

    def tuned(rate):
        algorithm = {"mine": functools.partial(learn, rate=rate)}
        return folder_with(tmp_path / f"rate{rate}", algorithm, {rate: -1.0})

    a, out = mine("a", 0), ["--out", tmp_path / "all"]
    for folders, cause in [
        ([a, mine("short", 1, steps=50)], "differ in budget"),
        ([a, mine("again", 0)], "disagree about mine on duel, seed 0"),
        ([a, mine("edited", 1, "RATE = 2\n")], "disagree about mine.py"),
        ([tuned(1), tuned(2)], "the setting rate"),
        ([a, tmp_path / "absent"], "holds no study"),
        ([a, "--seeds", "2"], "takes only folders"),
    ]:
        assert cause in refusal(main, capsys, "--merge", *folders, *out)
        assert not (tmp_path / "all").exists()
    assert "name an ALGORITHM" in refusal(main, capsys, *out)


@pytest.mark.parametrize("budget", [100_000, 1_000_000])
def test_references_ship_for_every_task_at_both_budgets(budget):
    for tasks, algorithms in ((TASKS, SINGLE_SEAT), (SELF_PLAY_TASKS, SELF_PLAY)):
        runs = reference_runs(references(), list(tasks))[budget]
        for name, task in itertools.product(algorithms, tasks):
            seeds = [run.seed for run in scored_runs(runs, f"{name} (reference)", task)]
            assert seeds == list(range(5))
        for run in runs:
            assert run.score == pytest.approx(testing.score_of(run.task, run.margin))
            assert not run.is_short(budget) and not run.overran and not run.breach


@pytest.mark.slow
def test_a_sweep_from_other_seeds_carries_on_and_notices_a_changed_setting(tmp_path):
    namespace = {"__name__": "__main__"}
    exec(SOURCE, namespace)

    def sweep(opponent, resume=True):
        algorithms = {"a": functools.partial(namespace["learn"], opponent=opponent)}
        return run_study(
            algorithms, tasks="duel", first_seed=100, seeds=1, steps=5, out=tmp_path, resume=resume
        )

    (run,) = sweep("heuristic", resume=False).runs
    assert (run.algorithm, run.seed, run.settings) == ("a", 100, {"opponent": "heuristic"})
    assert run.margin == pytest.approx(-9.4, abs=1)
    saved = json.loads((tmp_path / "study.json").read_text())["runs"][0]
    assert (saved["simulated"], saved["simulated_per_move"]) == (140, 0)
    assert load(tmp_path / run.policy, trust=True).name == "heuristic-v0"
    assert sweep("heuristic").timings["new_runs"] == 0
    with pytest.raises(ValueError, match="the setting opponent"):
        sweep("greedy")
