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
from ..core.checks import one_of, true_or_false, whole_number
from ..core.errors import BadType
from ..core.rules import rules_from
from ..encodings import encoding_named
from ..engine.rewards import ILLEGAL_PENALTY, REWARDS
from ..engine.state import OVER
from .branches import choose, usual_promotion
from .encodings import encode_cards, encode_onehot, observation_mask
from .features import encode_features
from .moves import cards_that_could_come, legal_actions, pick, play
from .rounds import finish, pay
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
        impossible_card: The last step's `card` could not come, and was left to chance.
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
        """A copy with these fields changed."""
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
        self.rules = rules_from(rules, ("encoding", "reward", "autoreset"))
        self.num_players = self.rules.players
        self.observation_shape = (encoding_named(encoding).size,)
        one_of("reward", reward, REWARDS)
        self._reward, self._autoreset = reward, true_or_false("autoreset", autoreset)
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
        """A new game. It is the same for every key, since a card is dealt only when it shows."""
        state: State = self._init()
        return state

    def step(self, state: State, action: Any, key: Array, card: Any = NO_CARD) -> State:
        """Play one action. After the end of the game nothing moves, and the rewards are 0.

        Args:
            state: A state of this game.
            action: A masked one, or one out of range, is replaced by the lowest legal action, at
                a penalty of 0.02.
            key: It decides the cards that come to light. Give each step a new one.
            card: The rank that the action brings to light. -1 or 14 leaves it to chance.
        """
        self._check(state, action=action, card=card)
        following: State = self._step(state, jnp.int32(action), key, jnp.int32(card))
        return following

    @usual_promotion()
    def chances(self, state: State, action: Any) -> Array:
        """(15,): the odds of each rank that the action could reveal, and last that none shows."""
        self._check(state, action=action)
        table = state._table
        pool = cards_that_could_come(table, self._played(table, action)) * (table.phase != OVER)
        size = pool.sum()
        return jnp.append(pool / jnp.maximum(size, 1), size == 0).astype(jnp.float32)

    @usual_promotion()
    def observe(self, state: State, seat: Any) -> Array:
        """What a seat sees. Inside `jit`, a seat that is out of range wraps round the table."""
        self._check(state, seat=seat)
        if isinstance(seat, int | np.integer):
            whole_number("seat", seat, 0, self.num_players - 1)
        return self._encode(
            self._options, seen_by(state._table, jnp.int32(seat) % self.num_players)
        )

    def _check(self, state: State, **integers: Any) -> None:
        """Shapes and types are known while tracing, so these mistakes can still be refused."""
        if state.rewards.shape != (self.num_players,):
            raise BadType(
                f"state must be one game of {self.num_players} players, but its rewards have shape "
                f"{state.rewards.shape}. For a batch, use jax.vmap"
            )
        for name, value in integers.items():
            if jnp.ndim(value) or not jnp.issubdtype(jnp.result_type(value), jnp.integer):
                raise BadType(f"{name} must be one integer, not {value!r}")

    def _played(self, table: Table, action: Array) -> Array:
        legal = legal_actions(self._options, table)
        is_legal = (legal & (np.arange(ACTIONS) == action)).any()
        return jnp.int32(
            jnp.where(is_legal, action, jnp.where(legal, np.arange(ACTIONS), ACTIONS).min())
        )

    @usual_promotion()
    def _first_state(self) -> State:
        flags = ("terminated", "truncated", "round_over", "illegal_action", "impossible_card")
        return self._state_of(
            new_game(self.num_players),
            rewards=jnp.zeros(self.num_players, jnp.float32),
            **dict.fromkeys(flags, jnp.bool_(False)),
        )

    @usual_promotion()
    def _next_state(
        self, state: State, action: Array, key: Array, card: Array, scored: Array | None = None
    ) -> State:
        """The tests give `scored`: the grids by seat, as they are turned up if the round ends."""
        before, running = state._table, state._table.phase != OVER
        played = self._played(before, action)
        pool = cards_that_could_come(before, played)
        can_come = (count_ranks(card) * pool).any()
        shown = jnp.int8(jnp.where(can_come, card, pick(pool, key)))
        table, round_over = play(self._options, before, played, shown)
        round_over &= running
        if scored is not None:
            grids = jnp.roll(scored, -table.first_seat, axis=0)
            unseen = table.unseen - count_ranks(jnp.where(table.grids == NO_CARD, grids, NO_CARD))
            table = choose(round_over, table._replace(grids=grids, unseen=unseen), table)
        table, ending = finish(self._options, table, round_over, key)

        illegal = running & (played != action)
        penalty = (illegal & (np.arange(self.num_players) == before.mover)) * ILLEGAL_PENALTY
        terminated, truncated = ending.terminated, ending.truncated
        if self._autoreset:
            table = choose(terminated | truncated, new_game(self.num_players), table)
        else:
            table = choose(running, table, before)
            terminated, truncated = choose(
                running, (terminated, truncated), (state.terminated, state.truncated)
            )
        return self._state_of(
            table,
            rewards=pay(self._reward, ending) - jnp.float32(penalty),
            terminated=terminated,
            truncated=truncated,
            round_over=round_over,
            illegal_action=illegal,
            impossible_card=running & ~can_come & (card != NO_CARD) & (card != NO_CARD_SHOWS),
        )

    def _state_of(self, table: Table, **outcome: Array) -> State:
        return State(
            current_player=table.mover,
            observation=self._encode(self._options, table),
            observation_mask=observation_mask(table),
            legal_action_mask=legal_actions(self._options, table) | (table.phase == OVER),
            totals=table.by_seat(table.totals),
            _table=table,
            **outcome,
        )
