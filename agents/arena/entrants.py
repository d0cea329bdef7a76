"""A policy in a form that can be named in results and sent to another machine."""

import copy
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ripple_env.core.errors import BadValue
from ripple_env.policies.pool import Spec
from ripple_env.policies.protocol import (
    Policy,
    checked_policy,
    is_batched,
    is_built_in,
    label_of,
    takes_many_views,
    told_apart,
    unwrapped,
)

from ..policies.champions import WEIGHTS
from ..policies.loading import load, locate, made_from, version_of
from ..policies.sb3 import statistics_files
from ..policies.search import Search
from ..policies.text import TextPolicy
from ..policies.versions import pinned
from ..user_code import pickling
from ..user_code.code import Code
from ..user_code.fingerprint import Fingerprint
from ..user_code.reads import Reads

_NO_COPIES = (
    "{} cannot be pickled, and each seat needs its own copy: give a class or a function that makes "
    'it, as a spec such as "file.py:make", or "__main__:make" from a script'
)


@dataclass(frozen=True)
class Entrant:
    label: str  # the spec as given, or an object's name
    version: str | None  # of a built-in policy
    sha256: str | None  # see `identified`
    batched: bool
    is_text: bool
    slow: bool  # so it gets smaller chunks of games
    foreign: bool  # it runs a user's code
    may_be_stateful: bool  # so no instance that we make may meet a deal twice
    # It is made from the first of these that it has, or else from its version.
    policy: Policy | None = None
    pickled: bytes | None = None
    code: Code | None = None
    files: tuple[Path, ...] = ()  # that it was read from
    fingerprint: Fingerprint | None = None

    @property
    def runs_users_code(self) -> bool:
        """As it plays, or as it is made: a user's function may return a built-in policy."""
        return self.foreign or self.code is not None

    @property
    def needs_instances(self) -> bool:
        return self.may_be_stateful and self.policy is None

    def portable(self, stays_here: bool = False) -> "Entrant":
        """This entrant, as one that `make` makes afresh, in any process unless it `stays_here`."""
        found = self.code.load() if self.code and self.may_be_stateful else None
        if not callable(found) and found is not None and _copy_if_possible(found) is None:
            raise BadValue(_NO_COPIES.format(self.label))
        if self.policy is None or self.pickled is not None:
            return replace(self, policy=None)
        if self.may_be_stateful or not stays_here:
            raise BadValue(_NO_COPIES.format(self.label))
        return self

    def make(self) -> Policy:
        if self.policy is not None:
            return self.policy
        if self.pickled is not None:
            return checked_policy(pickling.loads(self.pickled))
        if self.code is None:
            return checked_policy(load(str(self.version)))
        found = self.code.load()
        made = made_from(found, self.label)
        # An object in a module is always the same one, and a function may return such an object.
        return made if isinstance(found, type) else _copy_if_possible(made) or made


def enter(spec: Spec, trust: bool = False) -> Entrant:
    """Load a policy once, to prove that it loads, and describe it."""
    if not isinstance(spec, str | os.PathLike):
        policy = checked_policy(spec)
        try:
            pickled = pickling.dumps(policy)
        except Exception:  # whatever the object's own pickling raises
            pickled = None
        return _entrant(policy, label_of(policy), None, None, policy=policy, pickled=pickled)

    policy, label = load(spec, trust=trust), os.fspath(spec)
    if isinstance(spec, str) and (version := version_of(spec)):
        used = sorted(WEIGHTS.glob(f"{getattr(policy, 'network_version', version)}*"))
        content = b"".join([version.encode(), *(path.read_bytes() for path in used)])
        return _entrant(policy, label, version, content)
    path, attribute = locate(label)
    if path is not None and not attribute:
        beside = filter(Path.is_file, statistics_files(path) if path.suffix == ".zip" else ())
        files = (path, *list(beside)[:1])
        content = b"".join(file.read_bytes() for file in files)
        return _entrant(policy, label, None, content, pickled=pickling.dumps(policy), files=files)

    code = Code.of(label)
    return _entrant(policy, label, None, None, code=code, files=tuple(code.paths.values())[:1])


def identified(spec: Spec, trust: bool = False) -> Entrant:
    """`enter`, with the fingerprint that results and kept work need.

    A built-in policy has its hash alone, and an object that cannot be pickled has neither.
    """
    with Reads() as reads:
        entrant = enter(spec, trust)
    if entrant.version is not None or (entrant.policy is not None and entrant.pickled is None):
        return entrant
    if entrant.code is not None and entrant.code.pickled is not None:  # from a script or a notebook
        fingerprint = Fingerprint.of(reads, held=entrant.code.load())
    else:
        fingerprint = Fingerprint.of(reads, entrant.files, unwrapped(entrant.policy))
    return replace(entrant, sha256=entrant.sha256 or fingerprint.sha256, fingerprint=fingerprint)


def entered(spec: Spec, trust: bool, champion: str) -> Entrant:
    """`identified`, where a bare `champion` stands for this version."""
    if isinstance(spec, str) and (version := pinned(spec, champion)) != spec:
        return replace(identified(version), label=spec)
    return identified(spec, trust)


def with_distinct_labels(entrants: Sequence[Entrant]) -> list[Entrant]:
    labels: list[str] = []
    for entrant in entrants:
        labels.append(told_apart(entrant.label, labels))
    return [replace(entrant, label=label) for entrant, label in zip(entrants, labels, strict=True)]


def inputs_of(entrants: Sequence[Entrant]) -> list[Path]:
    fingerprints = filter(None, (entrant.fingerprint for entrant in entrants))
    return [Path(path) for fingerprint in fingerprints for path in fingerprint.files]


def _entrant(
    made: Policy, label: str, version: str | None, content: bytes | None, **source: Any
) -> Entrant:
    made = unwrapped(made)
    is_stateless = vars(type(made)).get("_is_stateless", False)  # a subclass may not be
    is_text = isinstance(made, TextPolicy) and takes_many_views(made)
    return Entrant(
        label,
        version,
        None if content is None else hashlib.sha256(content).hexdigest(),
        batched=is_batched(made) or is_text,
        is_text=is_text,
        slow=not is_batched(made) or isinstance(made, Search),
        foreign=not is_built_in(made),
        may_be_stateful=not is_built_in(made) and not is_stateless,
        **source,
    )


def _copy_if_possible(policy: Policy) -> Policy | None:
    try:
        return copy.deepcopy(policy)
    except Exception:  # whatever the object's own copying raises
        return None
