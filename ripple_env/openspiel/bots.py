"""OpenSpiel's bots as our policies, and our policies as its bots."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pyspiel
from open_spiel.python import rl_agent, rl_environment

from ..core.cards import MIN_PLAYERS
from ..core.errors import RippleTypeError, RippleValueError
from ..core.rules import Rules
from ..core.seeds import derive_seed
from ..game.view import View
from ..policies.pool import Spec, load_named_policy
from ..policies.protocol import (
    WithAct,
    is_batched,
    needs_opponent_moves,
    policy_label,
    unwrap_policy,
)
from .game import NAME, RippleGame, RippleState, rules_from_parameters

_ONE_BOT_PER_SEAT = "give as_policy a list with a bot for each seat"


def as_policy(bot: Any, game: Any = None) -> Any:
    """Wrap an OpenSpiel bot or agent as a policy. For each move it gets a state with no history.

    Args:
        bot: One that can play any seat, as MCTS can, or a list with one for each seat, in order.
        game: The game that it was made for; other rules are refused. By default it is the bot's
            `_game`, which MCTS in Python has, or else the default game.
    """
    bots = list(bot) if isinstance(bot, Sequence) else [bot]
    if not bots or not all(callable(getattr(member, "step", None)) for member in bots):
        raise RippleTypeError(f"a bot must be an object with a step(state) method, not {bot!r}")
    if any(isinstance(member, pyspiel.MCTSBot | pyspiel.ISMCTSBot) for member in bots):
        raise RippleTypeError(
            "OpenSpiel's MCTS in C++ crashes on any game that is written in Python: "
            "use open_spiel.python.algorithms.mcts.MCTSBot"
        )
    if len(bots) == 1 and type(bots[0]) is pyspiel.Bot:
        raise RippleValueError(f"a bot in C++ crashes in any seat but its own: {_ONE_BOT_PER_SEAT}")
    game = game or getattr(bots[0], "_game", None)
    if game is None and all(isinstance(member, _PolicyBot) for member in bots):
        return _BotPolicy(bots, None)  # our own policies play under any rules
    game = game or RippleGame({"players": max(len(bots), MIN_PLAYERS)})
    if game.get_type().short_name != NAME:
        raise RippleValueError(f"the bot's game must be {NAME}, not {game}")
    return _BotPolicy(bots, game.get_parameters())


class _BotPolicy:
    """A policy that asks OpenSpiel bots for its moves: one for all seats, or one for each."""

    def __init__(self, bots: list[Any], parameters: dict[str, Any] | None) -> None:
        self.name = type(bots[0]).__name__
        self._bots, self._parameters = bots, parameters

    def __getstate__(self) -> dict[str, Any]:
        """Store each Python bot as its class and attributes, since its base class has no pickle."""
        is_python = [
            isinstance(entry, pyspiel.Bot) and hasattr(entry, "__dict__") for entry in self._bots
        ]
        bots = [
            (type(bot), vars(bot)) if is_python_bot else bot
            for bot, is_python_bot in zip(self._bots, is_python, strict=True)
        ]
        return vars(self) | {"_bots": bots}

    def __setstate__(self, values: dict[str, Any]) -> None:
        bots = [
            _rebuild_bot(*entry) if isinstance(entry, tuple) else entry for entry in values["_bots"]
        ]
        vars(self).update(values, _bots=bots)

    def act(self, view: View) -> int:
        parameters = self._parameters
        if parameters is None:
            parameters = asdict(view.rules) | {"rounds": view.rules.rounds or 0}
        _check_rules(rules_from_parameters(parameters), view.rules)
        if len(self._bots) not in (1, view.rules.players):
            raise RippleValueError(f"{len(self._bots)} bots do not fit {view.rules.players} seats")
        bot, state = (
            self._bots[view.seat % len(self._bots)],
            RippleGame(parameters).state_from(view),
        )
        is_agent = isinstance(bot, rl_agent.AbstractAgent)
        action = _ask_agent(bot, state) if is_agent else bot.step(state)
        if action in (None, pyspiel.INVALID_ACTION):
            raise RippleValueError(
                f"the bot has no move for seat {view.seat}. If it is made for one seat, "
                f"{_ONE_BOT_PER_SEAT}"
            )
        return int(action)


def _rebuild_bot(bot_class: Any, attributes: dict[str, Any]) -> Any:
    """Recreate a Python bot from what `_BotPolicy.__getstate__` stored."""
    bot = bot_class.__new__(bot_class)
    pyspiel.Bot.__init__(bot)
    vars(bot).update(attributes)
    return bot


def _ask_agent(agent: Any, state: RippleState) -> Any:
    """Return the action of an agent, such as DQN, which expects an `rl_environment` time step."""
    seats = range(state.num_players())
    observations = {
        "info_state": [state.observation_tensor(seat) for seat in seats],
        "legal_actions": [state.legal_actions(seat) for seat in seats],
        "current_player": state.current_player(),
    }
    step = rl_environment.TimeStep(observations, None, None, rl_environment.StepType.FIRST)
    return getattr(agent.step(step, is_evaluation=True), "action", None)


def _check_rules(bot_rules: Rules, played: Rules) -> None:
    """Check that a bot was made for the rules that are being played."""
    differences = [
        f"{name}={value}, but this one has {getattr(played, name)}"
        for name, value in asdict(bot_rules).items()
        if value != getattr(played, name)
    ]
    if differences:
        raise RippleValueError(
            f"the bot's game has {'; and '.join(differences)}. If it was made for these rules, "
            "give as_policy its game"
        )


def as_bot(policy: Spec, seed: int = 0) -> Any:
    """Wrap a policy as an OpenSpiel bot, for any seat. A restart clears the policy's memory.

    Args:
        policy: A spec or a policy.
        seed: With the number of restarts, it decides what the policy's `reset` is given.
    """
    loaded = load_named_policy(policy).policy
    if needs_opponent_moves(loaded):
        raise RippleValueError(
            f"Cannot make a bot of {policy_label(loaded)}: it needs the opponents' moves, which a "
            "bot is not told. Play it in ripple_agents.evaluate or in a Ripple environment."
        )
    return _PolicyBot(loaded, seed)


class _PolicyBot(pyspiel.Bot):  # type: ignore[misc]
    """An OpenSpiel bot that asks one of our policies for its moves."""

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
        if not isinstance(state, RippleState) or state.current_player() < 0:
            raise RippleValueError(f"the bot needs a state of {NAME} in which a player is to move")
        seat = state.current_player()
        if seat not in self._seated:
            self._seated[seat] = self._for_seat(seat)
        return int(self._seated[seat].act(state.view()))

    def _for_seat(self, seat: int) -> Any:
        """Return the policy, reset for one seat. As in an environment, a stateful one is copied."""
        policy = unwrap_policy(self._policy)
        if is_batched(policy):
            policy = WithAct(policy)
        elif hasattr(policy, "reset"):
            policy = copy.deepcopy(policy)
        if hasattr(policy, "reset"):
            policy.reset(derive_seed(self._seed, "bot", self._games, seat))
        return policy
