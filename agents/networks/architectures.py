"""A network as one named thing: its encoding and its module. Only building one imports torch."""

import pkgutil
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ripple_env import Rules
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS

from ..user_code import pickling
from ..user_code.code import Code
from ..user_code.errors import wrap_user_errors
from .signature import PLAIN, Signature

if TYPE_CHECKING:
    from .trainable import Trainable

# Our networks, which are frozen once released: the encoding, and the torch module in this package,
# which takes a width. `--encoding` trains the first that is listed for it, and `--network` any.
OURS = {
    "slots-v0": ("features", "slots.in_torch:Slots"),
    "slots-v1": ("features", "slots.in_torch:SlotsV1"),
    "raw-cards-v0": ("onehot", "raw_cards:RawCards"),
}
USERS = "module-v0"
CODE_GROUP = "code"  # in a file, the arrays "code/PATH" hold a user's code
_PICKLE = ".pickle"  # of a class from a script, which has no module to copy


@dataclass(frozen=True)
class Architecture:
    name: str  # as files record it
    encoding: str
    code: Code | None = None  # of a user's network, as a policy file holds it
    maker: Any = field(default=None, compare=False)  # the user's own class, while it is at hand
    signature: Signature = field(default=PLAIN, compare=False)

    @classmethod
    def ours(cls, name: str) -> "Architecture":
        return cls(name, OURS[name][0])

    @classmethod
    def for_encoding(cls, encoding: str) -> "Architecture":
        for name in OURS:
            if OURS[name][0] == encoding:
                return cls.ours(name)
        known = " or ".join(dict.fromkeys(row[0] for row in OURS.values()))
        raise RippleValueError(
            f"--encoding is {known} for our own networks, not {encoding!r}: "
            "for another, give a --network"
        )

    @property
    def is_users(self) -> bool:
        return self.name == USERS

    def __str__(self) -> str:
        if not self.is_users:
            return f"our network {self.name}, for {self.encoding!r}"
        if self.code is None:
            return f"the network {getattr(self.maker, '__name__', self.maker)}"
        return f"the network {':'.join(filter(None, (self.code.module, self.code.attribute)))}"

    def module(self, width: int, live: bool = False) -> "Trainable":
        """A new torch module. A `live` one, to train, is of the user's own class if possible."""
        from .heads import WithValues
        from .trainable import Trainable

        if not self.is_users:
            network = pkgutil.resolve_name(f"{__package__}.{OURS[self.name][1]}")(width)
        elif self.code is None or (live and self.maker is not None):
            network = made(self.maker, str(self))
        else:
            maker = self.code.load()
            with self.code.in_copy_folder():
                network = made(maker, str(self))
        if isinstance(network, Trainable):
            return network
        return WithValues(network, self.encoding, str(self), self.signature)

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Its entries in a file's JSON, and its arrays."""
        meta: dict[str, Any] = {"architecture": self.name, "encoding": self.encoding}
        if (code := self.code) is None:
            return meta, {}
        meta["code"], files = {"module": code.module, "attribute": code.attribute}, dict(code.files)
        meta["recurrent"] = self.signature.is_recurrent
        meta["opponent_moves"] = self.signature.moves_table
        if code.data is not None:
            meta["named_files"] = list(code.data)
        if code.pickled is not None:
            meta["python"], files[_PICKLE] = platform.python_version(), code.pickled
        return meta, {
            f"{CODE_GROUP}/{name}": np.frombuffer(files[name], np.uint8) for name in files
        }


SLOTS = (Architecture.ours("slots-v0"), Architecture.ours("slots-v1"))  # by version


def stored_in(path: object, meta: Mapping[str, Any], code: Mapping[str, Array]) -> Architecture:
    """The architecture that a file records. None of its code is run."""
    name, encoding = meta.get("architecture"), meta.get("encoding")
    if name not in (names := [*OURS, USERS]):
        raise RippleValueError(
            f"{path} has the architecture {name!r}; only {', '.join(names)} are known"
        )
    if name != USERS and OURS[str(name)][0] != encoding:
        raise RippleValueError(
            f"{path} has the encoding {encoding!r}, which {name!r} does not take"
        )
    if name != USERS:
        return Architecture.ours(str(name))
    files = {place: array.tobytes() for place, array in code.items()}
    if (pickled := files.pop(_PICKLE, None)) is not None:
        pickling.check_python_version(path, meta.get("python"))
    try:
        ENCODINGS[str(encoding)]
        named = tuple(meta["named_files"]) if "named_files" in meta else None
        found = Code(
            meta["code"]["module"], meta["code"]["attribute"], files, named, pickled=pickled
        )
        table = meta.get("opponent_moves")
        signature = Signature(bool(meta.get("recurrent")), table and Rules(table).players)
    except (KeyError, TypeError, AttributeError) as error:
        raise RippleValueError(f"{path} is damaged: {error!r}") from None
    return Architecture(USERS, str(encoding), found, signature=signature)


def made(maker: Any, name: str) -> Any:
    from torch import nn

    if isinstance(maker, nn.Module) or not callable(maker):
        raise RippleValueError(
            f"{name} must be a class or a function that makes a network, not an object"
        )
    with wrap_user_errors(name):
        network = maker()
    if not isinstance(network, nn.Module):
        raise RippleValueError(f"{name} must make a torch.nn.Module, not {type(network).__name__}")
    return network
