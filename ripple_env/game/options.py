"""The keywords that `BatchGame` and all the environments share, and their effect on a step."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..core.checks import check_bool, check_choice
from ..core.errors import RippleTypeError, RippleValueError
from ..core.types import Array
from ..encodings import get_encoding
from ..engine.rewards import ILLEGAL_PENALTY, REWARDS, WIN_REWARD
from ..extensions import luck_correction
from .array import GameArray, StepResult

KEYWORDS = ("reward", "encoding", "on_illegal", "render_mode")


class Options:
    """The validated `reward`, `encoding`, `on_illegal` and `luck` keywords."""

    substitution_note = (
        f"An illegal action was replaced by the lowest legal one, at a cost of {ILLEGAL_PENALTY}. "
        "Use the action mask, or pass on_illegal='raise'. Later ones show as 'illegal_action'."
    )

    def __init__(self, reward: str, encoding: str, on_illegal: str, luck: bool = False) -> None:
        check_choice("reward", reward, REWARDS)
        check_choice("on_illegal", on_illegal, ("raise", "substitute"))
        get_encoding(encoding)
        self.reward = REWARDS.index(reward)
        self.encoding = encoding
        self.substitute = on_illegal == "substitute"
        if check_bool("luck", luck) and self.reward == WIN_REWARD:
            raise RippleValueError(
                'luck=True corrects rewards that are paid in points, not reward="win"'
            )
        self.luck = luck_correction() if luck else None
        self._logged: set[str] = set()

    def step(
        self, games: GameArray, rows: Array, actions: Array, autoreset: bool = False
    ) -> StepResult:
        """Play checked actions, and subtract the luck from the rewards if that was asked for."""
        if self.luck is None:
            result = games.step(rows, actions, self.reward, autoreset)
        else:
            result, luck_points = self.luck.step(games, rows, actions, self.reward, autoreset)
            result.rewards[:] += games.rewards_for_points(rows, luck_points, self.reward)
        if self.substitute and np.count_nonzero(result.illegal_action):
            self.log_substitution()
        return result

    def log_substitution(self) -> None:
        """Warn, the first time only, that an illegal action was replaced."""
        self._log_once(self.substitution_note)

    def reset_options(self, options: Any, known: Collection[str]) -> Mapping[str, Any]:
        """Check the `options` of a reset. Unknown keys are only logged, as checkers pass some."""
        if options is None:
            return {}
        if not isinstance(options, Mapping):
            raise RippleTypeError(f"options must be a dict, not {options!r}")
        for key in options:
            if key not in known:
                self._log_once(f"reset() ignores the option {key!r}. It knows: {', '.join(known)}.")
        return options

    def _log_once(self, message: str) -> None:
        if message not in self._logged:
            self._logged.add(message)
            logging.getLogger("ripple_env").warning(message)
