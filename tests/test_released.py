"""What a release has promised: golden games, frozen policies, and files that must keep opening.

Never regenerate these fixtures. A change that breaks one needs a new version beside the old.
"""

import functools
import hashlib
import importlib
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, ROOT, checkpoint_of, contents, python, recorded_in, refusal

import ripple_env
from ripple_agents import (
    Exploit,
    Results,
    RipplePPO,
    Study,
    Task,
    TextPolicy,
    evaluate,
    exploit,
    load,
    run_study,
)
from ripple_agents.arena.outputs import write_report
from ripple_agents.cli import train
from ripple_agents.policies.journal import Journal
from ripple_agents.training.evaluation import Evaluator
from ripple_env import Replay

pytestmark = pytest.mark.usefixtures("short_evaluations", "no_figures")

GOLDEN = json.loads((FIXTURES / "golden.json").read_text())


def fingerprint(replay):
    """A digest of every seat's observations and rewards, and of the state, at every move."""
    digest = hashlib.sha256()
    for encoding in ("cards", "features"):
        env = ripple_env.env(**vars(replay.rules), encoding=encoding)
        env.reset(replay.seed)
        for action in replay.actions:
            env.step(action)
            arrays = [array for agent in env.agents for array in env.observe(agent).values()]
            for array in (*arrays, env.state(), np.array(list(env.rewards.values()))):
                digest.update((array + 0).tobytes())  # adding 0 turns -0.0 into 0.0
    return {"totals": list(env.game.totals), "sha256": digest.hexdigest()}


@pytest.mark.parametrize("name", GOLDEN["games"])
def test_golden_games_play_and_look_the_same(name):
    assert fingerprint(Replay.load(FIXTURES / name)) == GOLDEN["games"][name]


def onehot_and_search(replay):
    """A digest of every seat's "onehot" observations, and `search-v0`'s move in each position."""
    env, search = ripple_env.env(**vars(replay.rules), encoding="onehot"), load("search-v0")
    digest, moves = hashlib.sha256(), ""
    env.reset(replay.seed)
    for action in replay.actions[:300]:
        moves += np.base_repr(search.act(env.game.view()), 18)
        env.step(action)
        for agent in env.agents:
            digest.update((env.observe(agent)["observation"] + 0).tobytes())
    return {"onehot_sha256": digest.hexdigest(), "search_moves": moves}


@pytest.mark.parametrize("name", GOLDEN["games"])
def test_onehot_and_search_are_as_they_were_released(name):
    golden = json.loads((FIXTURES / "golden-onehot-search.json").read_text())
    assert onehot_and_search(Replay.load(FIXTURES / name)) == golden[name]


def test_released_weights_are_untouched():
    later = json.loads((FIXTURES / "weights-champion-v1.json").read_text())
    later |= json.loads((FIXTURES / "weights-champion-v2.json").read_text())
    for name, expected in (GOLDEN["weights"] | later).items():
        assert (
            hashlib.sha256((ROOT / "agents" / "weights" / name).read_bytes()).hexdigest()
            == expected
        )


def test_a_results_file_opens_and_its_tournament_repeats(tmp_path):
    old = Results.load(FIXTURES / "results-v1.json")
    old.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (FIXTURES / "results-v1.json").read_bytes()
    write_report(old, tmp_path / "report.html")
    new = evaluate(
        *(each["policy"] for each in old.policies), games=old.pairings[0].games, **old.rules
    )
    for before, now in zip(old.pairings, new.pairings, strict=True):
        assert (now.rounds, now.margin, now.win_rate) == (
            before.rounds,
            before.margin,
            before.win_rate,
        )
        assert now.margin_corrected == pytest.approx(before.margin_corrected, abs=1e-3)


def test_a_run_plays_and_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    view = Replay.load(FIXTURES / "replay-v1-unfinished.json").game().view()
    logits = load(run).evaluate(view.observation()["observation"][None])[0]
    assert logits[0].tolist() == pytest.approx(GOLDEN["run_logits"], abs=1e-5)
    assert train.main(["--resume", str(run), "--steps", "1500"]) == 0
    assert 1500 <= checkpoint_of(run).meta["steps"] < 1700


