"""Render the self-contained HTML pages. The templates escape all text that comes from users."""

from pathlib import Path
from typing import Any

import jinja2

from ripple_env.core.text import escape_unprintable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
)


def render(template: str, **values: Any) -> str:
    """Fill in the template of this name, and return its HTML."""
    return _TEMPLATES.get_template(template).render(**values)
