"""`ripple-ppo` in every seat: the trainer's networks, optimiser and critic of all seats at once.

It does without what a task refuses: the luck correction, and the league's built-in opponents.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from ripple_env import BatchGame
from ripple_env.core.actions import ACTIONS
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS

from ...modules.architectures import BUILT_IN
from ...network.architecture import MARGIN_GOAL
from ...training.optimiser import Soap
from ...training.seats_policy import SeatsPolicy, policy_class
from ..task import Task
from .schedule import games_for, rate_share, stages

CLIP_RANGE, VALUE_WEIGHT, BARRIER, MAX_GRADIENT_NORM = 0.2, 1.0, 0.3, 0.5


class Steps(NamedTuple):
    observations: Array  # (n, size)
    masks: Array  # (n, 18)
    actions: Array  # (n,)
    log_probs: Array  # (n,)
    values: Array  # (n, seats), from the mover leftwards


def learn(
    task: Task,
    seed: int,
    rate: float = 6e-3,
    entropy: float = 0.03,
    trace: float = 0.7,
    games: int = 128,
    rollout: int = 16,
    minibatches: int = 8,
    epochs: int = 1,
    width: int = 32,
) -> Iterator[Any]:
    """`trace` is GAE's lambda. The `rate` and the `entropy` bonus fall to nearly 0."""
    architecture = BUILT_IN["onehot" if task.name == "zero" else "features"]
    table = task.make_batch(games_for(task, games, rollout), encoding=architecture.encoding)
    policy = policy_class(architecture)(
        ENCODINGS[architecture.encoding].space(),
        spaces.Discrete(ACTIONS),
        lambda _: rate,
        width=width,
        barrier=BARRIER,
        architecture=architecture,
        optimizer_class=Soap,
    )
    generator, updates = np.random.default_rng(seed), 0
    for stage in stages(task, len(table) * rollout):
        for _ in stage:
            steps, returns = _play(policy, table, rollout, trace)
            for _ in range(epochs):
                for rows in np.array_split(generator.permutation(len(returns)), minibatches):
                    updates += 1
                    share = rate_share(task, updates)
                    _update(policy, steps, returns, rows, rate * share, entropy * share)
        yield policy.player(policy.export())


def _inputs(policy: SeatsPolicy, observations: Array, rows: Array) -> Any:
    return policy.inputs_for(observations, rows), torch.ones(len(rows), dtype=torch.bool)


def _play(policy: SeatsPolicy, table: BatchGame, moves: int, trace: float) -> tuple[Steps, Array]:
    """Some moves in every game, and their lambda-returns, of shape (steps, seats)."""
    rows, seats = np.arange(len(table)), np.arange(table.rules.players)

    def decide() -> tuple[Steps, Any]:
        seen = table.observe()
        inputs = _inputs(policy, seen["observation"], rows)
        actions, values, log_probs = (
            each.numpy() for each in policy(inputs, action_masks=seen["action_mask"])
        )
        own = actions, log_probs, values[:, : len(seats), MARGIN_GOAL]
        from_mover = rows[:, None], (table.current_player[:, None] + seats) % len(seats)
        return Steps(seen["observation"], seen["action_mask"], *own), from_mover

    played = []
    with policy.acting():
        for _ in range(moves):
            step, from_mover = decide()
            played.append((step, from_mover, table.step(step.actions)))
        last, from_mover = decide()

    ahead, returns = np.zeros_like(last.values), []  # `ahead` is by absolute seat
    ahead[from_mover] = last.values
    for step, from_mover, result in reversed(played):
        ahead = result.rewards + ahead * ~result.round_over[:, None]
        returns.append(ahead[from_mover])
        ahead[from_mover] = step.values + trace * (returns[-1] - step.values)
    steps = Steps(*map(np.concatenate, zip(*(step for step, _, _ in played), strict=True)))
    return steps, np.concatenate(returns[::-1], dtype=np.float32)


def _update(
    policy: SeatsPolicy, steps: Steps, returns: Array, rows: Array, rate: float, entropy: float
) -> None:
    """One gradient step on PPO's clipped loss."""
    masks, actions, before, guesses, targets = (
        torch.as_tensor(each[rows]) for each in (*steps[1:], returns)
    )
    inputs = _inputs(policy, steps.observations, rows)
    values, log_probs, entropies = policy.evaluate_actions(inputs, actions, masks)
    advantages = (targets - guesses)[:, 0]
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
    ratio = (log_probs - before).exp()
    gain = torch.minimum(
        advantages * ratio, advantages * ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
    )
    errors = values[:, : targets.shape[1], MARGIN_GOAL] - targets
    loss = VALUE_WEIGHT * errors.square().mean() - gain.mean() - entropy * entropies.mean()
    policy.optimizer.zero_grad()
    loss.backward()  # type: ignore[no-untyped-call]
    torch.nn.utils.clip_grad_norm_(policy.parameters(), MAX_GRADIENT_NORM)
    policy.optimizer.param_groups[0]["lr"] = rate
    policy.optimizer.step()
