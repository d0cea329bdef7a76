"""Checked translation between Python's values and the engine's records."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.cards import COLUMNS, RANK_NAMES, RANKS, ROWS, SLOTS
from ..core.checks import check_int_array
from ..core.errors import RippleValueError
from ..core.rules import Rules, rules_or_default
from ..core.types import Array
from ..engine import scoring
from ..engine import state as s

NO_STACK = np.zeros(0, np.int8)


def rules_table(rules: Rules) -> Array:
    """Return an empty table with these rules written into it."""
    table = np.zeros(s.TABLE_SIZE, np.int16)
    table[s.PLAYERS] = rules.players
    table[s.TARGET] = rules.target
    table[s.ROUNDS] = rules.rounds or 0
    table[s.MATCH_BY_POINTS] = rules.match_by == "points"
    table[s.SAME_RANK_BLOCKS] = rules.block_party == "same"
    table[s.FIVE_PAIR_BONUS] = rules.five_pair_bonus
    table[s.ANY_RIPPLE_START] = rules.ripple_start == "any"
    table[s.TURN_LIMIT] = rules.turn_limit
    table[s.MAX_ROUNDS] = rules.max_rounds
    return table


def write_rules(records: Array, rules: Rules) -> None:
    """Set the rules of some records that are not yet dealt. `rules_from_record` reads them back."""
    records["table"] = rules_table(rules)


def rules_from_record(record: Array) -> Rules:
    """Return the rules of the game in a one-record array."""
    return rules_from_table(record["table"][0])


def rules_from_table(table: Array) -> Rules:
    """Return the rules in a table, or in a "cards" observation."""
    return _rules_from_fields(table[s.PLAYERS :].tobytes())


@functools.lru_cache
def _rules_from_fields(fields: bytes) -> Rules:
    """Build `Rules` from the bytes of a table's last fields. Bytes can be a cache's key."""
    table = dict(enumerate(np.frombuffer(fields, np.int16).tolist(), s.PLAYERS))
    return Rules(
        players=table[s.PLAYERS],
        target=table[s.TARGET],
        rounds=table[s.ROUNDS] or None,
        match_by="points" if table[s.MATCH_BY_POINTS] else "rank",
        block_party="same" if table[s.SAME_RANK_BLOCKS] else "any",
        five_pair_bonus=table[s.FIVE_PAIR_BONUS],
        ripple_start="any" if table[s.ANY_RIPPLE_START] else "match",
        turn_limit=table[s.TURN_LIMIT],
        max_rounds=table[s.MAX_ROUNDS],
    )


def blank_records(rules: Rules, seeds: ArrayLike) -> Array:
    """Return one record for each seed, not yet dealt."""
    seeds = np.asarray(seeds, np.uint64)
    states = np.zeros(len(seeds), s.STATE)
    states["seed"] = seeds
    write_rules(states, rules)
    return states


def copy_records(states: Array | bytes) -> Array:
    """Copy contiguous records as bytes; NumPy's own copy goes field by field, far more slowly."""
    raw = states if isinstance(states, bytes) else states.tobytes()
    return np.frombuffer(bytearray(raw), s.STATE)


def check_stacked_deck(deck: ArrayLike | None, rules: Rules) -> Array:
    """Return a user's `deck` as an array of ranks, if the decks hold that many of each."""
    if deck is None or deck is NO_STACK:
        return NO_STACK
    ranks = check_int_array("deck", deck, (np.size(deck),), 0, RANKS - 1)
    for name, count, copies in zip(RANK_NAMES, np.bincount(ranks), rules.copies, strict=False):
        if count > copies:
            raise RippleValueError(
                f"the deck has {count} of rank {RANK_NAMES.index(name)} ({name}), "
                f"but {rules.players} players use only {copies}"
            )
    return ranks.astype(np.int8)


class GridAnalysis(NamedTuple):
    """A grid's score, pairs and Block Parties."""

    score: int  # of the face-up cards
    pairs: Array  # (5,): is the column a pair?
    links: Array  # (4,): is it in a Block Party with the next?

    def is_in_block_party(self, column: int) -> bool:
        """Return whether a column is linked to either of its neighbours."""
        return bool(self.links[max(column - 1, 0) : column + 1].any())


def analyse_grid(grid: Array, rules: Rules) -> GridAnalysis:
    """Score a grid that the engine wrote, and find its pairs and Block Parties."""
    pairs, links = np.zeros(COLUMNS, np.bool_), np.zeros(COLUMNS - 1, np.bool_)
    score = scoring.score_and_mark_pairs(
        rules_table(rules), grid.reshape(SLOTS).astype(np.int64), pairs, links
    )
    return GridAnalysis(score, pairs, links)


def score_grid(grid: Sequence[Sequence[int]] | Array, rules: Rules | None = None) -> int:
    """Return the score of a grid.

    Example:

        score_grid([[5, 8, 2, 9, 9], [5, 8, 3, 9, 9]])  # -35

    Args:
        grid: Two rows of five ranks, all face up.
        rules: By default, `Rules()`.
    """
    ranks = check_int_array("grid", grid, (ROWS, COLUMNS), 0, RANKS - 1)
    return analyse_grid(ranks, rules_or_default(rules)).score
