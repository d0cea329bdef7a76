"""Users' Stable-Baselines3 models as policies. Torch loads only when one is used."""

from pathlib import Path
from typing import Any

import numpy as np

from ripple_env import View
from ripple_env.core.actions import ACTIONS
from ripple_env.core.types import Array, Observation
from ripple_env.encodings import ENCODINGS

from ..archive import check_unpacked_size


class Sb3Policy:
    """Plays the model's most likely legal action."""

    def __init__(self, network: Any) -> None:
        self._network = network
        space = network.observation_space
        self._keys = list(getattr(space, "spaces", ()))  # none if it takes the flat array alone
        shape = (space["observation"] if "observation" in self._keys else space).shape
        fitting = [name for name, form in ENCODINGS.items() if shape == (form.size,)]
        if not fitting or getattr(network.action_space, "n", None) != ACTIONS:
            raise ValueError("the model was not trained on Ripple's observations and actions")
        self.encoding = fitting[0]

    def act(self, view: View) -> int:
        seen = view.observation(self.encoding)
        return int(self.act_batch({key: array[None] for key, array in seen.items()})[0])

    def act_batch(self, observations: Observation) -> Array:
        import torch

        seen = {key: observations[key] for key in self._keys} or observations["observation"]
        self._network.set_training_mode(False)
        with torch.no_grad():
            choices = self._network.get_distribution(self._network.obs_to_tensor(seen)[0])
        logits = choices.distribution.logits.cpu().numpy()
        actions: Array = np.where(observations["action_mask"], logits, -np.inf).argmax(axis=1)
        return actions


def from_sb3(model: Any) -> Sb3Policy:
    """A policy that plays as a PPO or MaskablePPO model does, with the action mask applied."""
    if not hasattr(getattr(model, "policy", None), "get_distribution"):
        raise TypeError(f"from_sb3 needs a PPO or MaskablePPO model, not {type(model).__name__}")
    return Sb3Policy(model.policy)


def load_zip(path: Path, trust: bool) -> Sb3Policy:
    if not trust:
        raise ValueError(
            f"{path} is an SB3 zip, which can run code when it loads: "
            "pass --trust (trust=True) if you trust its source"
        )
    check_unpacked_size(path, "SB3 model")
    from sb3_contrib import MaskablePPO
    from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
    from stable_baselines3 import PPO
    from stable_baselines3.common.save_util import load_from_zip_file

    try:
        settings = load_from_zip_file(path, device="cpu")[0] or {}
        masked = issubclass(settings["policy_class"], MaskableActorCriticPolicy)
        algorithm: Any = MaskablePPO if masked else PPO
        return from_sb3(algorithm.load(path, device="cpu"))
    except Exception as error:
        raise ValueError(f"cannot load {path} as a PPO or MaskablePPO model: {error}") from error
