"""The game and its states. Each card that comes to light is a chance node over its rank."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyspiel
from open_spiel.python.observation import IIGObserverForPublicInfoGame

from ..core.actions import ACTION_NAMES, ACTIONS
from ..core.cards import MAX_PLAYERS, MIN_PLAYERS, OPENING_FLIPS, POINTS, RANK_NAMES, RANKS, SLOTS
from ..core.checks import one_of, whole_number
from ..core.errors import BadValue
from ..core.rules import Rules, rules_from
from ..core.types import Array
from ..encodings import encoding_named
from ..engine.rewards import POINTS_PER_REWARD, REWARDS
from ..engine.scoring import ALL_LINKS, LINK_BONUS
from ..engine.state import HELD_FROM_STOCK
from ..game.game import ONLY_ROW, Game
from ..game.view import View
from ..render.text import seats_text
from ..render.words import seat_names

NAME = "python_ripple"
_OPTIONS = {"reward": "win", "encoding": "features"}
_MOVES_A_TURN = 3  # a draw, a placement and a stop. Each ripple turns a card up, so they are few
_LONGEST_GAME = 2**29  # OpenSpiel doubles it in a 32-bit integer
_WIDEST_MARGIN = SLOTS * max(POINTS) + ALL_LINKS * LINK_BONUS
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


def rules_in(parameters: Mapping[str, Any]) -> Rules:
    """OpenSpiel has no None, so `rounds=0` plays to the target."""
    rules = {"rounds": 1} | {
        name: each for name, each in parameters.items() if name not in _OPTIONS
    }
    return rules_from(rules | {"rounds": rules["rounds"] or None}, tuple(_OPTIONS))


class RippleGame(pyspiel.Game):  # type: ignore[misc]
    def __init__(self, params: Mapping[str, Any] | None = None) -> None:
        params = dict(params or {})
        options, self.rules = _OPTIONS | params, rules_in(params)
        one_of("reward", options["reward"], ("win", "margin"))
        self.reward, self.encoding = options["reward"], options["encoding"]
        encoding_named(self.encoding)
        rules, rounds = self.rules, self.rules.rounds or self.rules.max_rounds
        a_round = rules.players * (OPENING_FLIPS + SLOTS + (rules.turn_limit + 1) * _MOVES_A_TURN)
        most = 1.0 if self.reward == "win" else rounds * _WIDEST_MARGIN / POINTS_PER_REWARD
        info = pyspiel.GameInfo(
            num_distinct_actions=ACTIONS,
            max_chance_outcomes=RANKS,
            num_players=rules.players,
            min_utility=-most,
            max_utility=most,
            utility_sum=0.0,
            max_game_length=min(rounds * a_round, _LONGEST_GAME),
        )
        super().__init__(_TYPE, info, params)

    def __reduce__(self) -> tuple[Any, ...]:
        """OpenSpiel's own pickling would lose the attributes."""
        return RippleGame, (self.get_parameters(),)

    def new_initial_state(self) -> "RippleState":
        return RippleState(self, _opening(self.rules, self.reward))

    def state_from(self, view: View) -> "RippleState":
        """The position that a seat sees, with no history."""
        position = replace(_opening(self.rules, self.reward), game=Game.from_view(view, seed=0))
        return RippleState(self, position, origin=position)

    def make_py_observer(self, iig_obs_type: Any = None, params: Any = None) -> Any:
        if isinstance(iig_obs_type, Mapping):  # `make_observer(params)` passes those alone
            iig_obs_type, params = None, iig_obs_type
        if iig_obs_type is None or (iig_obs_type.public_info and not iig_obs_type.perfect_recall):
            return _Observer(self.encoding, self.rules.players, params)
        return _HistoryObserver(iig_obs_type, params)


