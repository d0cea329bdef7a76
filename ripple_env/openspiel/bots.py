"""OpenSpiel's bots as our policies, and our policies as its bots."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pyspiel
from open_spiel.python import rl_agent, rl_environment

from ..core.cards import MIN_PLAYERS
from ..core.errors import BadType, BadValue
from ..core.rules import Rules
from ..core.seeds import derive_seed
from ..game.view import View
from ..policies.pool import Spec, named_policy
from ..policies.protocol import WithAct, is_batched, label_of, unwrapped, watches_moves
from .game import NAME, RippleGame, RippleState, rules_in

_ONE_EACH = "give as_policy a list with a bot for each seat"


def as_policy(bot: Any, game: Any = None) -> Any:
    """An OpenSpiel bot or agent as a policy. It is given a state with no history for each move.

    Args:
        bot: One that can play any seat, as MCTS can, or a list with one for each seat, in order.
        game: The game that it was made for; other rules are refused. By default it is the bot's
            `_game`, which MCTS in Python has, or else the default game.
    """
    bots = list(bot) if isinstance(bot, Sequence) else [bot]
    if not bots or not all(callable(getattr(each, "step", None)) for each in bots):
        raise BadType(f"a bot must be an object with a step(state) method, not {bot!r}")
    if any(isinstance(each, pyspiel.MCTSBot | pyspiel.ISMCTSBot) for each in bots):
        raise BadType(
            "OpenSpiel's MCTS in C++ crashes on any game that is written in Python: "
            "use open_spiel.python.algorithms.mcts.MCTSBot"
        )
    if len(bots) == 1 and type(bots[0]) is pyspiel.Bot:
        raise BadValue(f"a bot in C++ crashes in any seat but its own: {_ONE_EACH}")
    game = game or getattr(bots[0], "_game", None)
    if game is None and all(isinstance(each, _PolicyBot) for each in bots):
        return _BotPolicy(bots, None)  # our own policies play under any rules
    game = game or RippleGame({"players": max(len(bots), MIN_PLAYERS)})
    if game.get_type().short_name != NAME:
        raise BadValue(f"the bot's game must be {NAME}, not {game}")
    return _BotPolicy(bots, game.get_parameters())


class _BotPolicy:
    def __init__(self, bots: list[Any], parameters: dict[str, Any] | None) -> None:
        self.name = type(bots[0]).__name__
        self._bots, self._parameters = bots, parameters

    def __getstate__(self) -> dict[str, Any]:
        """A tournament plays copies, but OpenSpiel's base class of bots cannot be pickled."""
        is_python = [
            isinstance(each, pyspiel.Bot) and hasattr(each, "__dict__") for each in self._bots
        ]
        bots = [
            (type(bot), vars(bot)) if ours else bot
            for bot, ours in zip(self._bots, is_python, strict=True)
        ]
        return vars(self) | {"_bots": bots}

    def __setstate__(self, values: dict[str, Any]) -> None:
        bots = [_rebuilt(*each) if isinstance(each, tuple) else each for each in values["_bots"]]
        vars(self).update(values, _bots=bots)

    def act(self, view: View) -> int:
        parameters = self._parameters
        if parameters is None:
            parameters = asdict(view.rules) | {"rounds": view.rules.rounds or 0}
        _check_rules(rules_in(parameters), view.rules)
        if len(self._bots) not in (1, view.rules.players):
            raise BadValue(f"{len(self._bots)} bots do not fit {view.rules.players} seats")
        bot, state = (
            self._bots[view.seat % len(self._bots)],
            RippleGame(parameters).state_from(view),
        )
        is_agent = isinstance(bot, rl_agent.AbstractAgent)
        action = _agents_move(bot, state) if is_agent else bot.step(state)
        if action in (None, pyspiel.INVALID_ACTION):
            raise BadValue(
                f"the bot has no move for seat {view.seat}. If it is made for one seat, {_ONE_EACH}"
            )
        return int(action)


def _rebuilt(kind: Any, attributes: dict[str, Any]) -> Any:
    pyspiel.Bot.__init__(bot := kind.__new__(kind))
    vars(bot).update(attributes)
    return bot


def _agents_move(agent: Any, state: RippleState) -> Any:
    """An agent, such as DQN, takes what `rl_environment` would give it."""
    seats = range(state.num_players())
    observations = {
        "info_state": [state.observation_tensor(seat) for seat in seats],
        "legal_actions": [state.legal_actions(seat) for seat in seats],
        "current_player": state.current_player(),
    }
    step = rl_environment.TimeStep(observations, None, None, rl_environment.StepType.FIRST)
    return getattr(agent.step(step, is_evaluation=True), "action", None)


def _check_rules(bots: Rules, played: Rules) -> None:
    if differences := [
        f"{name}={own}, but this one has {getattr(played, name)}"
        for name, own in asdict(bots).items()
        if own != getattr(played, name)
    ]:
        raise BadValue(
            f"the bot's game has {'; and '.join(differences)}. If it was made for these rules, "
            "give as_policy its game"
        )


def as_bot(policy: Spec, seed: int = 0) -> Any:
    """A policy as an OpenSpiel bot, for any seat. A restart begins a new game for its memory.

    Args:
        policy: A spec or a policy.
        seed: With the number of restarts, it decides what the policy's `reset` is given.
    """
    loaded = named_policy(policy).policy
    if watches_moves(loaded):
        raise BadValue(
            f"Cannot make a bot of {label_of(loaded)}: it needs the opponents' moves, which a bot "
            "is not told. Play it in ripple_agents.evaluate or in a Ripple environment."
        )
    return _PolicyBot(loaded, seed)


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
