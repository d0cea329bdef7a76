"""Definitions and helpers that every other package uses.

Start with `cards.py`, `actions.py` and `rules.py`, which define the game's vocabulary. The rest is
argument checks, errors, seeds and safe file writing.
"""
