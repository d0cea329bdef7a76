"""`td`: TD(lambda) by self-play, with one move of expectimax, after Tesauro's TD-Gammon."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ripple_agents import Task
from ripple_agents.study import kit
from ripple_env import ACTION_NAMES, BatchGame

Array = np.ndarray[Any, Any]
ACTIONS = len(ACTION_NAMES)


class Settings(NamedTuple):
    games: int
    rollout: int  # each game's steps between fits
    batch: int
    updates: int  # in a fit
    rate: float
    trace: float = 0.9  # lambda
    exploration: float = 0.03  # the share of moves that are random
    temperature: float = 0.01  # in reward, of the softmax from which the others are drawn
    width: int = 16
    kept: int = 8  # rollouts


TUNED = {
    100_000: Settings(games=64, rollout=16, batch=256, updates=24, rate=6e-3),
    1_000_000: Settings(games=128, rollout=32, batch=256, updates=24, rate=6e-3),
}
ON_TASK = {
    "zero": TUNED | {100_000: Settings(games=64, rollout=16, batch=64, updates=48, rate=3e-3)},
}


class Expectimax:
    """Plays the move whose outcomes have the best mean value."""

    encoding = "cards"

    def __init__(self, network: kit.PlannerNetwork) -> None:
        self.network = network

    def act_batch(self, observations: dict[str, Array]) -> Array:
        seeds = range(len(observations["action_mask"]))
        games = BatchGame.from_observations(observations, seeds, encoding=self.network.encoding)
        return self.choose(games, kit.distinct_moves(observations))[0]

    def choose(
        self, games: BatchGame, masks: Array, noise: Array | float = 0
    ) -> tuple[Array, Array]:
        """Return each mover's action, and its best move's value to every seat, as (n, seats).

        `noise`, of shape (n, 18), is added to the moves' values as the action is chosen.
        """
        tree, rows = games.expand(masks), np.arange(len(games))
        outcomes = tree.odds[:, None] * (tree.rewards + self.network.judge(tree.games)[1])
        moves = tree.parents * ACTIONS + tree.actions
        values = np.stack(
            [np.bincount(moves, seat_values, masks.size) for seat_values in outcomes.T], axis=1
        )
        values = values.reshape(len(games), ACTIONS, -1)
        mover_values = np.where(masks, values[rows, :, games.current_player], -np.inf)
        return (mover_values + noise).argmax(axis=1), values[rows, mover_values.argmax(axis=1)]


def learn(task: Task, seed: int, **changes: Any) -> Iterator[Expectimax]:
    """Train a value network by self-play, and yield its expectimax policy after each stage."""
    settings = kit.tuned(task, ON_TASK.get(task.name, TUNED), changes)
    encoding = "cards" if task.name == "zero" else "features"
    games = kit.games_for(task, settings.games, settings.rollout)
    table = task.make_batch(games, encoding=encoding)
    network = kit.PlannerNetwork(table, encoding, settings.width, policy=False)
    player, replay = (
        Expectimax(network),
        kit.ReplayBuffer(network, settings.rate, settings.kept, seed),
    )
    generator = np.random.default_rng(seed)

    def move() -> kit.Step:
        """Play one exploring move in every game, and return it as training data."""
        observations, movers, values = (
            table.observe(),
            table.current_player,
            network.judge(table)[1],
        )
        masks = kit.distinct_moves(observations)
        noise = settings.temperature * generator.gumbel(size=masks.shape)
        chosen, backups = player.choose(table, masks, noise)
        at_random = (generator.random(masks.shape) + masks).argmax(axis=1)
        actions = np.where(generator.random(len(table)) < settings.exploration, at_random, chosen)
        continues = ~table.step(actions).round_over & (actions == chosen)
        return kit.Step(
            observations["observation"], masks, movers, values, backups, masks, continues
        )

    for stage in kit.stages(task, games * settings.rollout):
        for _ in stage:
            replay.add([move() for _ in range(settings.rollout)], settings.trace)
            replay.fit(settings.updates, settings.batch, task)
        yield player
