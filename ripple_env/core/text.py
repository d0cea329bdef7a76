"""Showing text that came from a user."""


def printable(text: str) -> str:
    """Text from a user, with control characters escaped so that a terminal shows them as text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
