"""Load a policy as an `Entrant`, which results can name and workers can rebuild."""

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
from ..policies.champions import WEIGHTS_FOLDER
from ..policies.habit_player import HabitPlayer
from ..policies.loading import PICKLE_SUFFIXES, instantiate_policy, load, locate, version_of
from ..policies.sb3 import statistics_files
from ..policies.search import Search
from ..policies.text import TextPolicy
from ..policies.versions import NEWEST_CHAMPION, pin_champion
from ..storage.migrations import POLICY_HASH
from ..user_code.code import Code
from ..user_code.files import content_hash
from ..user_code.importing import import_attribute
from ..user_code.pickling import copy_object
from ..user_code.sources import Sources, hash_sources


@dataclass(frozen=True)
class Entrant:
    """A policy in a tournament: what kind it is, and how to make instances of it.

    A built-in policy is made from its `version`. Any other is made from `original` in this process,
    and from `shipment` in a worker.

    Attributes:
        label: The spec as it was given, or an object's name.
        version: The version of a built-in policy.
        is_batched: Whether it can decide for many games in one call.
        is_text: Whether it is a `TextPolicy`, whose calls may cost money.
        is_slow: Whether it should get smaller chunks of games.
        is_monitored: Whether its moves may run a user's code, so are timed and may fail.
        may_be_stateful: Whether an instance might remember a deal, so must not meet one twice.
        has_user_code: Whether a user's code runs as it plays, or as it is made. A user's function
            may return one of our policies.
        original: The policy, or the class or function that `spec` names.
        shipment: The same, packed for a worker.
        spec: The spec, if it names code.
        is_shared: Whether the caller's own object plays in every seat, instead of copies.
        sha256: The hash that results record.
        sources: The hashes with which saved work is checked.
    """

    label: str
    version: str | None
    is_batched: bool
    is_text: bool
    is_slow: bool
    is_monitored: bool
    may_be_stateful: bool
    has_user_code: bool
    original: Any = None
    shipment: Shipment | None = None
    spec: str | None = None
    is_shared: bool = False
    sha256: str | None = None
    sources: Sources = field(default_factory=Sources)

    @property
    def is_from_file(self) -> bool:
        """Whether it is built in or a policy file, so that `sha256` covers all of it."""
        return self.sha256 is not None and self.sources.hashes.get(POLICY_HASH) == self.sha256

    @property
    def needs_instances(self) -> bool:
        """Whether each seat and rotation must get an instance of its own."""
        return self.may_be_stateful and not self.is_shared

    def is_same_as(self, other: "Entrant") -> bool:
        """Return whether the two are the same built-in version, object or spec."""
        if self.version is not None or other.version is not None:
            return self.version == other.version
        if self.is_shared or other.is_shared:
            return self.original is other.original
        return self.label == other.label

    def with_own_instances(self) -> "Entrant":
        """Return an entrant whose `make` gives a new instance each time."""
        if self.version is not None or (self.spec is not None and callable(self.original)):
            return self
        copy = _copy_if_possible(self.original)
        if copy is not None:
            return replace(self, original=copy, is_shared=False)
        if self.may_be_stateful:
            raise RippleValueError(
                f"{self.label} cannot be pickled, and each seat needs its own copy: give a class "
                'or a function that makes it, as a spec such as "file.py:make", or '
                '"__main__:make" from a script'
            )
        return self

    def for_workers(self, preloaded: Collection[str]) -> "Entrant":
        """Return an entrant that another process can make. `pack_for_workers` has the details."""
        if self.version is not None:
            return self
        code = Code.of(self.spec) if self.spec else Code.of_object(self.original, self.label)
        shipment = pack_for_workers(code, self.original, preloaded)
        return replace(self, original=None, is_shared=False, shipment=shipment)

    def make(self) -> Policy:
        """Return an instance of the policy. It is a new one, unless it is shared or uncopyable."""
        if self.version is not None:
            return check_policy(load(self.version))
        source = self.original if self.shipment is None else self.shipment.load()
        policy = instantiate_policy(source, self.label)
        if self.is_shared or isinstance(source, type):
            return policy
        # An object is always the same one, and a function may return such an object.
        copy = _copy_if_possible(policy)
        return policy if copy is None else copy


