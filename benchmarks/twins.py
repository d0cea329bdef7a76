"""Whether the JAX game agrees with the engine, move for move, when it is given the same cards."""

import functools
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from ripple_env import DISCARD, DRAW_STOCK, Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import NO_CARD
from ripple_env.core.types import Array
from ripple_env.encodings import ENCODINGS
from ripple_env.engine import state as s
from ripple_env.engine.rewards import REWARDS
from ripple_env.game.array import GameArray
from ripple_env.policies.baselines import Greedy

from .timing import table

TOLERANCE = 1e-6  # for floats: the two add up in different orders
_EVERY_OPTION: dict[str, Any] = {
    "match_by": "points",
    "block_party": "same",
    "ripple_start": "any",
    "five_pair_bonus": 60,
}
CASES = (
    (Rules(2, target=150, max_rounds=2, turn_limit=50), "win"),
    (Rules(5, rounds=2, turn_limit=26, **_EVERY_OPTION), "score"),
    (Rules(2, rounds=1), "margin"),
    (Rules(2, rounds=3, block_party="same"), "score"),
    (Rules(3, match_by="points", five_pair_bonus=60), "margin"),
    (Rules(3, rounds=2, turn_limit=1), "win"),
    (Rules(4, ripple_start="any", turn_limit=40), "win"),
    (Rules(6, target=70, turn_limit=40, match_by="points"), "margin"),
)
_COUNTED = ("moves", "rounds", "games", "reshuffles", "turn limits", "truncations", "substitutes")


def compare(rules: Rules, reward: str, games: int, steps: int, seed: int) -> Counter[str]:
    """Play the engine and the JAX game in step, and raise at their first difference.

    Returns counts of the moves, rounds and rare events that the games covered.
    """
    import jax

    from ripple_env.jax import Ripple

    envs = {name: Ripple(**asdict(rules), encoding=name, reward=reward) for name in ENCODINGS}
    env, key = envs["cards"], jax.random.key(seed)

    def advance(state: Any, action: Any, card: Any, scored: Any, seat: Any, again: Any) -> Any:
        state = jax.lax.cond(again, lambda: env.init(key), lambda: state)
        after = env._next_state(state, action, key, card, scored)
        observations = {name: each.observe(after, seat) for name, each in envs.items()}
        return after, env.chances(state, action), observations

    step = jax.jit(jax.vmap(advance))
    engine, generator = (
        GameArray.dealt([rules], seed * games + np.arange(games)),
        np.random.default_rng(seed),
    )
    state, rows = jax.vmap(env.init)(jax.random.split(key, games)), engine.all_rows
    counts, records = Counter[str](), engine._records
    assert_same = functools.partial(np.testing.assert_allclose, rtol=0, atol=TOLERANCE)
    for _ in range(steps):
        again = ~engine.running & (generator.random(games) < 0.5)  # the rest step after the end
        engine.deal(rows[again])
        actions, running = _choose_actions(engine, generator), engine.running
        odds, had_reshuffled = engine.chances(rows, actions), records["table"][:, s.RESHUFFLED] > 0
        masks = engine.observe("cards", rows)["action_mask"]
        cards = engine.revealed_by(rows, np.where(masks[rows, actions], actions, masks.argmax(1)))
        result = engine.step(rows, actions, REWARDS.index(reward))
        seats = generator.integers(rules.players, size=games)
        scored = records["last_grids"][:, : rules.players].copy()
        state, chances, observations = step(state, actions, cards, scored, seats, again)

        assert_same(chances, np.column_stack([odds, cards == NO_CARD]))
        for name in (
            "rewards",
            "totals",
            "round_over",
            "terminated",
            "truncated",
            "illegal_action",
        ):
            assert_same(getattr(state, name), getattr(result, name), err_msg=name)
        movers = engine.observe("cards", rows)
        assert_same(state.current_player, engine.movers)
        assert_same(state.observation, movers["observation"])
        assert_same(state.observation_mask, movers["observation_mask"])
        assert_same(state.legal_action_mask, movers["action_mask"] | ~engine.running[:, None])
        assert_same(state.impossible_card, False)
        for name, observation in observations.items():
            expected = engine.observe(name, rows, seats)["observation"]
            np.testing.assert_equal(observation.dtype, expected.dtype)
            assert_same(observation, expected, err_msg=name)
        happened = (
            running,
            result.round_over,
            running & ~engine.running,
            ~had_reshuffled & (records["table"][:, s.RESHUFFLED] > 0),
            result.round_over & (records["last_closer"] == s.NOBODY),
            running & result.truncated,
            result.illegal_action,
        )
        counts.update(
            {name: int(each.sum()) for name, each in zip(_COUNTED, happened, strict=True)}
        )
    return counts


def _choose_actions(engine: GameArray, generator: np.random.Generator) -> Array:
    """Choose greedy, random or stalling moves, each in a third of the games, with a few illegal."""
    observations, kind = engine.observe(Greedy.encoding, engine.all_rows), engine.all_rows % 3
    scores = generator.random((len(engine), ACTIONS))
    scores[np.ix_(kind == 1, [DISCARD, DRAW_STOCK])] += 0.9
    actions = (scores * observations["action_mask"]).argmax(1)
    greedy = (kind == 0) & engine.running
    actions[greedy] = Greedy().act_batch(
        {name: each[greedy] for name, each in observations.items()}
    )
    slips = generator.random(len(engine)) < 0.01
    return np.where(slips, generator.integers(ACTIONS, size=len(engine)), actions)


def run(quick: bool) -> str:
    if quick:
        return "The tests run a small part."
    counts = sum(
        (compare(*case, games=128, steps=1100, seed=seed) for seed, case in enumerate(CASES, 100)),
        Counter[str](),
    )
    return table(_COUNTED, [[f"{counts[name]:,}" for name in _COUNTED]]) + "\n\nThey agree."
