"""The card game Ripple, for reinforcement learning. Importing it registers the environments.

Start with `game/game.py`, which plays one game move by move. The rules are in `engine/`. The
adapters for PettingZoo (`aec.py`), Gymnasium (`single.py` and `vector.py`) and Stable-Baselines3
(`sb3.py`) only translate between those libraries and the game.
"""

import gymnasium
import pettingzoo

from . import text
from .aec import env, raw_env
from .core.actions import ACTION_NAMES, DISCARD, DRAW_STOCK, TAKE_PILE, IllegalAction, Phase
from .core.cards import POINTS as CARD_POINTS
from .core.rules import Rules
from .game.batch import BatchGame
from .game.game import Game
from .game.records import score_grid
from .game.replay import Replay
from .game.view import View
from .policies.pool import Pool
from .tasks import GYMNASIUM_TASKS, SELF_PLAY_TASKS

__version__ = "0.5.0"
__all__ = [
    "ACTION_NAMES",
    "CARD_POINTS",
    "DISCARD",
    "DRAW_STOCK",
    "TAKE_PILE",
    "BatchGame",
    "Game",
    "IllegalAction",
    "Phase",
    "Pool",
    "Replay",
    "Rules",
    "View",
    "env",
    "raw_env",
    "score_grid",
    "text",
]

for _id, _keywords in {"Ripple-v0": {}, "RippleRound-v0": {"rounds": 1}}.items():
    gymnasium.register(
        _id,
        entry_point="ripple_env.single:RippleEnv",
        vector_entry_point="ripple_env.vector:RippleVectorEnv",
        kwargs=_keywords,
    )
gymnasium.register("RippleText-v0", entry_point="ripple_env.text_env:RippleTextEnv")
for _name, _task in GYMNASIUM_TASKS.items():
    gymnasium.register(
        _task.id,
        entry_point="ripple_env.tasks:TaskEnv",
        vector_entry_point="ripple_env.tasks:TaskVectorEnv",
        kwargs={"_task": _name},
    )
pettingzoo.register("aec", "ripple/ripple-v0", entry_point="ripple_env.aec:env")
for _name, _task in SELF_PLAY_TASKS.items():
    pettingzoo.register(
        "aec", _task.id, entry_point="ripple_env.tasks:TaskAecEnv", kwargs={"_task": _name}
    )


def __getattr__(name: str) -> object:
    if name == "sb3":  # it imports torch, so it is imported on first use
        import importlib

        return importlib.import_module(".sb3", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
