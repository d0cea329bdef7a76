"""Fixed observations from the middle of games, on which networks are tested."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from ripple_env import BatchGame, Rules
from ripple_env.core.types import Array, Observation
from ripple_env.game.supervisor import counting_other_moves
from ripple_env.policies import feed


@functools.cache
def few_positions(encoding: str, moves_table: int | None = None) -> Observation:
    """Return five observations. Policy files hold logits for these, so they never change."""
    return _play(5, range(5), 30, encoding, moves_table, lambda masks: masks.argmax(axis=1))


@functools.cache
def varied_positions(encoding: str, moves_table: int | None = None) -> Observation:
    """Return 32 observations from games of random moves."""
    generator = np.random.default_rng(0)

    def choose(masks: Array) -> Array:
        actions: Array = (generator.random(masks.shape) * masks).argmax(axis=1)
        return actions

    return _play(32, 0, 45, encoding, moves_table, choose)


def _play(
    count: int,
    seed: int | Iterable[int],
    moves: int,
    encoding: str,
    moves_table: int | None,
    choose: Callable[[Array], Array],
) -> Observation:
    """Make some moves in a batch of games, and return the last observations.

    `moves_table` is the table size, if the observations are to include the opponents' moves.
    """
    batch = BatchGame(count, Rules(moves_table or 2), seed, encoding=encoding)  # type: ignore[arg-type]
    games = batch._games
    move_feed = feed.MoveFeed(count, games.seats) if moves_table else None
    with counting_other_moves(lambda _: None):  # so that a study does not count these as planning
        for _ in range(moves):
            actions = choose(batch.observe()["action_mask"])
            if move_feed:
                move_feed.note(games, games.all_rows, actions)
            batch.step(actions)
    observations = batch.observe()
    if move_feed:
        observations[feed.OPPONENT_MOVES_KEY] = move_feed.since_own_move(
            games, games.all_rows, games.movers
        )
    return observations
