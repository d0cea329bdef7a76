"""The keywords that `BatchGame` and all the environments share."""

import logging

from ..core.checks import one_of
from ..encodings import encoding_named
from ..engine.rewards import ILLEGAL_PENALTY, REWARDS

KEYWORDS = ("reward", "encoding", "on_illegal", "render_mode")


class Options:
    def __init__(self, reward: str, encoding: str, on_illegal: str) -> None:
        one_of("reward", reward, REWARDS)
        one_of("on_illegal", on_illegal, ("raise", "substitute"))
        encoding_named(encoding)
        self.reward = REWARDS.index(reward)
        self.encoding = encoding
        self.substitute = on_illegal == "substitute"
        self._told = False

    def note_substitution(self) -> None:
        """Say that an illegal action was replaced, the first time."""
        if not self._told:
            self._told = True
            logging.getLogger("ripple_env").warning(
                "An illegal action was replaced by the lowest legal one, at a cost of %s. Use the "
                "action mask, or pass on_illegal='raise'. Later ones show as 'illegal_action'.",
                ILLEGAL_PENALTY,
            )
