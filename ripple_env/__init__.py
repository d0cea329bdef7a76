from .actions import IllegalAction, Phase
from .batch import BatchGame
from .game import Game
from .records import score_grid
from .rules import Rules
from .view import View
__version__ = "0.1.0"
