"""The compiled engine: the only place where a rule or a reward is written.

Kernels trust their arguments. `Game`, `BatchGame` and `Tables` check them first.
"""
