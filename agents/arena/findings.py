"""The records that a tournament's `Results` are made of."""

from dataclasses import dataclass
from typing import Any

from ripple_env import Replay, Rules
from ripple_env.core.text import escape_unprintable

from ..storage.json_files import optional, unstored


@dataclass(frozen=True)
class Pairing:
    """The figures of one policy against another.

    Margins are in points per round, and higher is better for `policy`. Each `_ci` is a 95%
    interval,
    as `[low, high]`.

    Attributes:
        policy: Its spec or name.
        opponent: The opponent's spec or name. It holds all the other seats, unless the table is
            mixed.
        games: How many whole games were played.
        rounds: How many rounds those games had.
        win_rate: The share of the games that `policy` won. A shared win counts as its share.
        win_rate_ci: Its interval.
        margin: The opponent's points minus the policy's.
        margin_ci: Its interval.
        margin_corrected: The margin with the luck removed, or None with `luck=False`.
        margin_corrected_ci: Its interval, or None.
        verdict: "better", "worse" or "cannot be told apart", by the narrowest margin's interval.
            If the win rate shows something else, it says both, as in "worse by margin, better by
            wins".
        style: How `policy` played in these games.
        opponent_style: The same for `opponent`.
        margin_analysed: The margin with the luck removed by the analyst's critic. This and the
            rest are None without `analyse=True`.
        margin_analysed_ci: Its interval.
        points_lost: The policy's regret per round, as `[mean, low, high]`, for "flip", "draw",
            "place", "ripple" and "total".
        opponent_points_lost: The same for `opponent`.
        mistakes: The same points by kind of mistake, costliest first.
        opponent_mistakes: The same for `opponent`.
        unexplained: The part of `margin_analysed` that the two sides' points lost do not explain,
            as `[mean, low, high]`.
        invalid_replies: For a `TextPolicy`, the share of its moves that the fallback made.
        opponent_invalid_replies: The same for `opponent`.
        calls: For a `TextPolicy`, the number of chats that it was sent, including retries.
        opponent_calls: The same for `opponent`.
    """

    policy: str
    opponent: str
    games: int
    rounds: int
    win_rate: float
    win_rate_ci: list[float]
    margin: float
    margin_ci: list[float]
    margin_corrected: float | None
    margin_corrected_ci: list[float] | None
    verdict: str
    style: dict[str, Any] | None = optional()
    opponent_style: dict[str, Any] | None = optional()
    margin_analysed: float | None = optional()
    margin_analysed_ci: list[float] | None = optional()
    points_lost: dict[str, list[float]] | None = optional()
    opponent_points_lost: dict[str, list[float]] | None = optional()
    mistakes: dict[str, list[float]] | None = optional()
    opponent_mistakes: dict[str, list[float]] | None = optional()
    unexplained: list[float] | None = optional()
    invalid_replies: float | None = optional()
    opponent_invalid_replies: float | None = optional()
    calls: int | None = optional()
    opponent_calls: int | None = optional()

    def narrowest_margin(self) -> tuple[float, list[float]]:
        """Return the margin with the narrowest interval, and that interval. The verdict uses it."""
        known = [(self.margin, self.margin_ci)]
        if self.margin_corrected is not None and self.margin_corrected_ci is not None:
            known.insert(0, (self.margin_corrected, self.margin_corrected_ci))
        if self.margin_analysed is not None and self.margin_analysed_ci is not None:
            known.append((self.margin_analysed, self.margin_analysed_ci))
        return min(known, key=lambda estimate: estimate[1][1] - estimate[1][0])


@dataclass(frozen=True)
class Rating:
    """A policy's rating on the Elo scale, with `greedy` at 0, and its 95% interval."""

    policy: str
    rating: float
    rating_ci: list[float]


@dataclass(frozen=True)
class Failure:
    """The policy failed at move `move` of `Game(rules, seed)`, after `actions` if known."""

    policy: str
    opponents: list[str]
    seed: int
    seat: int
    move: int
    cause: str
    actions: list[int] | None
    traceback: str | None = optional()  # if it raised; without the message
    details: str | None = unstored()  # the whole traceback, whose message may hold a key

    def __str__(self) -> str:
        against = f"against {', '.join(self.opponents)} " if self.opponents else ""
        return escape_unprintable(
            f"{self.policy} failed {against}"
            f"at seed {self.seed}, seat {self.seat}, move {self.move}: {self.cause}"
        )


@dataclass(frozen=True)
class WorstMove:
    """A costly move: number `move` (from 1) of `Game(rules, seed)`, which has these `actions`."""

    policy: str
    loss: float
    kind: str  # of decision
    move: int
    better: int  # the action that it is compared with
    seed: int
    players: list[str]
    actions: list[int]
    mistake: str | None = optional()  # its kind
    loss_in_rollouts: list[float] | None = optional()  # mean, low and high

    def replay(self, rules: Rules) -> Replay:
        """Return the whole game in which the move was played."""
        return Replay(rules, self.seed, tuple(self.actions), (), tuple(self.players))


@dataclass(frozen=True)
class PositionScore:
    """How a policy did on a suite of positions.

    Attributes:
        policy: Its spec or name.
        positions: How many it was given.
        loss: What its moves give up against the best ones, in points per round, as
            `[mean, low, high]`.
        mistakes: The same points by kind of mistake, costliest first.
        invalid_replies: For a `TextPolicy`, the share of its moves that the fallback made.
        calls: For a `TextPolicy`, the number of chats that it was sent, including retries.
        lead_over: For each other policy, how much less this one loses on the same positions, as
            `[mean, low, high]`.
        lead_over_baselines: The same for each of `Results.position_baselines`.
    """

    policy: str
    positions: int
    loss: list[float]
    mistakes: dict[str, list[float]]
    invalid_replies: float | None = optional()
    calls: int | None = optional()
    lead_over: dict[str, list[float]] | None = optional()
    lead_over_baselines: dict[str, list[float]] | None = optional()


@dataclass(frozen=True)
class Gains:
    """A policy's margin minus the baseline's, in points per round, as `[mean, low, high]`.

    Attributes:
        policy: Its spec or name.
        gain: The mean over each group of opponents: "familiar" and "novel" on `opponents-v0`,
            "seen" and "unseen" on `habits-v0`, and otherwise "all".
        by_opponent: By each opponent's spec or name.
        by_round: For each group, a list with a figure for each round. It is empty unless the games
            have a fixed length of up to ten rounds.
        lead_over: For each other policy, how much more this one gains on the same deals, by group.
        by_family: On `opponents-v0`, the mean over each family of opponents.
        partial: Whether some opponents did not finish. Their groups and families are then left out.
    """

    policy: str
    gain: dict[str, list[float]]
    by_opponent: dict[str, list[float]]
    by_round: dict[str, list[list[float]]]
    lead_over: dict[str, dict[str, list[float]]] | None = optional()
    by_family: dict[str, list[float]] | None = optional()
    partial: bool = optional(False)
