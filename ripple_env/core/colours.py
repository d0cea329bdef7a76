"""The colours of the table, in pictures and in notebooks."""

FELT, PANEL, PAPER, BACK = "#14503c", "#1d654d", "#fbf8ef", "#2f4f9e"
INK, CHALK, DIM = "#1f2430", "#ffffff", "#a9cfbf"
FREE = "#c0392b"  # a card that scores no points
PAIR, PARTY = "#7fd6f5", "#ffc845"
