"""Finding the keys, tokens and passwords in a user's values, so that no stored file holds one.

A secret is replaced by a marker, `<secret:NAME>`, where NAME is the variable that can restore it.
"""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

MARKER = re.compile(r"<secret:(\w+)>")
_SECRET_NAME = re.compile(r"api.?key|secret|passw(or)?d|credential|authorization", re.IGNORECASE)
# Names such as `sort_key` and `pad_token` are common, so under these the value decides.
_AMBIGUOUS_NAME = re.compile(r"(key|token|auth)s?$", re.IGNORECASE)
_TOKEN = re.compile(r"(?![A-Za-z]*(_[A-Za-z]+)*\d{0,2}$)[\w+/=-]{8,}|[A-Za-z]{20,}|(hf|sk)_\w+")
_LONG_VALUE = re.compile(r"\S{12,}")  # which is enough in an environment variable
_NO_SECRET = re.compile(r".{,5}|<secret:.*")
_POINTER_NAME = re.compile(r"(name|var|variable|env|file|path|dir)$", re.IGNORECASE)
_WELL_KNOWN = re.compile(r"\b(?:sk-[\w-]{16,}|(?:hf|ghp|gsk)_[A-Za-z0-9]{20,}|AIza[\w-]{30,})")
# `name = "value"` or `"name": "value"`. Outside Python, a value needs no quotes.
_QUOTED = re.compile(r"""\b(\w+)["']? *(?:: *str *)?[:=] *["']([^"'\n]+)["']""")
_UNQUOTED = re.compile(r"""\b(\w+) *[:=] *([^\s"']+)""")


def find_secrets_in(
    pairs: Iterable[tuple[object, object]], value_pattern: re.Pattern[str] = _TOKEN
) -> dict[str, str]:
    """Find the secrets in some (name, value) pairs, and map each to its variable's name.

    A value under an ambiguous name is a secret only if it matches `value_pattern`.
    """
    secrets = {}
    for name, value in pairs:
        if not (isinstance(name, str) and isinstance(value, str)) or _NO_SECRET.fullmatch(value):
            continue
        if _POINTER_NAME.search(name):  # it only says where a secret is
            continue
        if _SECRET_NAME.search(name) or (
            _AMBIGUOUS_NAME.search(name) and value_pattern.fullmatch(value)
        ):
            secrets[value] = re.sub(r"\W", "_", name).upper()
    return secrets


def assignments_in(text: str, is_python: bool = True) -> list[tuple[str, str]]:
    """Return the (name, value) pairs that a source file, a settings file or a `repr` spells out."""
    return ([] if is_python else _UNQUOTED.findall(text)) + _QUOTED.findall(text)


def _environment() -> dict[str, str]:
    """Return the environment variables, and those of a `.env` in the working or script's folder."""
    variables: dict[str, str] = {}
    for path in (Path(sys.argv[0]).parent / ".env", Path(".env")):
        if path.is_file() and os.access(path, os.R_OK):
            text = path.read_text("utf-8", errors="replace")
            variables |= dict(assignments_in(text, is_python=False))
    return variables | dict(os.environ)


def environment_secrets() -> dict[str, str]:
    """Return the secrets in the environment, each mapped to its variable's name."""
    variables = _environment().items()
    return find_secrets_in(variables) | find_secrets_in(variables, _LONG_VALUE)


def redact(text: str, secrets: Mapping[str, str] | None = None) -> str:
    """Replace the secrets in a text by markers. By default they are those of the environment."""
    if secrets is None:
        secrets = environment_secrets()
    for secret in sorted(secrets, key=len, reverse=True):
        if secret in text:
            whole_word = rf"(?<!\w){re.escape(secret)}(?!\w)"
            text = re.sub(whole_word, f"<secret:{secrets[secret]}>", text)
    return _WELL_KNOWN.sub("<secret:API_KEY>", text)


def redact_file(name: str, content: bytes) -> bytes:
    """Replace the secrets in a source or data file. A binary file is returned as it is."""
    if b"\0" in content:
        return content
    text = content.decode(errors="surrogateescape")
    secrets = find_secrets_in(assignments_in(text, name.endswith(".py"))) | environment_secrets()
    return redact(text, secrets).encode(errors="surrogateescape")


def restore(text: str) -> str:
    """Replace each marker by its variable's value. One whose variable is not set stays."""
    variables = {name.upper(): value for name, value in _environment().items()}
    return MARKER.sub(lambda marker: variables.get(marker[1], marker[0]), text)
