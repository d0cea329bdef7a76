"""What `td` and `alphazero` share: lambda-returns, and learning from the latest of them."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ripple_env.core.types import Array

from ...networks.planner import PlannerNetwork
from ...training.optimiser import Soap
from ..task import Task
from .schedule import rate_share

_POLICY_WEIGHT = 0.001  # beside the squared error of values, which is small in units of reward
_MASKED_LOGIT = -1e9


class Step(NamedTuple):
    """One move in each of n games. Values are by absolute seat.

    Attributes:
        observation: (n, size).
        masks: (n, 18).
        movers: (n,).
        values: (n, seats): the network's estimates.
        backups: (n, seats): the improved estimates from looking ahead.
        policy: (n, 18): the probabilities to learn.
        goes_on: (n,): whether the next step's error counts for this one.
    """

    observation: Array
    masks: Array
    movers: Array
    values: Array
    backups: Array
    policy: Array
    goes_on: Array


class ReplayBuffer:
    """Stores the latest rollouts, and fits the network to them with SOAP.

    Args:
        network: A `PlannerNetwork`.
        rate: The learning rate, at its highest.
        rollouts: The number of rollouts to store.
        seed: Decides the batches.
    """

    def __init__(self, network: PlannerNetwork, rate: float, rollouts: int, seed: int) -> None:
        self._network, self._rate, self._updates = network, rate, 0
        self._optimiser = Soap(network.parameters(), rate)
        self._rollouts: deque[list[Array]] = deque(maxlen=rollouts)
        self._generator = np.random.default_rng(seed)

    def add(self, steps: Sequence[Step], trace: float) -> None:
        """Store a rollout, with its lambda-returns.

        Each step's TD error is its backup minus its value. The backup is a mean over every card, so
        the luck of the cards that really came is in no return.

        Args:
            steps: Each is a `Step`, in the order of play.
            trace: The lambda of TD(lambda).
        """
        error, returns = np.zeros_like(steps[0].values), []
        seats = np.arange(self._network.players)
        for step in reversed(steps):
            error = step.backups - step.values + trace * step.goes_on[:, None] * error
            from_mover = (step.movers[:, None] + seats) % len(seats)
            returns.append(np.take_along_axis(step.values + error, from_mover, axis=1))
        whole = Step(*map(np.concatenate, zip(*steps, strict=True)))
        targets = np.concatenate(returns[::-1], dtype=np.float32)
        self._rollouts.append([whole.observation, whole.masks, whole.policy, targets])

    def fit(self, updates: int, batch: int, task: Task) -> None:
        """Take some gradient steps, at a rate that falls as the task's budget is spent.

        Args:
            updates: The gradient steps.
            batch: The positions in each.
            task: The run's task.
        """
        arrays = [np.concatenate(parts) for parts in zip(*self._rollouts, strict=True)]
        for _ in range(updates):
            rows = self._generator.integers(len(arrays[0]), size=batch)
            observations, masks, policy, returns = (
                torch.as_tensor(array[rows]) for array in arrays
            )
            logits, values = self._network(observations)
            loss = (values - returns).square().mean()
            if self._network.has_policy:
                log_probs = logits.masked_fill(masks == 0, _MASKED_LOGIT).log_softmax(1)
                loss = loss - _POLICY_WEIGHT * (policy * log_probs).sum(1).mean()
            self._optimiser.zero_grad()
            loss.backward()
            self._updates += 1
            self._optimiser.param_groups[0]["lr"] = self._rate * rate_share(task, self._updates)
            self._optimiser.step()
