"""The compiled engine: the only place where a rule or a reward is written.

Kernels trust their arguments. The classes in `ripple_env.game` check them first.
"""
