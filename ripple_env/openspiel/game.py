"""The OpenSpiel game and its states. Each revealed card is a chance node over its rank."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyspiel
from open_spiel.python.observation import IIGObserverForPublicInfoGame

from ..core.actions import ACTION_NAMES, ACTIONS
from ..core.cards import MAX_PLAYERS, MIN_PLAYERS, OPENING_FLIPS, RANK_NAMES, RANKS, SLOTS
from ..core.checks import check_choice, check_int
from ..core.errors import RippleValueError
from ..core.rules import Rules, rules_from_kwargs
from ..core.types import Array
from ..encodings import get_encoding
from ..engine.rewards import POINTS_PER_REWARD, REWARDS
from ..engine.scoring import MAX_MARGIN
from ..engine.state import HELD_FROM_STOCK
from ..game.game import ONLY_ROW, Game
from ..game.view import View
from ..game.words import seat_names
from ..render.text import seats_text

NAME = "python_ripple"
_OPTIONS = {"reward": "win", "encoding": "features"}
_MOVES_PER_TURN = 3  # a draw, a placement and a stop. Each ripple turns a card up, so they are few
_MAX_GAME_LENGTH = 2**29  # OpenSpiel doubles it in a 32-bit integer

_TYPE = pyspiel.GameType(
    short_name=NAME,
    long_name="Ripple",
    dynamics=pyspiel.GameType.Dynamics.SEQUENTIAL,
    chance_mode=pyspiel.GameType.ChanceMode.EXPLICIT_STOCHASTIC,
    information=pyspiel.GameType.Information.PERFECT_INFORMATION,
    utility=pyspiel.GameType.Utility.ZERO_SUM,
    reward_model=pyspiel.GameType.RewardModel.TERMINAL,
    max_num_players=MAX_PLAYERS,
    min_num_players=MIN_PLAYERS,
    provides_information_state_string=True,
    provides_information_state_tensor=False,
    provides_observation_string=True,
    provides_observation_tensor=True,
    parameter_specification=asdict(Rules(rounds=1)) | _OPTIONS,
)


def rules_from_parameters(parameters: Mapping[str, Any]) -> Rules:
    """Convert OpenSpiel's parameters to rules. It has no None, so `rounds=0` means a target."""
    rules = {"rounds": 1} | {
        name: value for name, value in parameters.items() if name not in _OPTIONS
    }
    return rules_from_kwargs(rules | {"rounds": rules["rounds"] or None}, tuple(_OPTIONS))


class RippleGame(pyspiel.Game):  # type: ignore[misc]
    """Ripple as an OpenSpiel game. Its parameters are the rules, `reward` and `encoding`."""

    def __init__(self, params: Mapping[str, Any] | None = None) -> None:
        params = dict(params or {})
        options, self.rules = _OPTIONS | params, rules_from_parameters(params)
        check_choice("reward", options["reward"], ("win", "margin"))
        self.reward, self.encoding = options["reward"], options["encoding"]
        get_encoding(self.encoding)
        rules, rounds = self.rules, self.rules.rounds or self.rules.max_rounds
        moves_per_round = rules.players * (
            OPENING_FLIPS + SLOTS + (rules.turn_limit + 1) * _MOVES_PER_TURN
        )
        max_utility = 1.0 if self.reward == "win" else rounds * MAX_MARGIN / POINTS_PER_REWARD
        info = pyspiel.GameInfo(
            num_distinct_actions=ACTIONS,
            max_chance_outcomes=RANKS,
            num_players=rules.players,
            min_utility=-max_utility,
            max_utility=max_utility,
            utility_sum=0.0,
            max_game_length=min(rounds * moves_per_round, _MAX_GAME_LENGTH),
        )
        super().__init__(_TYPE, info, params)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the game by its parameters. OpenSpiel's pickling would lose the attributes."""
        return RippleGame, (self.get_parameters(),)

    def new_initial_state(self) -> "RippleState":
        return RippleState(self, _initial_position(self.rules, self.reward))

    def state_from(self, view: View) -> "RippleState":
        """Return the state that a view shows, with no history."""
        position = replace(
            _initial_position(self.rules, self.reward), game=Game.from_view(view, seed=0)
        )
        return RippleState(self, position, origin=position)

    def make_py_observer(self, iig_obs_type: Any = None, params: Any = None) -> Any:
        if isinstance(iig_obs_type, Mapping):  # `make_observer(params)` passes those alone
            iig_obs_type, params = None, iig_obs_type
        if iig_obs_type is None or (iig_obs_type.public_info and not iig_obs_type.perfect_recall):
            return _Observer(self.encoding, self.rules.players, params)
        return _HistoryObserver(iig_obs_type, params)


