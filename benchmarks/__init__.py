"""Benchmarks of Ripple's speed, and of its statistics. Run `python -m benchmarks --help`.

Start with `__main__.py`, which maps each part's name to the function that measures it. Each returns
a Markdown table, and with `quick` it only checks that it runs. `timing.py` has the shared helpers.
`tuning.py` is a separate command, which tunes the reference algorithms.
"""
