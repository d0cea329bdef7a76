"""Users' Stable-Baselines3 models as policies. Torch is imported only when one is used."""

import copy
import multiprocessing
import os
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.errors import RippleError, RippleTypeError, RippleValueError
from ripple_env.core.files import expand_user
from ripple_env.core.types import Array, Observation
from ripple_env.policies.protocol import WithAct

from ..storage.archive import check_unpacked_size
from ..user_code import pickling
from .sb3_inputs import ModelInputs, PreprocessedInputs, form_of_observations

_SUPPORTED = "PPO, A2C, TRPO, MaskablePPO, RecurrentPPO, DQN or QRDQN"
_ONLY_TORCH = "A model in JAX, as SBX's are, cannot be played: write a policy with act_batch for it"
_STATISTICS_ADVICE = (
    "Give from_sb3 statistics=VecNormalize.load(...), as it was trained, or statistics=None if it "
    "had no wrapper"
)
_CHANGED_OBSERVATIONS = (
    "a wrapper changed the model's observations in training, so it would not play as it was "
    "trained. Use from_sb3(model, preprocess=wrapper.observation)"
)
_SHARED_NAMES = 2  # the last of `statistics_files`, which any model in the folder may have written


class Sb3Policy:
    """Plays the legal action to which an SB3 policy gives the highest probability or value."""

    _is_stateless = True

    def __init__(self, network: Any, inputs: ModelInputs, name: str) -> None:
        self._network, self._inputs = network, inputs
        self.encoding, self.name = inputs.encoding, name

    @property
    def opponent_moves(self) -> bool:
        return self._inputs.opponent_moves

    def act_batch(self, observations: Observation) -> Array:
        return self._choose(observations, None)[0]

    def _choose(self, observations: Observation, state: Any) -> tuple[Array, Any]:
        """Run the network in evaluation mode, and return the best legal actions and the state."""
        import torch

        network, was_training = self._network, self._network.training
        if multiprocessing.current_process().daemon:
            torch.set_num_threads(1)  # in a forked environment, the parent's thread pool hangs
        if was_training:
            network.set_training_mode(False)
        try:
            with torch.no_grad():
                tensors = network.obs_to_tensor(self._inputs.prepare(observations))[0]
                preferences, state = self._preferences(tensors, state)
        finally:
            if was_training:
                network.set_training_mode(True)
        masked = np.where(observations["action_mask"], preferences.cpu().numpy(), -np.inf)
        if np.isnan(masked).any():
            raise ValueError("the model's values for its legal actions are NaN")
        return masked.argmax(axis=1), state

    def _preferences(self, tensors: Any, state: Any) -> tuple[Any, Any]:
        """Return each action's logit or Q-value, and the new recurrent state."""
        if hasattr(self._network, "q_net"):
            return self._network.q_net(tensors), state
        if hasattr(self._network, "quantile_net"):
            return self._network.quantile_net(tensors).mean(dim=1), state
        return self._network.get_distribution(tensors).distribution.logits, state

    def __getstate__(self) -> dict[str, Any]:
        # As bytes, since multiprocessing would otherwise share the live weights with a worker.
        network = copy.copy(self._network)
        network.optimizer = None
        return vars(self) | {"_network": pickling.dumps(network)}

    def __setstate__(self, values: dict[str, Any]) -> None:
        vars(self).update(values, _network=pickling.loads(values["_network"]))
        self._network.set_training_mode(False)


class RecurrentSb3Policy(Sb3Policy):
    """A `RecurrentPPO` model. Its state is the actor's LSTM's: (games, 2, layers, units)."""

    _is_stateless = True  # whoever runs the games keeps its state

    def initial_state(self, games: int) -> Array:
        lstm = self._network.lstm_actor
        return np.zeros((games, 2, lstm.num_layers, lstm.hidden_size), np.float32)

    def act_batch(self, observations: Observation, state: Array) -> tuple[Array, Array]:  # type: ignore[override]
        return self._choose(observations, state)

    def _preferences(self, tensors: Any, state: Array) -> tuple[Any, Array]:
        import torch

        device = self._network.device
        hidden, cell = torch.as_tensor(state, device=device).permute(1, 2, 0, 3).contiguous()
        starts = torch.zeros(len(state), device=device)
        distribution, memory = self._network.get_distribution(tensors, (hidden, cell), starts)
        return distribution.distribution.logits, torch.stack(memory).permute(
            2, 0, 1, 3
        ).cpu().numpy()


