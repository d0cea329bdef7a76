"""`alphazero`: a batched tree search with chance nodes, whose results train the network.

With so few simulations it follows Gumbel AlphaZero (Danihelka et al., 2022): the root tries moves
that are sampled without replacement, and the target is the prior, sharpened by the moves' values.
A move is expanded with every card that it could reveal, so its value has no sampling noise.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from ripple_agents import Task
from ripple_agents.study import kit
from ripple_env import ACTION_NAMES, BatchGame

Array = np.ndarray[Any, Any]
ACTIONS, RANKS = len(ACTION_NAMES), 14  # a move reveals a card of one of the ranks
ROOT_MOVES, SIMULATIONS = 3, 1  # moves that the root tries at once, and descents after that
TEMPERATURE = 0.01  # in reward: half a point multiplies a move's odds by e
PRIOR_WEIGHT = 0.7  # below 1, so that the policy never becomes certain


class Settings(NamedTuple):
    games: int
    rollout: int  # each game's steps between fits
    batch: int
    updates: int  # in a fit
    rate: float
    trace: float = 0.9  # lambda
    width: int = 16
    kept: int = 8  # rollouts


TUNED = {
    100_000: Settings(games=128, rollout=4, batch=256, updates=24, rate=6e-3),
    1_000_000: Settings(games=256, rollout=16, batch=256, updates=24, rate=6e-3),
}
ON_TASK = {
    "zero": TUNED | {100_000: Settings(games=128, rollout=4, batch=256, updates=12, rate=6e-3)},
}


class Tree:
    """A search tree for each of n games, stored in arrays by node. The first n are the roots."""

    def __init__(self, network: kit.PlannerNetwork, games: BatchGame, masks: Array) -> None:
        self.network, self.roots, self.size = network, np.arange(len(games)), 0
        nodes, seats = len(games) * (1 + (ROOT_MOVES + SIMULATIONS) * RANKS), games.rules.players
        self.games = games.take([0]).take(np.zeros(nodes, np.int64))  # space for every node
        self.logits, self.movers = np.empty((nodes, ACTIONS)), np.empty(nodes, np.int64)
        self.network_values, self.values = np.empty(
            (2, nodes, seats)
        )  # the network's, and the search's
        self.parents, self.moves = np.empty((2, nodes), np.int64)  # how each node is reached,
        self.odds = np.empty(nodes)  # and how likely its card is
        self.visits = np.zeros(nodes)
        self.tries = np.zeros((nodes, ACTIONS))
        self.move_values = np.zeros((nodes, ACTIONS, seats))
        self._add_nodes(games)
        self.logits[self.roots] = np.where(masks, self.logits[self.roots], -np.inf)

    def search(self, noise: Array | float) -> Array:
        """Return each root's best action. `noise`, of shape (n, 18), varies the moves it tries."""
        noisy_logits = self.logits[self.roots] + noise
        tried = (-noisy_logits).argsort(axis=1).argsort(axis=1) < ROOT_MOVES
        tried &= np.isfinite(noisy_logits)
        self._expand(self.roots, tried)
        for _ in range(SIMULATIONS):
            self._simulate(tried)
        best: Array = np.where(tried, self.scores(self.roots) + noise, -np.inf).argmax(axis=1)
        return best

    def scores(self, nodes: Array) -> Array:
        """Return the improved policy's logits. An untried move gets the tried ones' mean value."""
        tried, logits = self.tries[nodes] > 0, self.logits[nodes]
        mover_values = self.move_values[nodes, :, self.movers[nodes]]
        prior = softmax(logits, axis=1) * tried
        mean = (prior * mover_values).sum(axis=1) / prior.sum(axis=1).clip(np.finfo(float).tiny)
        scores: Array = PRIOR_WEIGHT * logits + tried * (mover_values - mean[:, None]) / TEMPERATURE
        return scores

    def _simulate(self, tried: Array) -> None:
        """Descend from each root to a move that is new, and expand it."""
        nodes, allowed = self.roots, tried
        while len(nodes):
            policy = softmax(np.where(allowed, self.scores(nodes), -np.inf), axis=1)
            tries = self.tries[nodes]
            lag = policy - tries / (1 + tries.sum(axis=1, keepdims=True))
            moves = np.where(allowed, lag, -np.inf).argmax(axis=1)
            new = self.tries[nodes, moves] == 0
            self._expand(nodes[new], moves[new, None] == np.arange(ACTIONS))
            self.tries[nodes[~new], moves[~new]] += 1
            nodes = self._choose_outcomes(nodes[~new], moves[~new])
            nodes = nodes[np.isfinite(self.logits[nodes]).any(axis=1)]  # unless the round is over
            allowed = np.isfinite(self.logits[nodes])

    def _choose_outcomes(self, nodes: Array, moves: Array) -> Array:
        """Follow each move to the child that is visited least, relative to its card's odds."""
        chosen = np.full(self.size, -1)
        chosen[nodes] = moves
        below = np.arange(len(self.roots), self.size)
        below = below[chosen[self.parents[below]] == self.moves[below]]
        below = below[np.argsort((1 + self.visits[below]) / self.odds[below], kind="stable")]
        outcomes: Array = below[np.unique(self.parents[below], return_index=True)[1]]
        self.visits[outcomes] += 1
        return outcomes

    def _expand(self, nodes: Array, masks: Array) -> None:
        """Add a child for each card that each move could reveal, and back up their values."""
        if not len(nodes):
            return
        expansion = self.games.take(nodes).expand(masks)
        children = self._add_nodes(expansion.games)
        self.parents[children], self.moves[children] = nodes[expansion.parents], expansion.actions
        self.odds[children] = expansion.odds
        self.tries[nodes] += masks
        self._back_up(children, expansion.rewards + self.values[children])

    def _add_nodes(self, games: BatchGame) -> Array:
        """Add these positions to the tree, with the network's values, and return their nodes."""
        nodes = np.arange(self.size, self.size + len(games))
        self.size += len(games)
        self.games.put(nodes, games)
        self.movers[nodes] = games.current_player
        self.logits[nodes], self.network_values[nodes] = self.network.judge(games)
        self.values[nodes] = self.network_values[nodes]
        return nodes

    def _back_up(self, nodes: Array, changes: Array) -> None:
        """Pass changes of value up to the roots. A node is worth its improved policy's mean."""
        while len(nodes):
            edges = self.parents[nodes], self.moves[nodes]
            np.add.at(self.move_values, edges, self.odds[nodes, None] * changes)
            nodes = np.unique(self.parents[nodes])
            policy = softmax(np.where(self.tries[nodes], self.scores(nodes), -np.inf), axis=1)
            values = np.einsum("na,nas->ns", policy, self.move_values[nodes])
            changes, self.values[nodes] = values - self.values[nodes], values
            below_root = nodes >= len(self.roots)
            nodes, changes = nodes[below_root], changes[below_root]


