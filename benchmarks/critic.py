"""How true the champion's critic is: to its own backups, and to rollouts."""

import numpy as np

from ripple_agents import load
from ripple_agents.analysis.analyst import analyst_named
from ripple_agents.analysis.rollouts import estimate, roll_out
from ripple_agents.reports.tables import plus_minus
from ripple_env import Rules
from ripple_env.core.types import Array
from ripple_env.engine.feature_layout import TURNS_USED
from ripple_env.game.array import GameArray

from .timing import table

_FIRST_SEED = 7 * 10**9
_ANALYSTS = ("champion-v2", "champion-v1")


def _moves(games: GameArray, rows: Array, seats: Array, guest: str) -> Array:
    """The guest's move where it holds the mover's seat, and elsewhere the champion's."""
    actions = np.empty(len(rows), np.int64)
    is_guests = games.movers[rows] == seats[rows]
    for name, chosen in ((guest, is_guests), ("champion", ~is_guests)):
        policy = load(name)
        actions[chosen] = policy.act_batch(games.observe(policy.encoding, rows[chosen]))
    return actions


def backups(quick: bool) -> str:
    """At six seats, a round's sum of the critic's corrections for `greedy`, by who moves."""
    rounds, players, analyst = 2 if quick else 1200, 6, analyst_named()
    games = GameArray.dealt([Rules(players, rounds=1)], _FIRST_SEED + np.arange(rounds))
    rows, seats, sums = games.all_rows, games.all_rows % players, np.zeros((rounds, players))
    while len(rows := rows[games.running[rows]]):
        values, choices, _ = analyst.judge_positions(games, rows)
        corrections = analyst.judge_moves(games, rows, choices).margins - values
        places = (games.movers[rows] - seats[rows]) % players
        sums[rows, places] += corrections[np.arange(len(rows)), seats[rows]]
        games.step(rows, _moves(games, rows, seats, "greedy"))
    columns = [estimate(column) for column in (*sums.T, sums.sum(axis=1))]
    return table(
        ("the mover is this many seats to its left", *map(str, range(players)), "all"),
        [["points a round", *(plus_minus(mean, ends, "+.1f") for mean, *ends in columns)]],
    )


def against_rollouts(quick: bool) -> str:
    """The gap between the champion's move and a random other, in games with one `heuristic`."""
    count, rollouts, rows = (2, 2, []) if quick else (300, 300, [])
    for players in (2, 6):
        generator, games = np.random.default_rng(players), _positions(players, count)
        choices = analyst_named().judge_positions(games, games.all_rows).choices
        others = games.action_masks()
        others[games.all_rows, choices] = False
        moves = np.c_[choices, (others * generator.random(others.shape)).argmax(axis=1)]
        played = [
            roll_out(analyst_named(), games.take(row), moves[row[0]], rollouts, seed=0).margins
            for row in games.all_rows[:, None]
        ]
        gaps = np.array([first - second for first, second in played])
        truth, noise = gaps.mean(axis=1), gaps.var(axis=1, ddof=1) / rollouts
        for name in _ANALYSTS:
            worth = analyst_named(name).judge_moves(games, games.all_rows.repeat(2), moves.ravel())
            own = worth.margins.reshape(count, 2, -1)[games.all_rows, :, games.movers]
            errors = own[:, 0] - own[:, 1] - truth
            bias, *ends = estimate(errors)
            root, low, high = np.sqrt(np.maximum(estimate(errors**2 - noise), 0))
            rows.append(
                [
                    str(players),
                    f"`{name}`",
                    f"{truth.mean():.2f}",
                    plus_minus(bias, ends, "+.2f"),
                    f"{np.mean(errors**2) ** 0.5:.2f}",
                    f"{root:.2f} [{low:.2f}, {high:.2f}]",
                ]
            )
    heading = ("seats", "critic", "mean gap", "bias", "RMS error", "less the rollouts' noise")
    return table(heading, rows)


def _positions(players: int, count: int) -> GameArray:
    """One position with a choice of moves from each of so many rounds, drawn evenly."""
    games = GameArray.dealt([Rules(players, rounds=1)], _FIRST_SEED + np.arange(count))
    rows, kept, seen = games.all_rows, games.take(games.all_rows), np.zeros(count)
    generator = np.random.default_rng(0)
    while len(rows := rows[games.running[rows]]):
        open_rows = rows[games.action_masks()[rows].sum(axis=1) > 1]
        seen[open_rows] += 1
        drawn = open_rows[generator.random(len(open_rows)) < 1 / seen[open_rows]]
        kept.put(drawn, games.take(drawn))
        games.step(rows, _moves(games, rows, games.all_rows % players, "heuristic"))
    return kept


def stalls(quick: bool) -> str:
    """How many rounds of the champion's self-play reach the turn limit."""
    rounds, champion, rows = 4 if quick else 20_000, load("champion"), []
    for players in range(2, 7):
        rules = Rules(players, rounds=1)
        games = GameArray.dealt([rules], _FIRST_SEED + np.arange(rounds))
        turns = np.zeros(rounds)
        for going in np.array_split(games.all_rows, 1 + rounds // 1000):
            while len(going := going[games.running[going]]):
                seen = games.observe("features", going)
                turns[going] = np.maximum(turns[going], seen["observation"][:, TURNS_USED])
                games.step(going, champion.act_batch(seen))
        unclosed = sum(games.view(row).closer is None for row in range(rounds))
        rows.append(
            [str(players), f"{unclosed} of {rounds:,}", f"{turns.max() * rules.turn_limit:.0f}"]
        )
    return table(("seats", "rounds at the turn limit", "turns each in the longest"), rows)
