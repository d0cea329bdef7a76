"""Check that a user's module can be trained and saved, and name the likely cause if it cannot."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ripple_env.core.errors import RippleValueError

from ..user_code.errors import wrap_user_errors
from .heads import WithValues
from .trainable import Inputs

_TOLERANCE = 1e-3  # relative to the largest output
_TRIAL_WEIGHT_STD = 0.1
# The global generators belong to all threads. Hold this while seeding them or drawing from them.
GENERATORS_LOCK = threading.RLock()


@contextmanager
def preserving_generators() -> Iterator[None]:
    """Restore the global random generators after a block, in case a user's code seeds them."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    with GENERATORS_LOCK:
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            with torch.random.fork_rng(devices):
                yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002


def outputs_on_test_positions(module: WithValues) -> list[Tensor]:
    """Return a module's logits and hidden features for its test observations, on the CPU."""
    return [output.cpu() for output in module.checked_outputs(module.test_observations())]


def are_close(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    """Return whether two lists of tensors are equal, apart from rounding."""
    return all(
        a.shape == b.shape
        and (a - b).abs().max() <= _TOLERANCE * a.abs().max().clamp(min=_TOLERANCE)
        for a, b in zip(ours, theirs, strict=True)
    )


@preserving_generators()
def check_is_deterministic(module: WithValues) -> None:
    """Check that each row's outputs depend on that row's position alone.

    Otherwise PPO's ratios would be wrong, and the saved policy would play differently.
    """

    def after_seed(seed: int) -> tuple[Tensor, Tensor]:
        torch.default_generator.manual_seed(seed)
        return module.checked_outputs(module.sample_observations())

    first = after_seed(0)
    if not are_close(first, after_seed(0)):
        raise RippleValueError(
            f"{module.name} gives other outputs for the same positions each time: does it keep a "
            "state between calls, as in self.h, or draw random numbers? It must do neither. For "
            "memory, give it initial_state"
        )
    if not are_close(first, after_seed(1)):
        raise RippleValueError(
            f"{module.name} is random in evaluation mode: does it call F.dropout without "
            "training=self.training, or add noise?"
        )
    observations = module.test_observations()
    whole, half = module.checked_outputs(observations), len(observations["action_mask"]) // 2
    for rows in (slice(half), slice(half, None), slice(-1, None)):
        part = module.checked_outputs({key: array[rows] for key, array in observations.items()})
        if not are_close([output[rows] for output in whole], part):
            raise RippleValueError(
                f"{module.name} mixes the rows of a batch, which are separate games: does it have "
                "attention or an LSTM without batch_first=True, an LSTM on (n, width), or a mean "
                "over the batch?"
            )


def check_copy(live: WithValues, copy: WithValues) -> None:
    """Check that a new module, given the live one's weights, gives the same outputs."""
    with preserving_generators():
        live_outputs = outputs_on_test_positions(live)
        copy_outputs = [output.cpu() for output in copy.checked_outputs(live.test_observations())]
    if not are_close(live_outputs, copy_outputs):
        raise RippleValueError(
            f"{live.name} cannot be saved: made again with the same weights, it gives other "
            "outputs. Keep each tensor and running statistic in a parameter or a buffer, and "
            "not in a plain attribute or get_extra_state"
        )


def run_trial_update(module: WithValues) -> None:
    """Run a trial forward and backward pass, to show faults early. This modifies the module."""
    layers = [layer for layer in module.network.parameters() if layer.requires_grad]
    if not layers:
        raise RippleValueError(f"{module.name} has no parameters to train")
    with torch.no_grad():
        for layer in layers:
            if not layer.any():  # a branch that starts at zero hides its faults
                layer.normal_(std=_TRIAL_WEIGHT_STD)
    check_is_deterministic(module)
    with wrap_user_errors(module.name, "train"):
        logits, values, _ = module.run(trial_inputs(module))
        (logits.sum() + values.sum()).backward()  # type: ignore[no-untyped-call]
        module.update_running_statistics(trial_inputs(module))


def trial_inputs(module: WithValues) -> Inputs:
    """Return a copy of the module's test observations, which it is free to change in place."""
    return module.to_inputs(
        {key: array.copy() for key, array in module.test_observations().items()}
    )