def test_a_studys_folder_opens_and_carries_on(tmp_path, monkeypatch):
    old = Study.load(FIXTURES / "study-v1" / "study.json")
    old.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (FIXTURES / "study-v1/study.json").read_bytes()
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests" / "algorithms.py", "algorithms.py")
    out = shutil.copytree(FIXTURES / "study-v1", tmp_path / "study")
    keywords = {"tasks": list(old.tasks), "seeds": 3, "steps": old.steps, "changed": "keep"}
    assert run_study("algorithms.py:learn", out=out, **keywords).runs == old.runs


def test_a_tournaments_folder_carries_on_and_analysed_results_open(tmp_path):
    out = shutil.copytree(FIXTURES / "tournament-v1", tmp_path / "tournament")
    old, done = Results.load(out / "results.json"), []
    keywords = {"games": 4, "rounds": 1, "analyse": True, "out": out}
    new = evaluate("heuristic", "greedy", progress=lambda games, _: done.append(games), **keywords)
    unchecked = [replace(move, mistake=None, loss_in_rollouts=None) for move in new.worst_moves]
    assert done == [4] and len(unchecked) > 2 and all(move in old.worst_moves for move in unchecked)
    assert "unexplained" in str(old)
    assert new.pairings[0].margin_analysed == pytest.approx(old.pairings[0].margin_analysed)


@pytest.mark.parametrize("task", ["round", "raw"])
def test_a_studys_saved_networks_play(task):
    path = FIXTURES / "own-code-v1" / "references" / f"ripple-ppo-{task}-seed0.pkl"
    seen = Task(task).make_vec(8).reset()[0]
    assert seen["action_mask"][range(8), load(path, trust=True).act_batch(seen)].all()


def test_in_an_older_folder_champion_is_the_first_and_it_stays_the_analyst(tmp_path, few_rollouts):
    out = shutil.copytree(FIXTURES / "champion-v0" / "tournament", tmp_path / "tournament")
    old, keywords = Results.load(out / "results.json"), {"games": 2, "rounds": 1, "analyse": True}
    new = evaluate("champion", "greedy", out=out, html=tmp_path / "report.html", **keywords)
    assert (new.policies[0]["version"], new.analysis) == ("champion-v0", "champion-v0")
    assert new.timings["new_games"] == 0 and new.pairings[0].mistakes is None
    assert new.pairings[0].points_lost == old.pairings[0].points_lost
    assert "greedy loses most in placing" in str(new)
    with pytest.raises(ValueError, match="analyst champion-v0 where this one has champion-v1"):
        evaluate("champion", "greedy", out=out, analyst="champion-v1", **keywords)
    for _ in range(2):
        new = evaluate("champion", "greedy", out=tmp_path / "new", **keywords)
        assert (new.policies[0]["version"], new.analysis) == ("champion-v2", "champion-v2")
        assert new.pairings[0].mistakes


def test_an_older_run_goes_on_against_the_first_champion(tmp_path, monkeypatch):
    run, met = shutil.copytree(FIXTURES / "champion-v0" / "run", tmp_path / "run"), []
    monkeypatch.setattr(train, "_report_strength", met.append)
    for steps in ("1200", "1800"):
        assert train.main(["--resume", str(run), "--steps", steps]) == 0
        assert met[-1].model.league["fixed"].name == "champion-v0"
        assert met[-1]._evaluator.opponents["champion"].version == "champion-v0"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """A user's project, with all that a release stores."""

    @functools.cache
    def unpack(release):
        folder = tmp_path_factory.mktemp(release)
        shutil.unpack_archive(FIXTURES / f"release-{release}.tar.xz", folder)
        return folder

    return unpack


