"""The luck of the cards: a correction whose mean is zero for any policy (AIVAT, arXiv 1612.06915).

Each time a hidden card comes to light, its luck is its value less the mean value of the cards
that could have come, at their true odds. The value of a card in play comes from a small fixed
network over how it relates to the table; it sees only what the mover knew. The cards turned up
for scoring are valued one by one, by the grid's expected score.

A poor value function only removes less noise. It can never bias a result.
"""

from .correction import VERSION, Luck

__all__ = ["VERSION", "Luck"]