def load_entrant(
    spec: Spec, trust: bool = False, champion: str = NEWEST_CHAMPION, *, with_hashes: bool = False
) -> Entrant:
    """Load a policy once, to prove that it loads, and describe it.

    Args:
        spec: A spec, or a policy object.
        trust: Allow files that run code as they load.
        champion: The version that a bare "champion" stands for.
        with_hashes: Hash objects and users' code too, as results and saved work need. Built-in
            policies and policy files are always hashed.
    """
    if isinstance(spec, str | os.PathLike):
        loadable = pin_champion(spec, champion) if isinstance(spec, str) else spec
        loaded = load(loadable, trust=trust)
        version = version_of(loadable) if isinstance(loadable, str) else None
        entrant = _add_origin(_describe(loaded, os.fspath(spec), version), unwrap_policy(loaded))
    else:
        loaded = check_policy(spec)
        entrant = replace(_describe(loaded, policy_label(loaded), None), is_shared=True)
    if with_hashes and entrant.sha256 is None:
        return _add_code_hashes(entrant, unwrap_policy(loaded))
    return entrant


def with_distinct_labels(entrants: Sequence[Entrant]) -> list[Entrant]:
    """Return the entrants, with a number after any label that an earlier one has too."""
    labels: list[str] = []
    for entrant in entrants:
        labels.append(make_unique_label(entrant.label, labels))
    return [replace(entrant, label=label) for entrant, label in zip(entrants, labels, strict=True)]


def input_files(entrants: Sequence[Entrant]) -> list[Path]:
    """Return the files that the entrants come from, which no output may replace."""
    return [path for entrant in entrants for path in entrant.sources.paths]


def _describe(loaded: Any, label: str, version: str | None) -> Entrant:
    """Return an entrant with everything that an instance of its policy can tell."""
    policy = unwrap_policy(loaded)
    is_stateless = vars(type(policy)).get("_is_stateless", False)  # a subclass may not be
    is_text = isinstance(policy, TextPolicy) and takes_many_views(policy)
    return Entrant(
        label,
        version,
        is_batched=is_batched(policy) or is_text,
        is_text=is_text,
        is_slow=not is_batched(policy) or isinstance(policy, Search),
        is_monitored=not is_built_in(policy),
        may_be_stateful=not is_built_in(policy) and not is_stateless,
        has_user_code=not (is_built_in(policy) or (is_stateless and _is_our_network(policy))),
        original=loaded,
    )


def _add_origin(entrant: Entrant, policy: Any) -> Entrant:
    """Record what an entrant's spec names: a built-in version, some code or a policy file."""
    if entrant.version:
        files = sorted(
            WEIGHTS_FOLDER.glob(f"{getattr(policy, 'network_version', entrant.version)}*")
        )
        return _add_file_hashes(replace(entrant, original=None), files)
    path, attribute = locate(entrant.label)
    if path is None or attribute:
        source = import_attribute(entrant.label)
        return replace(entrant, has_user_code=True, original=source, spec=entrant.label)
    if path.suffix in PICKLE_SUFFIXES:  # whatever it gives, loading it runs code
        entrant = replace(entrant, has_user_code=True)
    files = [path]
    if path.suffix == ".zip":  # its VecNormalize statistics are part of the policy
        files += [file for file in statistics_files(path) if file.is_file()][:1]
    return _add_file_hashes(entrant, files)


def _add_file_hashes(entrant: Entrant, files: Sequence[Path]) -> Entrant:
    """Hash an entrant that these files, and its version, define completely."""
    content = b"".join([(entrant.version or "").encode(), *(file.read_bytes() for file in files)])
    digest = hashlib.sha256(content).hexdigest()
    hashes = {} if entrant.version else {file.name: content_hash(file) for file in files}
    sources = Sources(hashes | {POLICY_HASH: digest}, tuple(files))
    return replace(entrant, sha256=digest, sources=sources)


def _add_code_hashes(entrant: Entrant, policy: Any) -> Entrant:
    """Hash an entrant that is an object or a user's code."""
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


def _is_our_network(policy: Any) -> bool:
    return hasattr(policy, "architecture") and not policy.architecture.is_user_network


def _copy_if_possible(policy: Policy) -> Policy | None:
    try:
        copy: Policy = copy_object(policy)
    except Exception:  # whatever the object's own copying raises
        return None
    return copy
