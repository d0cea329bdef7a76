"""The cards and the grid that they lie in.

slot  0 1 2 3 4
      5 6 7 8 9
"""

from typing import Final

RANK_NAMES: Final = ("Joker", "A", "2", "3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K")
POINTS: Final = (0, 1, 2, 3, 4, 5, 6, 0, 8, 9, 10, 0, 10, 10)
COPIES_PER_DECK: Final = (2, *[4] * 13)
RANKS: Final = len(RANK_NAMES)
NO_CARD: Final = -1  # face down, or not there at all
MEAN_POINTS: Final = 5.04  # of a card from a full deck, to two places

ROWS: Final = 2
COLUMNS: Final = 5
SLOTS: Final = ROWS * COLUMNS
OPENING_FLIPS: Final = 3

MIN_PLAYERS: Final = 2
MAX_PLAYERS: Final = 6
DECKS_BY_PLAYERS: Final = (0, 0, 2, 2, 2, 3, 3)
MAX_CARDS: Final = max(DECKS_BY_PLAYERS) * sum(COPIES_PER_DECK)
