"""Python classes for games: one at a time (`Game`), or in batches (`BatchGame`).

Start with `game.py` and `view.py`. `array.py` has `GameArray`, the unchecked batch that the
environments and the agents build on. Apart from compiled kernels, only this package touches the
engine's records.
"""
