"""The README, the docs and the examples."""

import inspect
import io
import itertools
import pkgutil
import re
import runpy
import shutil
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import FIXTURES, ROOT
from manual import MY_AGENT, PAGES, SAVED_AS, code_blocks, run_shell_block

import ripple_agents
import ripple_env
from ripple_agents import load, run_study
from ripple_agents.cli import play, watch
from ripple_agents.study import kit
from ripple_agents.training.settings import FIELDS
from ripple_env.encodings import onehot
from ripple_env.engine import feature_layout as f
from ripple_env.engine import state

TUTORIAL = ROOT / "docs" / "tutorial.md"
SLOW_TO_RUN = ("jax-and-openspiel", "studies")
EXAMPLES = {
    "adaptive_agent.py": (["600"], "random-habits-v0 +[+-]?\\d"),
    "aec_loop.py": ([], "Game over"),
    "attention_network.py": ([], r"It has [\d,]+ weights"),
    "maskable_ppo.py": (["1"], "win rate"),
    "sb3_self_play.py": (["2"], "MaskablePPO +heuristic"),
    "sb3_own_network.py": (["8192"], r"against greedy\nThe league: .*snapshot"),
    "cleanrl_ppo.py": (["2"], "Agent +greedy"),
    "recurrent_policy.py": (["2"], "RipplePPO +greedy"),
    "expectimax.py": (["2"], "Expectimax +champion"),
    "my_algorithm.py": (["64"], r"learn +-?0\.\d\d"),
    "my_self_play.py": (["640"], r"640 steps, and [\d,]+ simulated(.|\n)*Planner +greedy"),
    "planted_holes.py": ([], "champion +Relaxes"),
    "mlp_network.py": ([], "^$"),
    "my_policy.py": ([], "Pairs +greedy"),
    "rollout_search.py": ([], r"\(-?\d+, -?\d+\)"),
    "batch_self_play.py": (["2"], "update 1: mean score"),
    "auxiliary_loss.py": ([], "^$"),
    "n_step_returns.py": ([], "^$"),
    "opponent_head.py": ([], "^$"),
    "shaped_reward.py": ([], "^$"),
}


@pytest.fixture
def few_games(monkeypatch):
    """The manual's tournaments are long enough for narrow intervals, which a test does not need."""
    evaluate = ripple_agents.evaluate

    def shorter(*policies, **keywords):
        if "suite" not in keywords:
            keywords["games"] = min(keywords.get("games", 24), 24)
        return evaluate(*policies, **keywords)

    monkeypatch.setattr(ripple_agents, "evaluate", shorter)


@pytest.fixture
def short_studies(monkeypatch):
    def shorter(*algorithms, **keywords):
        return run_study(*algorithms, **keywords | {"steps": 64, "seeds": 1})

    monkeypatch.setattr(ripple_agents, "run_study", shorter)


def run_page(page, languages):
    """Run a page's blocks from top to bottom, in the current folder."""
    names = iter(SAVED_AS.get(page.name, []))
    for language, code in code_blocks(page):
        if language == "python":
            Path(next(names, "snippet.py")).write_text(code)
        if language == "python" and "python" in languages:
            for library in re.findall(r"^import (jax|pyspiel|minari)$", code, re.MULTILINE):
                pytest.importorskip(library, reason="needs an extra")
            exec(compile(code, page.name, "exec"), {"__name__": "snippet"})
        elif language == "sh" and "sh" in languages:
            run_shell_block(code)


def languages_of(page):
    return {language for language, _ in code_blocks(page)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_code_block_is_of_a_kind_that_is_tested(page):
    sphinx = {"{eval-rst}", "{toctree}", "{include}"}  # `make docs` checks these
    kinds = {language.partition(" ")[0] for language in languages_of(page)}
    assert kinds <= {"python", "sh", "text", *sphinx}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.stem in SLOW_TO_RUN))
        for page in PAGES
        if "python" in languages_of(page) and page != TUTORIAL
    ],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("in_a_project", "few_games", "few_rollouts", "short_studies")