class RecurrentRipplePolicy(Sb3Policy):
    """A `RipplePPO` whose network has memory."""

    _is_stateless = True  # whoever runs the games keeps its state

    def initial_state(self, games: int) -> Array:
        state: Array = self._network.module.initial_state(games)
        return state

    def act_batch(self, observations: Observation, state: Array) -> tuple[Array, Array]:  # type: ignore[override]
        return self._choose(observations, state)

    def _preferences(self, tensors: Any, state: Array) -> Any:
        return self._network.logits_and_state(tensors, state)


def from_sb3(
    model: Any,
    frozen: bool = False,
    statistics: Any = "auto",
    *,
    preprocess: Callable[[Any], Any] | None = None,
    encoding: str | None = None,
    flat: bool | None = None,
    opponent_moves: bool | None = None,
) -> Any:
    """Wrap an SB3 model as a policy, as in `evaluate([from_sb3(model), "greedy"])`.

    It plays as `model.predict(deterministic=True)` does, with the action mask applied.

    Args:
        model: A RipplePPO, PPO, A2C, TRPO, MaskablePPO, RecurrentPPO, DQN or QRDQN model.
        frozen: Take a copy. By default the policy follows the model as it goes on learning.
        statistics: The `VecNormalize` that it was trained with, or that one's file, or None if it
            had none. By default they are its environment's, if those can be shown to be its own.
        preprocess: For a model that trained on a wrapper's observations, such as
            `wrapper.observation`. It maps one observation, as the unwrapped environment gives it,
            to the model's input. It must keep no state.
        encoding: That environment's. By default it is read from the wrapper or from the model's
            environment, as the next two are.
        flat: Whether that environment gave the Box alone.
        opponent_moves: Whether it gave the opponents' moves.
    """
    if not hasattr(model, "policy") or not hasattr(model, "get_vec_normalize_env"):
        raise RippleTypeError(f"from_sb3 needs a model of {_SUPPORTED}, not {type(model).__name__}")
    # What `torch.compile` returns passes attributes on, so a copy of it would not be independent.
    network = getattr(model.policy, "_orig_mod", model.policy)
    given = {"encoding": encoding, "flat": flat, "opponent_moves": opponent_moves}
    form = {name: value for name, value in given.items() if value is not None}
    if preprocess is not None:
        form = form_of_observations(model, preprocess) | form
    elif getattr(model, "_has_changed_observations", False):
        raise RippleValueError(_CHANGED_OBSERVATIONS)
    inputs = _model_inputs(network, preprocess, form)
    normaliser = statistics
    if isinstance(statistics, str) and statistics == "auto":
        normaliser = model.get_vec_normalize_env()
        if normaliser is None:
            _check_unchanged(inputs, vars(model), _STATISTICS_ADVICE)
        elif not _has_seen_training(normaliser, model):
            raise RippleValueError(
                f"the model's VecNormalize has not seen all of its training. {_STATISTICS_ADVICE}"
            )
    elif isinstance(statistics, str | os.PathLike):
        normaliser = pickle.loads(expand_user(statistics).read_bytes())
    elif statistics is None:
        _check_unchanged(inputs, {"_last_obs": model._last_obs}, _STATISTICS_ADVICE)
    if normaliser is not None:
        _apply_statistics(inputs, normaliser, network, _STATISTICS_ADVICE)
    policy = _wrap_network(network, inputs, type(model).__name__)
    return copy.deepcopy(policy) if frozen else policy


