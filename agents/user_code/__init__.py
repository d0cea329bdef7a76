"""Users' code: importing it, reporting its errors, and storing it without its secrets.

Start with `importing.py`, which turns a spec into an object, and then read `code.py`.
"""

from . import importing  # noqa: F401  (its finder must be installed before a pickle names a file)
