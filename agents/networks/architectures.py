"""`Architecture`, which identifies a network. Torch is imported only when one is built."""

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

# The built-in networks, which never change once released. Each has its encoding, and the torch
# class in this package, which takes a width. An encoding's default is the first that is listed for
# it.
BUILT_IN = {
    "slots-v0": ("features", "slots.in_torch:Slots"),
    "slots-v1": ("features", "slots.in_torch:SlotsV1"),
    "raw-cards-v0": ("onehot", "raw_cards:RawCards"),
}
USER_NETWORK = "module-v0"
CODE_GROUP = "code"  # in a file, the arrays "code/PATH" hold a user's code
_PICKLE = ".pickle"  # the file name of a class from a script, which has no module to copy


@dataclass(frozen=True)
class Architecture:
    """What is needed to build a network: its name and encoding, and a user's code, if any."""

    name: str  # as files record it
    encoding: str
    code: Code | None = None  # of a user's network, as a policy file holds it
    # The user's own class, if it is in this process.
    maker: Any = field(default=None, compare=False)
    signature: Signature = field(default=PLAIN, compare=False)

    @classmethod
    def built_in(cls, name: str) -> "Architecture":
        """Return the built-in architecture with this name."""
        return cls(name, BUILT_IN[name][0])

    @classmethod
    def for_encoding(cls, encoding: str) -> "Architecture":
        """Return the default built-in architecture for an encoding."""
        for name in BUILT_IN:
            if BUILT_IN[name][0] == encoding:
                return cls.built_in(name)
        known = " or ".join(dict.fromkeys(row[0] for row in BUILT_IN.values()))
        raise RippleValueError(
            f"`encoding=` must be {known} for the built-in networks, not {encoding!r}: "
            "for another, give your own `network=`"
        )

    @property
    def is_user_network(self) -> bool:
        return self.name == USER_NETWORK

    def __str__(self) -> str:
        if not self.is_user_network:
            return f"the built-in network {self.name}, for {self.encoding!r}"
        if self.code is None:
            return f"the network {getattr(self.maker, '__name__', self.maker)}"
        return f"the network {':'.join(filter(None, (self.code.module, self.code.attribute)))}"

    def build(self, width: int, live: bool = False) -> "Trainable":
        """Build a new torch module, with its value heads.

        A user's network is built from its stored code. With `live`, it is built from the user's own
        class if that is available, so that training runs the code that the user has imported.
        """
        from .heads import WithValues
        from .trainable import Trainable

        if not self.is_user_network:
            network = pkgutil.resolve_name(f"{__package__}.{BUILT_IN[self.name][1]}")(width)
        elif self.code is None or (live and self.maker is not None):
            network = instantiate_network(self.maker, str(self))
        else:
            maker = self.code.load()
            with self.code.in_copy_folder():
                network = instantiate_network(maker, str(self))
        if isinstance(network, Trainable):
            return network
        return WithValues(network, self.encoding, str(self), self.signature)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the JSON entries and the arrays that record this architecture in a file."""
        meta: dict[str, Any] = {"architecture": self.name, "encoding": self.encoding}
        code = self.code
        if code is None:
            return meta, {}
        files = dict(code.files)
        meta["code"] = {"module": code.module, "attribute": code.attribute}
        meta["recurrent"] = self.signature.is_recurrent
        meta["opponent_moves"] = self.signature.moves_table
        if code.data is not None:
            meta["named_files"] = list(code.data)
        if code.pickled is not None:
            meta["python"] = platform.python_version()
            files[_PICKLE] = code.pickled
        return meta, {
            f"{CODE_GROUP}/{name}": np.frombuffer(files[name], np.uint8) for name in files
        }


SLOTS = (Architecture.built_in("slots-v0"), Architecture.built_in("slots-v1"))  # by version


def read_architecture(
    path: object, meta: Mapping[str, Any], code: Mapping[str, Array]
) -> Architecture:
    """Return the architecture that a file records, without running any of its code."""
    name, encoding = meta.get("architecture"), meta.get("encoding")
    names = [*BUILT_IN, USER_NETWORK]
    if name not in names:
        raise RippleValueError(
            f"{path} has the architecture {name!r}; only {', '.join(names)} are known"
        )
    if name != USER_NETWORK and BUILT_IN[str(name)][0] != encoding:
        raise RippleValueError(
            f"{path} has the encoding {encoding!r}, which {name!r} does not take"
        )
    if name != USER_NETWORK:
        return Architecture.built_in(str(name))
    files = {file_name: array.tobytes() for file_name, array in code.items()}
    pickled = files.pop(_PICKLE, None)
    if pickled is not None:
        pickling.check_python_version(path, meta.get("python"))
    try:
        ENCODINGS[str(encoding)]  # an unknown one raises KeyError
        data_files = tuple(meta["named_files"]) if "named_files" in meta else None
        stored_code = Code(
            meta["code"]["module"], meta["code"]["attribute"], files, data_files, pickled=pickled
        )
        table = meta.get("opponent_moves")
        signature = Signature(bool(meta.get("recurrent")), table and Rules(table).players)
    except (KeyError, TypeError, AttributeError) as error:
        raise RippleValueError(f"{path} is damaged: {error!r}") from None
    return Architecture(USER_NETWORK, str(encoding), stored_code, signature=signature)


def instantiate_network(maker: Any, name: str) -> Any:
    """Call a user's class or function, and check that it returns a torch module."""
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
