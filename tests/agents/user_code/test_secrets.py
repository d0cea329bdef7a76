"""No stored file holds a secret, and what was stored still plays."""

import base64
import io
import json
import pickle
import stat
import zipfile
from collections import namedtuple
from pathlib import Path

import pytest
from helpers import contents
from hypothesis import given, strategies

from ripple_agents import PolicyFailure, RipplePPO, evaluate, from_sb3, load, run_study, train
from ripple_agents.cli import evaluate as evaluate_command
from ripple_agents.cli import study as study_command
from ripple_agents.user_code import pickling, secrets

pytestmark = pytest.mark.usefixtures("no_workers")

KEY = "k3y-0f-n0-kn0wn-f0rm"
SIZES = {"games": 16, "rollout": 256, "batch_size": 128, "epochs": 1, "rounds": 1, "turn_limit": 4}
FEW = {"against": "greedy", "games": 2, "rounds": 1, "turn_limit": 4, "trust": True}
ONE_RUN = {"tasks": "round", "seeds": 1, "steps": 1, "out": "out"}


def holds_key(content):
    """Look inside zips too, and inside the pickles that SB3 encodes."""
    parts = []
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as members:
            parts = [members.read(name) for name in members.namelist()]
    elif b'":serialized:"' in content:
        fields = [field for field in json.loads(content).values() if isinstance(field, dict)]
        parts = [base64.b64decode(field.get(":serialized:", "")) for field in fields]
    return KEY.encode() in content or any(map(holds_key, parts))


def files_with_key(folder):
    return [name for name, content in contents(Path(folder)).items() if holds_key(content)]


CODE = """
import os
from pathlib import Path

from torch import nn

import ripple_agents

CFG = {"width": 4, %s}

class Net(nn.Module):
    encoding = "cards"

    def __init__(self):
        super().__init__()
        self.body, self.out = nn.Linear(40, CFG["width"]), nn.Linear(CFG["width"], 18)

    def forward(self, observation):
        hidden = self.body(observation[:, :40] / 10)
        return self.out(hidden), hidden

class Agent:
    def act(self, view):
        return view.legal_actions[CFG["width"] - 4]

class MyPPO(ripple_agents.RipplePPO):
    def loss(self, batch):
        self.config = CFG
        return super().loss(batch)

def learn(task, seed):
    yield Agent()

policy = Agent()
"""
PLACES = {
    "the environment": '"server": os.getenv("MY_API_KEY")',
    "a .env": '"server": Path(".env").exists() and Path(".env").read_text().split("=")[1].strip()',
    "the source": f'"api_key": "{KEY}"',
}


@pytest.fixture
def keep_key_in(monkeypatch):
    def keep(place):
        if place == "the environment":
            monkeypatch.setenv("MY_API_KEY", KEY)
        elif place == "a .env":
            Path(".env").write_text(f"export MY_API_KEY={KEY}\n")
        return CODE % PLACES[place]

    return keep


@pytest.fixture
def lose_key(monkeypatch, forget_modules):
    """Go on as someone else would, who has only what was shared."""

    def lose():
        monkeypatch.delenv("MY_API_KEY", raising=False)
        for path in [*Path().glob("*.py"), *Path().glob(".env")]:
            path.unlink()
        forget_modules()

    return lose


@pytest.mark.parametrize("place", PLACES)
def test_a_studys_policies_hold_no_key(place, give, keep_key_in, lose_key, caplog):
    (run,) = run_study(
        give(keep_key_in(place), "learn"), **ONE_RUN | {"out": Path.cwd() / "out"}
    ).runs
    assert not files_with_key("out") and "carry the globals CFG, and leave out" in caplog.text
    if place != "the source":
        policy = pickle.loads(Path("out", run.policy).read_bytes())
        assert policy.act.__globals__["CFG"]["server"] == KEY
    lose_key()
    assert evaluate(Path("out", run.policy), **FEW).pairings


@pytest.mark.parametrize(
    "place",
    [*(pytest.param(place, marks=pytest.mark.slow) for place in list(PLACES)[:2]), "the source"],
)
def test_a_runs_files_hold_no_key(place, give, keep_key_in, lose_key):
    network = give(keep_key_in(place), "Net")
    train(network=network, steps=1, out="out", **SIZES)
    train(network=network, steps=600, out="out", resume=True, **SIZES)
    assert not files_with_key("out")
    lose_key()
    assert evaluate("out", **FEW).pairings


@pytest.mark.parametrize("place", PLACES)
def test_a_zip_holds_no_key(place, give, keep_key_in):
    source = keep_key_in(place)
    exec(source, script := {"__name__": "__main__"})
    model = script["MyPPO"](network=give(source, "Net"), opponent=give(source, "policy"), **SIZES)
    model.learn(1).save("model.zip")
    assert holds_key(pickle.dumps(model.config)) and not holds_key(Path("model.zip").read_bytes())
    loaded = RipplePPO.load("model.zip").learn(1)
    assert loaded.config["width"] == 4 and list(loaded.league) == ["fixed"]
    assert evaluate("model.zip", **FEW).pairings


def test_a_network_inside_an_sb3_policy_holds_no_key_and_can_be_copied(keep_key_in):
    exec(keep_key_in("the environment"), script := {"__name__": "__main__"})
    policy = from_sb3(RipplePPO(network=script["Net"], **SIZES).learn(1))
    assert holds_key(pickling.dumps(policy)) and not holds_key(
        pickling.dumps_without_secrets(policy).content
    )
    assert pickling.copy_object(Holder(policy=policy, library=json)).policy.encoding == "cards"


