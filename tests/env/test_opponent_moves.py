"""Being told the other seats' moves, in an environment and in a seat."""

import gymnasium
import numpy as np
import pytest
from helpers import any_rules, legal_choice, same, seeds
from hypothesis import given, settings

from ripple_env import DRAW_STOCK, Game, IllegalAction, Phase, Replay
from ripple_env.engine import state as s
from ripple_env.policies import feed
from ripple_env.sb3 import make_vec_env


def told(moves):
    return moves[moves[:, 0] > 0].tolist()


def others_moves(game, seat):
    """The rows for every move of the other seats, from the game's replay."""
    again, rows = Game(game.rules, game.seed, Replay.of(game).deck), []
    for action in Replay.of(game).actions:
        if place := (again.current_player - seat) % game.rules.players:
            rows.append([place, action, *again.view().observation("cards")["observation"]])
        again.step(action)
    return rows


@settings(max_examples=12)
@given(any_rules, seeds)
def test_the_learner_is_told_every_move_once_and_nothing_else_changes(rules, seed):
    options = vars(rules) | {"rounds": 2, "opponent": "heuristic"}
    env = gymnasium.make("Ripple-v0", opponent_moves=True, **options)
    plain, rng = gymnasium.make("Ripple-v0", **options), np.random.default_rng(0)
    seen, expected, rows, over = env.reset(seed=seed)[0], plain.reset(seed=seed)[0], [], False
    while True:
        assert seen in env.observation_space
        rows += told(seen.pop("opponent_moves"))
        assert same(seen, expected)
        if over:
            break
        action = rng.choice(np.flatnonzero(seen["action_mask"]))
        (seen, _, over, *_), expected = env.step(action), plain.step(action)[0]
    assert rows == others_moves(env.unwrapped.game, env.unwrapped.seat)


@given(any_rules, seeds)
@settings(max_examples=12)
def test_what_is_told_gives_away_no_hidden_card(rules, seed):
    """The learner has since seen every card that a mover saw, in a grid or on a pile."""
    env = gymnasium.make("Ripple-v0", opponent_moves=True, **vars(rules) | {"rounds": 1})
    seen, rng, over = env.reset(seed=seed)[0], np.random.default_rng(0), False
    while not over:
        view = env.unwrapped.game.view(env.unwrapped.seat)
        for move in told(seen["opponent_moves"]) if view.stock_counts is None else ():
            assert (move[feed.SEEN :][s.UNSEEN : s.STOCK_COUNTS] >= view.unseen).all()
        seen, _, over, *_ = env.step(rng.choice(np.flatnonzero(seen["action_mask"])))


def test_a_long_chain_is_told_whole():
    class Ripples:
        def act(self, view):
            in_order = (0, 1, 2) if view.phase == Phase.FLIP else (DRAW_STOCK, 5, 6, 7)
            return next(action for action in in_order if action in view.legal_actions)

    env = gymnasium.make("Ripple-v0", opponent=Ripples(), opponent_moves=True, seat=0, rounds=2)
    env.reset(seed=0, options={"deck": [9] * 8 + [2] * 2 + [1, 1, 1, 1, 4, 1, 1, 1, 4, 4, 3, 1]})
    rows = []
    for action in (0, 1, 2, DRAW_STOCK, 10):
        rows += told(env.step(action)[0]["opponent_moves"])
    assert rows == others_moves(env.unwrapped.game, 0) and len(rows) > 6


@pytest.mark.parametrize("flat", [False, True])
def test_the_vector_forms_tell_the_same(flat):
    options = {"opponent_moves": True, "players": 3, "rounds": 1, "flat": flat}
    native = gymnasium.make_vec("Ripple-v0", 3, autoreset_mode="SameStep", **options)
    looped = gymnasium.make_vec(
        "Ripple-v0", 3, "sync", vector_kwargs={"autoreset_mode": "SameStep"}, **options
    )
    sb3, rng, ended = make_vec_env(3, seed=5, **options), np.random.default_rng(0), 0
    seen, info = native.reset(seed=5)
    assert same(seen, looped.reset(seed=5)[0]) and same(seen, sb3.reset())
    for _ in range(70):
        actions = legal_choice(info["action_mask"], rng)
        (seen, _, over, _, info), theirs = native.step(actions), looped.step(actions)
        assert same(seen, theirs[0]) and same(seen, sb3.step(actions)[0])
        assert seen in native.observation_space
        for row in np.flatnonzero(over):
            assert same(info["final_obs"][row], theirs[4]["final_obs"][row])
            ended += 1
    assert ended


def test_a_refused_action_is_not_told():
    env = gymnasium.make("Ripple-v0", opponent_moves=True, on_illegal="raise", seat=1)
    first = env.reset(seed=0)[0]["opponent_moves"]
    with pytest.raises(IllegalAction):
        env.step(DRAW_STOCK)
    assert len(told(first)) == 3 and not told(env.step(0)[0]["opponent_moves"])
