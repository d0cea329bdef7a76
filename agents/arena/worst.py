"""A tournament's worst moves, as replays and for the viewer."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ripple_env import Replay, Rules
from ripple_env.core.text import escape_unprintable
from ripple_env.render.words import seat_names

from ..reports import viewer
from ..analysis.analyst import Analyst, get_analyst
from ..analysis.precision import RolloutLoss
from ..analysis.review import moves_of_round
from .findings import WorstMove
from .results import Results

FILES = "worst-*.json"
_NAME_LENGTH = 40
_MOVES_SHOWN = 300  # at most, on each side of the move


def replays(results: Results) -> Iterator[tuple[str, Replay]]:
    """Each has a name such as worst-greedy-1-broke-a-pair-lost-31.2-at-move-57.json."""
    ranks: Counter[str] = Counter()
    for move in results.worst_moves or ():
        policy = _slug(move.policy)[-_NAME_LENGTH:].strip("-")
        ranks[policy] += 1
        kind = _slug(move.mistake or move.kind)
        name = f"{policy}-{ranks[policy]}-{kind}-lost-{move.loss:.1f}-at-move-{move.move}"
        yield FILES.replace("*", name), move.replay(Rules(**results.rules))


def _slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower().replace("'", ""))


def for_viewer(results: Results) -> dict[str, Any] | None:
    order = [policy["policy"] for policy in results.policies]
    moves = sorted(results.worst_moves or (), key=lambda move: order.index(move.policy))
    if not moves:
        return None
    analyst, rules = get_analyst(results.analysis), Rules(**results.rules)
    return viewer.viewer_data(analyst, [_shown_round(analyst, move, rules) for move in moves])


def _shown_round(analyst: Analyst, move: WorstMove, rules: Rules) -> dict[str, Any]:
    """The round that holds the move, which opens at that move."""
    replay, index = move.replay(rules), move.move - 1
    moves = moves_of_round(replay, index)
    start, stop = max(moves.start, index - _MOVES_SHOWN), min(moves.stop, index + _MOVES_SHOWN)
    names = seat_names(rules.players, move.players)
    kind = move.mistake or move.kind
    title = escape_unprintable(
        f"{move.policy} loses {move.loss:.1f} points: {kind}, move {move.move}"
    )
    featured = None
    if move.loss_in_rollouts:
        mean, low, high = move.loss_in_rollouts
        featured = viewer.ConfirmedMove(move.move, move.loss, RolloutLoss((mean, low, high), False))
    game = viewer.annotate_game(analyst, replay, names, range(start, stop), featured)
    return game | {"title": title, "start": index - start}
