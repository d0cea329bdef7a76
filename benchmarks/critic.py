"""Measure the champion's critic: against its own one-move backups, and against rollouts."""

import numpy as np

from ripple_agents import load
from ripple_agents.analysis.analyst import Analyst, get_analyst
from ripple_agents.analysis.mistakes import MIN_MISTAKE_POINTS
from ripple_agents.analysis.rollouts import mean_with_interval, roll_out
from ripple_agents.analysis.sampling import sample_positions
from ripple_agents.policies.versions import CHAMPIONS
from ripple_agents.reports.tables import plus_minus, with_interval
from ripple_env import Rules
from ripple_env.core.types import Array
from ripple_env.engine.feature_layout import TURNS_USED
from ripple_env.game.array import GameArray

from .timing import table

_FIRST_SEED = 7 * 10**9
_SHARE_OF_DECISIONS = 0.1


def _choose_moves(games: GameArray, rows: Array, seats: Array, guest: str) -> Array:
    """Return the guest policy's move where its seat is to move, and elsewhere the champion's."""
    actions = np.empty(len(rows), np.int64)
    is_guests = games.movers[rows] == seats[rows]
    for name, chosen in ((guest, is_guests), ("champion", ~is_guests)):
        policy = load(name)
        actions[chosen] = policy.act_batch(games.observe(policy.encoding, rows[chosen]))
    return actions


def backups(quick: bool) -> str:
    """Sum, over a six-seat round, the gaps between the critic's values and its backups.

    The values are those of a seat that `greedy` plays, and the sums are split by who moves.
    """
    rounds, players, analyst = 2 if quick else 1200, 6, get_analyst()
    games = GameArray.dealt([Rules(players, rounds=1)], _FIRST_SEED + np.arange(rounds))
    rows, seats, sums = games.all_rows, games.all_rows % players, np.zeros((rounds, players))
    while len(rows := rows[games.running[rows]]):
        values, choices, _ = analyst.evaluate_positions(games, rows)
        corrections = analyst.evaluate_moves(games, rows, choices).margins - values
        places = (games.movers[rows] - seats[rows]) % players
        sums[rows, places] += corrections[np.arange(len(rows)), seats[rows]]
        games.step(rows, _choose_moves(games, rows, seats, "greedy"))
    columns = [mean_with_interval(column) for column in (*sums.T, sums.sum(axis=1))]
    return table(
        ("the mover is this many seats to its left", *map(str, range(players)), "all"),
        [["points a round", *(plus_minus(mean, ends, "+.1f") for mean, *ends in columns)]],
    )


def against_rollouts(quick: bool) -> str:
    """Measure the critic's error in a move's loss, which `analysis/precision.py` records."""
    count, rollouts = (2, 2) if quick else (300, 128)
    rows = []
    for version in reversed(CHAMPIONS):
        for players in (2, 6) if quick else range(2, 7):
            losses, samples = losses_and_rollouts(get_analyst(version), players, count, rollouts)
            errors = losses - samples.mean(axis=1)
            noise = samples.var(axis=1, ddof=1) / rollouts
            bias, *bias_ends = mean_with_interval(errors)
            root, *root_ends = np.sqrt(np.maximum(mean_with_interval(errors**2 - noise), 0))
            rows.append(
                [
                    f"`{version}`",
                    str(players),
                    f"{losses.mean():.1f}",
                    plus_minus(bias, bias_ends, "+.1f"),
                    with_interval(root, root_ends, ".1f"),
                ]
            )
    return table(("critic", "seats", "mean loss", "bias", "RMS error"), rows)


def losses_and_rollouts(
    analyst: Analyst, players: int, count: int, rollouts: int
) -> tuple[Array, Array]:
    """Draw costly moves from whole games of mixed play.

    Returns their losses by the critic, of shape (count,), and by rollouts, (count, rollouts).
    """
    generator = np.random.default_rng(players)
    seeds = _FIRST_SEED + np.arange(count)
    drawn = sample_positions(Rules(players), seeds, _SHARE_OF_DECISIONS, generator)
    games, rows = drawn.positions, drawn.positions.all_rows
    played = drawn.actions[drawn.rows, games.moves_played(rows)].astype(np.int64)
    _, choices, exact = analyst.evaluate_positions(games, rows)
    moves = np.c_[choices, played]
    margins = analyst.evaluate_moves(games, rows.repeat(2), moves.ravel()).margins
    own = margins.reshape(len(rows), 2, -1)[rows, :, games.movers]
    losses = own[:, 0] - own[:, 1]
    chosen = generator.permutation(rows[(losses >= MIN_MISTAKE_POINTS) & ~exact])[:count]
    samples = []
    for row in chosen:
        position = games.take(np.array([row]))
        better, worse = roll_out(analyst, position, moves[row], rollouts, seed=int(row)).margins
        samples.append(better - worse)
    return losses[chosen], np.array(samples)


def stalls(quick: bool) -> str:
    """Count the rounds of the champion's self-play that reach the turn limit."""
    rounds, champion, rows = 4 if quick else 20_000, load("champion"), []
    for players in range(2, 7):
        rules = Rules(players, rounds=1)
        games = GameArray.dealt([rules], _FIRST_SEED + np.arange(rounds))
        turns = np.zeros(rounds)
        for going in np.array_split(games.all_rows, 1 + rounds // 1000):
            while len(going := going[games.running[going]]):
                observations = games.observe("features", going)
                turns[going] = np.maximum(turns[going], observations["observation"][:, TURNS_USED])
                games.step(going, champion.act_batch(observations))
        unclosed = sum(games.view(row).closer is None for row in range(rounds))
        rows.append(
            [str(players), f"{unclosed} of {rounds:,}", f"{turns.max() * rules.turn_limit:.0f}"]
        )
    return table(("seats", "rounds at the turn limit", "turns each in the longest"), rows)
