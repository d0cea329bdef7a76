"""Whether a module can be trained and saved faithfully, and if not, the likely cause."""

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

_ROUNDING = 1e-3  # of the largest output
_NUDGE = 0.1
# The global generators belong to all threads. Hold this while seeding them or drawing from them.
GENERATORS_LOCK = threading.RLock()


@contextmanager
def keeping_generators() -> Iterator[None]:
    """A user's code may seed the global generators. Whatever it does within this is undone."""
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)  # type: ignore[no-untyped-call]
    with GENERATORS_LOCK:
        of_python, of_numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            with torch.random.fork_rng(devices):
                yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)  # noqa: NPY002


def outputs(module: WithValues) -> list[Tensor]:
    return [each.cpu() for each in module.checked(module.positions())]


def are_close(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> bool:
    return all(
        a.shape == b.shape and (a - b).abs().max() <= _ROUNDING * a.abs().max().clamp(min=_ROUNDING)
        for a, b in zip(ours, theirs, strict=True)
    )


@keeping_generators()
def check_play(module: WithValues) -> None:
    """A move must depend on the position alone, or PPO's ratios and the saved policy are wrong."""

    def after_seed(seed: int) -> tuple[Tensor, Tensor]:
        torch.default_generator.manual_seed(seed)
        return module.checked(module.sample())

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
    seen = module.positions()
    whole, half = module.checked(seen), len(seen["action_mask"]) // 2
    for rows in (slice(half), slice(half, None), slice(-1, None)):
        part = module.checked({key: array[rows] for key, array in seen.items()})
        if not are_close([each[rows] for each in whole], part):
            raise RippleValueError(
                f"{module.name} mixes the rows of a batch, which are separate games: does it have "
                "attention or an LSTM without batch_first=True, an LSTM on (n, width), or a mean "
                "over the batch?"
            )


def check_copy(live: WithValues, copy: WithValues) -> None:
    """The copy has been made anew, and given the live module's weights, as a policy file's is."""
    with keeping_generators():
        if not are_close(outputs(live), [each.cpu() for each in copy.checked(live.positions())]):
            raise RippleValueError(
                f"{live.name} cannot be saved: made again with the same weights, it gives other "
                "outputs. Keep each tensor and running statistic in a parameter or a buffer, and "
                "not in a plain attribute or get_extra_state"
            )


def exercise(module: WithValues) -> None:
    """Run a trial forward and backward pass, to show faults early. This modifies the module."""
    layers = [layer for layer in module.network.parameters() if layer.requires_grad]
    if not layers:
        raise RippleValueError(f"{module.name} has no parameters to train")
    with torch.no_grad():
        for layer in layers:
            if not layer.any():  # a branch that starts at zero hides its faults
                layer.normal_(std=_NUDGE)
    check_play(module)
    with wrap_user_errors(module.name, "train"):
        logits, values, _ = module.run(trial_inputs(module))
        (logits.sum() + values.sum()).backward()  # type: ignore[no-untyped-call]
        module.follow_statistics(trial_inputs(module))


def trial_inputs(module: WithValues) -> Inputs:
    """A copy of the module's `positions`, which it may change in place."""
    return module.to_inputs({key: array.copy() for key, array in module.positions().items()})