@pytest.fixture
def project(request, unpacked, tmp_path, monkeypatch, forget_modules):
    release = getattr(request, "param", "0.3")
    monkeypatch.chdir(folder := shutil.copytree(unpacked(release), tmp_path / "project"))
    others = [entry for entry in sys.path if not Path(entry).is_relative_to(tmp_path.parent)]
    monkeypatch.setattr(sys, "path", others)
    return json.loads((folder / "golden.json").read_text())


of_release_4 = pytest.mark.parametrize("project", ["0.4"], indirect=True)
needs_python_3_11 = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the fixture holds code that Python 3.11 compiled"
)
OLD_KEY = b"sharing-0123456789"  # the end of a key that Ripple 0.4 stored


def check_margins(margins, is_compiled):
    for path, margin in margins.items():
        if path.startswith(("study/", "run-script")) == is_compiled:
            played = evaluate(path, "greedy", games=4, rounds=1, turn_limit=8, trust=True)
            assert played.pairings[0].margin == margin, path


@pytest.mark.parametrize("project", ["0.3", "0.4"], indirect=True)
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=needs_python_3_11)])
def test_every_kind_of_stored_policy_plays_as_it_did(project, is_compiled):
    check_margins(project["margins"], is_compiled)


@of_release_4
@pytest.mark.parametrize(
    "arguments",
    [
        "run-subclass --algorithm=subclass.py:MyPPO",
        "run-slots-v1",
        "run-opponent --opponent=mine.py:Agent",
        "run-network --network=net.py:Net",
        pytest.param("run-script-network --trust", marks=needs_python_3_11),
    ],
)
def test_the_runs_of_release_4_resume_and_lose_their_secrets(arguments, project, monkeypatch):
    run, *flags = arguments.split()
    assert (OLD_KEY in Path(run, "policy.npz").read_bytes()) == (run == "run-script-network")
    monkeypatch.setattr(Evaluator, "evaluate", lambda *_: False)  # so the earlier best one stays
    best = evaluate(run, "greedy", games=4, rounds=1, trust=True).pairings
    assert train.main(["--out", run, "--resume", "--steps=1600", *flags]) == 0
    assert checkpoint_of(Path(run)).meta["steps"] >= 1600
    for name in ("policy.npz", "checkpoint.npz", "best.npz"):
        assert OLD_KEY not in Path(run, name).read_bytes()
    assert evaluate(run, "greedy", games=4, rounds=1, trust=True).pairings == best


@of_release_4
def test_the_runs_of_release_4_know_their_code(project, capsys):
    for run, name in (("run-subclass", "subclass.py"), ("run-opponent", "settings.py")):
        Path(name).write_text(Path(name).read_text() + "# edited")
        assert name in refusal(train.main, capsys, "--resume", run, "--trust", "--steps=1600")


@of_release_4
def test_the_zips_of_release_4_train_on_and_play_without_their_opponent(project):
    for name in ("net.py", "rival.py"):
        Path(name).write_text(Path(name).read_text() + "# edited")
    for name in ("plain.zip", "own.zip"):
        assert RipplePPO.load(name).learn(1, reset_num_timesteps=False).num_timesteps > 1200
    Path("rival.py").unlink()
    check_margins({"own.zip": project["margins"]["own.zip"]}, is_compiled=False)


@of_release_4
@pytest.mark.parametrize(
    "work",
    [
        {"against": "greedy", "games": 8, "rounds": 1, "turn_limit": 4, "out": "text-tournament"},
        {"suite": "positions-v0", "positions": 120, "out": "text-positions"},
    ],
)
def test_the_saved_moves_of_release_4_are_not_paid_for_again(work, project):
    whole = evaluate("llm.py:policy", **work | {"out": None})
    state = load("llm.py:policy").ask.__globals__
    needed, state["asked"] = state["asked"], 0
    assert Results.load(Path(work["out"], "results.json")).failures
    before = contents(Path(work["out"]))
    for resume in (False, True):
        with pytest.raises(ValueError, match=r"text-v0.*text-v1.*changed=.keep"):
            evaluate("llm.py:policy", resume=resume, **work)
    assert not state["asked"] and before.items() <= contents(Path(work["out"])).items()
    for how in ({"changed": "keep"}, {"resume": True}):
        pooled = evaluate("llm.py:policy", **how, **work)
        assert (pooled.pairings, pooled.position_scores) == (whole.pairings, whole.position_scores)
        assert 0 < state["asked"] < needed and pooled.versions["prompt"] == "text-v0+text-v1"
    assert whole.versions["prompt"] == "text-v1"


