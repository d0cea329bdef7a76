"""A policy in a form that can be named in results and sent to another machine."""

import hashlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib

from ripple_env import __version__
from ripple_env.core.errors import RippleValueError
from ripple_env.policies.pool import Spec
from ripple_env.policies.protocol import (
    Policy,
    check_policy,
    is_batched,
    is_built_in,
    make_unique_label,
    policy_label,
    takes_many_views,
    unwrap_policy,
)

from ..jobs.shipping import Shipment, pack_for_workers
from ..policies.champions import WEIGHTS
from ..policies.habit_player import HabitPlayer
from ..policies.loading import PICKLES, load, locate, made_from, version_of
from ..policies.sb3 import statistics_files
from ..policies.search import Search
from ..policies.text import TextPolicy
from ..policies.versions import NEWEST_CHAMPION, pinned
from ..storage.migrations import POLICY_HASH
from ..user_code.code import Code
from ..user_code.files import content_hash
from ..user_code.importing import import_attribute
from ..user_code.pickling import copy_object
from ..user_code.sources import Sources, hash_sources

_NO_COPIES = (
    "{} cannot be pickled, and each seat needs its own copy: give a class or a function that makes "
    'it, as a spec such as "file.py:make", or "__main__:make" from a script'
)


@dataclass(frozen=True)
class Entrant:
    label: str  # the spec as given, or an object's name
    version: str | None  # of a built-in policy
    batched: bool
    is_text: bool
    slow: bool  # so it gets smaller chunks of games
    foreign: bool  # its moves are timed, and its errors caught
    may_be_stateful: bool  # so no instance that we make may meet a deal twice
    has_user_code: bool  # as it plays, or as it is made: a user's function may return our policy
    # Unless it has a version, it is made from one of these.
    original: Any = None  # the policy, or the class or function that `spec` names
    shipment: Shipment | None = None  # in a worker
    spec: str | None = None  # if it names code
    is_shared: bool = False  # the caller's own object plays, in every seat
    sha256: str | None = None
    sources: Sources = field(default_factory=Sources)

    @property
    def is_from_file(self) -> bool:
        """Is it built in, or a policy file? Then `sha256` covers all of it."""
        return self.sha256 is not None and self.sources.hashes.get(POLICY_HASH) == self.sha256

    @property
    def needs_instances(self) -> bool:
        return self.may_be_stateful and not self.is_shared

    def is_same_as(self, other: "Entrant") -> bool:
        """Are the two one built-in version, one object, or one spec?"""
        if self.version is not None or other.version is not None:
            return self.version == other.version
        if self.is_shared or other.is_shared:
            return self.original is other.original
        return self.label == other.label

    def isolated(self) -> "Entrant":
        """This entrant, as one whose `make` gives a new instance each time."""
        if self.version is not None or (self.spec is not None and callable(self.original)):
            return self
        if (copy := _copy_if_possible(self.original)) is not None:
            return replace(self, original=copy, is_shared=False)
        if self.may_be_stateful:
            raise RippleValueError(_NO_COPIES.format(self.label))
        return self

    def for_workers(self, preloaded: Collection[str]) -> "Entrant":
        """This entrant, as one that another process can make. See `ship` for `preloaded`."""
        if self.version is not None:
            return self
        code = Code.of(self.spec) if self.spec else Code.of_object(self.original, self.label)
        shipment = pack_for_workers(code, self.original, preloaded)
        return replace(self, original=None, is_shared=False, shipment=shipment)

    def make(self) -> Policy:
        if self.version is not None:
            return check_policy(load(self.version))
        found = self.original if self.shipment is None else self.shipment.load()
        made = made_from(found, self.label)
        if self.is_shared or isinstance(found, type):
            return made
        # An object is always the same one, and a function may return such an object.
        return made if (copy := _copy_if_possible(made)) is None else copy


def enter(spec: Spec, trust: bool = False) -> Entrant:
    """Load a policy once, to prove that it loads, and describe it."""
    return _load(spec, trust)[0]


