"""Measure a policy's exploitability, by training best responses against it.

Start with `attack.py`. It trains the attackers of `responses.py`, and plays them with `games.py`.
"""
