"""How the reference algorithms share out a budget."""

from collections.abc import Iterator

from ..task import Task

STAGES = 10  # each ends with a policy, and so with a point of the curve
WARM_UP_UPDATES, FINAL_SHARE = 50, 0.02
LONG_RUN = 500_000  # steps


def scale(task: Task) -> int:
    """What a long run multiplies its sizes by, so that it spends less of its time on updates."""
    return 2 if task.steps >= LONG_RUN else 1


def games_for(task: Task, usual: int, rollout: int) -> int:
    """The usual number of games, or fewer if a stage of the budget would not hold one rollout."""
    return max(1, min(usual * scale(task), task.steps // STAGES // rollout))


def stages(task: Task, rollout: int) -> Iterator[range]:
    """For each stage, as many rollouts of this many steps as fit."""
    for stage in range(1, STAGES + 1):
        yield range((task.steps * stage // STAGES - task.steps_used) // rollout)


def rate_share(task: Task, updates: int = WARM_UP_UPDATES) -> float:
    """Of the learning rate: it rises over the first updates, and falls as the budget is spent."""
    return min(updates / WARM_UP_UPDATES, max(1 - task.steps_used / task.steps, FINAL_SHARE))
