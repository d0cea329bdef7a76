"""Users' Stable-Baselines3 models as policies. Torch loads only when one is used."""

import copy
import multiprocessing
import pickle
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.errors import BadType, BadValue, Refusal
from ripple_env.core.types import Array, Observation
from ripple_env.policies.protocol import WithAct

from ..archive import check_unpacked_size
from .sb3_inputs import ModelInputs

_SUPPORTED = "PPO, A2C, TRPO, MaskablePPO, RecurrentPPO, DQN or QRDQN"


class Sb3Policy:
    """Plays the legal action with the highest probability or value."""

    def __init__(self, network: Any, inputs: ModelInputs, name: str) -> None:
        self._network, self._inputs = network, inputs
        self.encoding, self.name = inputs.encoding, name

    def act_batch(self, observations: Observation) -> Array:
        return self._choose(observations, None)[0]

    def _choose(self, observations: Observation, state: Any) -> tuple[Array, Any]:
        import torch

        network, was_training = self._network, self._network.training
        if multiprocessing.current_process().daemon:
            torch.set_num_threads(1)  # in a forked environment, the parent's thread pool hangs
        if was_training:
            network.set_training_mode(False)
        try:
            with torch.no_grad():
                seen = network.obs_to_tensor(self._inputs.prepare(observations))[0]
                preferences, state = self._preferences(seen, state)
        finally:
            if was_training:
                network.set_training_mode(True)
        masked = np.where(observations["action_mask"], preferences.cpu().numpy(), -np.inf)
        return masked.argmax(axis=1), state

    def _preferences(self, seen: Any, state: Any) -> tuple[Any, Any]:
        if hasattr(self._network, "q_net"):
            return self._network.q_net(seen), state
        if hasattr(self._network, "quantile_net"):
            return self._network.quantile_net(seen).mean(dim=1), state
        return self._network.get_distribution(seen).distribution.logits, state

    def __getstate__(self) -> dict[str, Any]:
        # As bytes, since multiprocessing would otherwise share the live weights with a worker.
        network = copy.copy(self._network)
        network.optimizer = None
        return vars(self) | {"_network": cloudpickle.dumps(network)}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values, _network=pickle.loads(values["_network"]))
        self._network.set_training_mode(False)


class RecurrentSb3Policy(Sb3Policy):
    """Its state is the actor's LSTM's: (games, hidden and cell, layers, units)."""

    def initial_state(self, games: int) -> Array:
        lstm = self._network.lstm_actor
        return np.zeros((games, 2, lstm.num_layers, lstm.hidden_size), np.float32)

    def act_batch(self, observations: Observation, state: Array) -> tuple[Array, Array]:  # type: ignore[override]
        return self._choose(observations, state)

    def _preferences(self, seen: Any, state: Array) -> tuple[Any, Array]:
        import torch

        device = self._network.device
        hidden, cell = torch.as_tensor(state, device=device).permute(1, 2, 0, 3).contiguous()
        starts = torch.zeros(len(state), device=device)
        choices, memory = self._network.get_distribution(seen, (hidden, cell), starts)
        return choices.distribution.logits, torch.stack(memory).permute(2, 0, 1, 3).cpu().numpy()


def from_sb3(model: Any, frozen: bool = False) -> Any:
    """A policy that plays as `model.predict(deterministic=True)` does, with the mask applied.

    Args:
        model: A PPO, A2C, TRPO, MaskablePPO, RecurrentPPO, DQN or QRDQN model. If its environment
            has a `VecNormalize`, the policy uses those statistics.
        frozen: Take a copy. By default the policy follows the model as it goes on learning.
    """
    if not hasattr(model, "policy") or not hasattr(model, "get_vec_normalize_env"):
        raise BadType(f"from_sb3 needs a model of {_SUPPORTED}, not {type(model).__name__}")
    inputs, normaliser = _inputs_of(model.policy), model.get_vec_normalize_env()
    if normaliser is not None:
        inputs.normalise_as(normaliser)
    _check_unchanged(
        inputs,
        model._last_obs if normaliser is None else getattr(normaliser, "old_obs", None),
        "If that was VecNormalize, load the model with env=VecNormalize.load(...)",
    )
    policy = _policy(model.policy, inputs, type(model).__name__)
    return copy.deepcopy(policy) if frozen else policy