@of_release_4
def test_finished_work_of_text_v0_opens_under_its_own_version(project):
    work = {"suite": "positions-v0", "positions": 50, "out": "text-positions", "resume": True}
    assert "with prompt text-v0," in str(evaluate("llm.py:policy", **work))
    assert load("llm.py:policy").ask.__globals__["asked"] == 0


@of_release_4
def test_the_tournament_study_and_results_of_release_4_resume(project):
    games = {"games": 4, "rounds": 1, "out": "tournament", "resume": True}
    assert evaluate("mine.py:Agent", "greedy", **games).timings["new_games"] == 0
    for name in ("positions.json", "habits.json"):
        Results.load(name).save("again.json")
        assert Path("again.json").read_bytes() == Path(name).read_bytes()

    old = Study.load("study/study.json")
    runs = {"tasks": "round", "steps": 100, "out": "study", "resume": True}
    tuned = functools.partial(importlib.import_module("mine").learn, rate=0.5)
    run_study({"tuned": tuned}, seeds=1, **runs)
    study = run_study("mine.py:learn", seeds=2, **runs)
    assert [(run.algorithm, run.curve) for run in study.runs] == [
        (run.algorithm, run.curve) for run in old.runs
    ]
    assert "mine.py:learn (earlier code)" in str(study) and study.timings["new_runs"] == 0
    assert not any(OLD_KEY in content for content in contents(Path("study")).values())
    with pytest.raises(ValueError, match="the setting rate"):
        run_study({"tuned": functools.partial(tuned, rate=1)}, seeds=1, **runs)


@pytest.mark.slow
@of_release_4
def test_the_attack_of_release_4_resumes(project):
    keywords = {"out": "attack", "steps": 2000, "turn_limit": 4, "workers": 2}
    with pytest.raises(ValueError, match="resume=True"):
        exploit("mine.py:Agent", **keywords)
    assert exploit("mine.py:Agent", resume=True, **keywords).attackers


def test_the_tasks_deal_as_they_did(project):
    for name, expected in project["tasks"].items():
        task, digest = Task(name, 3), hashlib.sha256()
        games = task.make_batch(8) if task.simulated else task.make_vec(8)
        seen = games.observe() if task.simulated else games.reset()[0]
        for _ in range(150):
            digest.update((seen["observation"] + 0).tobytes())
            result = games.step(seen["action_mask"].argmax(axis=1))
            seen = games.observe() if task.simulated else result[0]
        assert digest.hexdigest() == expected, name


@pytest.mark.parametrize(
    "arguments",
    [
        "run-league --workers=1",
        "run-onehot",
        "run-opponent --opponent=mine.py:Agent",
        "run-init",
        pytest.param("run-league", marks=pytest.mark.slow),
        "run-network --network=net.py:Net",
    ],
)
def test_every_kind_of_stored_run_resumes(arguments, project):
    run, *flags = arguments.split()
    had_secret = b"not for sharing" in Path(run, "policy.npz").read_bytes()
    assert had_secret == (run == "run-network")
    for steps in (1600, 2700):
        assert train.main(["--resume", run, f"--steps={steps}", *flags]) == 0
        assert checkpoint_of(Path(run)).meta["steps"] >= steps
    assert recorded_in(Path(run)).workers == (2 if arguments == "run-league" else 1)
    assert recorded_in(Path(run)).settings.value_weight == 12  # which no run of 0.3 recorded
    if had_secret:
        assert b"not for sharing" not in Path(run, "policy.npz").read_bytes()


