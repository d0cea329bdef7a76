"""`td`: TD(lambda) by self-play, with one move of expectimax, after Tesauro's TD-Gammon."""

from collections.abc import Iterator

import numpy as np

from ripple_env import BatchGame
from ripple_env.core.actions import ACTIONS
from ripple_env.core.types import Array, Observation

from ...networks.planner import PlannerNetwork, distinct_moves
from ..task import Task
from .replay import ReplayBuffer, Step
from .schedule import games_for, scale, stages


class Expectimax:
    """Plays the move whose outcomes have the best mean value."""

    encoding = "cards"

    def __init__(self, network: PlannerNetwork) -> None:
        self.network = network

    def act_batch(self, observations: Observation) -> Array:
        seeds = range(len(observations["action_mask"]))
        games = BatchGame.from_observations(observations, seeds, encoding=self.network.encoding)
        return self.choose(games, distinct_moves(observations))[0]

    def choose(
        self, games: BatchGame, masks: Array, noise: Array | float = 0
    ) -> tuple[Array, Array]:
        """Each mover's action (n,), and what its best one is worth to every seat (n, seats).

        `noise`, of shape (n, 18), is added to the moves' values as the action is chosen.
        """
        tree, rows = games.expand(masks), np.arange(len(games))
        outcomes = tree.odds[:, None] * (tree.rewards + self.network.judge(tree.games)[1])
        moves = tree.parents * ACTIONS + tree.actions
        values = np.stack([np.bincount(moves, each, masks.size) for each in outcomes.T], axis=1)
        values = values.reshape(len(games), ACTIONS, -1)
        own = np.where(masks, values[rows, :, games.current_player], -np.inf)
        return (own + noise).argmax(axis=1), values[rows, own.argmax(axis=1)]


def learn(
    task: Task,
    seed: int,
    rate: float = 6e-3,
    trace: float = 0.9,
    exploration: float = 0.03,
    temperature: float = 0.01,
    width: int = 16,
    games: int = 64,
    rollout: int = 16,
    updates: int = 24,
    batch: int = 256,
    kept: int = 8,
) -> Iterator[Expectimax]:
    """`trace` is lambda, and `exploration` the share of moves that are random.

    The others are drawn from a softmax of their values, whose `temperature` is in units of reward.
    """
    encoding = "cards" if task.name == "zero" else "features"
    rollout *= scale(task)
    table = task.make_batch(games_for(task, games, rollout), encoding=encoding)
    network = PlannerNetwork(table, encoding, width, policy=False)
    player, replay = Expectimax(network), ReplayBuffer(network, rate, kept, seed)
    generator = np.random.default_rng(seed)

    def move() -> Step:
        seen, movers, values = table.observe(), table.current_player, network.judge(table)[1]
        masks = distinct_moves(seen)
        noise = temperature * generator.gumbel(size=masks.shape)
        chosen, backups = player.choose(table, masks, noise)
        at_random = (generator.random(masks.shape) + masks).argmax(axis=1)
        actions = np.where(generator.random(len(table)) < exploration, at_random, chosen)
        goes_on = ~table.step(actions).round_over & (actions == chosen)
        return Step(seen["observation"], masks, movers, values, backups, masks, goes_on)

    for stage in stages(task, len(table) * rollout):
        for _ in stage:
            replay.add([move() for _ in range(rollout)], trace)
            replay.fit(updates, batch, task)
        yield player
