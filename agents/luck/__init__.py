"""The luck correction, whose mean is zero for any policy (AIVAT, arXiv 1612.06915).

Each time a hidden card is revealed, its luck is its value minus the mean value of the cards that
could have come, at their true odds. Subtracting that removes much of a result's variance. A poor
value function only removes less of it, and can never bias a result.

Start with `correction.py`. A card that is revealed in play is valued by a small fixed network
(`in_play.py`), which sees only what the mover knew (`events.py`). The cards that are turned up for
scoring are valued one by one, by the grid's expected score (`scoring.py`).
"""

from .correction import VERSION, Luck

__all__ = ["VERSION", "Luck"]