def test_a_stored_run_knows_its_command_and_its_checkpoint(project, capsys):
    assert train.main(recorded_in(Path("run-init")).commands[0].split()[1:]) == 0
    more = "--resume=run-opponent", "--steps=2000", "--trust"
    shutil.copy("run-init/checkpoint.npz", "run-opponent")
    assert "does not belong to this run" in refusal(train.main, capsys, *more)


@pytest.mark.slow
def test_stored_tournaments_studies_and_attacks_carry_on(project):
    games = {"games": 4, "rounds": 1, "resume": True}
    assert evaluate("mine.py:Agent", "greedy", out="tournament", **games).timings["new_games"] == 0
    again = python("script.py", cwd=Path.cwd(), SLURM_RESTART_COUNT="1")
    assert "played 0" in again.stdout and "made 0" in again.stdout, again.stderr
    old = Study.load("study/study.json")
    study = run_study("mine.py:learn", tasks="round", seeds=2, steps=100, out="study", resume=True)
    assert [run.curve for run in study.runs] == [run.curve for run in old.runs]
    old, keywords = (
        Exploit.load("attack/exploit.json"),
        {"steps": 2000, "turn_limit": 4, "workers": 1, "resume": True},
    )
    shutil.copytree("attack", "unknown", ignore=shutil.ignore_patterns("games"))
    with pytest.raises(ValueError, match="are gone"):
        exploit("mine.py:Agent", out="unknown", **keywords)
    for _ in range(2):
        attackers = exploit("mine.py:Agent", out="attack", **keywords).attackers
        assert [replace(each, best_steps=None) for each in attackers] == old.attackers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "out"), [("ripple-ppo", "duel", "self-play"), ("dqn", "round", "single-seat")]
)
def test_an_earlier_reference_is_never_pooled_with_todays(project, name, task, out):
    before = Study.load(Path(out, "study.json")).runs
    (old,) = [run for run in before if run.algorithm == name]
    study = run_study(name, tasks=task, seeds=1, steps=640, out=out)
    runs = {run.algorithm: run for run in study.runs}
    assert runs[f"{name}-v0"].curve == old.curve != runs[name].curve
    assert all(load(Path(out, run.policy), trust=True) for run in runs.values())
    assert len({run.policy for run in study.runs}) == len(before) + 1


@pytest.mark.parametrize("suite", ["positions", "habits"])
def test_a_suites_results_open_whole(suite, tmp_path):
    stored = FIXTURES / f"results-{suite}-v1.json"
    (results := Results.load(stored)).save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(stored.read_text())
    assert f"{suite}-v0" in str(results)


def test_a_text_policys_kept_decisions_are_not_asked_for_again():
    journal, views = Journal(FIXTURES / "decisions-v1.npz"), [ripple_env.Game(seed=0).view()] * 2
    assert journal.actions(TextPolicy(lambda chats: 1 / 0), views)[0] == 7
    assert (journal.calls, journal.fallbacks) == (3, 1)


def test_a_tasks_zip_of_release_4_needs_a_task_to_learn():
    path = FIXTURES / "ppo-task-v1.zip"
    with pytest.raises(ValueError, match="seems to be a task"):
        RipplePPO.load(path).learn(1)
    task = Task("round", steps=200)
    assert RipplePPO.load(path, task=task).learn(1).num_timesteps == task.steps_used > 0
    assert RipplePPO.load(path, task=None).learn(1).rollout_buffer.in_self_play.any()


def test_a_network_that_release_4_trained_without_its_memory_still_plays_without_it():
    policy = load(FIXTURES / "unused-memory-v1.npz", trust=True)
    assert hasattr(policy.module.network, "initial_state") and not hasattr(policy, "initial_state")
    assert evaluate(policy, "greedy", games=4, rounds=1).pairings[0].margin == -91.75
