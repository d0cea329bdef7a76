"""`train`, from a script and a notebook."""

import shutil
from pathlib import Path

import networks
import numpy as np
import pytest
import torch
from helpers import TINY, checkpoint_of, contents, python, recorded_in, refusal, same
from stable_baselines3.common.callbacks import BaseCallback

from ripple_agents import RipplePPO, load, train
from ripple_agents.cli import train as command
from ripple_agents.cli.parser import keywords_to_flags

BRIEF = {"games": 16, "rollout": 512, "batch_size": 256, "epochs": 1, "snapshot_every": 512}
BRIEF |= {"rounds": 1, "turn_limit": 4, "out": "run"}

pytestmark = pytest.mark.usefixtures("in_a_project")


def test_the_function_and_the_algorithm_give_the_commands_weights():
    flags = ["--steps=1500", "--rounds=1", "--turn-limit=4", "--players", "2", "4", "--seed=3"]
    assert command.main([*TINY, *flags, "--out=command"]) == 0
    keywords = BRIEF | {"steps": np.int64(1500), "players": [2, 4], "seed": 3, "width": 4}
    run = train(evaluate_every=500, **keywords)
    del keywords["out"]
    model = RipplePPO(**keywords).learn(1500)
    assert same(load("command/policy.npz").weights, load("run/policy.npz").weights)
    assert same(model.snapshot().weights, load("run/policy.npz").weights)
    assert same(run.policy.weights, load("run").weights) and run.folder == Path("run")
    assert [each["steps"] // 500 for each in run.evaluations] == [1, 2, 3] and run.steps >= 1500


@pytest.mark.parametrize(
    "keywords",
    [{"players": 7}, {"workers": 0}, {"init": "greedy"}, {"width": 1}, {"resume": "none"}],
)
def test_it_refuses_as_the_command_does_but_with_keywords(keywords, capsys):
    with pytest.raises(ValueError) as error:
        train(**keywords)
    flags = [f"--{name}={value}" for name, value in keywords.items()]
    assert "--" not in str(error.value)
    assert refusal(command.main, capsys, *flags) == f"error: {keywords_to_flags(str(error.value))}"
    assert not contents(Path())


@pytest.mark.parametrize("name", ["Adam", "SGD", "RMSprop", "Adafactor", "LBFGS"])
def test_any_optimiser_resumes_with_its_state_and_never_as_another(name):
    optimiser = {"optimizer_class": getattr(torch.optim, name)}
    optimiser["optimizer_kwargs"] = {"SGD": {"momentum": 0.9}, "LBFGS": {"max_iter": 2}}.get(name)
    first = train(steps=600, width=4, **BRIEF | optimiser).model.policy.optimizer
    again = train(resume="run").model.policy.optimizer
    assert type(again) is type(first) and first.state
    assert same(*(each.state_dict()["state"] for each in (first, again)))
    before = contents(Path("run"))
    with pytest.raises(ValueError, match=f"optimiser is {name}.*not Adagrad"):
        train(resume="run", steps=2000, optimizer_class=torch.optim.Adagrad)
    assert contents(Path("run")) == before and train(resume="run", steps=2000).steps >= 2000


CELL = """
import torch
from torch import nn
import ripple_agents

class Net(nn.Module):
    encoding = "cards"

    def __init__(self):
        super().__init__()
        self.body, self.out, self.extra = nn.Linear(143, 4), nn.Linear(4, 18), nn.Linear(4, 1)

    def forward(self, observation):
        hidden = self.body(observation / 10).tanh()
        return self.out(hidden), hidden

class Mine(ripple_agents.RipplePPO):
    def loss(self, batch):
        guess = self.network.extra(self.network(batch.observations)[1])[:, 0]
        return super().loss(batch) + WEIGHT * (guess - batch.returns).square().mean()

class Lowest:
    def act(self, view):
        return view.legal_actions[0]
"""


def notebook(weight, cell=CELL):
    exec(cell, names := {"__name__": "__main__", "WEIGHT": weight})
    return {"network": names["Net"], "algorithm": names["Mine"], "opponent": names["Lowest"]()}


def test_a_notebooks_classes_train_resume_and_are_never_swapped_unnoticed(capsys):
    first = train(steps=600, **BRIEF | notebook(1))
    assert train(resume="run", steps=1600, **notebook(1)).steps > first.steps
    before = contents(Path("run"))
    for changed, cause in [
        (notebook(1, CELL.replace("tanh", "relu")), "no longer gives the logits"),
        (notebook(1) | {"algorithm": None}, r"train\(algorithm=...\)"),
        (
            notebook(1) | {"opponent": None, "network": None, "trust": True},
            r"train\(opponent=...\)",
        ),
    ]:
        with pytest.raises(ValueError, match=cause):
            train(resume="run", steps=3000, **changed)
    with pytest.raises(ValueError, match="resume=True"):
        train(steps=1600, **BRIEF | notebook(2))
    assert "from Python" in refusal(command.main, capsys, "--resume=run", "--trust")
    assert contents(Path("run")) == before
    assert load(shutil.copy("run/best.npz", "alone.npz"), trust=True).encoding == "cards"


class Stops(BaseCallback):
    def __init__(self, error=None):
        super().__init__()
        self.error = error

    def _on_step(self):
        if self.num_timesteps > 1200 and self.error:
            raise self.error
        return self.num_timesteps <= 1200


def test_a_callback_stops_a_run_and_its_error_leaves_the_last_checkpoint(monkeypatch):
    monkeypatch.setattr("ripple_agents.training.run.CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyError, match="mine"):
        train(steps=9000, width=4, callback=Stops(KeyError("mine")), **BRIEF)
    assert 1000 < checkpoint_of("run").meta["steps"] <= 1200
    run = train(steps=9000, width=4, callback=Stops(), **BRIEF)
    assert 1200 < run.steps == checkpoint_of("run").meta["steps"] < 1300 and run.progress < 1
    assert run.policy and run.evaluations and len(recorded_in("run").commands) == 2


def test_a_class_in_a_module_is_saved_as_its_source_and_a_policy_gives_first_weights():
    run = train(steps=1, network=networks.Plain, **BRIEF)
    assert type(run.model.network) is networks.Plain and Path("run/network/networks.py").is_file()
    assert same(RipplePPO(init=run.policy).snapshot().weights, run.policy.weights)


SCRIPT = """
from stable_baselines3.common.callbacks import BaseCallback

class Counts(BaseCallback):
    def _on_step(self):
        return self.num_timesteps < 2500

WEIGHT = 1
own = dict(network=Net, algorithm=Mine, callback=Counts())
run = ripple_agents.train(steps=9000, workers=2, **own, **{})
print(run.steps, run.policy.encoding)
"""


@pytest.mark.slow
def test_a_script_with_no_guard_trains_on_two_workers(tmp_path):
    Path("script.py").write_text(CELL + SCRIPT.format(BRIEF))
    done = python("script.py", cwd=tmp_path)
    steps, encoding = done.stdout.split()
    assert (done.returncode, done.stderr, encoding) == (0, "", "cards") and 2500 < int(steps) < 3300
