"""Convert a model's weights, optimiser and league to JSON and arrays, and back, with no pickle."""

import json
from collections.abc import Mapping
from typing import Any

import torch

from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array

from . import extra_state
from .folder import Checkpoint
from .league import League
from .optimiser import FlatSoap, Soap
from .parameters import attribute_parameters, parameters_of
from .ppo import RipplePPO


def encode_model(model: RipplePPO) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return a model's state as JSON metadata, and arrays that are named `group/layer`."""
    architecture_meta, arrays = model.policy.architecture.to_stored()
    league = get_league(model)
    for index, name in enumerate(league):
        if name in league.snapshots:
            snapshot: Any = league[name]
            arrays |= _in_group(f"member{index}", snapshot.weights)
    arrays |= _in_group("network", model.policy.module.to_arrays())
    optimiser_meta = _encode_optimiser(model, arrays)
    attributes, attribute_arrays = extra_state.encode_attributes(model)
    meta = architecture_meta | {
        "attributes": attributes,
        "steps": model.num_timesteps,
        "gradient_steps": model.gradient_steps,
        "optimiser": optimiser_meta,
        "league": [[name, rate] for name, rate in league.loss_rates.items()],
        "snapshots_taken": league.snapshots_taken,
        "seconds_by_part": dict(model.group.stopwatch.seconds),
    }
    return meta, arrays | attribute_arrays


def restore_model(model: RipplePPO, checkpoint: Checkpoint) -> None:
    """Load a checkpoint into a new model, which must have the same optimiser."""
    meta, groups = checkpoint
    optimiser = model.policy.optimizer
    stored, current = meta["optimiser"], _describe_optimiser(model)
    if any(stored[key] != current[key] for key in current):
        raise RippleValueError(
            f"this run's optimiser is {stored['name']}, with {stored['keywords']}, and not "
            f"{current['name']}, with {current['keywords']}: give train that one, or start a new "
            "run with `init=`"
        )
    model.num_timesteps = model.steps_in_all = int(meta["steps"])
    model.set_random_seed(model.settings.seed)  # the generators depend on the steps too
    model.policy.module.load_arrays(groups["network"])
    attribute_arrays = groups.get(extra_state.GROUP, {})
    extra_state.restore_attributes(model, meta.get("attributes", {}), attribute_arrays)
    parameters, league = _parameters_by_name(model), get_league(model)
    for name, state in stored["state"].items():
        optimiser.state[parameters[name]] = _decode(state, groups, parameters[name].device)
    for group, options in zip(optimiser.param_groups, stored["groups"], strict=True):
        group.update(_decode(options, groups, model.device))
    model.gradient_steps = int(meta["gradient_steps"])
    for index, (name, loss_rate) in enumerate(meta["league"]):
        if name not in league:
            league.add_snapshot(model.policy.player(groups[f"member{index}"]), name)
        league.loss_rates[name] = float(loss_rate)
    league.snapshots_taken = int(meta["snapshots_taken"])
    model.group.stopwatch.seconds.update(meta["seconds_by_part"])
    model.evaluations = list(meta["evaluations"])


def get_league(model: RipplePPO) -> League:
    """Return a run's league, which a checkpoint needs to be a `League`."""
    if not isinstance(model.league, League):
        raise RippleValueError(
            "Cannot save a run whose algorithm has replaced its league or its games."
        )
    return model.league


def _parameters_by_name(model: RipplePPO) -> dict[str, torch.Tensor]:
    """Return the optimiser's parameters by name, including any that a subclass has added."""
    named = {id(layer): name for name, layer in model.policy.module.layers_by_name().items()}
    for _, name, parameter in attribute_parameters(model):
        named.setdefault(id(parameter), f"self.{name}")
    parameters = parameters_of(model.policy.optimizer)
    if any(id(parameter) not in named for parameter in parameters):
        raise RippleValueError(
            "Cannot save the run: its optimiser has a parameter that belongs to no attribute of "
            "the algorithm. Return its module from extra_modules()."
        )
    return {named[id(parameter)]: parameter for parameter in parameters}


def _in_group(group: str, weights: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{group}/{name}": weights[name] for name in weights}


def _encode_optimiser(model: RipplePPO, arrays: dict[str, Array]) -> dict[str, Any]:
    """Return the optimiser's state and options as JSON. Its tensors are added to `arrays`."""
    optimiser = model.policy.optimizer
    state = {
        name: {
            key: _encode(value, f"{key}/{name}", arrays)
            for key, value in optimiser.state[parameter].items()
        }
        for name, parameter in _parameters_by_name(model).items()
        if parameter in optimiser.state
    }
    options = [
        {
            key: _encode(value, f"group{index}/{key}", arrays)
            for key, value in group.items()
            if key != "params"
        }
        for index, group in enumerate(optimiser.param_groups)
    ]
    return _describe_optimiser(model) | {"state": state, "groups": options}


def _describe_optimiser(model: RipplePPO) -> dict[str, Any]:
    """Return the optimiser's class name and keywords, as a checkpoint records them."""
    keywords = json.loads(json.dumps(_encode(model.optimizer_kwargs, "", {})))
    kind = type(model.policy.optimizer)
    return {"name": (Soap if kind is FlatSoap else kind).__name__, "keywords": keywords}


def _encode(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Convert an optimiser's value to JSON. Tensors are stored in `arrays`, under `name`."""
    if isinstance(value, torch.Tensor):
        arrays[name] = value.detach().cpu().numpy()
        return {"tensor": name}
    if isinstance(value, list | tuple):
        return [_encode(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: _encode(item, f"{name}.{key}", arrays) for key, item in value.items()}
    if not isinstance(value, bool | int | float | str | None):
        raise RippleValueError(
            f"the optimiser holds {value!r:.60}, but a checkpoint takes only numbers and text"
        )
    return value


def _decode(value: Any, groups: Mapping[str, Mapping[str, Array]], device: torch.device) -> Any:
    """Reverse `_encode`, with the tensors on `device`."""
    if isinstance(value, list):
        return [_decode(item, groups, device) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"tensor"}:
        return {key: _decode(item, groups, device) for key, item in value.items()}
    group, _, name = value["tensor"].partition("/")
    tensor = torch.tensor(groups[group][name])
    return tensor.to(device) if tensor.ndim else tensor  # a step count stays on the CPU
