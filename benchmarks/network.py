"""Whether the compiled champion plays the moves that torch's arithmetic gives."""

import numpy as np

import ripple_agents
from ripple_agents.networks.slots.inputs import arrange
from ripple_agents.policies.neural import TIE_BREAK
from ripple_env import BatchGame, Rules

from .timing import table

_TABLES = (Rules(), Rules(), Rules(4), Rules(6), Rules(block_party="same"))
_GAMES = 500


def agreement(quick: bool) -> str:
    """Count the positions at which the compiled champion and torch choose different moves."""
    import torch

    from ripple_agents.networks.slots.in_torch import TorchNetwork, on_device

    champion, positions, other_moves, largest_gap = ripple_agents.load("champion"), 0, 0, 0.0
    for index, rules in enumerate(_TABLES):
        games = BatchGame(_GAMES, rules, seed=index)
        weights = {name: torch.tensor(array) for name, array in champion.weights_for(rules).items()}
        for _ in range(1 if quick else 400):
            observations = games.observe()
            actions = champion.act_batch(observations)
            inputs = on_device(arrange(observations["observation"]), torch.device("cpu"))
            logits = TorchNetwork(weights).forward(inputs)[0].numpy() + TIE_BREAK
            logits = np.where(observations["action_mask"], logits, -np.inf)
            gaps = logits.max(axis=1) - logits[np.arange(_GAMES), actions]
            positions += _GAMES
            other_moves += int((logits.argmax(axis=1) != actions).sum())
            largest_gap = max(largest_gap, gaps.max())
            games.step(actions)
    heading = ("positions", "another move", "largest gap between the two moves' logits")
    return table(heading, [[f"{positions:,}", str(other_moves), f"{largest_gap:.0e}"]])
