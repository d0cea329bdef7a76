"""Learning curves: quick evaluations, `progress.csv` and `plot_runs`."""

import csv
import pickle
import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import FIXTURES, TINY_KEYWORDS, checkpoint_of, contents, same
from stable_baselines3.common.callbacks import ConvertCallback

from ripple_agents import EvaluationCallback, RipplePPO, TextPolicy, plot_runs, train
from ripple_agents.storage.archive import read_archive
from ripple_agents.training import evaluation

pytestmark = pytest.mark.usefixtures("in_a_project")
FILES = ("best.npz", "policy.npz")
SMALL = TINY_KEYWORDS | {"rollout": 64, "batch_size": 64, "turn_limit": 3}


@pytest.fixture(autouse=True)
def frequent_points(monkeypatch):
    monkeypatch.setattr(evaluation, "_STEPS_PER_CURVE_POINT", 1)


def rows_of(run):
    with Path(run, "progress.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def curves_in(axes):
    return [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == "o"]


def curve_of(evaluations, opponent):
    return [[point["steps"], point["margins"][opponent][0]] for point in evaluations]


def test_a_short_run_has_a_curve_that_changes_nothing_else(monkeypatch):
    run = train(out="with", steps=6000, **SMALL)
    assert len(run.evaluations) >= 8
    assert [point["quick"] for point in run.evaluations[-2:]] == [True, False]
    monkeypatch.setattr(evaluation, "_STEPS_PER_CURVE_POINT", 10**9)
    assert train(out="without", steps=6000, **SMALL).evaluations == run.evaluations[-1:]
    assert same(checkpoint_of("with").groups, checkpoint_of("without").groups)


def test_a_lucky_quick_point_does_not_keep_the_last_policy_from_being_the_best(monkeypatch):
    def margin(self, policy, name, rules, rounds):
        return [100.0, 99.0, 101.0] if rounds == 6 else [0.0, -1.0, 1.0]

    monkeypatch.setattr(evaluation, "_QUICK_ROUNDS", 6)
    monkeypatch.setattr(evaluation.Evaluator, "_margin", margin)
    run = train(out="run", steps=600, **SMALL)
    assert run.evaluations[0]["margins"]["greedy"][0] == 100
    assert same(*(read_archive(Path("run", name), "policy").arrays for name in FILES))


class Lowest:
    def act(self, view):
        return view.legal_actions[0]


@pytest.mark.parametrize("opponent", [Lowest(), TextPolicy(lambda chats: [""] * len(chats))])
def test_a_slow_or_costly_opponent_plays_no_quick_evaluations(opponent):
    run = train(out="run", steps=300, opponent=opponent, **SMALL)
    assert [len(point["margins"]) for point in run.evaluations[-2:]] == [2, 3]
    assert list(rows_of("run")[0].values()).count("") == 3
    assert [len(curves_in(axes)) for axes in plot_runs(run).axes] == [1, 1, 1]


def test_progress_has_a_row_for_each_evaluation_over_a_stop_and_a_resume():
    class Logging(RipplePPO):
        def loss(self, batch):
            self.logger.record("=mine", 3)
            self.logger.record("not a number", float("nan"))
            return super().loss(batch)

    keywords = {"out": "run", "steps": 600, "algorithm": Logging, **SMALL}
    stop = ConvertCallback(lambda values, _: len(values["self"].evaluations) < 2)
    assert train(callback=stop, **keywords).progress < 1
    run, rows = train(resume=True, **keywords), rows_of("run")
    steps = [int(row["steps"]) for row in rows]
    assert steps == sorted(set(steps)) == [point["steps"] for point in run.evaluations]
    last = [float(rows[-1][f"margin/heuristic{end}"]) for end in ("", "_low", "_high")]
    assert last == run.evaluations[-1]["margins"]["heuristic"]
    assert rows[-1]["'=mine"] == "3.0" and float(rows[-1]["train/value_loss"]) > 0
    assert "not a number" not in rows[-1]


def test_an_earlier_releases_run_gains_a_progress_file_unless_the_user_has_one(caplog):
    for name in ("plain", "logged"):
        shutil.copytree(FIXTURES / "run-v1", name)
    Path("logged/progress.csv").write_text("time/fps\n9000\n")
    before = checkpoint_of("plain").meta
    for name in ("plain", "logged"):
        train(resume=name, steps=before["steps"] + 1)
    assert int(rows_of("plain")[0]["steps"]) == before["evaluations"][0]["steps"]
    assert rows_of("logged") == [{"time/fps": "9000"}] and "left as it is" in caplog.text


def test_runs_folders_and_callbacks_share_a_figure():
    run = train(out="a", steps=300, **SMALL)
    callback = EvaluationCallback("greedy", every=100, games=4)
    RipplePPO(**SMALL).learn(200, callback=callback)
    labels = ["_hidden", "$x^{$", "line\\nbreak"]
    figure = plot_runs({"_hidden": run, "$x^{$": Path("a"), "line\nbreak": callback})
    greedy, heuristic = figure.axes
    own = [[steps, pairing.margin_corrected] for steps, pairing in callback.history]
    assert curves_in(greedy) == [*[curve_of(run.evaluations, "greedy")] * 2, own]
    assert curves_in(heuristic) == [curve_of(run.evaluations, "heuristic")] * 2
    assert [text.get_text() for text in figure.legends[0].texts] == labels
    assert pickle.loads(pickle.dumps(figure))._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("release", ["0.3", "0.4"])
def test_every_run_of_an_earlier_release_is_drawn_without_trust_or_changes(release):
    with tarfile.open(FIXTURES / f"release-{release}.tar.xz") as archive:
        archive.extractall("old", filter="data")
    folders = [FIXTURES / "run-v1", *(path.parent for path in Path("old").rglob("run.json"))]
    before = contents(Path("old"))
    expected = [curve_of(checkpoint_of(run).meta["evaluations"], "greedy") for run in folders]
    assert curves_in(plot_runs(iter(folders)).axes[0]) == expected
    assert contents(Path("old")) == before


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        ("missing", "missing, which is not a training run: there is no such folder"),
        ([FIXTURES / "study-v1"], "study-v1, which is not a training run: it has no run.json"),
        ([], "is empty"),
        ([FIXTURES / "run-v1"] * 2, "twice"),
        ({"new": EvaluationCallback("greedy")}, "'new': it has not been evaluated"),
        (3, "Cannot plot 3: give a run's folder"),
    ],
)
def test_what_cannot_be_drawn_is_named(runs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        plot_runs(runs)
