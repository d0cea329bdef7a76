"""OpenSpiel's bots as our policies, and our policies as its bots."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pyspiel

from ..core.errors import BadType, BadValue
from ..core.rules import Rules
from ..core.seeds import derive_seed
from ..game.view import View
from ..policies.pool import Spec, named_policy
from ..policies.protocol import WithAct, is_batched, unwrapped
from .game import NAME, RippleGame, RippleState, rules_in


def as_policy(bot: Any, game: Any = None) -> Any:
    """An OpenSpiel bot as a policy. It is given a state with no history for each move.

    Args:
        bot: A bot that can play any seat, as MCTS can, or a list with a bot for each seat.
        game: The game that the bot was made for; other rules are then refused. It is found by
            itself for a bot that keeps it as `_game`, as MCTS in Python does.
    """
    bots = list(bot) if isinstance(bot, Sequence) else [bot]
    if not bots or not all(callable(getattr(each, "step", None)) for each in bots):
        raise BadType(f"a bot must be an object with a step(state) method, not {bot!r}")
    game = game or getattr(bots[0], "_game", None)
    if game is not None and game.get_type().short_name != NAME:
        raise BadValue(f"the bot's game must be {NAME}, not {game}")
    return _BotPolicy(bots, None if game is None else game.get_parameters())


class _BotPolicy:
    def __init__(self, bots: list[Any], parameters: dict[str, Any] | None) -> None:
        self.name = type(bots[0]).__name__
        self._bots, self._parameters = bots, parameters

    def act(self, view: View) -> int:
        parameters = self._parameters
        if parameters is None:
            parameters = asdict(view.rules) | {"rounds": view.rules.rounds or 0}
        _check_rules(rules_in(parameters), view.rules)
        if len(self._bots) not in (1, view.rules.players):
            raise BadValue(f"{len(self._bots)} bots do not fit {view.rules.players} seats")
        bot = self._bots[view.seat % len(self._bots)]
        action = int(bot.step(RippleGame(parameters).state_from(view)))
        if action == pyspiel.INVALID_ACTION:
            raise BadValue(
                f"the bot has no move for seat {view.seat}. If it is made for one seat, give "
                "as_policy a list with a bot for each"
            )
        return action


def _check_rules(bots: Rules, played: Rules) -> None:
    if differences := [
        f"{name}={own}, but this one has {getattr(played, name)}"
        for name, own in asdict(bots).items()
        if own != getattr(played, name)
    ]:
        raise BadValue(f"the bot's game has {'; and '.join(differences)}")


def as_bot(policy: Spec, seed: int = 0) -> Any:
    """A policy as an OpenSpiel bot, for any seat. A restart begins a new game for its memory.

    Args:
        policy: A spec or a policy.
        seed: With the number of restarts, it decides what the policy's `reset` is given.
    """
    return _PolicyBot(named_policy(policy).policy, seed)


class _PolicyBot(pyspiel.Bot):  # type: ignore[misc]
    def __init__(self, policy: Any, seed: int) -> None:
        super().__init__()
        self._policy, self._seed, self._games = policy, seed, 0
        self._seated: dict[int, Any] = {}

    def restart(self) -> None:
        self._games += 1
        self._seated.clear()

    def restart_at(self, state: RippleState) -> None:
        self.restart()

    def step(self, state: RippleState) -> int:
        if not isinstance(state, RippleState) or (seat := state.current_player()) < 0:
            raise BadValue(f"the bot needs a state of {NAME} in which a player is to move")
        if seat not in self._seated:
            self._seated[seat] = self._for_seat(seat)
        return int(self._seated[seat].act(state.view()))

    def _for_seat(self, seat: int) -> Any:
        """As in an environment, a policy with `reset` and no `act_batch` is copied for each."""
        policy = unwrapped(self._policy)
        if is_batched(policy):
            policy = WithAct(policy)
        elif hasattr(policy, "reset"):
            policy = copy.deepcopy(policy)
        if hasattr(policy, "reset"):
            policy.reset(derive_seed(self._seed, "bot", self._games, seat))
        return policy
