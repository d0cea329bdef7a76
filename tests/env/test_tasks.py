import copy
import pickle

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import same

from ripple_agents import Task
from ripple_agents.study.task import BudgetSpent

TASKS = {
    "Round": {"rounds": 1},
    "Raw": {"rounds": 1, "encoding": "onehot"},
    "Win": {"reward": "win"},
    "Six": {"rounds": 1, "players": 6},
    "Same": {"rounds": 1, "block_party": "same"},
}


def trace(envs):
    steps = [envs.reset(seed=0)]
    for _ in range(70):
        steps.append(envs.step(steps[-1][0]["action_mask"].argmax(axis=1)))
    return steps


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TASKS)
def test_a_task_is_its_keywords_against_the_heuristic(name, no_display):
    expected = trace(gymnasium.make_vec("Ripple-v0", 2, opponent="heuristic-v0", **TASKS[name]))
    for mode in (None, "sync"):
        assert same(trace(gymnasium.make_vec(f"ripple/{name}-v0", 2, mode)), expected)
    check_env(gymnasium.make(f"ripple_env:ripple/{name}-v0", flat=True).unwrapped)


@pytest.mark.parametrize("make", ["make", "make_vec", "make_sb3"])
def test_whatever_would_change_a_task_is_refused(make):
    def made(task="round", **keywords):
        return getattr(Task(task), make)(*[2] * (make != "make"), **keywords)

    for keywords in ({"luck": True}, {"opponent": "random"}, {"encoding": "cards"}, {"players": 3}):
        with pytest.raises(TypeError, match="is fixed"):
            made(**keywords)
    with pytest.raises(ValueError, match="'onehot', 'cards'"):
        made("raw", encoding="features")
    env = made("raw", encoding="cards").unwrapped
    env.reset()

    def reset(**options):
        return (
            env.set_options(options) or env.reset()
            if make == "make_sb3"
            else env.reset(options=options)
        )

    for attempt in (
        env.state,
        lambda: setattr(env, "opponent", "random"),
        lambda: reset(opponent="random"),
        lambda: reset(deck=[1]),
    ):
        with pytest.raises(ValueError, match="would change the task"):
            attempt()


def test_no_two_runs_or_environments_share_a_deal():
    def deals(seed):
        task, found = Task("round", seed), []
        for given in (None, seed, seed):
            envs = task.make_sb3(8)
            if given is not None:
                envs.seed(given)
            envs.reset()
            found += [game.seed for game in envs.get_attr("game")]
        env = task.make()
        env.reset(seed=0)
        return [*found, env.unwrapped.game.seed]

    assert deals(0) == deals(0)
    assert len({*deals(0), *deals(1)}) == 50 and min(deals(0)) > 10**15  # tests are dealt below


def test_steps_are_counted_without_autoresets_and_end_past_the_budget():
    task = Task("round", steps=1000)
    envs, env = task.make_vec(4), copy.deepcopy(task.make())
    seen, taken, ended = envs.reset()[0], 0, 0
    for _ in range(100):
        taken += 4 - ended
        seen, _, terminated, *_ = envs.step(seen["action_mask"].argmax(axis=1))
        ended = terminated.sum()
    env.reset()
    env.step(0)
    assert task.steps_used == taken + 1 < 400
    with pytest.raises(ValueError, match="another process"):
        pickle.loads(pickle.dumps(env)).step(1)
    with pytest.raises(BudgetSpent):
        while True:
            envs.step([0] * 4)
    assert 1046 < task.steps_used <= 1050
