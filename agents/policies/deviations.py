"""How an opponent's moves have differed from the champion's: the memory of `adaptive-v1`.

The memory is a row of counts for each game. `summarise` turns those into a network's inputs.
"""

import numpy as np

from ripple_env.core.actions import ACTIONS
from ripple_env.core.errors import RippleValueError
from ripple_env.core.types import Array
from ripple_env.encodings.cards import CARDS
from ripple_env.engine import state as s
from ripple_env.engine.jit import inline, kernel
from ripple_env.game.array import GameArray
from ripple_env.policies import feed

from .habit_player import champion_points
from .move_features import MOVE_FEATURES, move_features

# The columns of the counts. A move's *regret* is how many points less the champion likes it than
# its own choice. There is a row for each move feature, and then one for draws and one for the rest.
#   COULD_ADD, ADDED: the champion's move lacked the feature, and a legal one had it; the opponent's
#       had it. In the last two rows: all moves, and those that differed from the champion's.
#   COULD_AVOID, AVOIDED: the same, where the champion's move had the feature.
#   REGRET: of the moves that added the feature, less that of the moves that avoided it.
COULD_ADD, ADDED, COULD_AVOID, AVOIDED, REGRET, _COLUMNS = range(6)
_FEATURES = len(MOVE_FEATURES)
DRAWS, PLACEMENTS, _ROWS = range(_FEATURES, _FEATURES + 3)

_PRIOR_CHANCES, _PRIOR_MOVES = 2, 10  # they shrink early estimates towards the champion's, of 0
_MOVES_IN_A_MATCH = 300  # roughly
_SLIGHT_REGRET = 0.03  # points a move, at which an opponent counts as half unlike the champion


def no_counts(games: int) -> Array:
    """Return the counts at the start of some games, which are all 0."""
    return np.zeros((games, _ROWS, _COLUMNS), np.float32)


def count_moves(counts: Array, opponent_moves: Array) -> Array:
    """Return new counts, which include a batch of "opponent_moves". Flips are left out."""
    opponent_moves = np.asarray(opponent_moves)
    if opponent_moves.ndim != 3 or opponent_moves.shape[::2] != (len(counts), feed.MOVE_SIZE):
        raise RippleValueError(
            f"opponent_moves must have shape ({len(counts)}, moves, {feed.MOVE_SIZE}), "
            f"not {opponent_moves.shape}"
        )
    is_move = opponent_moves[..., feed.PLACE] > 0
    games, places = np.nonzero(is_move & (opponent_moves[..., feed.SEEN + s.PHASE] != s.FLIP))
    moves = opponent_moves[games, places].astype(np.int16)
    cards, actions = np.ascontiguousarray(moves[:, feed.SEEN :]), moves[:, feed.ACTION]
    are_cards = (cards >= CARDS.low) & (cards <= CARDS.high)
    are_actions = (actions >= 0) & (actions < ACTIONS)
    if not (are_cards.all() and are_actions.all()):
        raise RippleValueError("opponent_moves holds values that lie outside its space")

    positions = GameArray.from_cards(cards)
    observations = positions.observe("features", positions.all_rows)
    points = np.where(
        observations["action_mask"], champion_points(observations["observation"]), -np.inf
    )
    regrets = points.max(axis=1) - points[positions.all_rows, actions]
    if not np.isfinite(regrets).all():
        raise RippleValueError("opponent_moves holds a move that was not legal")
    new_counts = np.array(counts, np.float32, order="C").reshape(len(counts), _ROWS, _COLUMNS)
    _add_moves(
        new_counts,
        np.ascontiguousarray(games),
        np.where(cards[:, s.PHASE] == s.DRAW, DRAWS, PLACEMENTS),
        move_features(observations),
        observations["action_mask"],
        np.stack([actions, points.argmax(axis=1)], axis=1),
        regrets,
    )
    return new_counts


def summarise(counts: Array) -> tuple[Array, Array]:
    """Return each opponent's statistics, and how unlike the champion it is, from 0 to 1.

    Square roots make a rare deviation stand out from none at all.
    """
    moves = counts[:, DRAWS:, COULD_ADD].sum(axis=1, keepdims=True)
    added = counts[..., ADDED] / (counts[..., COULD_ADD] + _PRIOR_CHANCES)
    avoided = counts[:, :DRAWS, AVOIDED] / (counts[:, :DRAWS, COULD_AVOID] + _PRIOR_CHANCES)
    regret = counts[..., REGRET] / (moves + _PRIOR_MOVES)
    experience = moves / (moves + _MOVES_IN_A_MATCH / 5)
    parts = np.sqrt(added), np.sqrt(avoided), 2 * np.sign(regret) * np.sqrt(abs(regret)), experience
    mean_regret = regret[:, DRAWS:].sum(axis=1)
    return np.concatenate(parts, axis=1), mean_regret / (mean_regret + _SLIGHT_REGRET)


@inline
def _has_alternative(features: Array, mask: Array, feature: int, value: float) -> bool:
    """Return whether some legal move has a different value of this feature."""
    found = False
    for action in range(ACTIONS):
        found |= mask[action] != 0 and features[action, feature] != value
    return found


@kernel
def _add_moves(
    counts: Array,
    games: Array,
    kinds: Array,
    features: Array,
    masks: Array,
    choices: Array,
    regrets: Array,
) -> None:
    """Add moves to their games' counts. `choices` has the opponent's and the champion's action."""
    for move in range(len(games)):
        game_counts, regret = counts[games[move]], regrets[move]
        played, advised = choices[move, 0], choices[move, 1]
        game_counts[kinds[move], COULD_ADD] += 1
        game_counts[kinds[move], ADDED] += played != advised
        game_counts[kinds[move], REGRET] += regret
        for feature in range(_FEATURES):
            expected = features[move, advised, feature]
            if _has_alternative(features[move], masks[move], feature, expected):
                change = features[move, played, feature] - expected
                game_counts[feature, COULD_AVOID if expected else COULD_ADD] += 1
                game_counts[feature, AVOIDED if expected else ADDED] += abs(change)
                game_counts[feature, REGRET] += change * regret