def load_zip(path: Path) -> Any:
    """Load an SB3 zip as a policy. This can run any code, so the caller must check trust."""
    check_unpacked_size(path, "SB3 model")
    from stable_baselines3.common.save_util import load_from_zip_file

    unneeded = {"league": None}  # a `RipplePPO`'s opponents, whose code may be gone
    try:
        saved, weights, _ = load_from_zip_file(path, True, unneeded, device="cpu")
        if saved is None:
            raise RippleValueError("it holds no model")
        if "policy" not in weights:
            raise RippleValueError(f"it holds no torch network. {_ONLY_TORCH}")
        keywords = {key: value for key, value in saved["policy_kwargs"].items() if key != "device"}
        spaces = saved["observation_space"], saved["action_space"]
        network = saved["policy_class"](*spaces, lambda _: 0.0, **keywords)
        layers: Any = weights["policy"]
        network.load_state_dict(
            {name.removeprefix("_orig_mod."): value for name, value in layers.items()}
        )
        network.set_training_mode(False)
        if "_sample_logits" in saved:  # a `RipplePPO` with a user's network
            network.module.check_logits(saved["_sample_logits"], "it")
        return _wrap_network(network, _inputs_from_zip(path, network, saved), path.stem)
    except RippleError as error:
        raise RippleValueError(f"cannot load {path}: {error}") from None
    except Exception as error:  # whatever unpickling a damaged or foreign file raises
        raise RippleValueError(
            f"cannot load {path} as a model of {_SUPPORTED}: {error!r}"
        ) from None


def statistics_files(path: Path) -> list[Path]:
    """Return where a zip's `VecNormalize` file may be, with the most specific name first."""
    prefix, *steps = path.stem.rsplit("_", 2)
    names = [
        f"{path.stem}_vecnormalize.pkl",
        f"{path.stem}.pkl",
        *(["_".join([prefix, "vecnormalize", *steps]) + ".pkl"] if steps[-1:] == ["steps"] else []),
        f"{path.stem}/vecnormalize.pkl",  # the RL Zoo's; the one before is CheckpointCallback's
        "vecnormalize.pkl",
        "vec_normalize.pkl",
    ]
    return [path.parent / name for name in names]


def _inputs_from_zip(path: Path, network: Any, saved: dict[str, Any]) -> ModelInputs:
    """Work out how to prepare a saved model's observations, with any statistics beside it."""
    inputs, files = _model_inputs(network), statistics_files(path)
    if saved.get("_has_changed_observations"):
        raise RippleValueError(_CHANGED_OBSERVATIONS)
    last_seen, original = saved.get("_last_obs"), saved.get("_last_original_obs")
    normalised = (
        original is not None if last_seen is None else not inputs.could_be_unchanged(last_seen)
    )
    normalised = saved.get("_is_normalised", normalised)
    advice = f"If that was VecNormalize, save it beside the zip as {files[0].name}"
    file = next(filter(Path.is_file, files), None) if normalised else None
    if file is None:
        unwrapped = "If it had no wrapper, play from_sb3(model, statistics=None)"
        _check_unchanged(inputs, saved, f"{advice}. {unwrapped}" if last_seen is None else advice)
        return inputs
    normaliser = pickle.loads(file.read_bytes())
    _apply_statistics(inputs, normaliser, network, advice)
    if file in files[-_SHARED_NAMES:]:  # it is this model's only if both last saw the same
        models_last = original if last_seen is None else last_seen
        normalisers_last = normaliser.old_obs
        if not _are_equal(
            models_last,
            normalisers_last if last_seen is None else normaliser.normalize_obs(normalisers_last),
        ):
            raise RippleValueError(
                f"{file} was not saved with this model, so it may be another's. If it is this "
                f"one's, rename it {files[0].name}"
            )
    return inputs


def _apply_statistics(inputs: ModelInputs, normaliser: Any, network: Any, advice: str) -> None:
    """Check that a `VecNormalize` fits the network, and make `inputs` normalise as it does."""
    if not hasattr(normaliser, "normalize_obs"):
        raise RippleTypeError(
            f"statistics must be a VecNormalize, its file or None, not {normaliser!r}"
        )
    if normaliser.norm_obs and normaliser.observation_space != network.observation_space:
        raise RippleValueError("the statistics are for other observations than the model's")
    # A replay buffer holds the original values, and RipplePPO's buffer holds floats.
    is_stock_on_policy = hasattr(network, "get_distribution") and not _is_ripple_ppo(network)
    inputs.normalise_as(normaliser, is_truncated=is_stock_on_policy)
    _check_unchanged(inputs, {"_last_obs": getattr(normaliser, "old_obs", None)}, advice)