@dataclass(frozen=True)
class _Position:
    """It never changes, so clones of a state share it. No hidden card of `game` is ever used."""

    game: Game
    reward: int
    returns: tuple[float, ...]
    action: int | None = None  # a move that waits for its cards
    cards: tuple[int, ...] = ()  # its own, if it shows one, and then those turned up for scoring
    odds: tuple[float, ...] = ()  # of the next of those, by rank

    def __deepcopy__(self, memo: Any) -> "_Position":
        return self

    def describe(self, seat: int | None = None) -> str:
        """All that decides the rest of the game, since algorithms use this as a position's key."""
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
        """Play the move if these are all the cards that it needs, and else wait for the next."""
        odds = self.game.chances(action)
        if odds is not None and not cards:
            return replace(self, action=action, odds=tuple(odds.tolist()))
        shown, scored = (None, cards) if odds is None else (cards[0], cards[1:])
        game = self.game.clone()
        game.step(action, shown)
        if len(game.history) == len(self.game.history):
            return _Position(game, self.reward, self.returns)

        face_down, pool = game._as_array().turned_up_last(0)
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
        game._as_array().force_face_down(0, grids)
        game.step(action)
        returns = self.returns + game._as_array().last_round_rewards(ONLY_ROW, self.reward)[0]
        return _Position(game, self.reward, tuple(returns.tolist()))


def _opening(rules: Rules, reward: str) -> _Position:
    return _Position(Game(rules, seed=0), REWARDS.index(reward), (0.0,) * rules.players)


class RippleState(pyspiel.State):  # type: ignore[misc]
    _origin: _Position | None = None  # where its history starts, if that is not the deal

    def __init__(
        self, game: RippleGame, position: _Position, origin: _Position | None = None
    ) -> None:
        super().__init__(game)
        self._position, self._origin = position, origin

    def view(self, seat: int | None = None) -> View:
        """What a seat knows; by default, the mover. At a chance node, the move is not yet made."""
        return self._position.game.view(seat)

    def current_player(self) -> Any:
        if self._position.odds:
            return pyspiel.PlayerId.CHANCE
        game = self._position.game
        return pyspiel.PlayerId.TERMINAL if game.is_over else game.current_player

    def is_terminal(self) -> bool:
        return self._position.game.is_over

    def returns(self) -> list[float]:
        return [each if self.is_terminal() else 0.0 for each in self._position.returns]

    def chance_outcomes(self) -> list[tuple[int, float]]:
        return [(rank, odds) for rank, odds in enumerate(self._position.odds) if odds]

    def _legal_actions(self, player: int) -> list[int]:
        return self._position.game.legal_actions()

    def _apply_action(self, action: int) -> None:
        position = self._position
        if position.action is None:
            self._position = position.after(action, ())
        elif position.odds[whole_number("a chance outcome", action, 0, RANKS - 1)]:
            self._position = position.after(position.action, (*position.cards, action))
        else:
            raise BadValue(f"no {RANK_NAMES[action]} is left that could come")

    def _action_to_string(self, player: int, action: int) -> str:
        return RANK_NAMES[action] if player == pyspiel.PlayerId.CHANCE else ACTION_NAMES[action]

    def __str__(self) -> str:
        return self._position.describe()


class _HistoryObserver(IIGObserverForPublicInfoGame):  # type: ignore[misc]
    """The history, after the position from which it starts."""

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
            raise BadValue(f"an observation takes no parameters, not {params}")
        self._encoding = encoding
        self.tensor: Array = np.zeros(encoding_named(encoding).size + players, np.float32)
        self.dict = {"observation": self.tensor[:-players], "seat": self.tensor[-players:]}

    def set_from(self, state: RippleState, player: int) -> None:
        self.dict["observation"][:] = state.view(player).observation(self._encoding)["observation"]
        self.dict["seat"][:] = np.arange(len(self.dict["seat"])) == player

    def string_from(self, state: RippleState, player: int) -> str:
        return state._position.describe(player)


pyspiel.register_game(_TYPE, RippleGame)
