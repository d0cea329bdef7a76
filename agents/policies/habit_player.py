"""`HabitPlayer`: champion-v2, with points added to its preferences for some moves."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ripple_env.core.actions import ACTIONS
from ripple_env.core.checks import check_choice
from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.core.types import Array, Observation
from ripple_env.policies.protocol import BuiltInPolicy

from .champions import CLASSES
from .habits import HABITS, habit_biases, strengths_of
from .usage import note_loaded

CHAMPION = "champion-v2"
POINTS_PER_LOGIT = 0.08  # the temperature at which that champion was trained
MAX_STRENGTH = 1000  # points; a habit always decides long before this

pinned_champion = functools.cache(CLASSES[CHAMPION])


def champion_points(features: Array) -> Array:
    """Return the champion's preference for each move, in points, with shape (n, 18)."""
    points: Array = pinned_champion().logits(features) * POINTS_PER_LOGIT
    return points


def points_with_habits(features: Array, masks: Array, strengths: Array) -> Array:
    """Return the preferences of players with these habit strengths. Illegal moves get -inf."""
    points: Array = np.where(
        masks, champion_points(features) + habit_biases(features, strengths), -np.inf
    )
    return points


class HabitPlayer(BuiltInPolicy):
    """`champion-v2` with habits, which add points to its preferences for some moves.

    It always plays the legal move that it prefers. For example, `HabitPlayer({"proud": 3})` takes
    your discard only if the champion thinks that this gains more than three points.

    Args:
        habits: The strength of each named habit, in points, from -1,000 to
            1,000. With no habits and no bias, it plays as the champion does.
        bias: A habit of your own. This function gets a batch of observations in the "features"
            encoding, and returns the points to add to each move, with shape (n, 18).
        name: Its label in results. By default, the habits and the function's name.
    """

    encoding = "features"
    name = f"{CHAMPION} with habits"
    bias: Callable[[Observation], ArrayLike] | None = None

    def __init__(
        self,
        habits: Mapping[str, float] | None = None,
        bias: Callable[[Observation], ArrayLike] | None = None,
        name: str | None = None,
    ) -> None:
        if bias is not None and not callable(bias):
            raise RippleTypeError(f"bias must be a function of the observations, not {bias!r:.60}")
        note_loaded(CHAMPION)
        self.habits = _checked_habits({} if habits is None else habits)
        self.bias = bias
        parts = [f"{habit} {strength:g}" for habit, strength in self.habits.items()]
        if bias is not None:
            parts.append(_name_of(bias))
        self.name = name or ", ".join(parts) or "no habits"

    @property
    def _calls_user_code(self) -> bool:  # type: ignore[override]
        return self.bias is not None

    def preferences(self, observations: Observation) -> Array:
        """Return how much it likes each move, in points, with shape (n, 18).

        Only the differences within a row mean anything. Illegal moves get -inf.

        Args:
            observations: A batch in the "features" encoding.
        """
        features, masks = self._checked(observations)
        points = self._points_without_bias(features, masks)
        if self.bias is not None:
            points = points + self._checked_bias(self.bias(observations), len(masks))
        return points

    def probabilities(
        self, observations: Observation, temperature: float = POINTS_PER_LOGIT
    ) -> Array:
        """Return a softmax of its `preferences`, with shape (n, 18), for opponent models.

        The move that it plays is the likeliest one. A row with no legal move is all 0.

        Args:
            observations: A batch in the "features" encoding.
            temperature: In points. The default is the champion's own. About 0.3 suits a model
                that must also fit players whose habits are a little different.
        """
        if not 0 < temperature < np.inf:
            raise RippleValueError(f"temperature must be a positive number, not {temperature}")
        points = self.preferences(observations).astype(float)
        best = np.nan_to_num(points.max(axis=1, keepdims=True), neginf=0)
        weights = np.exp((points - best) / temperature)
        # The best move's weight is 1, so only a row with no legal move sums to less.
        probabilities: Array = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)
        return probabilities

    def act_batch(self, observations: Observation) -> Array:
        """Return the preferred move in each game.

        Args:
            observations: A batch in the "features" encoding.
        """
        actions: Array = self.preferences(observations).argmax(axis=1)
        return actions

    def _choose(self, features: Array, masks: Array) -> Array:
        """Choose actions by the engine's fast path, which is used only without a `bias`."""
        actions: Array = self._points_without_bias(features, masks).argmax(axis=1)
        return actions

    def _points_without_bias(self, features: Array, masks: Array) -> Array:
        strengths = np.tile(strengths_of(self.habits), (len(features), 1))
        return points_with_habits(features, masks, strengths)

    def _checked_bias(self, returned: ArrayLike, games: int) -> Array:
        """Validate what the user's bias function returned, and convert it to floats."""
        points, source = np.asarray(returned), f"the bias {_name_of(self.bias)}"
        if points.shape != (games, ACTIONS):
            found = "None" if returned is None else f"shape {points.shape}"
            raise RippleValueError(
                f"{source} must return shape (n, {ACTIONS}), "
                f"but for n = {games} it returned {found}"
            )
        if points.dtype.kind not in "biuf":
            raise RippleTypeError(f"{source} must return numbers, not {points.dtype}")
        if not np.isfinite(points).all():
            raise RippleValueError(
                f"{source} returned points that are not finite. To rule a move out, give it -1000"
            )
        return points.astype(float)


def _checked_habits(habits: Any) -> dict[str, float]:
    """Validate a mapping from habits' names to strengths, and return it as a dict."""
    if not isinstance(habits, Mapping):
        raise RippleTypeError(
            f'habits must map names to strengths, as in {{"proud": 3}}, not {habits!r:.60}. '
            "Give a function as bias="
        )
    for habit, strength in habits.items():
        check_choice("habit", habit, HABITS)
        if isinstance(strength, bool) or not isinstance(strength, numbers.Real):
            raise RippleTypeError(
                f"the strength of {habit!r} must be a number, not {strength!r:.60}"
            )
        if not abs(float(strength)) <= MAX_STRENGTH:
            raise RippleValueError(
                f"the strength of {habit!r} must be finite, from -{MAX_STRENGTH} to "
                f"{MAX_STRENGTH}, not {strength}"
            )
    return dict(habits)


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
