"""A network as one named thing: its encoding and its module. Only building one imports torch."""

import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ripple_env.core.errors import BadValue
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS

from ..network import architecture as compiled
from ..user_code import user_code
from ..user_code.code import Code

if TYPE_CHECKING:
    from .heads import WithValues

USERS = "module-v0"
CODE_GROUP = "code"  # in a file, the arrays "code/PATH" hold a user's code


@dataclass(frozen=True)
class Architecture:
    name: str  # as files record it
    encoding: str
    code: Code | None = None  # of a user's network

    def __str__(self) -> str:
        if self.code is None:
            return f"our network for {self.encoding!r}"
        return f"the network {self.code.module}:{self.code.attribute}"

    def module(self, width: int) -> "WithValues":
        """A new torch module. `SLOTS` has a compiled form instead, and a module of its own kind."""
        from .heads import WithValues

        if self.code is None:
            network = pkgutil.resolve_name(f"{__package__}.{_MODULES[self]}")(width)
        else:
            maker = self.code.load()
            with self.code.in_its_folder():
                network = made(maker, str(self))
        return WithValues(network, self.encoding, str(self))

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Its entries in a file's JSON, and its arrays."""
        meta: dict[str, Any] = {"architecture": self.name, "encoding": self.encoding}
        if self.code is None:
            return meta, {}
        meta["code"] = {"module": self.code.module, "attribute": self.code.attribute}
        if self.code.data is not None:
            meta["named_files"] = list(self.code.data)
        files = self.code.files.items()
        return meta, {f"{CODE_GROUP}/{name}": np.frombuffer(each, np.uint8) for name, each in files}


SLOTS = Architecture(compiled.ARCHITECTURE, "features")
RAW_CARDS = Architecture("raw-cards-v0", "onehot")
# Our torch modules, by their place in this package. Each takes a width.
_MODULES = {RAW_CARDS: "raw_cards:RawCards"}
_OURS = {each.name: each for each in (SLOTS, *_MODULES)}
BUILT_IN = {each.encoding: each for each in _OURS.values()}  # what `--encoding` trains


def stored_in(path: object, meta: Mapping[str, Any], code: Mapping[str, Array]) -> Architecture:
    """The architecture that a file records. None of its code is run."""
    name, encoding = meta.get("architecture"), meta.get("encoding")
    names = [*_OURS, USERS]
    if name not in names:
        raise BadValue(f"{path} has the architecture {name!r}; only {', '.join(names)} are known")
    if name != USERS and _OURS[str(name)].encoding != encoding:
        raise BadValue(f"{path} has the encoding {encoding!r}, which {name!r} does not take")
    if name != USERS:
        return _OURS[str(name)]
    try:
        files = {path: array.tobytes() for path, array in code.items()}
        ENCODINGS[str(encoding)]
        named = tuple(meta["named_files"]) if "named_files" in meta else None
        found = Code(meta["code"]["module"], meta["code"]["attribute"], files, named)
        return Architecture(USERS, str(encoding), found)
    except (KeyError, TypeError, AttributeError) as error:
        raise BadValue(f"{path} is damaged: {error!r}") from None


def made(maker: Any, name: str) -> Any:
    from torch import nn

    if isinstance(maker, nn.Module) or not callable(maker):
        raise BadValue(f"{name} must be a class or a function that makes a network, not an object")
    with user_code(name):
        network = maker()
    if not isinstance(network, nn.Module):
        raise BadValue(f"{name} must make a torch.nn.Module, not {type(network).__name__}")
    return network
