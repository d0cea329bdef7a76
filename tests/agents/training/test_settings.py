"""The defaults that follow a run's length."""

import pytest
from helpers import recorded_in
from hypothesis import given, strategies

from ripple_agents import RipplePPO, Task, train
from ripple_agents.training.settings import SIZES, Settings


def sizes(settings):
    return [getattr(settings, name) for name in SIZES]


def asked(workers=1, **flags):
    return Settings.from_keywords(flags).with_default_sizes(workers=workers)


def test_a_longer_run_has_larger_batches_and_fewer_epochs():
    for lengths in ({"steps": 10**5}, {"steps": 10**8}), ({"minutes": 0.05}, {"minutes": 60}):
        short, long = (asked(**length) for length in lengths)
        assert short.games < long.games and short.rollout < long.rollout
        assert short.batch_size < long.batch_size and short.epochs > long.epochs
    assert asked(4, steps=400_000).rollout == asked(steps=100_000).rollout


@given(
    strategies.integers(1, 10**10),
    strategies.integers(1, 256),
    strategies.dictionaries(strategies.sampled_from(SIZES), strategies.integers(2, 100)),
)
def test_a_given_size_is_obeyed_and_the_others_fit_it(steps, workers, flags):
    settings = asked(workers, steps=steps, players=[2, 3], **flags)
    assert {name: getattr(settings, name) for name in flags} == flags
    if "games" not in flags:
        settings.check_workers(workers)
    if not {"rollout", "batch_size"} <= flags.keys():
        assert settings.batch_size <= settings.rollout


@pytest.mark.parametrize("steps", [100_000, 10**8])
def test_the_algorithm_takes_its_sizes_from_its_task_or_its_first_learn(steps):
    expected = sizes(asked(steps=steps))
    assert sizes(RipplePPO(Task("round", seed=0, steps=steps), width=4).settings) == expected
    model = RipplePPO(width=4).learn(steps, callback=lambda *_: False)
    assert sizes(model.settings) == expected and model.n_envs == expected[0]


def test_a_resumed_run_keeps_its_sizes(tmp_path):
    train(out=tmp_path, steps=300, width=4)
    before = sizes(recorded_in(tmp_path).settings)
    run = train(resume=tmp_path, steps=10**8, callback=lambda *_: False)
    assert sizes(run.model.settings) == before != sizes(asked(steps=10**8))


@pytest.mark.parametrize("length", [{"minutes": 1e308}, {"steps": 10**400}])
def test_an_absurd_length_is_refused(length):
    with pytest.raises(ValueError, match="must be at most"):
        train(**length)
