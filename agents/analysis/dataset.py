"""Positions as training data for language models, in the shapes that TRL takes."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ripple_env import BatchGame, text
from ripple_env.core.checks import check_int
from ripple_env.core.errors import RippleTypeError, RippleValueError
from ripple_env.core.rules import rules_from_kwargs
from ripple_env.core.seeds import MAX_SEED, derive_seed

from .analyst import get_analyst
from .frozen import frozen_positions
from .sampling import sample_positions
from .values import movers_values, warn_if_untrained

Completion: TypeAlias = str | Sequence[Mapping[str, Any]] | None

MAX_ROWS = 1_000_000
INVALID_COST = 10.0  # points, on top of the loss of the position's worst move
_SAMPLED_SHARE = 1 / 8  # of a game's decisions, so that rows are cheap and yet seldom alike
_ROWS_PER_GAME, _GAMES_AT_ONCE = 6, 512
_LOWEST_SEED = 2**63  # far above the suite's
_DIGITS = 3


def positions(count: int, seed: int = 0, **rule_options: Any) -> list[dict[str, Any]]:
    """Sample positions from single rounds of mixed play, as dicts that JSON can hold.

    A row has "prompt", the standard chat; "moves", the legal moves' words; "values", their
    `move_values` in that order; and "cards", the observation, against which a reply is parsed.
    No row has a deal or a position of the suite `positions-v0`.

    Args:
        count: The number of positions, up to 1,000,000. Each takes about 3 kB.
        seed: Decides the deals and the play. Different seeds share no deal.
        rule_options: Any fields of `Rules` but those of a game's length, such as `players=4`.
    """
    count = check_int("count", count, 1, MAX_ROWS)
    seed = check_int("seed", seed, 0, MAX_SEED)
    for name in rule_options.keys() & {"rounds", "target", "max_rounds"}:
        raise RippleTypeError(
            f"unexpected keyword argument {name!r}: positions come from single rounds"
        )
    rules, analyst = rules_from_kwargs(rule_options | {"rounds": 1}), get_analyst()
    warn_if_untrained(analyst.version, rules)
    generator = np.random.default_rng(derive_seed(seed, "positions"))
    rows: list[dict[str, Any]] = []
    while len(rows) < count:
        missing = count - len(rows)
        size = min(missing // _ROWS_PER_GAME + 1, _GAMES_AT_ONCE)
        seeds = generator.integers(_LOWEST_SEED, MAX_SEED, size, np.uint64)
        games = sample_positions(rules, seeds, _SAMPLED_SHARE, generator).positions
        cards = games.observe("cards", games.all_rows)["observation"]
        # Other deals can open as the suite's do.
        new = np.flatnonzero([row.tobytes() not in _suite_observations() for row in cards])
        chosen = generator.permutation(new)[:missing]
        if not len(chosen):
            continue
        for row, values in zip(chosen, movers_values(analyst, games.take(chosen)), strict=True):
            view = games.view(row)
            rows.append(
                {
                    "prompt": text.chat(view),
                    "moves": list(text.moves(view).values()),
                    "values": values[view.legal_actions].round(_DIGITS).tolist(),
                    "cards": cards[row].tolist(),
                }
            )
    return rows


def text_reward(
    completions: Sequence[Completion],
    values: Sequence[Sequence[float]],
    cards: Sequence[Sequence[int]],
    **columns: Any,
) -> list[float]:
    """Return a reward for each completion, for TRL: minus the points that its move loses.

    The best move gets 0. A reply with no legal move gets 10 less than the worst move.

    Args:
        completions: Each is a string, or a chat, in which the assistant's last text is the reply.
        values: That column of `positions`, with an entry for each completion.
        cards: That column of `positions`, in the same order.
        columns: Whatever else the trainer passes, which is not used.
    """
    if isinstance(completions, str) or not len(completions) == len(values) == len(cards):
        raise RippleValueError(
            "completions, values and cards must be lists, with an entry for each reply"
        )
    if not len(completions):
        return []
    games, rewards = BatchGame.from_observations(np.array(cards))._games, []
    for row, completion in enumerate(completions):
        view = games.view(row)
        if len(values[row]) != len(view.legal_actions):
            raise RippleValueError(
                f"the values and the cards of row {row} are of different positions"
            )
        value_of = dict(zip(view.legal_actions, values[row], strict=True))
        action = text.parse(_extract_reply(completion), view)
        value = min(value_of.values()) - INVALID_COST if action is None else value_of[action]
        rewards.append(float(value - max(value_of.values())))
    return rewards


def _extract_reply(completion: Completion) -> str:
    """Return the last text that the assistant wrote, or an empty string if it wrote none."""
    if completion is None or isinstance(completion, str):
        return completion or ""
    if not all(isinstance(message, Mapping) for message in completion):
        raise RippleTypeError("a completion must be a string, or a list of messages that are dicts")
    for message in reversed(completion):
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        if content and message.get("role", "assistant") == "assistant":
            return content
    return ""


@functools.cache
def _suite_observations() -> set[bytes]:
    """Return the "cards" observations of `positions-v0`, which training data must avoid."""
    suite = frozen_positions()
    games = suite.games(range(len(suite.seeds)))
    return {row.tobytes() for row in games.observe("cards", games.all_rows)["observation"]}