class Searcher:
    """Plays the search's best move."""

    encoding = "cards"

    def __init__(self, network: kit.PlannerNetwork) -> None:
        self.network = network

    def act_batch(self, observations: dict[str, Array]) -> Array:
        seeds = range(len(observations["action_mask"]))
        games = BatchGame.from_observations(observations, seeds, encoding=self.network.encoding)
        return Tree(self.network, games, kit.distinct_moves(observations)).search(noise=0)


def learn(task: Task, seed: int, **changes: Any) -> Iterator[Searcher]:
    """Train by self-play with search, and yield a searching policy after each stage."""
    settings = kit.tuned(task, ON_TASK.get(task.name, TUNED), changes)
    encoding = "cards" if task.name == "zero" else "features"
    games = kit.games_for(task, settings.games, settings.rollout)
    table = task.make_batch(games, encoding=encoding)
    network = kit.PlannerNetwork(table, encoding, settings.width, policy=True)
    replay, generator = (
        kit.ReplayBuffer(network, settings.rate, settings.kept, seed),
        np.random.default_rng(seed),
    )

    def move() -> kit.Step:
        """Search and play one move in every game, and return it as training data."""
        observations, movers = table.observe(), table.current_player
        masks = kit.distinct_moves(observations)
        tree = Tree(network, table, masks)
        actions = tree.search(generator.gumbel(size=masks.shape))
        policy = np.exp(log_softmax(tree.scores(tree.roots), axis=1), dtype=np.float32)
        values = tree.network_values[tree.roots], tree.values[tree.roots]
        continues = ~table.step(actions).round_over
        return kit.Step(observations["observation"], masks, movers, *values, policy, continues)

    for stage in kit.stages(task, games * settings.rollout):
        for _ in stage:
            replay.add([move() for _ in range(settings.rollout)], settings.trace)
            replay.fit(settings.updates, settings.batch, task)
        yield Searcher(network)
