"""Save a subclass's own attributes in a run's checkpoint, as JSON and arrays, with no pickle."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import joblib
import numpy as np
import torch
from torch import Tensor, nn

from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array

from ..user_code import secrets
from ..user_code.errors import join_names, log_note_once
from .parameters import attribute_parameters, parameters_of

GROUP = "attributes"  # in a checkpoint, their arrays are "attributes/NUMBER"
_HAS_STATE_DICT = (nn.Module, torch.optim.Optimizer)


def names_to_save(model: Any) -> list[str]:
    """List `saved_attributes`, and any attribute with parameters that the optimiser trains."""
    if isinstance(model.saved_attributes, str):
        raise RippleValueError(
            f"saved_attributes must be a list, as in [{model.saved_attributes!r}]"
        )
    optimised = set(map(id, parameters_of(model.policy.optimizer)))
    trained = [
        attribute
        for attribute, _, parameter in attribute_parameters(model)
        if id(parameter) in optimised and attribute != "policy"
    ]
    extras = ["extras"] if model.extras else []
    return list(dict.fromkeys([*extras, *trained, *model.saved_attributes]))


def encode_attributes(model: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the attributes that a model asks to save, as JSON and arrays."""
    encoded = {}
    arrays: dict[str, Array] = {}
    for name in names_to_save(model):
        if not hasattr(model, name):
            raise RippleValueError(
                f"Cannot save {name}, which is in saved_attributes: the model has no such "
                "attribute. Set it in __init__."
            )
        is_hyperparameter = name in model._built_in_attributes and name != "extras"
        if is_hyperparameter and name not in model._changed_attributes:
            continue  # it still follows the run's settings
        encoded[name] = _encode(getattr(model, name), name, arrays)
    return encoded, arrays


def restore_attributes(model: Any, encoded: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Restore what the model asks to save. A checkpoint cannot set any other attribute."""
    for name in names_to_save(model):
        if name not in encoded:  # it was added to `saved_attributes` after this checkpoint
            continue
        value = _decode(encoded[name], arrays, model.device)
        present = getattr(model, name, None)
        if isinstance(present, _HAS_STATE_DICT):
            present.load_state_dict(value)
        elif name in model._built_in_attributes:
            setattr(model, name, value)
        elif isinstance(encoded[name], dict) and "state_dict" in encoded[name]:
            raise RippleValueError(f"Cannot restore {name}: it must be made in __init__.")
        else:
            restore_attribute(model, name, value)


def restore_attribute(model: Any, name: str, value: Any) -> None:
    """Give an attribute its saved value, in place if an optimiser may refer to it."""
    present = vars(model).get(name)
    if isinstance(present, _HAS_STATE_DICT) and isinstance(value, _HAS_STATE_DICT):
        present.load_state_dict(value.state_dict())
    elif isinstance(present, Tensor) and present.requires_grad and isinstance(value, Tensor):
        present.data.copy_(value.data)
    else:
        vars(model)[name] = value


class UnsavedState:
    """Reports attributes that change in training, and that a resumed run would therefore lose."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._hyperparameters = {name: getattr(model, name) for name in model._changed_attributes}
        self._reported: set[str] = set()
        self._initial_digests = self._digests()

    def report(self) -> None:
        """Log a note about any unsaved attribute that has changed and is not yet reported."""
        model = self._model
        changed = [
            name for name, now in self._digests().items() if now != self._initial_digests.get(name)
        ]
        changed += [
            name
            for name in sorted(model._changed_attributes - set(model.saved_attributes))
            if name not in self._hyperparameters
            or not _is_same_setting(getattr(model, name), self._hyperparameters[name])
        ]
        new = [name for name in changed if name not in self._reported]
        if new:
            self._reported.update(new)
            log_note_once(
                f"{type(model).__name__} changes {join_names(new)} as it trains, which "
                "checkpoints do not hold, so resuming would lose that. To save an attribute, "
                f"list it on the class, as in saved_attributes = [{new[0]!r}]."
            )

    def _digests(self) -> dict[str, object]:
        """Return a hash of each attribute that a subclass has added and does not save."""
        model = self._model
        known = {*model._built_in_attributes, *model._excluded_save_params(), *names_to_save(model)}
        known |= self._reported
        return {name: _digest(value) for name, value in vars(model).items() if name not in known}


def _is_same_setting(now: Any, before: Any) -> bool:
    """Compare two values of a hyperparameter. Schedules are compared at their start."""
    return bool(now(1) == before(1) if callable(now) and callable(before) else now == before)


def _digest(value: Any) -> object:
    """Return a hash of a value's content, or its `id` if it is of a kind that cannot be saved."""
    arrays: dict[str, Array] = {}
    try:
        encoded = _encode(value, "", arrays)
    except RippleValueError:
        return id(value)
    return joblib.hash([encoded, arrays])


def _encode(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Return JSON, in which each container is tagged with its kind. Arrays go into `arrays`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return secrets.redact(
            value, secrets.environment_secrets() | secrets.find_secrets_in([(name, value)])
        )
    if isinstance(value, bool | int | float | None):
        return value
    if isinstance(value, _HAS_STATE_DICT):
        return {"state_dict": _encode(dict(value.state_dict()), name, arrays)}
    if isinstance(value, Tensor) and value.dtype != torch.bfloat16:
        return {"tensor": _encode(value.detach().cpu().numpy(), name, arrays)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        key = str(len(arrays))
        arrays[f"{GROUP}/{key}"] = np.frombuffer(value.tobytes(), np.uint8)  # so NaN is allowed
        return {"array": key, "dtype": value.dtype.str, "shape": value.shape}
    if type(value) is dict:
        items = [
            [_encode(key, name, arrays), _encode(item, f"{name}.{key}", arrays)]
            for key, item in value.items()
        ]
        return {"dict": items}
    if type(value) in (list, tuple, deque):
        items = [_encode(item, name, arrays) for item in value]
        return {type(value).__name__: items, "maxlen": getattr(value, "maxlen", None)}
    raise RippleValueError(
        f"Cannot save {name}: it holds a {type(value).__name__}. A checkpoint takes numbers, text, "
        "arrays, tensors, modules and optimisers, and lists, tuples, deques and dicts of those."
    )


def _decode(value: Any, arrays: Mapping[str, Array], device: torch.device) -> Any:
    """Reverse `_encode`, with any tensors on `device`."""
    if isinstance(value, str):
        return secrets.restore(value)
    if not isinstance(value, dict):
        return value
    kind, content = next(iter(value.items()))
    if kind == "array":
        return (
            np.frombuffer(arrays[content].tobytes(), value["dtype"]).reshape(value["shape"]).copy()
        )
    if kind in ("state_dict", "tensor"):
        inner = _decode(content, arrays, device)
        return torch.tensor(inner, device=device) if kind == "tensor" else inner
    if kind == "dict":
        return {
            _decode(key, arrays, device): _decode(item, arrays, device) for key, item in content
        }
    items = [_decode(item, arrays, device) for item in content]
    if kind == "deque":
        return deque(items, value["maxlen"])
    return {"list": list, "tuple": tuple}[kind](items)
