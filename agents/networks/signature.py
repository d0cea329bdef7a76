"""How a user's network is called, beyond its encoding. This module does not import torch."""

import inspect
from typing import Any, NamedTuple

from gymnasium import spaces

from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Observation
from ripple_env.encodings import ENCODINGS
from ripple_env.policies.feed import OPPONENT_MOVES_KEY as OPPONENT_MOVES
from ripple_env.policies.protocol import has_memory, needs_opponent_moves

STANDARD_KEYS = {"observation", "observation_mask", "action_mask", OPPONENT_MOVES}
_NAMES_FOR_MEMORY = {"state", "states", "h", "h0", "hx", "hidden", "hidden_state", "memory"}


class Signature(NamedTuple):
    """How a network is called. It is fixed when training starts, and saved with the weights.

    Attributes:
        is_recurrent: It takes `state`, and returns the new one.
        moves_table: If it takes `opponent_moves`, the table size that they are padded to.
        env_space: If it trains on a user's environment, that one's observation space.
        env_sample: A few of that environment's observations, to test the network on.
    """

    is_recurrent: bool = False
    moves_table: int | None = None
    env_space: spaces.Space[Any] | None = None
    env_sample: Observation | None = None

    @property
    def dict_keys(self) -> list[str]:
        """The keys that the network gets as a dict. It gets a tensor unless a wrapper added one."""
        if not isinstance(self.env_space, spaces.Dict):
            return []
        keys = list(self.env_space.keys())
        return [] if "observation" in keys and set(keys) <= STANDARD_KEYS else keys

    def for_network(self, network: Any, name: str, players: int) -> "Signature":
        """Return this signature with the memory and the opponents' moves that a network asks for.

        Its `forward` must have the matching parameters.
        """
        parameters = inspect.signature(network.forward).parameters
        takes_any = any(
            parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
        )
        extra = set(list(parameters)[1:])
        wants_moves = getattr(network, OPPONENT_MOVES, False)
        if not isinstance(wants_moves, bool):
            raise RippleValueError(
                f"{name}.opponent_moves must be True or False, not {wants_moves!r:.60}"
            )
        for is_asked_for, request, keyword, unfilled in (
            (has_memory(network), "initial_state", "state", extra & _NAMES_FOR_MEMORY),
            (wants_moves, "opponent_moves = True", OPPONENT_MOVES, extra & {OPPONENT_MOVES}),
        ):
            if is_asked_for and keyword not in extra and not takes_any:
                raise RippleValueError(
                    f"Cannot train {name}: it has {request}, but its forward does not take "
                    f"`{keyword}`. Write forward(self, observation, {keyword})."
                )
            if unfilled and not is_asked_for:
                raise RippleValueError(
                    f"Cannot train {name}: its forward takes `{min(unfilled)}`, which it would "
                    f"never be given. Give the class {request}, and call the parameter `{keyword}`."
                )
        if wants_moves and self.env_sample is not None and OPPONENT_MOVES not in self.env_sample:
            raise RippleValueError(
                f"Cannot train {name}: it asks for the opponents' moves, but the observations "
                "have no such key. Make the environment with opponent_moves=True and flat=False."
            )
        table = players if needs_opponent_moves(network) else None
        return self._replace(is_recurrent=has_memory(network), moves_table=table)


PLAIN = Signature()  # the observation alone, in one of our encodings


def is_standard_space(space: spaces.Space[Any] | None, encoding: str) -> bool:
    """Return whether an observation space has an encoding's form. None counts as standard."""
    if isinstance(space, spaces.Dict):
        if "observation" not in space.spaces or not space.spaces.keys() <= STANDARD_KEYS:
            return False
        space = space["observation"]
    return space is None or space.shape == (ENCODINGS[encoding].size,)


def shapes_of(space: spaces.Space[Any]) -> Any:
    """Return a space's shape, or for a `Dict`, the shape of each of its keys."""
    if isinstance(space, spaces.Dict):
        return {key: part.shape for key, part in space.items()}
    return space.shape


def check_encoding(name: str, network_encoding: str, env_encoding: str) -> None:
    """Refuse a network whose encoding differs from its environment's."""
    if network_encoding != env_encoding:
        raise RippleValueError(
            f"Cannot train {name}: it takes {network_encoding!r}, but the environment gives "
            f"{env_encoding!r}. Make that with encoding={network_encoding!r}."
        )
