"""All that `RipplePPO` inherits from `MaskablePPO` either takes effect or raises."""

import copy
import functools
import inspect
import itertools
import re
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor

import networks
import numpy as np
import pytest
import torch
from helpers import ROOT, same
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import explained_variance

from ripple_agents import League, ResultsCallback, RipplePPO, Task
from ripple_agents.cli import train as command
from ripple_agents.cli.parser import as_flag
from ripple_agents.training.settings import FIELDS, HYPERPARAMETER, MODEL, names_in_groups
from ripple_env import Pool
from ripple_env.core.errors import RippleError
from ripple_env.sb3 import make_vec_env

SMALL = {"games": 8, "rollout": 256, "batch_size": 64, "epochs": 2, "width": 4, "rounds": 1}
CHANGED = {
    "policy": "MlpPolicy",
    "env": lambda: make_vec_env(8, seed=0),
    "learning_rate": 0.1,
    "n_steps": 7,
    "batch_size": 32,
    "n_epochs": 3,
    "gamma": 0.5,
    "gae_lambda": 0.1,
    "clip_range": 1e-5,
    "clip_range_vf": 0.1,
    "normalize_advantage": False,
    "ent_coef": 0.5,
    "vf_coef": 1.0,
    "max_grad_norm": 1e-9,
    "rollout_buffer_class": MaskableRolloutBuffer,
    "rollout_buffer_kwargs": {"gamma": 0},
    "target_kl": 1e-12,
    "stats_window_size": 1,
    "tensorboard_log": "logs",
    "policy_kwargs": {"net_arch": [8]},
    "verbose": 1,
    "seed": 7,
    "device": "meta",
    "_init_setup_model": False,
}


def weights(model):
    return model.policy.module.to_arrays()


def small(**keywords):
    return RipplePPO(**SMALL | keywords)


def outcome(model):
    """The weights after some training, and how it was logged."""
    model.learn(300)
    logs = [type(each).__name__ for each in model.logger.output_formats]
    return weights(model), logs, model.ep_info_buffer.maxlen


@pytest.fixture(scope="module")
def zipped(tmp_path_factory):
    small().save(path := tmp_path_factory.mktemp("zip") / "model.zip")
    return path


@functools.cache
def usual_outcome():
    return outcome(small())


def set_later(path, name, value):
    setattr(model := small(), name, value)
    return model


WAYS = {
    "constructor": lambda path, name, value: small(**{name: value}),
    "attribute": set_later,
    "load": lambda path, name, value: RipplePPO.load(path, **{name: value}),
    "custom_objects": lambda path, name, value: RipplePPO.load(path, custom_objects={name: value}),
}


