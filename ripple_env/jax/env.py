"""The environment: one state, and one pure step."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.actions import ACTIONS
from ..core.cards import NO_CARD, RANKS
from ..core.checks import check_bool, check_choice, check_int
from ..core.errors import RippleTypeError
from ..core.rules import rules_from_kwargs
from ..encodings import get_encoding
from ..engine.rewards import ILLEGAL_PENALTY, REWARDS
from ..engine.state import OVER
from .branches import default_promotion, tree_where
from .encodings import encode_cards, encode_onehot, observation_mask
from .features import encode_features
from .moves import legal_actions, play, possible_cards, sample_card
from .rounds import compute_rewards, finish_round
from .table import Options, Table, count_ranks, new_game, seen_by

_ENCODERS = {"features": encode_features, "cards": encode_cards, "onehot": encode_onehot}
NO_CARD_SHOWS = RANKS


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """One game, as a pytree. It holds no hidden card, so a planner may look at all of it.

    Args:
        current_player: The seat that is to move.
        observation: That seat's, in the game's encoding.
        observation_mask: (60,) bool: the slots that are face up, from that seat leftwards.
        legal_action_mask: (18,) bool. As in Pgx, it is all True once the game is over.
        rewards: (players,) float32, by seat, for the last step.
        terminated: The game has ended by the rules.
        truncated: The game was cut off at `max_rounds`.
        round_over: The last step ended a round.
        totals: (players,) int32, by seat.
        illegal_action: The last step's action was masked or out of range, and was replaced.
        impossible_card: The last step's `card` was impossible, so chance chose another.
    """

    current_player: Array
    observation: Array
    observation_mask: Array
    legal_action_mask: Array
    rewards: Array
    terminated: Array
    truncated: Array
    round_over: Array
    totals: Array
    illegal_action: Array
    impossible_card: Array
    _table: Table

    def replace(self, **changes: Any) -> "State":
        """Return a copy with these fields changed."""
        return dataclasses.replace(self, **changes)


class Ripple:
    """The game as pure functions of one state, for `jit`, `vmap` and `scan`.

    Args:
        players: From 2 to 6.
        rounds: The length of a game; None plays to the target.
        encoding: "features", "cards" or "onehot".
        reward: "margin", "score" or "win".
        autoreset: The step that ends a game returns its rewards and flags, with the next game's
            position.
        **rules: Any other field of `Rules`.
    """

    num_actions = ACTIONS

    def __init__(
        self,
        players: int = 2,
        rounds: int | None = 1,
        encoding: str = "features",
        reward: str = "margin",
        autoreset: bool = False,
        **rules: Any,
    ) -> None:
        rules |= {"players": players, "rounds": rounds}
        self.rules = rules_from_kwargs(rules, ("encoding", "reward", "autoreset"))
        self.num_players = self.rules.players
        self.observation_shape = (get_encoding(encoding).size,)
        check_choice("reward", reward, REWARDS)
        self._reward, self._autoreset = reward, check_bool("autoreset", autoreset)
        self._options, self._encode = Options.of(self.rules), _ENCODERS[encoding]
        self._encoding = encoding
        # Compiled here, so that a call outside `jit` is quick too.
        self._init, self._step = jax.jit(self._first_state), jax.jit(self._next_state)

    def __reduce__(self) -> tuple[Any, ...]:
        options: dict[str, Any] = {
            "encoding": self._encoding,
            "reward": self._reward,
            "autoreset": self._autoreset,
        }
        return functools.partial(type(self), **options, **dataclasses.asdict(self.rules)), ()

    def init(self, key: Array) -> State:
        """Return a new game. It is the same for every key, since cards are dealt as they show."""
        state: State = self._init()
        return state

    def step(self, state: State, action: Any, key: Array, card: Any = NO_CARD) -> State:
        """Play one action. After the end of the game nothing moves, and the rewards are 0.

        Args:
            state: A state of this game.
            action: A masked one, or one out of range, is replaced by the lowest legal action, at
                a penalty of 0.02.
            key: It decides the cards that are revealed. Give each step a new one.
            card: The rank that the action must reveal. -1 or 14 leaves it to chance.
        """
        self._check_arguments(state, action=action, card=card)
        following: State = self._step(state, jnp.int32(action), key, jnp.int32(card))
        return following

    @default_promotion()
    def chances(self, state: State, action: Any) -> Array:
        """Return 15 odds: of each rank that the action could reveal, and then of no card."""
        self._check_arguments(state, action=action)
        table = state._table
        pool = possible_cards(table, self._legal_or_lowest(table, action)) * (table.phase != OVER)
        size = pool.sum()
        return jnp.append(pool / jnp.maximum(size, 1), size == 0).astype(jnp.float32)

    @default_promotion()
    def observe(self, state: State, seat: Any) -> Array:
        """Return a seat's observation. Inside `jit`, a seat out of range wraps round the table."""
        self._check_arguments(state, seat=seat)
        if isinstance(seat, int | np.integer):
            check_int("seat", seat, 0, self.num_players - 1)
        return self._encode(
            self._options, seen_by(state._table, jnp.int32(seat) % self.num_players)
        )

    def _check_arguments(self, state: State, **integers: Any) -> None:
        """Check shapes and types, which are known even while JAX is tracing."""
        if state.rewards.shape != (self.num_players,):
            raise RippleTypeError(
                f"state must be one game of {self.num_players} players, but its rewards have shape "
                f"{state.rewards.shape}. For a batch, use jax.vmap"
            )
        for name, value in integers.items():
            if jnp.ndim(value) or not jnp.issubdtype(jnp.result_type(value), jnp.integer):
                raise RippleTypeError(f"{name} must be one integer, not {value!r}")

    def _legal_or_lowest(self, table: Table, action: Array) -> Array:
        """Return the action if it is legal, and otherwise the lowest legal action."""
        legal = legal_actions(self._options, table)
        is_legal = (legal & (np.arange(ACTIONS) == action)).any()
        return jnp.int32(
            jnp.where(is_legal, action, jnp.where(legal, np.arange(ACTIONS), ACTIONS).min())
        )

    @default_promotion()
    def _first_state(self) -> State:
        flags = ("terminated", "truncated", "round_over", "illegal_action", "impossible_card")
        return self._make_state(
            new_game(self.num_players),
            rewards=jnp.zeros(self.num_players, jnp.float32),
            **dict.fromkeys(flags, jnp.bool_(False)),
        )

    @default_promotion()
    def _next_state(
        self, state: State, action: Array, key: Array, card: Array, scored: Array | None = None
    ) -> State:
        """Compute `step`.

        Only the tests pass `scored`: the grids by seat, as they are turned up if the round ends.
        """
        before, running = state._table, state._table.phase != OVER
        played = self._legal_or_lowest(before, action)
        pool = possible_cards(before, played)
        is_possible = (count_ranks(card) * pool).any()
        revealed = jnp.int8(jnp.where(is_possible, card, sample_card(pool, key)))
        table, round_over = play(self._options, before, played, revealed)
        round_over &= running
        if scored is not None:
            grids = jnp.roll(scored, -table.first_seat, axis=0)
            unseen = table.unseen - count_ranks(jnp.where(table.grids == NO_CARD, grids, NO_CARD))
            table = tree_where(round_over, table._replace(grids=grids, unseen=unseen), table)
        table, ending = finish_round(self._options, table, round_over, key)

        illegal = running & (played != action)
        penalty = (illegal & (np.arange(self.num_players) == before.mover)) * ILLEGAL_PENALTY
        terminated, truncated = ending.terminated, ending.truncated
        if self._autoreset:
            table = tree_where(terminated | truncated, new_game(self.num_players), table)
        else:
            table = tree_where(running, table, before)
            terminated, truncated = tree_where(
                running, (terminated, truncated), (state.terminated, state.truncated)
            )
        return self._make_state(
            table,
            rewards=compute_rewards(self._reward, ending) - jnp.float32(penalty),
            terminated=terminated,
            truncated=truncated,
            round_over=round_over,
            illegal_action=illegal,
            impossible_card=running & ~is_possible & (card != NO_CARD) & (card != NO_CARD_SHOWS),
        )

    def _make_state(self, table: Table, **outcome: Array) -> State:
        """Build the public state from a table, and the rewards and flags of the last step."""
        return State(
            current_player=table.mover,
            observation=self._encode(self._options, table),
            observation_mask=observation_mask(table),
            legal_action_mask=legal_actions(self._options, table) | (table.phase == OVER),
            totals=table.by_seat(table.totals),
            _table=table,
            **outcome,
        )
