"""The errors that Ripple raises on purpose. The commands show any other with its traceback."""


class Refusal(Exception):
    """Input that cannot be used. The message names the cause."""


class BadValue(Refusal, ValueError):
    pass


class BadType(Refusal, TypeError):
    pass


class UserCodeError(BadValue):
    """A user's own code raised the exception that is this one's `__cause__`."""