def identified(spec: Spec, trust: bool = False, champion: str = NEWEST_CHAMPION) -> Entrant:
    """`enter`, with the hashes that results and saved work need.

    A bare `champion` stands for the version that is given here.
    """
    entrant, policy = _load(pinned(spec, champion) if isinstance(spec, str) else spec, trust)
    if isinstance(spec, str):
        entrant = replace(entrant, label=spec)
    if entrant.sha256 is not None:
        return entrant
    if not entrant.has_user_code:  # an object of ours, which is all weights and settings
        digest = hashlib.sha256(joblib.hash(policy).encode()).hexdigest()
        sources = Sources({f"its weights (Ripple {__version__})": digest})  # our classes may change
        return replace(entrant, sha256=digest, sources=sources)
    functions = [getattr(policy, "ask", None)]
    if isinstance(policy, HabitPlayer):
        functions.append(policy.bias)
    sources = hash_sources(entrant.spec or policy, policy, *functions)
    hashes = sources.hashes | {POLICY_HASH: "a user's code"}
    return replace(entrant, sha256=sources.sha256, sources=replace(sources, hashes=hashes))


def with_distinct_labels(entrants: Sequence[Entrant]) -> list[Entrant]:
    labels: list[str] = []
    for entrant in entrants:
        labels.append(make_unique_label(entrant.label, labels))
    return [replace(entrant, label=label) for entrant, label in zip(entrants, labels, strict=True)]


def inputs_of(entrants: Sequence[Entrant]) -> list[Path]:
    return [path for entrant in entrants for path in entrant.sources.paths]


def _load(spec: Spec, trust: bool) -> tuple[Entrant, Any]:
    """The entrant, and an instance of its policy."""
    is_object = not isinstance(spec, str | os.PathLike)
    given = check_policy(spec) if is_object else load(spec, trust=trust)  # type: ignore[arg-type]
    policy, label = unwrap_policy(given), policy_label(given) if is_object else os.fspath(spec)  # type: ignore[arg-type]
    is_stateless = vars(type(policy)).get("_is_stateless", False)  # a subclass may not be
    is_text = isinstance(policy, TextPolicy) and takes_many_views(policy)
    entrant = Entrant(
        label,
        version_of(spec) if isinstance(spec, str) else None,
        batched=is_batched(policy) or is_text,
        is_text=is_text,
        slow=not is_batched(policy) or isinstance(policy, Search),
        foreign=not is_built_in(policy),
        may_be_stateful=not is_built_in(policy) and not is_stateless,
        has_user_code=not (is_built_in(policy) or (is_stateless and _is_our_network(policy))),
        original=given,
    )
    if is_object:
        return replace(entrant, is_shared=True), policy
    if version := entrant.version:
        entrant = replace(entrant, original=None)
        files = sorted(WEIGHTS.glob(f"{getattr(policy, 'network_version', version)}*"))
    else:
        path, attribute = locate(label)
        if path is None or attribute:
            found = import_attribute(label)
            return replace(entrant, has_user_code=True, original=found, spec=label), policy
        if path.suffix in PICKLES:  # whatever it gives, loading it runs code
            entrant = replace(entrant, has_user_code=True)
        beside = filter(Path.is_file, statistics_files(path) if path.suffix == ".zip" else ())
        files = [path, *list(beside)[:1]]
    content = b"".join([(version or "").encode(), *(file.read_bytes() for file in files)])
    digest = hashlib.sha256(content).hexdigest()
    hashes = {} if version else {file.name: content_hash(file) for file in files}
    sources = Sources(hashes | {POLICY_HASH: digest}, tuple(files))
    return replace(entrant, sha256=digest, sources=sources), policy


def _is_our_network(policy: Any) -> bool:
    return hasattr(policy, "architecture") and not policy.architecture.is_users


def _copy_if_possible(policy: Policy) -> Policy | None:
    try:
        copy: Policy = copy_object(policy)
    except Exception:  # whatever the object's own copying raises
        return None
    return copy
