"""Each peer library's nearest game to Ripple, under the same random legal play."""

import os
import random

import gymnasium

from .jax_speed import LEDUC, pgx_game
from .timing import Work, aec_loop, gymnasium_loop

DISTRIBUTIONS = ("pettingzoo", "open_spiel", "pgx", "jax", "rlcard")


def cartpole() -> Work:
    uniform = random.Random(0).random
    return gymnasium_loop(gymnasium.make("CartPole-v1"), lambda _: int(uniform() * 2))


def tictactoe() -> Work:
    import pettingzoo

    return aec_loop(pettingzoo.make("aec", "classic/tictactoe-v3"))


def open_spiel_gin_rummy() -> Work:
    import pyspiel

    game, choose = pyspiel.load_game("gin_rummy"), random.Random(0).choice

    def episode() -> int:
        state, steps = game.new_initial_state(), 0
        while not state.is_terminal():
            if not state.is_chance_node():  # dealing is not counted as a step, as in Ripple
                state.observation_tensor()
                steps += 1
            state.apply_action(choose(state.legal_actions()))
        return steps

    return episode


def rlcard_game(name: str) -> Work:
    import rlcard

    env, choose = rlcard.make(name, config={"seed": 0}), random.Random(0).choice

    def episode() -> int:
        (state, _), steps = env.reset(), 0
        while not env.is_over():
            state, _ = env.step(choose(list(state["legal_actions"])))
            steps += 1
        return steps

    return episode


def pgx_leduc(games: int) -> Work:
    os.environ["JAX_PLATFORMS"] = "cpu"
    return pgx_game(LEDUC, games)
