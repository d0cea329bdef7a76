"""The promises about policies, for every way of giving one and every place where one plays.

Each policy here has a twin that makes the same moves by the plainest means: an object with `act`.
A promise holds if the two cannot be told apart by what comes of their play.
"""

import functools
import importlib
import shutil
import sys

import gymnasium
import numpy as np
import pytest
from helpers import ROOT, TINY, same

from ripple_agents import PolicyFailure, evaluate, load, run_study
from ripple_agents.cli import train
from ripple_agents.policies.pickled import add_trailer
from ripple_agents.study import testing, trial
from ripple_agents.study.entries import load_entry
from ripple_agents.user_code import pickling

SUBCLASSES = """

import ripple_agents


class Lowest:
    def act(self, view):
        return view.legal_actions[0]


class LowestSearch(ripple_agents.Search):
    act = Lowest.act


class LowestGreedy(type(ripple_agents.load("greedy"))):
    def act_batch(self, observations):
        return observations["action_mask"].argmax(axis=1)


class SeededSearch(Seeded, ripple_agents.Search):
    pass


class RaisingSearch(Raises, ripple_agents.Search):
    pass
"""
TWINS = {
    "LowestSearch": "Lowest",  # a subclass's act plays, whatever it inherits
    "LowestGreedy": "Lowest",  # and so does its act_batch
    "Batched": "Lowest",  # act_batch plays in place of act
    "Counting": "CountingByHand",  # each seat of each game has its own row of state
    "SeededSearch": "Seeded",  # reset is called for each seat, with the same seeds
}
WAYS = ("object", "file", "module", "factory", "saved")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("promises")
    factories = "".join(
        f"\n\ndef make_{name}():\n    return {name}()\n" for name in [*TWINS, "RaisingSearch"]
    )
    text = (ROOT / "tests" / "policies.py").read_text() + SUBCLASSES + factories
    (folder / "promising.py").write_text(text)
    sys.path.append(str(folder))
    yield folder
    sys.path.remove(str(folder))


@pytest.fixture(autouse=True)
def brief(short_evaluations, no_figures, monkeypatch):
    monkeypatch.setitem(testing.TESTS, "round", testing.TESTS["round"])  # `learn` shortens it


def given(name, way, folder):
    if way in ("object", "saved"):
        policy = getattr(importlib.import_module("promising"), name)()
        if way == "object":
            return policy
        (folder / f"{name}.pkl").write_bytes(add_trailer(pickling.dumps_by_value(policy)))
        return str(folder / f"{name}.pkl")
    source = "promising" if way == "module" else folder / "promising.py"
    return f"{source}:{'make_' * (way == 'factory')}{name}"


def loaded(spec):
    return load(spec, trust=True) if isinstance(spec, str) else spec


def in_an_environment(spec, folder):
    is_pickle = str(spec).endswith(".pkl")  # an environment takes no trust of its own
    envs = gymnasium.make_vec(
        "Ripple-v0", 3, opponent=loaded(spec) if is_pickle else spec, players=3
    )
    seen = envs.reset(seed=0)[0]
    for _ in range(30):
        seen = envs.step(seen["action_mask"].argmax(axis=1))[0]
    return seen


def in_a_tournament(spec, folder, **keywords):
    results = evaluate(spec, "greedy", games=6, rounds=2, turn_limit=6, trust=True, **keywords)
    return [results.pairings[0].margin, results.pairings[0].style]


def algorithm(spec):
    def learn(task, seed):
        testing.TESTS["round"] = testing.TESTS["round"]._replace(final_games=4, curve_games=2)
        yield load(spec, trust=True) if isinstance(spec, str) else spec

    return learn


def in_a_study(spec, folder):
    outcome = trial.Trial(load_entry(algorithm(spec)), "round", 0, 1).run(np.zeros(8, int))
    if outcome.error:
        raise RuntimeError(outcome.error, outcome.details)
    return outcome.curve


def in_a_studys_worker(spec, folder):
    shutil.rmtree(folder / "study", ignore_errors=True)
    (run,) = run_study(algorithm(spec), tasks="round", seeds=1, steps=1, out=folder / "study").runs
    assert run.error is None
    return run.curve


def in_training(spec, folder):
    flags = ["--steps=1", "--turn-limit=6", "--out", str(folder / "run"), "--overwrite", "--trust"]
    assert train.main([*TINY, *flags, "--opponent", spec]) == 0
    return dict(load(folder / "run").weights)


PLACES = {
    "environment": in_an_environment,
    "tournament": in_a_tournament,
    "study": in_a_study,
    "training": in_training,
}


def cases(places):
    # The command line cannot be given an object.
    return [
        (place, way) for place in places for way in WAYS if (place, way) != ("training", "object")
    ]


@functools.cache
def of_twin(twin, place, folder):
    return PLACES[place](given(twin, "module" if place == "training" else "object", folder), folder)


@pytest.mark.parametrize(("place", "way"), cases(PLACES))
@pytest.mark.parametrize("name", TWINS)
def test_a_policy_plays_as_its_twin(name, place, way, folder):
    assert same(
        PLACES[place](given(name, way, folder), folder), of_twin(TWINS[name], place, folder)
    )


def test_the_twins_differ_from_each_other_and_from_their_parents(folder):
    played = [of_twin(twin, "tournament", folder)[0] for twin in set(TWINS.values())]
    played += [in_a_tournament(parent, folder)[0] for parent in ("search", "greedy")]
    assert len(set(played)) == len(played)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_policies_play_as_their_twins_in_workers(way, folder):
    specs = [given(name, way, folder) for name in TWINS]
    results = evaluate(
        *specs, against="greedy", games=6, rounds=2, turn_limit=6, trust=True, workers=1
    )
    for twin, pairing in zip(TWINS.values(), results.pairings, strict=True):
        assert [pairing.margin, pairing.style] == of_twin(twin, "tournament", folder)


@pytest.mark.slow
def test_a_subclass_in_a_file_plays_as_its_twin_in_a_studys_worker(folder):
    subclass, twin = given("LowestSearch", "file", folder), given("Lowest", "object", folder)
    assert in_a_studys_worker(subclass, folder) == in_a_studys_worker(twin, folder)


@pytest.mark.parametrize(("place", "way"), cases(PLACES))
def test_a_policy_that_raises_is_never_played_around(place, way, folder):
    with pytest.raises((KeyError, PolicyFailure, RuntimeError), match="oops"):
        PLACES[place](given("RaisingSearch", way, folder), folder)


@pytest.mark.parametrize("way", WAYS)
def test_a_subclass_never_takes_its_parents_name_or_version(way, folder):
    spec = loaded(given("LowestSearch", way, folder))
    entry = evaluate(spec, "greedy", games=1, rounds=1, turn_limit=2).policies[0]
    assert (entry["policy"], entry["version"]) == ("LowestSearch", None)