def test_a_zip_loads_after_a_comment_and_plays_without_its_opponent(give, forget_modules):
    source = CODE % ""
    network, opponent = give(source, "Net", "net"), give(source, "policy", "rival")
    RipplePPO(network=network, opponent=opponent, **SIZES).learn(1).save("model.zip")
    before = evaluate("model.zip", **FEW).pairings
    give(source + "# a comment", "Net", "net")
    give(source + "# a comment", "policy", "rival")
    forget_modules()
    assert RipplePPO.load("model.zip").learn(1).num_timesteps
    Path("rival.py").unlink(missing_ok=True)
    forget_modules()
    RipplePPO.load("model.zip").save("again.zip")
    assert evaluate("model.zip", **FEW).pairings == before
    if give.way != "script":
        give(source.replace("/ 10", "/ 20"), "Net", "net")
        forget_modules()
        for open_zip in (RipplePPO.load, lambda path: load(path, trust=True)):
            with pytest.raises(ValueError, match="no longer gives the logits"):
                open_zip("model.zip")


FAILING = f"""
import subprocess, sys

import ripple_agents

def ask(chats):
    subprocess.run([sys.executable, "-Sc", "1 / 0", "Bearer {KEY}"], check=True, stderr=-1)

def learn(task, seed):
    yield ask([]) if seed else policy

policy = ripple_agents.TextPolicy(ask)
"""


@pytest.mark.parametrize("work", [{"against": "greedy", "games": 2}, {"suite": "positions-v0"}])
def test_a_failures_message_goes_only_to_the_terminal_and_the_log(work, give):
    outputs = {kind: f"out/{kind}" for kind in ("json", "csv", "html")}
    with pytest.raises(PolicyFailure, match=KEY) as error:
        evaluate(give(FAILING, "policy"), out="out", **outputs, **work)
    (failure,) = error.value.results.failures
    assert failure.cause == "it raised CalledProcessError at mine.py:7, in ask"
    assert files_with_key("out") == ["errors.log"]
    results = error.value.results
    assert KEY not in f"{vars(results)} {results!r} {results._repr_html_()}"
    assert stat.S_IMODE(Path("out/errors.log").stat().st_mode) == 0o600


def test_a_failed_runs_message_goes_only_to_the_terminal_and_the_log(give):
    study = run_study(give(FAILING, "learn"), **ONE_RUN | {"seeds": 2})
    assert all(run.error.endswith("CalledProcessError at mine.py:7, in ask") for run in study.runs)
    assert files_with_key("out") == ["errors.log"] and KEY not in str(study)


def test_the_commands_print_a_failures_message(capsys):
    Path("mine.py").write_text(FAILING)
    assert evaluate_command.main(["mine.py:policy", "greedy", "--games=2"]) == 1
    assert KEY in capsys.readouterr().err
    flags = ["--tasks=round", "--seeds=1", "--steps=1", "--out=out"]
    assert study_command.main(["mine.py:learn", *flags]) == 1
    assert KEY in capsys.readouterr().err


class Holder:
    def __init__(self, **values):
        vars(self).update(values)


def closing_over(password):
    return lambda: password


@pytest.mark.parametrize(
    "value",
    [
        {"token": KEY},
        Holder(api_key=KEY, url=f"https://example.org/?key={KEY}", header=f"Bearer {KEY}".encode()),
        namedtuple("Login", "user password")("me", KEY),
        closing_over(KEY),
        lambda chats, api_key=KEY: chats,
        {"headers": {"Authorization": f"Bearer {KEY}"}},
        [f"sk-{KEY}"],
    ],
)
def test_a_secret_is_found_wherever_it_is_held(value):
    stored = pickling.dumps_without_secrets(value)
    assert stored.secrets and not holds_key(stored.content) and pickle.loads(stored.content)


@pytest.mark.parametrize(
    "value",
    [
        {"key": "observation", "obs_key": "action_mask", "sort_key": "layer1.weight"},
        {"eos_token": "<|endoftext|>", "api_key_variable": "OPENAI_API_KEY", "api_key": "EMPTY"},
        {"tokenizer": "gpt2-medium", "name": "task-specific-network-v2", "secret_file": "key.txt"},
    ],
)
def test_an_ordinary_value_is_stored_as_it_is(value):
    assert pickle.loads(pickling.dumps_without_secrets(value, pickling.dumps).content) == value


@given(strategies.text(), strategies.text())
def test_a_redacted_text_is_restored_from_the_environment(before, after):
    text = f"{before} {KEY} {after}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MY_TOKEN", KEY)
        assert KEY not in secrets.redact(text) and secrets.restore(secrets.redact(text)) == text


@pytest.mark.parametrize("key", ["ONLY_CAPITALS", "only_small_letters", "two words", "p@ssw0rd!"])
def test_a_key_of_any_form_is_found_under_a_clear_name(key):
    assert key.encode() not in pickling.dumps_without_secrets({"api_key": key}).content


def test_a_declared_settings_file_loses_only_its_secrets():
    text = f"width: 4\napi_key: {KEY}\n".encode()
    assert secrets.redact_file("config.yaml", text) == b"width: 4\napi_key: <secret:API_KEY>\n"
    code = b"token = tokenizer_2000\napi_key = read_key_file()\n"
    assert secrets.redact_file("net.py", code) == code
