"""What work was done with: the versions, and how this machine rounds."""

import hashlib
import importlib.metadata
import platform
import sys
from collections.abc import Mapping

import numpy as np

import ripple_env
from ripple_env.engine.jit import processor

_SAMPLE_SHAPE = 64, 300


def versions(*libraries: str) -> dict[str, str]:
    own = {
        "ripple": ripple_env.__version__,
        "environment": "Ripple-v0",
        "python": platform.python_version(),
    }
    return own | {name: importlib.metadata.version(name) for name in libraries}


def rounding() -> dict[str, str]:
    """Work that is done again repeats exactly only where these are the same."""
    numbers = np.random.default_rng(0).standard_normal(_SAMPLE_SHAPE, np.float32)
    results = {"numpy's arithmetic": [numbers @ numbers.T, np.exp(numbers), np.tanh(numbers)]}
    used = versions("numpy", "numba") | {"processor": _digest([processor().encode()])}
    if torch := sys.modules.get("torch"):
        tensor, used["torch"] = torch.from_numpy(numbers), str(torch.__version__)
        outputs = tensor @ tensor.T, tensor.softmax(1), tensor.tanh()
        results["torch's arithmetic"] = [output.numpy() for output in outputs]
    return used | {
        name: _digest([result.tobytes() for result in results[name]]) for name in results
    }


def round_alike(ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
    return all(theirs.get(name, value) == value for name, value in ours.items())


def _digest(parts: list[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
