"""The errors that Ripple raises on purpose.

The commands print one of these as a single line. Any other exception keeps its traceback.
"""


class RippleError(Exception):
    """The base class for errors about input that cannot be used. The message names the cause."""


class RippleValueError(RippleError, ValueError):
    """An argument or a file has a value that cannot be used."""


class RippleTypeError(RippleError, TypeError):
    """An argument has the wrong type, or a keyword is unknown."""


class UserCodeError(RippleValueError):
    """A user's code raised an exception, which is available as `__cause__`."""
