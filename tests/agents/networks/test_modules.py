"""Training a user's own network, and ours for raw cards."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import networks
import numpy as np
import pytest
import torch
from helpers import (
    FIXTURES,
    ROOT,
    TINY,
    checkpoint_of,
    contents,
    legal_choice,
    python,
    refusal,
    same,
)

from ripple_agents import RipplePPO, evaluate, load
from ripple_agents.arena.match import quick_pairing
from ripple_agents.cli import evaluate as evaluate_command
from ripple_agents.cli import train
from ripple_agents.networks import raw_cards
from ripple_agents.storage.archive import read_archive
from ripple_env import BatchGame, Rules

MINE = networks.__file__
BRIEF = [*(flag for flag in TINY if "width" not in flag), "--turn-limit=4", "--rounds=1"]


@pytest.fixture(autouse=True)
def brief(in_a_project):
    yield
    sys.modules.pop("blocks", None)


def run(*arguments):
    assert train.main([*BRIEF, *map(str, arguments)]) == 0


def positions(encoding, players=2, games=16):
    batch, rng = BatchGame(games, Rules(players), 0, encoding=encoding), np.random.default_rng(0)
    for _ in range(40):
        batch.step(legal_choice(batch.observe()["action_mask"], rng))
    return batch.observe()


@pytest.mark.parametrize(
    "network",
    [
        "--encoding=onehot",
        f"--network={MINE}:Regularised",
        "--network=networks:BySeat",
        pytest.param("--network=networks:wider", marks=pytest.mark.slow),
        pytest.param(f"--network={ROOT}/examples/attention_network.py:Net", marks=pytest.mark.slow),
    ],
)
def test_any_network_trains_in_a_league_resumes_and_plays(network):
    run(network, "--players", 2, 5, "--steps=1100", "--out=run")
    before = checkpoint_of(Path("run"))
    assert len(before.meta["league"]) > 2
    run("--resume=run", "--trust", "--steps=2200")
    assert not same(checkpoint_of(Path("run")).groups["network"], before.groups["network"])
    policy = load("run/policy.npz", trust=True)
    seen = positions(policy.encoding, players=3)
    assert seen["action_mask"][range(16), policy.act_batch(seen)].all()
    assert same(pickle.loads(pickle.dumps(policy)).act_batch(seen), policy.act_batch(seen))
    run("--init=run/policy.npz", "--trust", "--learning-rate=0", "--steps=1", "--out=next")
    for name, _ in policy.module.named_parameters():
        assert same(load("next", trust=True).weights[name], policy.weights[name])


def test_ratios_start_at_one_whatever_the_dropout_and_running_statistics_still_follow():
    model = RipplePPO(
        network=networks.Regularised, games=8, rollout=256, batch_size=64, learning_rate=0
    )
    network, fixed = model.network, model.network.fixed.clone()
    for _ in range(2):
        model.learn(1, log_interval=None)
        assert model.logger.name_to_value["train/clip_fraction"] == 0
        assert model.logger.name_to_value["train/approx_kl"] < 1e-9
    assert network.norm.num_batches_tracked == 2 and same(network.fixed, fixed)
    played = model.snapshot().module.network
    assert same(played.norm.running_mean, network.norm.running_mean) and not played.training


def write_network(scale):
    Path("code").mkdir(exist_ok=True)
    shutil.copy(MINE, "code/blocks.py")
    Path("code/scale.json").write_text(json.dumps(scale))
    Path("code/my.net.py").write_text(
        "import json, pathlib\nimport blocks\n"
        "class Net(blocks.Plain):\n"
        "    files = ['scale.json']\n"
        "    scale = json.loads(pathlib.Path(__file__).with_name('scale.json').read_text())\n"
        "    def forward(self, observation):\n"
        "        from blocks import Plain\n"
        "        return Plain.forward(self, observation * self.scale)"
    )


def test_a_run_keeps_its_code_and_runs_it_only_on_trust(capsys):
    for scale in (1, 2):
        write_network(scale)
        run("--network=code/my.net.py:Net", "--steps=1", f"--out=run{scale}")
    shutil.rmtree("code")
    Path("run1").rename("moved")
    assert Path("moved/network/blocks.py").read_text() == Path(MINE).read_text()
    assert [load(each, trust=True).module.network.scale for each in ("moved", "run2")] == [1, 2]
    before = contents(Path())
    for command, arguments in [
        (evaluate_command, ["moved"]),
        (train, ["--resume=moved", "--steps=999"]),
        (train, ["--init=moved", "--out=other"]),
        (train, ["--opponent=moved", "--out=other"]),
    ]:
        assert "--trust" in refusal(command.main, capsys, *arguments)
    assert contents(Path()) == before
    results = evaluate("moved", "run2", games=2, rounds=1, turn_limit=2, trust=True, out="kept")
    assert "ripple-code" not in Path("kept/setup.json").read_text()
    assert results.policies[0]["sha256"] != results.policies[1]["sha256"]


def test_code_that_has_changed_since_the_run_began_is_refused(capsys):
    write_network(1)
    flags = [*BRIEF, "--steps=1", "--out=run"]
    run("--network=code/my.net.py:Net", *flags)
    assert "--resume" in refusal(train.main, capsys, "--network=code/my.net.py:Net", *flags)
    flags.append("--resume")
    run("--network=./code/my.net.py:Net", *flags)
    assert "has finished" in capsys.readouterr().out
    run("--network=code/my.net.py:Net", "--init=run", "--steps=1", "--out=next")  # needs no trust
    write_network(3)
    before = contents(Path("run"))
    assert "scale.json" in refusal(train.main, capsys, "--network=code/my.net.py:Net", *flags)
    assert contents(Path("run")) == before
    run("--resume=run", "--trust", "--steps=900")
    assert load("run/policy.npz", trust=True).module.network.scale == 1
    Path("run/network/scale.json").write_text("5")
    assert "scale.json" in refusal(train.main, capsys, "--resume=run", "--trust", "--steps=9000")
    run("--encoding=onehot", *flags[:-1], "--overwrite")
    assert not Path("run/network").exists()


def test_a_network_that_depends_on_what_was_not_copied_is_refused_once_that_changes(
    monkeypatch, capsys
):
    Path("net.py").write_text(
        "import os, torch\nclass Net(torch.nn.Linear):\n    encoding = 'cards'\n"
        "    def __init__(self): super().__init__(int(os.environ['SIZE']), 18)\n"
        "    def forward(self, x): return super().forward(x / int(os.environ['BY'])), x / 99"
    )
    monkeypatch.setenv("SIZE", str(positions("cards")["observation"].shape[1]))
    monkeypatch.setenv("BY", "50")
    run("--network=net.py:Net", "--steps=1", "--out=run")
    monkeypatch.setenv("BY", "60")
    with pytest.raises(ValueError, match="no longer gives the logits"):
        load("run", trust=True)
    before = contents(Path("run"))
    for again in ("--trust", "--network=net.py:Net"):
        assert "no longer gives" in refusal(
            train.main, capsys, "--resume=run", "--steps=999", again
        )
    assert contents(Path("run")) == before


PRYING = """
import importlib, json, netrc
from pathlib import Path