@dataclass(frozen=True)
class _Position:
    """An immutable position, which clones of a state share. No hidden card of `game` is used."""

    game: Game
    reward: int
    returns: tuple[float, ...]
    action: int | None = None  # a move that waits for its cards
    cards: tuple[int, ...] = ()  # its own, if it shows one, and then those turned up for scoring
    odds: tuple[float, ...] = ()  # of the next of those, by rank

    def __deepcopy__(self, memo: Any) -> "_Position":
        return self

    def describe(self, seat: int | None = None) -> str:
        """Describe all that decides the rest of the game, since algorithms use this as a key."""
        view = self.game.view(seat)
        piles = (" ".join(RANK_NAMES[card] for card in pile) for pile in view.discards)
        lines = [
            seats_text(view, seat_names(view.rules.players)),
            f"Piles, from the bottom: {' | '.join(piles)}",
            f"Turns: {view.turns}. Totals: {list(view.totals)}. Paid: {list(self.returns)}",
        ]
        if view.observation("cards")["observation"][HELD_FROM_STOCK]:
            lines.append("The card in hand is from the stock")
        if view.stock_counts is not None:
            lines.append(f"Stock, by rank: {view.stock_counts.tolist()}")
        if self.action is not None:
            cards = "".join(f"{RANK_NAMES[card]}, " for card in self.cards)
            lines.append(f"After '{ACTION_NAMES[self.action]}' come: {cards}...")
        return "\n".join(lines)

    def after(self, action: int, cards: tuple[int, ...]) -> "_Position":
        """Return the position after a move, given the cards that chance has chosen so far.

        If the move needs another card, the result is a chance node that still waits for it.
        """
        odds = self.game.chances(action)
        if odds is not None and not cards:
            return replace(self, action=action, odds=tuple(odds.tolist()))
        shown, scored = (None, cards) if odds is None else (cards[0], cards[1:])
        game = self.game.clone()
        game.step(action, shown)
        if len(game.history) == len(self.game.history):
            return _Position(game, self.reward, self.returns)

        face_down, pool = game._as_array().last_turned_up(0)
        if len(scored) < face_down.sum():
            left = pool - np.bincount(scored, minlength=RANKS)
            return replace(
                self, action=action, cards=cards, odds=tuple((left / left.sum()).tolist())
            )
        grids = np.array(game.history[-1].grids).reshape(face_down.shape)
        grids[face_down] = scored
        if shown is not None:
            grids[self.game.current_player, action] = shown
        game = self.game.clone()
        game._as_array().set_face_down_cards(0, grids)
        game.step(action)
        returns = self.returns + game._as_array().last_round_rewards(ONLY_ROW, self.reward)[0]
        return _Position(game, self.reward, tuple(returns.tolist()))


def _initial_position(rules: Rules, reward: str) -> _Position:
    return _Position(Game(rules, seed=0), REWARDS.index(reward), (0.0,) * rules.players)


class RippleState(pyspiel.State):  # type: ignore[misc]
    """An OpenSpiel state, which is a thin wrapper around a `_Position`."""

    _origin: _Position | None = None  # where its history starts, if that is not the deal

    def __init__(
        self, game: RippleGame, position: _Position, origin: _Position | None = None
    ) -> None:
        super().__init__(game)
        self._position, self._origin = position, origin

    def view(self, seat: int | None = None) -> View:
        """Return a seat's view, by default the mover's. A chance node's move is not yet made."""
        return self._position.game.view(seat)

    def current_player(self) -> Any:
        if self._position.odds:
            return pyspiel.PlayerId.CHANCE
        game = self._position.game
        return pyspiel.PlayerId.TERMINAL if game.is_over else game.current_player

    def is_terminal(self) -> bool:
        return self._position.game.is_over

    def returns(self) -> list[float]:
        return [value if self.is_terminal() else 0.0 for value in self._position.returns]

    def chance_outcomes(self) -> list[tuple[int, float]]:
        return [(rank, odds) for rank, odds in enumerate(self._position.odds) if odds]

    def _legal_actions(self, player: int) -> list[int]:
        return self._position.game.legal_actions()

    def _apply_action(self, action: int) -> None:
        position = self._position
        if position.action is None:
            self._position = position.after(action, ())
        elif position.odds[check_int("a chance outcome", action, 0, RANKS - 1)]:
            self._position = position.after(position.action, (*position.cards, action))
        else:
            raise RippleValueError(f"no {RANK_NAMES[action]} is left among the hidden cards")

    def _action_to_string(self, player: int, action: int) -> str:
        return RANK_NAMES[action] if player == pyspiel.PlayerId.CHANCE else ACTION_NAMES[action]

    def __str__(self) -> str:
        return self._position.describe()


class _HistoryObserver(IIGObserverForPublicInfoGame):  # type: ignore[misc]
    """Gives the information state: the history, after the position that it starts from."""

    def string_from(self, state: RippleState, player: int) -> str:
        history = str(super().string_from(state, player))
        if state._origin is None or not self._iig_obs_type.public_info:
            return history
        return f"{state._origin.describe()}\n{history}"


class _Observer:
    """The engine's observation, and then the observer's seat, one-hot.

    An observation is relative to its seat, but OpenSpiel's AlphaZero learns seat 0's value.
    """

    def __init__(self, encoding: str, players: int, params: Any) -> None:
        if params:
            raise RippleValueError(f"an observation takes no parameters, not {params}")
        self._encoding = encoding
        self.tensor: Array = np.zeros(get_encoding(encoding).size + players, np.float32)
        self.dict = {"observation": self.tensor[:-players], "seat": self.tensor[-players:]}

    def set_from(self, state: RippleState, player: int) -> None:
        self.dict["observation"][:] = state.view(player).observation(self._encoding)["observation"]
        self.dict["seat"][:] = np.arange(len(self.dict["seat"])) == player

    def string_from(self, state: RippleState, player: int) -> str:
        return state._position.describe(player)


pyspiel.register_game(_TYPE, RippleGame)
