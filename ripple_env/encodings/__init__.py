"""The encodings of an observation. Each is one module here, and one entry in `ENCODINGS`."""

from ..core.checks import one_of
from .cards import CARDS
from .encoding import Encoding
from .features import FEATURES
from .onehot import ONEHOT

ENCODINGS = {"features": FEATURES, "cards": CARDS, "onehot": ONEHOT}


def encoding_named(name: str) -> Encoding:
    one_of("encoding", name, ENCODINGS)
    return ENCODINGS[name]
