"""The compiled engine: the only place where a rule or a reward is written.

Start with `state.py`, which lays out the record of one game, and then read `moves.py`, `rounds.py`,
`scoring.py` and `rewards.py`. `sight.py` hides what a seat cannot see, and `entry.py` has the
kernels that Python calls. `jit.py`, `compiler.py`, `cache.py`, `background.py` and `lanes.py` are
compilation machinery, and hold no rules.

Kernels do not check their arguments. The classes in `ripple_env.game` check them first.
"""