@pytest.mark.parametrize("name", inspect.signature(MaskablePPO).parameters)
def test_every_parameter_changes_the_training_or_raises(name, zipped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for way, make in WAYS.items():
        value = CHANGED[name]() if name == "env" else CHANGED[name]
        if name == "_init_setup_model" and way in ("attribute", "custom_objects"):
            continue  # it is no attribute in SB3 either
        try:
            model = make(zipped, name, value)
        except RippleError as error:
            assert name in str(error) or name == "env", way
        else:
            assert not same(outcome(model), usual_outcome()), way


def test_without_a_change_every_way_gives_the_same_training(zipped):
    for make in WAYS.values():
        assert same(outcome(make(zipped, "gamma", 1.0)), usual_outcome())


@pytest.mark.parametrize(
    ("attribute", "keyword", "value"),
    [
        ("n_epochs", "epochs", 3),
        ("vf_coef", "value_weight", 3.0),
        ("clip_range", "clip_range", lambda remaining: 1e-4 * remaining),
        ("lr_schedule", "learning_rate", lambda remaining: 0.05),
        ("seed", "seed", 4),
    ],
)
def test_an_attribute_does_what_its_keyword_does(attribute, keyword, value, zipped):
    expected = outcome(small(**{keyword: value}))
    assert same(outcome(RipplePPO.load(zipped, **{keyword: value}))[1:], expected[1:])
    if attribute != "seed":  # which also decides the first weights
        assert same(outcome(set_later(zipped, attribute, value)), expected)
        assert same(outcome(RipplePPO.load(zipped, **{keyword: value})), expected)


def test_attributes_survive_the_first_learn_and_a_zip(tmp_path):
    model = RipplePPO(width=4, rounds=1)
    model.ent_coef, model.n_steps, model.batch_size, model.gamma = 0.25, 5, 10, 0.5
    model.learn(200).save(tmp_path / "model")
    for each in (model, RipplePPO.load(tmp_path / "model").learn(1)):
        assert (each.ent_coef, each.n_steps, each.batch_size, each.gamma) == (0.25, 5, 10, 0.5)
        assert 5 * each.n_envs <= len(each.rollout_buffer) < 6 * each.n_envs


def test_the_settings_are_declared_once():
    parameters = inspect.signature(RipplePPO).parameters
    assert set(names_in_groups(MODEL, HYPERPARAMETER)) <= parameters.keys()
    manual = runpy.run_path(str(ROOT / "docs/conf.py"))["training_settings_tables"]()
    usage = command._parser().format_help()
    for name, declared in FIELDS.items():
        assert f"| `{name}` |" in manual
        assert (as_flag(name) in usage) == (declared.metadata["argparse"] is not None)
        if name in parameters:
            assert parameters[name].default in (None, declared.default)


def test_load_obeys_a_seed_an_opponent_and_a_table(zipped):
    first, again, other = (outcome(RipplePPO.load(zipped, seed=seed)) for seed in (1, 1, 2))
    assert same(first, again) and not same(first, other)
    model = RipplePPO.load(zipped, opponent="random", players=3, turn_limit=2).learn(1)
    assert set(model.env.players) == {3} and model.env.rules.turn_limit == 2
    assert not model.rollout_buffer.in_self_play.any()
    assert type(model.league["fixed"]).__name__ == "Random"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path: RipplePPO.load(path, width=8), "the zip decides"),
        (lambda path: RipplePPO.load(path, gama=0.9), "unexpected keyword argument 'gama'"),
        (lambda path: RipplePPO.load(path, make_vec_env(2), players=3), "takes no players"),
        (lambda path: RipplePPO.load(path, make_vec_env(2), games=3), "env has 2"),
        (lambda path: setattr(small(), "gamma", 2), "Cannot set gamma: .*from 0 to 1"),
        (lambda path: setattr(small(), "entropy", 0.1), "set ent_coef"),
        (lambda path: setattr(small(), "opponent", "greedy"), "constructor"),
        (lambda path: setattr(small(), "use_sde", True), "discrete"),
        (lambda path: small().learn(1, use_masking=False), "always masks"),
        (lambda path: small(optimizer_class=torch.optim.SparseAdam), "with SparseAdam"),
        (lambda path: small(optimizer_class=getattr(torch.optim, "Muon", 0)), "Muon|optimiser"),
        (lambda path: small(sequence_length=8), "network with memory"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(change, cause, zipped):
    with pytest.raises(RippleError, match=cause):
        change(zipped)


def test_a_tasks_model_does_not_go_on_without_its_task(tmp_path):
    RipplePPO(Task("round", steps=600), width=4).learn(200).save(path := tmp_path / "model")
    with pytest.raises(ValueError, match=r"trained on a task.*task="):
        RipplePPO.load(path).learn(1)
    task = Task("round", steps=300)
    assert RipplePPO.load(path, task=task).learn(10**6).num_timesteps == task.steps_used >= 300


@pytest.mark.parametrize("optimizer", [None, torch.optim.Adam])
def test_a_frozen_layer_stays_frozen_until_it_is_thawed(optimizer):
    model = small(optimizer_class=optimizer).learn(1)
    for is_frozen in (True, False):
        model.network.layers["trunk"].requires_grad_(not is_frozen)
        before, after = weights(model), weights(model.learn(1))
        assert same(before["trunk"], after["trunk"]) == is_frozen
        assert not same(before["slot"], after["slot"])


class Each(BaseCallback):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def _on_step(self):
        self.function(self)
        return True


def test_a_callback_has_the_live_weights_and_autograd():
    other, seen, copies = small(seed=1), make_vec_env(32, seed=0).reset(), []
    features = torch.as_tensor(seen["observation"])

    def meddle(callback):
        model = callback.model
        if callback.n_calls == 2:
            model.set_parameters(other.get_parameters())
            assert same(*(each.predict(seen, deterministic=True)[0] for each in (model, other)))
            model.network(features)[0].sum().backward()
            copies.append(copy.deepcopy(model.policy))

    model = small(learning_rate=0).learn(1, callback=Each(meddle))
    with torch.no_grad():
        copies[0].module.layers["own_out_bias"] += 1
        assert not same(copies[0].module(features)[0], model.network(features)[0])
        rows = model.rollout_buffer.observations["observation"][-8:]
        played_with = other.policy.predict_values(torch.as_tensor(rows))[:, 0]
    in_self_play = model.rollout_buffer.in_self_play[: len(model.rollout_buffer)][-8:]
    np.testing.assert_allclose(
        model.rollout_buffer.values[-8:][in_self_play], played_with[in_self_play], atol=1e-6
    )


@pytest.mark.parametrize("opponent", [None, "greedy"])
def test_a_callbacks_locals_have_one_row_for_each_game(opponent):
    steps, names = [], ("actions", "rewards", "dones", "values", "log_probs", "action_masks")

    def keep(callback):
        steps.append(dict(callback.locals, old_obs=callback.model._last_obs))

    model = small(opponent=opponent, turn_limit=3).learn(1, callback=Each(keep))
    for step, following in itertools.pairwise(steps):
        assert {len(step[name]) for name in (*names, "infos", "learner_moved")} == {8}
        assert step["action_masks"][range(8), step["actions"]].all()
        assert same(step["new_obs"], following["old_obs"])
        assert same(step["dones"], ["episode" in info for info in step["infos"]])
    buffer = model.rollout_buffer
    for name in ("actions", "log_probs", "values"):
        moved = [np.ravel(step[name])[step["learner_moved"]] for step in steps]
        assert same(np.concatenate(moved), getattr(buffer, name))
    end = next(index for index, step in enumerate(steps) if step["dones"][0])
    if opponent:
        paid = sum(step["rewards"][0] for step in steps[: end + 1])
        assert paid == pytest.approx(steps[end]["infos"][0]["episode"]["r"], abs=1e-5)


def test_a_callback_can_change_the_rewards():
    def cancel(callback):
        callback.locals["rewards"][:] = 0

    model = small(opponent="greedy", turn_limit=3, win_weight=0, gae_lambda=1)
    buffer = model.learn(1, callback=Each(cancel)).rollout_buffer
    assert buffer.dones.any() and np.abs(buffer.returns[buffer.dones]).max() < 1e-6


@pytest.mark.parametrize("task", [None, "round", "duel"])
def test_episodes_and_results_are_logged(task):
    model = RipplePPO(Task(task, steps=1000), games=8, width=4) if task else small(self_play=0.5)
    model.learn(1000, callback=ResultsCallback(), log_interval=None)
    assert {"rollout/margin", "rollout/points"} <= model.logger.name_to_value.keys()
    assert len(model.ep_info_buffer) > 3 and all(each["l"] > 5 for each in model.ep_info_buffer)


def test_the_progress_bar_counts_the_learners_steps(capsys):
    pytest.importorskip("tqdm")
    model = small(opponent="greedy").learn(500, progress_bar=True)
    assert re.findall(r"(\d+)/500", capsys.readouterr().out)[-1] == str(model.num_timesteps)


@pytest.mark.parametrize("opponent", [None, "greedy"])
def test_predict_values_reads_the_trained_head(opponent, tmp_path):
    model = small(opponent=opponent, self_play=1.0).learn(500)
    model.learning_rate = 0
    buffer = model.learn(1).rollout_buffer
    model.save(tmp_path / "model")
    for each in (model, RipplePPO.load(tmp_path / "model")):
        with torch.no_grad():
            values = each.policy.predict_values(each.policy.obs_to_tensor(buffer.observations)[0])
        assert explained_variance(values[:, 0].numpy(), buffer.values) > 0.999


@pytest.mark.parametrize("network", [{"width": 4}, {"network": networks.Plain}])
def test_threads_get_the_weights_of_their_seeds(network):
    def trained(seed):
        return weights(RipplePPO(seed=seed, games=8, rollout=64, **network).learn(64))

    expected, done = [trained(seed) for seed in range(4)], threading.Event()

    def draw():  # which only the built-in network can withstand
        while "width" in network and not done.wait(0.0001):
            torch.rand(1)

    with ThreadPoolExecutor(5) as pool:
        pool.submit(draw)
        try:
            found = list(pool.map(trained, range(4)))
        finally:
            done.set()
    assert same(found, expected)


@pytest.mark.parametrize("kind", [Pool, League])
def test_a_pool_is_an_opponent(kind, tmp_path):
    met, pool = [], kind({"random": 1, "greedy": 1, "heuristic": 0})

    def note(callback):
        met.extend(info["result"]["opponent"] for info in callback.locals["infos"] if info)

    model = small(opponent=pool, turn_limit=2, snapshot_every=1).learn(500, callback=Each(note))
    assert set(met) == {"random", "greedy"} and len(pool) == 3
    model.save(tmp_path / "model")
    assert list(RipplePPO.load(tmp_path / "model").learn(1).league) == list(pool)
