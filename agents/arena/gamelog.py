"""The CSV, with a row for each game of each pairing."""

import csv
import io
import itertools

from ..reports.tables import CSV_BOM, escape_for_csv
from . import tally
from .chunk import Chunk, Played

HEADING = (
    f"{CSV_BOM}policy,opponent,game,seed,seat,rounds,policy_total,opponent_total,win,luck\r\n"
).encode()


def csv_rows(chunk: Chunk, played: Played) -> bytes:
    text, counts, seeds = io.StringIO(), played.by_side(), chunk.seeds().tolist()
    for side, other in itertools.combinations(range(len(chunk.sides)), 2):
        ours, theirs = counts[:, side], counts[:, other]
        ahead = theirs - ours
        luck = (ahead[:, tally.CORRECTED_SCORE] - ahead[:, tally.SCORE]).round(4).tolist()
        wins = played.beats()[:, side, other] if len(chunk.sides) > 2 else ours[:, tally.WINS]
        columns = zip(
            chunk.games,
            seeds,
            (played.sides == side).argmax(axis=1).tolist(),
            ours[:, tally.ROUNDS].astype(int).tolist(),
            ours[:, tally.SCORE].tolist(),
            theirs[:, tally.SCORE].tolist(),
            wins.tolist(),
            luck if chunk.luck else [""] * len(luck),
            strict=True,
        )
        names = escape_for_csv(chunk.sides[side].label), escape_for_csv(chunk.sides[other].label)
        csv.writer(text).writerows((*names, *values) for values in columns)
    return text.getvalue().encode()
