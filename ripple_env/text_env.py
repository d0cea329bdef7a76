"""`RippleText-v0`: the Gymnasium environment, in strings."""

import string
from typing import Any, NoReturn

from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector.utils import create_shared_memory

from . import text
from .core.actions import ACTIONS, IllegalAction
from .core.errors import RippleTypeError, RippleValueError
from .engine.rewards import ILLEGAL_PENALTY
from .game.game import Game
from .single import RippleEnv
from .text.replies import read_reply

_MAX_POSITION, _MAX_REPLY = 4000, 200_000  # characters


class PositionSpace(spaces.Text):
    """A `Text` space that `AsyncVectorEnv` cannot put in shared memory."""


@create_shared_memory.register(PositionSpace)
def _refuse_shared_memory(space: PositionSpace, *_: Any, **__: Any) -> NoReturn:
    # Gymnasium decodes a Text space's shared memory only once, before anything is written to it.
    raise RippleValueError(
        "Cannot put RippleText-v0's strings in shared memory. Give AsyncVectorEnv "
        'shared_memory=False, or give make_vec vector_kwargs={"shared_memory": False}.'
    )


class RippleTextEnv(RippleEnv):
    """An environment for language models, in which observations and actions are strings.

    An observation is `text.describe` of the learner's view, and an action is the model's reply.
    `info` adds the standard prompt as "chat", and the legal moves' words as "moves". A reply that
    `text.parse` rejects counts as an illegal action.

    Args:
        keywords: Those of `RippleEnv`, except `encoding`, `flat` and `opponent_moves`. A game is
            one round, unless `rounds` or `target` is given.
    """

    def __init__(self, **keywords: Any) -> None:
        for name in keywords.keys() & {"encoding", "flat", "opponent_moves"}:
            raise RippleTypeError(
                f"unexpected keyword argument {name!r}: the observations are strings"
            )
        length: dict[str, Any] = {} if "target" in keywords else {"rounds": 1}
        super().__init__(**length | keywords, encoding="cards")
        self.observation_space = PositionSpace(_MAX_POSITION, charset=string.printable)
        self.action_space = spaces.Text(_MAX_REPLY, min_length=0, charset=string.printable)
        self._settings.options.substitution_note = (
            f"An invalid reply was replaced by the lowest legal action, at a cost of "
            f"{ILLEGAL_PENALTY}. Later ones show as 'illegal_action'."
        )

    def step(self, action: str) -> tuple[Any, float, bool, bool, dict[str, Any]]:  # type: ignore[override]
        """Play the move that a reply chooses, and then the opponents'.

        Args:
            action: The reply.
        """
        if self._why_no_step is not None:
            raise ResetNeeded(f"{self._why_no_step}: call reset() first")
        view = self.game.view(self.seat)
        chosen, problem = read_reply(action, view)
        if chosen is None:
            if not self._settings.options.substitute:
                raise IllegalAction(f"the reply is not valid: {problem}")
            chosen = min(set(range(ACTIONS)) - set(view.legal_actions))  # the engine replaces it
        return super().step(chosen)

    def _observation_and_info(self, game: Game, illegal_action: bool) -> tuple[Any, dict[str, Any]]:
        info, view = super()._observation_and_info(game, illegal_action)[1], game.view(self.seat)
        words = {"chat": text.chat(view), "moves": list(text.moves(view).values())}
        return text.describe(view), info | words