def test_every_python_block_runs(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    run_page(page, {"python"})


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "sh" in languages_of(page) and page != TUTORIAL],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("in_a_project", "few_rollouts", "forget_modules")
def test_every_shell_block_runs(page, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    monkeypatch.setattr("webbrowser.open", lambda _: True)
    stamps = itertools.count()  # the names of saved games have the time, to the second
    for command in (play, watch):
        clock = SimpleNamespace(strftime=lambda name: f"{next(stamps)}{Path(name).suffix}")
        monkeypatch.setattr(command, "time", clock)
    for module in ("self_play", "__main__"):
        monkeypatch.setattr(f"ripple_agents.training.champion.{module}.GAMES", 16)
    monkeypatch.setattr("ripple_agents.training.champion.__main__._BURN_IN", 40)
    Path("my_agent.py").write_text(MY_AGENT)
    for name in "ab":
        shutil.copytree(FIXTURES / "run-v1", Path("runs", name))
    run_page(page, {"sh", "python"} if page.name == "playing.md" else {"sh"})  # it saves a replay


@pytest.mark.usefixtures("short_evaluations", "few_games", "few_rollouts")
def test_the_tutorial_runs_from_top_to_bottom(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_page(TUTORIAL, {"python", "sh"})
    said = "margin was.*Saved in runs/first.*corrected.*loses most.*opens with slot.*Against greedy"
    assert re.search(said, capsys.readouterr().out, re.DOTALL)
    for name in ("runs/first/curve.png", "runs/first/progress.csv", "report.html"):
        assert Path(name).is_file()


@pytest.mark.slow
def test_the_notebook_runs_and_draws_its_pictures(tmp_path):
    nbclient = pytest.importorskip("nbclient", reason="needs the `notebook` extra")
    import nbformat

    notebook = nbformat.read(ROOT / "examples" / "course_project.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "commit the notebook without its outputs"
    cells[0].source += "\nSTEPS, GAMES = 1000, 20"
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in cells for output in cell.outputs]
    kinds = Counter(kind for output in outputs for kind in output.get("data", {}))
    assert (kinds["text/html"], kinds["image/png"], kinds["image/gif"]) == (4, 2, 1)


def test_every_page_is_in_the_readme():
    readme = (ROOT / "README.md").read_text()
    pages = [page for page in PAGES if "{include}" not in page.read_text()]
    unlisted = [page.name for page in pages if f"]({page.relative_to(ROOT)})" not in readme]
    assert unlisted == ["README.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    "fields",
    [
        f.FIELDS,
        f.SEAT_FIELDS,
        f.SLOT_FIELDS,
        f.PLACEMENT_FIELDS,
        f.CARD_FIELDS,
        onehot.FIELDS,
        onehot.SEAT_FIELDS,
    ],
)
def test_the_documented_features_are_the_layout(fields):
    rows, start = [], 0
    for name, meaning, size in fields:
        rows.append(f"| {start}{f'-{start + size - 1}' * (size > 1)} | `{name}` | {meaning} |")
        start += size
    assert "\n".join(rows) in (ROOT / "docs" / "encodings.md").read_text()


def in_the_api_reference():
    return re.findall(
        r"^\.\. auto\w+:: (\S+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE
    )


def test_the_api_reference_has_every_public_name():
    constants = re.findall(r"^\| `(\S+)` \|", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    public = {
        f"{package.__name__}.{name}"
        for package in (ripple_env, ripple_env.text, ripple_agents, kit)
        for name in package.__all__
    }
    missing = public - {*in_the_api_reference(), *constants}
    assert missing == {"ripple_env.text", "ripple_env.text.VERSION"}


def test_every_public_parameter_is_described():
    for name in in_the_api_reference():
        public = pkgutil.resolve_name(name)
        assert public.__doc__, name
        methods = [
            getattr(public, member)
            for member in (vars(public) if inspect.isclass(public) else ())
            if not member.startswith("_")
            and inspect.isroutine(getattr(public, member))
            and getattr(public, member).__module__.startswith("ripple")
        ]
        for documented in (public, *methods):
            docstring = inspect.cleandoc(documented.__doc__ or "")
            if "\nArgs:" in docstring or (documented is public and inspect.isroutine(public)):
                described = re.findall(
                    r"^    (\w+): ", docstring.partition("\nArgs:")[2], re.MULTILINE
                )
                names = [
                    name for name in inspect.signature(documented).parameters if name != "self"
                ]
                if documented is ripple_agents.RipplePPO:  # the settings have a table of their own
                    names = [name for name in names if name not in FIELDS or name == "env"]
                assert described == names, documented


def test_the_documented_cards_are_the_layout():
    rows = re.findall(
        r"\| (\d+)[-\d]* \| `([A-Z_]+)`", (ROOT / "docs" / "encodings.md").read_text()
    )
    assert len(rows) == 25
    assert [getattr(state, name) for _, name in rows] == [int(index) for index, _ in rows]


@pytest.mark.parametrize(
    "path",
    [
        path
        for path in sorted(ROOT.glob("examples/*.py"))
        if not path.name.startswith(("jax", "openspiel", "tianshou", "torchrl", "optuna", "llm"))
    ],
    ids=lambda path: path.name,
)
@pytest.mark.usefixtures("few_games", "few_rollouts", "no_figures")
def test_examples(path, tmp_path, monkeypatch, capsys):
    """Those that need an extra have tests of their own."""
    monkeypatch.chdir(tmp_path)
    arguments, expected = EXAMPLES[path.name]
    monkeypatch.setattr(sys, "argv", [str(path), *arguments])
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(expected, capsys.readouterr().out)


def example(name, library, monkeypatch, *arguments):
    pytest.importorskip(library, reason="needs the `frameworks` extra")
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.slow
def test_tianshou_gets_legal_moves_and_each_seats_own_rewards(monkeypatch, capsys):
    buffer = example("tianshou_dqn.py", "tianshou", monkeypatch, "800")["collector"].buffer
    steps = buffer[buffer.sample_indices(0)]
    assert np.array(steps.obs.mask)[range(len(steps)), steps.act].all()
    assert steps.terminated.any() and not steps.rew[~steps.terminated].any()
    last = steps[steps.terminated]
    seats = [int(name[-1]) for name in last.obs_next.agent_id]
    leads = last.obs_next.obs[:, f.SEATS + f.SEAT_LEAD] * 2  # hundreds of points, as fifties
    assert last.rew[range(len(last)), seats] == pytest.approx(leads, abs=1e-5) and leads.any()
    assert re.search("Trained +random", capsys.readouterr().out)


@pytest.mark.slow
def test_torchrl_gets_legal_moves_and_each_seats_own_rewards(monkeypatch, capsys):
    played = example("torchrl_ppo.py", "torchrl", monkeypatch, "200")["played"]
    now, then = played["seats"], played["next", "seats"]
    legal = now["action_mask"].gather(-1, now["action"].view(-1, 2, 1))[..., 0]
    assert legal[now["mask"]].all() and (now["mask"].sum(1) == 1).all()
    ended = then["terminated"][..., 0]
    leads = then["observation", "observation"][..., f.SEATS + f.SEAT_LEAD] * 2
    assert ended.any() and then["reward"][..., 0].numpy() == pytest.approx(
        (leads * ended).numpy(), abs=1e-5
    )
    assert re.search("Trained +random", capsys.readouterr().out)


@pytest.mark.slow
def test_the_sweep_prunes(monkeypatch):
    study = example("optuna_sweep.py", "optuna", monkeypatch, "4", "5000")["study"]
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}


@pytest.mark.slow
def test_the_extra_loss_goes_to_a_report_in_under_25_lines(tmp_path):
    path = ROOT / "examples" / "auxiliary_loss.py"
    study = run_study(f"{path}:learn", tasks="round", seeds=1, steps=2000, out=tmp_path)
    assert len(path.read_text().splitlines()) < 25 and study.runs[0].error is None
    assert (
        load(tmp_path / study.runs[0].policy, trust=True) and (tmp_path / "report.html").is_file()
    )
