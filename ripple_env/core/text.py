"""Safe display of text that came from a user."""


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a terminal shows them and does not act on them."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
