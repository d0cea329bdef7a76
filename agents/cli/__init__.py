"""The commands, one module each. They import the engine only once their arguments have parsed.

Start with `evaluate.py`, a typical one. `parser.py` builds a command's options from the docstring
of the function that it calls, and `common.py` runs a command and reports its errors.
"""
