"""The observation encodings: "cards", "features" and "onehot".

Each is one module here, and one entry in `ENCODINGS`. Start with `encoding.py` for the interface,
and then `onehot.py`. Every encoding is computed from the "cards" encoding, so none can reveal a
hidden card.
"""

from ..core.checks import check_choice
from .cards import CARDS
from .encoding import Encoding
from .features import FEATURES
from .onehot import ONEHOT

ENCODINGS = {"features": FEATURES, "cards": CARDS, "onehot": ONEHOT}


def get_encoding(name: str) -> Encoding:
    """Return the encoding with this name, or raise an error that lists the choices."""
    check_choice("encoding", name, ENCODINGS)
    return ENCODINGS[name]