def load_zip(path: Path) -> Any:
    check_unpacked_size(path, "SB3 model")
    from stable_baselines3.common.save_util import load_from_zip_file

    try:
        saved, weights, _ = load_from_zip_file(path, device="cpu")
        if saved is None:
            raise BadValue("it holds no model")
        keywords = {key: value for key, value in saved["policy_kwargs"].items() if key != "device"}
        spaces = saved["observation_space"], saved["action_space"]
        network = saved["policy_class"](*spaces, lambda _: 0.0, **keywords)
        network.load_state_dict(weights["policy"])
        network.set_training_mode(False)
        return _policy(network, _saved_inputs(path, network, saved), path.stem)
    except Refusal as error:
        raise BadValue(f"cannot load {path}: {error}") from None
    except Exception as error:  # whatever unpickling a damaged or foreign file raises
        raise BadValue(f"cannot load {path} as a model of {_SUPPORTED}: {error!r}") from None


def statistics_files(path: Path) -> list[Path]:
    """Where `VecNormalize`'s file may lie beside a zip, the most particular name first."""
    prefix, *steps = path.stem.rsplit("_", 2)
    names = [
        f"{path.stem}_vecnormalize.pkl",
        f"{path.stem}.pkl",
        *["_".join([prefix, "vecnormalize", *steps]) + ".pkl"] * (steps[-1:] == ["steps"]),
        f"{path.stem}/vecnormalize.pkl",  # the RL Zoo's; the one before is CheckpointCallback's
        "vecnormalize.pkl",
        "vec_normalize.pkl",
    ]
    return [path.parent / name for name in names]


def _saved_inputs(path: Path, network: Any, saved: dict[str, Any]) -> ModelInputs:
    inputs, last_seen = _inputs_of(network), saved.get("_last_obs")
    file = next(filter(Path.is_file, statistics_files(path)), None)
    if last_seen is None:  # loaded and saved again, so only its VecNormalize left a trace
        normalised = saved.get("_last_original_obs") is not None
    else:
        normalised = not inputs.could_be_unchanged(last_seen)
    if normalised and file is not None:
        normaliser = pickle.loads(file.read_bytes())
        if normaliser.observation_space != network.observation_space:
            raise BadValue(f"the statistics in {file} are for other observations")
        inputs.normalise_as(normaliser)
        last_seen = normaliser.old_obs if normaliser.norm_obs else last_seen
    advice = f"If that was VecNormalize, save it beside the zip as {statistics_files(path)[0].name}"
    if normalised and file is None and last_seen is None:
        raise BadValue(f"a wrapper may have changed its observations in training. {advice}")
    _check_unchanged(inputs, last_seen, advice)
    return inputs


def _inputs_of(network: Any) -> ModelInputs:
    inputs = ModelInputs(network.observation_space)
    if getattr(network.action_space, "n", None) != ACTIONS:
        raise BadValue(
            f"the model was not trained on Ripple's actions: it has {network.action_space}, "
            f"not Discrete({ACTIONS})"
        )
    if not any(hasattr(network, name) for name in ("get_distribution", "q_net", "quantile_net")):
        raise BadType(f"only a model of {_SUPPORTED} can be played, not {type(network).__name__}")
    return inputs


def _check_unchanged(inputs: ModelInputs, last_seen: Any, advice: str) -> None:
    """A model remembers its last observations, which give away a wrapper that we cannot repeat."""
    if last_seen is not None and not inputs.could_be_unchanged(last_seen):
        raise BadValue(
            "a wrapper changed the model's observations in training, so it would not play as it "
            f"was trained. {advice}. For any other wrapper, write a policy with act_batch"
        )


def _policy(network: Any, inputs: ModelInputs, name: str) -> WithAct:
    kind = RecurrentSb3Policy if hasattr(network, "lstm_actor") else Sb3Policy
    return WithAct(kind(network, inputs, name))
