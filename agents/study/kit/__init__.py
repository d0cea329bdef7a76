"""The parts that the reference algorithms share. They are public, so a copied reference runs.

`schedule.py` fits an algorithm to a budget, and `replay.py` is the planners' replay buffer.
"""

from ...networks.planner import PlannerNetwork, distinct_moves
from .replay import ReplayBuffer, Step
from .schedule import games_for, learn_in_stages, rate_share, stage_ends, stages, tuned

__all__ = [
    "PlannerNetwork",
    "ReplayBuffer",
    "Step",
    "distinct_moves",
    "games_for",
    "learn_in_stages",
    "rate_share",
    "stage_ends",
    "stages",
    "tuned",
]
