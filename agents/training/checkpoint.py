"""A model's weights, optimiser and league as JSON and arrays, with no pickle."""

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


def state_of(model: RipplePPO) -> tuple[dict[str, Any], dict[str, Array]]:
    """The arrays are named `group/layer`."""
    about, arrays = model.policy.architecture.stored()
    league, optimiser = league_of_run(model), model.policy.optimizer
    members = {
        f"member{index}": league[name]
        for index, name in enumerate(league)
        if name in league.snapshots
    }
    groups: dict[str, Any] = {name: getattr(member, "weights") for name, member in members.items()}  # noqa: B009
    for group, weights in (groups | {"network": model.policy.module.export()}).items():
        arrays |= {f"{group}/{name}": weights[name] for name in weights}
    state = {
        name: {
            key: _as_json(value, f"{key}/{name}", arrays)
            for key, value in optimiser.state[layer].items()
        }
        for name, layer in _parameters_by_name(model).items()
        if layer in optimiser.state
    }
    options = [
        {
            key: _as_json(value, f"group{index}/{key}", arrays)
            for key, value in group.items()
            if key != "params"
        }
        for index, group in enumerate(optimiser.param_groups)
    ]
    attributes, attribute_arrays = extra_state.encode_attributes(model)
    meta = about | {
        "attributes": attributes,
        "steps": model.num_timesteps,
        "gradient_steps": model.gradient_steps,
        "optimiser": _optimiser_of(model) | {"state": state, "groups": options},
        "league": list(map(list, league.loss_rates.items())),
        "snapshots_taken": league.snapshots_taken,
        "seconds_by_part": dict(model.group.watch.seconds),
    }
    return meta, arrays | attribute_arrays


def restore(model: RipplePPO, checkpoint: Checkpoint) -> None:
    (meta, groups), optimiser = checkpoint, model.policy.optimizer
    stored, ours = meta["optimiser"], _optimiser_of(model)
    if any(stored[key] != ours[key] for key in ours):
        raise RippleValueError(
            f"this run's optimiser is {stored['name']}, with {stored['keywords']}, and not "
            f"{ours['name']}, with {ours['keywords']}: give train that one, or start a new run "
            "with --init"
        )
    model.num_timesteps = model.steps_in_all = int(meta["steps"])
    model.set_random_seed(model.settings.seed)  # the generators depend on the steps too
    model.policy.module.adopt(groups["network"])
    attribute_arrays = groups.get(extra_state.GROUP, {})
    extra_state.restore_attributes(model, meta.get("attributes", {}), attribute_arrays)
    layers, league = _parameters_by_name(model), league_of_run(model)
    for name, state in stored["state"].items():
        optimiser.state[layers[name]] = _from_json(state, groups, layers[name].device)
    for group, options in zip(optimiser.param_groups, stored["groups"], strict=True):
        group.update(_from_json(options, groups, model.device))
    first_step = next(iter(groups.get("step", {"": 0}).values()))  # all that Ripple 0.3 had of it
    model.gradient_steps = int(meta.get("gradient_steps", first_step))
    for index, (name, loss_rate) in enumerate(meta["league"]):
        if name not in league:
            league.add_snapshot(model.policy.player(groups[f"member{index}"]), name)
        league.loss_rates[name] = float(loss_rate)
    league.snapshots_taken = int(meta["snapshots_taken"])
    model.group.watch.seconds.update(meta["seconds_by_part"])
    model.evaluations = list(meta["evaluations"])


def league_of_run(model: RipplePPO) -> League:
    if not isinstance(model.league, League):
        raise RippleValueError(
            "Cannot save a run whose algorithm has replaced its league or its games."
        )
    return model.league


def _parameters_by_name(model: RipplePPO) -> dict[str, torch.Tensor]:
    """Name each parameter of the optimiser: the network's, and then those of a subclass."""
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


def _optimiser_of(model: RipplePPO) -> dict[str, Any]:
    keywords = json.loads(json.dumps(_as_json(model.optimizer_kwargs, "", {})))
    kind = type(model.policy.optimizer)
    return {"name": (Soap if kind is FlatSoap else kind).__name__, "keywords": keywords}


def _as_json(value: Any, name: str, arrays: dict[str, Array]) -> Any:
    """Its tensors go into `arrays`."""
    if isinstance(value, torch.Tensor):
        arrays[name] = value.detach().cpu().numpy()
        return {"tensor": name}
    if isinstance(value, list | tuple):
        return [_as_json(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: _as_json(item, f"{name}.{key}", arrays) for key, item in value.items()}
    if not isinstance(value, bool | int | float | str | None):
        raise RippleValueError(
            f"the optimiser holds {value!r:.60}, but a checkpoint takes only numbers and text"
        )
    return value


def _from_json(value: Any, groups: Mapping[str, Mapping[str, Array]], device: torch.device) -> Any:
    if isinstance(value, list):
        return [_from_json(item, groups, device) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"tensor"}:
        return {key: _from_json(item, groups, device) for key, item in value.items()}
    group, _, name = value["tensor"].partition("/")
    tensor = torch.tensor(groups[group][name])
    return tensor.to(device) if tensor.ndim else tensor  # a count stays where it is quick to read
