"""A policy in a form that can be named in results and sent to another machine."""

import atexit
import functools
import hashlib
import inspect
import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle

from ripple_env.core.files import write_atomically
from ripple_env.policies.protocol import Policy, checked_policy, is_batched

from ..policies.loading import load, locate, version_of
from ..policies.neural import NeuralPolicy
from ..policies.search import Search

Spec = str | os.PathLike[str] | Policy


@dataclass(frozen=True)
class Entrant:
    label: str  # the spec as given
    version: str | None  # of a built-in policy
    sha256: str | None  # None for an object that cannot be pickled
    batched: bool
    slow: bool  # so it gets smaller chunks of games
    foreign: bool  # it runs a user's code
    spec: str = ""
    trust: bool = False
    file: tuple[Path, bytes, str] | None = None  # its path, content and attribute
    policy: Policy | None = None  # given as an object
    pickled: bytes | None = None

    def portable(self) -> "Entrant":
        """This entrant, fit to leave the process."""
        if self.policy is not None and self.pickled is None:
            raise ValueError(f"{self.label} cannot be pickled, so it cannot go to a worker")
        return replace(self, policy=None)

    def make(self) -> Policy:
        if self.policy is not None:
            return self.policy
        if self.pickled is not None:
            return checked_policy(cloudpickle.loads(self.pickled))
        if self.file is None:
            return load(self.spec)
        path, content, attribute = self.file
        # The original is better where there is one, since files beside it may be needed.
        if not (path.is_file() and path.read_bytes() == content):
            path = _inbox() / f"{self.sha256}{path.suffix}"
            write_atomically(path, content)
        return load(f"{path}:{attribute}" if attribute else path, trust=self.trust)


def enter(spec: Spec, trust: bool = False) -> Entrant:
    """Load a policy once, to prove that it loads, and describe it."""
    if not isinstance(spec, str | os.PathLike):
        policy = checked_policy(spec)
        try:
            pickled = cloudpickle.dumps(policy)
        except Exception:  # whatever the object's own pickling raises
            pickled = None
        label = str(getattr(policy, "name", "") or type(policy).__name__)
        return _entrant(policy, label, None, pickled, policy=policy, pickled=pickled)

    policy, label = load(spec, trust=trust), os.fspath(spec)
    if isinstance(spec, str) and (version := version_of(spec)):
        weights = Path(__file__).parents[1] / "weights"
        used = sorted(weights.glob(f"{getattr(policy, 'network_version', version)}*"))
        content = b"".join([version.encode(), *(path.read_bytes() for path in used)])
        return _entrant(policy, label, version, content, spec=version)
    path, attribute = locate(label)
    if path is None:
        source = inspect.getfile(__import__(label.rpartition(":")[0], fromlist=["_"]))
        return _entrant(policy, label, None, Path(source).read_bytes(), spec=label)
    file = path.resolve(), path.read_bytes(), attribute
    return _entrant(policy, label, None, file[1], file=file, trust=trust)


def _entrant(
    made: Policy, label: str, version: str | None, content: bytes | None, **source: Any
) -> Entrant:
    return Entrant(
        label,
        version,
        None if content is None else hashlib.sha256(content).hexdigest(),
        batched=is_batched(made),
        slow=not is_batched(made) or isinstance(made, Search),
        foreign=version is None and type(made) is not NeuralPolicy,
        **source,
    )


@functools.cache
def _inbox() -> Path:
    folder = tempfile.mkdtemp(prefix="ripple-policies-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
