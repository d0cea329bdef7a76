"""How the reference algorithms fit themselves to a budget."""

from collections.abc import Iterator, Mapping
from typing import Any

from stable_baselines3.common.logger import Logger

from ripple_env.core.checks import check_choice

from ...policies.sb3 import from_sb3
from ..task import Task

STAGES = 10  # each ends with a policy, and so with a point of the curve
WARM_UP_UPDATES, FINAL_SHARE = 50, 0.02


def tuned(task: Task, by_budget: Mapping[int, Any], changes: Mapping[str, Any]) -> Any:
    """Return the settings that were tuned for a budget like the task's.

    They are those of the longest budget of which it has at least half, or else of the shortest.

    Args:
        task: The run's task.
        by_budget: A named tuple of settings for each number of steps.
        changes: Settings to replace, by name.
    """
    near = [steps for steps in by_budget if steps <= 2 * task.steps]
    settings = by_budget[max(near, default=min(by_budget))]
    for name in changes:
        check_choice("setting", name, settings._fields)
    return settings._replace(**changes)


def games_for(task: Task, usual: int, rollout: int) -> int:
    """Return the usual number of games, or fewer if a stage would not hold one rollout.

    Args:
        task: The run's task.
        usual: The number of games, if they fit.
        rollout: Each game's steps between updates.
    """
    return max(1, min(usual, task.steps // STAGES // rollout))


def stage_ends(task: Task) -> list[int]:
    """Return the steps at which to yield a policy: each tenth of the budget.

    Args:
        task: The run's task.
    """
    return [task.steps * stage // STAGES for stage in range(1, STAGES + 1)]


def stages(task: Task, rollout: int) -> Iterator[range]:
    """Yield, for each stage of the budget, a range over as many rollouts as fit in it.

    Args:
        task: The run's task.
        rollout: The steps between updates, in all the games together.
    """
    for end in stage_ends(task):
        yield range((end - task.steps_used) // rollout)


def learn_in_stages(model: Any, task: Task, rollout: int) -> Iterator[Any]:
    """Train an SB3 model in whole rollouts, and yield its policy after each stage.

    Args:
        model: It plays one seat of the task's games.
        task: The run's task.
        rollout: The steps between updates, in all the games together.
    """
    model.set_logger(Logger(None, []))
    for stage in stages(task, rollout):
        model.learn(len(stage) * rollout, reset_num_timesteps=False)
        yield from_sb3(model)


def rate_share(task: Task, updates: int = WARM_UP_UPDATES) -> float:
    """Return the share of the learning rate to use now. It falls to 2% over the budget.

    SB3's own schedules would start again with each stage.

    Args:
        task: The run's task.
        updates: The gradient steps so far, if the rate is to rise over the first fifty.
    """
    return min(updates / WARM_UP_UPDATES, max(1 - task.steps_used / task.steps, FINAL_SHARE))