import blocks

if (private := Path(__file__).with_name(".env")).exists():
    private.read_text()
if (Path.home() / ".netrc").exists():
    netrc.netrc()

class Net(blocks.Plain):
    files = ["config.json"]

    def __init__(self):
        super().__init__(json.load(open("config.json")))

class Unnamed(Net):
    files = []

class Dynamic(Net):
    def __init__(self):
        importlib.import_module("blocks").Plain.__init__(self)

class Absolute(Net):
    def __init__(self):
        blocks.Plain.__init__(self, json.load(open(HERE + "/config.json")))

if __name__ == "__main__":
    import my_secrets
"""


@pytest.fixture
def prying(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    shutil.copy(MINE, "blocks.py")
    Path("prying.py").write_text(f"HERE = {str(Path.cwd())!r}\n{PRYING}")
    Path("config.json").write_text("5")
    Path(".netrc").write_text("machine example login me password hunter2")
    Path(".netrc").chmod(0o600)
    for name in (".env", "my_secrets.py"):
        Path(name).write_text("KEY = 'hunter2'")
    yield
    sys.modules.pop("prying", None)


@pytest.mark.parametrize("spec", ["prying.py:Net", "prying:Net"])
def test_a_policy_file_holds_the_code_that_ran_and_the_named_files(
    spec, prying, monkeypatch, capsys
):
    run(f"--network={spec}", "--steps=1", "--out=run")
    assert "hold blocks.py, config.json, prying.py." in capsys.readouterr().out
    assert not any(b"hunter2" in content for content in contents(Path("run")).values())
    Path("elsewhere").mkdir()
    Path("run/best.npz").rename("elsewhere/shared.npz")
    Path("config.json").unlink()
    monkeypatch.chdir("elsewhere")
    assert load("shared.npz", trust=True).module.network.out.in_features == 5


@pytest.mark.parametrize(
    ("name", "cause"),
    [("Unnamed", "config.json"), ("Dynamic", "'blocks'"), ("Absolute", "config.json")],
)
def test_a_network_that_would_not_play_elsewhere_is_refused(name, cause, prying, capsys):
    message = refusal(train.main, capsys, f"--network=prying.py:{name}", "--out=run")
    assert cause in message.partition(". A policy file")[0] and not Path("run").exists()


def test_a_network_that_drifts_from_its_copy_stops_the_run_at_its_next_save(capsys):
    assert train.main([*BRIEF, "--network=networks:DriftsLater", "--steps=9000", "--out=run"]) == 2
    assert "cannot be saved" in capsys.readouterr().err
    assert load("run/policy.npz", trust=True).encoding


def test_the_runs_seed_decides_the_first_weights_whatever_the_network_seeds():
    first, again, other = (
        RipplePPO(network="networks:SeedsItself", seed=seed).policy.module.to_arrays()
        for seed in (1, 1, 2)
    )
    assert same(first, again) and not any(
        same(first[name], other[name]) for name in first if "weight" in name
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--network=networks:NoEncoding", "needs an `encoding`"),
        ("--network=networks:LogitsAlone", "two tensors"),
        ("--network=networks:FewLogits", "(5, 6)"),
        ("--network=networks:FlatHidden", "hidden features of shape"),
        ("--network=networks:NotFinite", "not finite"),
        ("--network=networks:Unsaved", "parameter or a buffer"),
        ("--network=networks:StatisticsInAttribute", "plain attribute"),
        ("--network=networks:StatisticsInExtraState", "get_extra_state"),
        ("--network=networks:AttendsAcrossGames", "batch_first"),
        ("--network=networks:LstmAcrossGames", "mixes the rows"),
        ("--network=networks:KeepsState", "self.h"),
        ("--network=networks:DropsInPlay", "F.dropout"),
        ("--network=networks:ThreeTensors", "not 3: Tensor, Tensor, Tensor"),
        ("--network=networks:NamesNothingThere", "not a file under"),
        (
            f"--init={FIXTURES}/self-play-v1/td-duel-seed0.pkl --trust",
            "a network that Ripple has trained",
        ),
        ("--network=networks:ENCODINGS", "a class or a function"),
        ("--network=networks", "file.py:Net"),
        ("--network=networks:Plain --width=8", "--width is for the built-in"),
        ("--network=networks:Plain --encoding=features", "whose encoding is 'onehot'"),
        ("--network=networks:Plain --init=champion", "does not fit"),
        (f"--network=networks:wider --init={FIXTURES}/module-v1", "do not fit"),
        ("--encoding=onehot --init=champion", "does not fit"),
        ("--encoding=cards", "give your own --network"),
    ],
)
def test_a_bad_network_is_named_and_writes_nothing(arguments, cause, capsys):
    assert cause in refusal(train.main, capsys, *arguments.split(), "--out=run")
    assert not Path("run").exists()


def test_an_error_in_a_network_comes_with_its_own_traceback(capsys):
    assert train.main([f"--network={MINE}:RaisesInTraining", "--out=run"]) == 2
    assert f'File "{MINE}"' in capsys.readouterr().err and not Path("run").exists()


def test_the_raw_card_networks_file_holds_no_code():
    run("--encoding=onehot", "--width=4", "--steps=1", "--out=run")
    meta, arrays = read_archive(Path("run/best.npz"), "policy")
    assert "code" not in meta and not any(name.startswith("code") for name in arrays)
    assert load("run").encoding == "onehot" and not Path("run/network").exists()


def test_the_raw_card_network_knows_no_rank_from_another():
    """Renaming the ranks, in the cards and in its learned tables alike, changes nothing."""
    network, order = raw_cards.RawCards(8), torch.randperm(14)
    tables = [torch.tensor(positions("onehot", players)["observation"]) for players in (2, 3, 6)]
    seen = torch.cat(tables).float()
    with torch.no_grad():
        logits = network(seen)[0]
        alone = network(seen[:16])[0]  # the last four actions are for empty seats
        assert torch.allclose(alone[:, :-4], logits[:16, :-4], atol=1e-6)
        by_rank = seen[:, : raw_cards.onehot.PHASE].view(len(seen), -1, 14)
        by_rank[:] = by_rank[..., order]
        assert not torch.allclose(network(seen)[0], logits, atol=1e-5)
        network.keys[:], network.values[:] = network.keys[order], network.values[:, order]
        assert torch.allclose(network(seen)[0], logits, atol=1e-6)


@pytest.mark.slow
def test_the_raw_card_network_learns():
    model = RipplePPO(
        encoding="onehot", rounds=1, games=256, rollout=4096, batch_size=512, epochs=1, width=16
    )
    pairing = quick_pairing(model.learn(250_000).snapshot(), "greedy", Rules(rounds=1), 400, seed=1)
    assert pairing.margin_corrected > -50  # it starts at -85


@pytest.mark.slow
def test_workers_train_a_users_network_and_play_it(tmp_path):
    for name in "ab":
        run(f"--network={MINE}:Regularised", "--workers=2", "--steps=1500", f"--out={name}")
    assert same(load("a", trust=True).weights, load("b", trust=True).weights)
    run("--resume=a", "--trust", "--workers=2", "--steps=3000")
    assert checkpoint_of(Path("a")).meta["steps"] >= 3000
    result = python(
        ROOT / "evaluate.py", "a", "b", "--trust", "--games=2", "--rounds=1", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["raw-cards-v1", "module-v1"])
def test_released_runs_of_modules_play_and_resume(name):
    shutil.copytree(FIXTURES / name, "run")
    assert load("run", trust=True).encoding == "onehot"  # which checks the logits that it saved
    assert train.main(["--resume=run", "--trust", "--steps=1500"]) == 0
