"""The README, the docs and the examples."""

import importlib
import re
import runpy
import sys

import numpy as np
import pytest
from helpers import ROOT, TINY

import ripple_agents
from ripple_agents import load, run_study
from ripple_env.encodings import onehot
from ripple_env.engine import feature_layout as f
from ripple_env.engine import state

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"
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


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.stem == "jax-and-openspiel"))
        for page in PAGES
        if snippets(page) and page != TUTORIAL
    ],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("short_evaluations", "few_games", "few_rollouts", "no_figures")
def test_every_python_snippet_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    for snippet in sorted(snippets(page), key=lambda code: "minari" in code):  # it may skip
        for library in re.findall(r"^import (jax|pyspiel|minari)$", snippet, re.MULTILINE):
            pytest.importorskip(library, reason="needs an extra")
        exec(compile(snippet, page.name, "exec"), {"__name__": "snippet"})


@pytest.mark.usefixtures("short_evaluations", "few_rollouts")
def test_the_tutorial_runs_from_top_to_bottom(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shorter = {
        "--minutes 2 --workers auto": " ".join(["--steps=600", *TINY]),
        r"--games \d+": "--games 2",
    }
    for language, code in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if language == "python":
            exec(compile(code, TUTORIAL.name, "exec"), {"__name__": "snippet"})
            continue
        for long, short in shorter.items():
            code = re.sub(long, short, code)
        command, *flags = code.removeprefix("ripple-").split()
        assert importlib.import_module(f"ripple_agents.cli.{command}").main(flags) == 0
    said = "margin was.*Saved in runs/first.*corrected.*loses most.*opens with slot.*Against greedy"
    assert re.search(said, capsys.readouterr().out, re.DOTALL)
    assert (tmp_path / "runs/first/curve.png").is_file() and (tmp_path / "report.html").is_file()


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


def test_the_api_reference_is_up_to_date_and_lists_every_parameter():
    generated = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["reference"]()
    assert (ROOT / "docs" / "api.md").read_text() == generated, "run docs/make_api.py"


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
