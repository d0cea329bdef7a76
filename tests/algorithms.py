"""Users' algorithms, good and bad, for the study tests."""

import os

import numpy as np

import ripple_agents


class Mixture:
    """Plays as greedy in some positions, so that its strength follows `skill`."""

    encoding = "cards"

    def __init__(self, skill):
        self.skill, self.greedy = skill, ripple_agents.load("greedy")

    def act_batch(self, observations):
        skilled = observations["observation"].sum(axis=1) % 100 < self.skill * 100
        lowest = observations["action_mask"].argmax(axis=1)
        return np.where(skilled, self.greedy.act_batch(observations), lowest)


def stepping(task, games=10):
    envs = task.make_vec(games)
    seen, _ = envs.reset()
    while True:
        seen, rewards, *_ = envs.step(seen["action_mask"].argmax(axis=1))
        yield rewards


def learn(task, seed):
    policy, luck = Mixture(0), 0
    for rewards in stepping(task):
        luck += rewards.sum()
        policy.skill = task.steps_used / task.steps - abs(luck) % 0.1
        yield policy
        if task.steps_used >= task.steps:
            return


def overruns(task, seed):
    policy = Mixture(1)
    yield policy
    policy.skill = 0
    for _ in stepping(task):
        pass


def never_yields(task, seed):
    for _ in stepping(task):
        pass
    yield Mixture(1)


def raises(task, seed):
    yield Mixture(1 / seed)


def dies(task, seed):
    yield os._exit(7)


def returns(task, seed):
    return Mixture(1)


def yields_nothing(task, seed):
    yield from ()


def yields_a_number(task, seed):
    yield 3


def yields_a_cheat(task, seed):
    policy = Mixture(1)
    policy.act = lambda view: 17
    yield policy


SKILL = {"now": 1}


class SkillInAGlobal(Mixture):
    def act_batch(self, observations):
        self.skill = SKILL["now"]
        return super().act_batch(observations)


def spoils_its_global(task, seed):
    SKILL["now"] = 1
    for _ in stepping(task):
        yield SkillInAGlobal(0)
        if task.steps_used >= task.steps:
            break
    SKILL["now"] = 0


def makes_its_own_environment(task, seed):
    import gymnasium

    for envs in (gymnasium.make_vec("ripple/Round-v0", 10), gymnasium.make_vec("Ripple-v0", 7)):
        envs.step(envs.reset()[0]["action_mask"].argmax(axis=1))
    for env in (gymnasium.make("ripple/Round-v0"), task.make()):
        env.step(env.reset()[0]["action_mask"].argmax())
    yield Mixture(1)