def _has_seen_training(normaliser: Any, model: Any) -> bool:
    """Return whether a `VecNormalize` counted the model's steps, or gave its last observations."""
    moments = normaliser.obs_rms if normaliser.norm_obs else normaliser.ret_rms
    counts = [
        moment.count for moment in (moments.values() if isinstance(moments, dict) else [moments])
    ]
    if min(counts) >= model.num_timesteps:
        return True
    last_original = getattr(normaliser, "old_obs", None)
    return last_original is not None and _are_equal(
        model._last_obs, normaliser.normalize_obs(last_original)
    )


def _are_equal(first: Any, second: Any) -> bool:
    """Return whether two observations, which may be dicts of arrays, are equal."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return all(np.array_equal(first[key], second.get(key, ())) for key in first)
    return bool(np.array_equal(first, second))


def _is_ripple_ppo(network: Any) -> bool:
    return hasattr(network, "logits_and_state")


def _model_inputs(
    network: Any, preprocess: Any = None, form: Mapping[str, Any] | None = None
) -> ModelInputs:
    """Check that a network can play Ripple, and work out how to prepare its observations."""
    if not hasattr(network, "state_dict"):
        kind = type(network)
        raise RippleTypeError(
            f"{kind.__module__}.{kind.__name__} is not a torch network. {_ONLY_TORCH}"
        )
    if preprocess is not None:
        inputs: ModelInputs = PreprocessedInputs(network.observation_space, preprocess, form or {})
    else:
        inputs = ModelInputs(network.observation_space)
        for name, value in (form or {}).items():
            if (name, value) != ("encoding", inputs.encoding):
                raise RippleValueError(
                    f"Cannot use {name}={value!r} without preprocess: the model takes "
                    f"{inputs.encoding!r}, in the form of its own observation space."
                )
    if _is_ripple_ppo(network):
        signature = network.architecture.signature
        if signature.moves_table is None and not signature.dict_keys:
            inputs.ignore_opponent_moves()
    if getattr(network.action_space, "n", None) != ACTIONS:
        raise RippleValueError(
            f"the model was not trained on Ripple's actions: it has {network.action_space}, "
            f"not Discrete({ACTIONS})"
        )
    if not any(hasattr(network, name) for name in ("get_distribution", "q_net", "quantile_net")):
        raise RippleTypeError(
            f"only a model of {_SUPPORTED} can be played, not {type(network).__name__}"
        )
    return inputs


def _check_unchanged(inputs: ModelInputs, model: Mapping[str, Any], advice: str) -> None:
    """Refuse a model whose last observations show that an unknown wrapper changed them.

    `model` holds its attributes. Loading a model with `env=` clears `_last_obs`. Then only
    `_last_original_obs` is left, which an on-policy model sets only under `VecNormalize`, and an
    off-policy model always.
    """
    last_seen = model.get("_last_obs")
    if last_seen is None:
        if model.get("_last_original_obs") is not None:
            raise RippleValueError(
                "the model was once loaded with env=, so it no longer shows whether a wrapper "
                f"changed its observations in training. {advice}"
            )
    elif not inputs.could_be_unchanged(last_seen) or _was_normalised(inputs, model):
        raise RippleValueError(
            "a wrapper changed the model's observations in training, so it would not play as it "
            f"was trained. {advice}. For any other wrapper, give from_sb3 preprocess="
        )


def _was_normalised(inputs: ModelInputs, model: Mapping[str, Any]) -> bool:
    """Return whether `VecNormalize` was in use, where the values' ranges cannot show that."""
    if "_is_normalised" in model:  # a RipplePPO knows
        return bool(model["_is_normalised"])
    original = model.get("_last_original_obs")
    if original is None or not isinstance(inputs, PreprocessedInputs):
        return False
    return not _are_equal(model["_last_obs"], original)


def _wrap_network(network: Any, inputs: ModelInputs, name: str) -> WithAct:
    """Wrap an SB3 policy network in the class that suits its kind of memory."""
    policy_class: type[Sb3Policy] = Sb3Policy
    if hasattr(network, "lstm_actor"):
        policy_class = RecurrentSb3Policy
    elif _is_ripple_ppo(network) and network.is_recurrent:
        policy_class = RecurrentRipplePolicy
    return WithAct(policy_class(network, inputs, name))
