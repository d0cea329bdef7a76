"""Fill the kernel cache ahead of time, by using each part of Ripple once on a tiny scale."""

from typing import Any

import gymnasium

import ripple_env
from ripple_env import BatchGame, Game, Pool
from ripple_env.core.errors import RippleValueError
from ripple_env.encodings import ENCODINGS
from ripple_env.engine import background, cache, entry

from .arena.tournament import evaluate
from .policies.loading import load
from .training.warm_up import expect_training_kernels


def compile_everything() -> str:
    """Compile and cache every kernel, and return the folder that holds the engine's."""
    expect_training_kernels()
    background.start_helper()
    for use_part in (_use_games, _use_environments, _use_policies, _use_trainer):
        use_part()
        if cache.save_errors:
            raise RippleValueError(
                f"Cannot cache the kernels: {cache.save_errors[0]}. Set NUMBA_CACHE_DIR to a "
                "folder that can be written."
            )
    return cache.cache_folder_of(entry.start_games)


def _use_games() -> None:
    """Use `Game`, `BatchGame` and the AEC environment, in every encoding."""
    view, batch = Game(seed=0).view(), BatchGame(2, seed=0, encoding="cards")
    for encoding in ENCODINGS:
        view.observation(encoding)
        ENCODINGS[encoding].from_cards(batch.observe()["observation"])
        BatchGame(2, seed=0, encoding=encoding).observe()
        env = ripple_env.env(encoding=encoding)
        env.reset(seed=0)
        env.last()
    Game.from_view(view, seed=0).step(0)
    BatchGame.from_observations(batch.observe()).expand()
    batch.expand(sample=True)
    batch.redeal(0)
    batch.state()
    batch.step([0, 0])
    ripple_env.score_grid([[0] * 5] * 2)


def _use_environments() -> None:
    """Play a round in the single environment and in the vector one."""
    opponents = Pool({"random": 1, "greedy": 1})
    settings: dict[str, Any] = {"luck": True, "opponent_moves": True, "rounds": 1, "turn_limit": 1}
    for opponent in ("random", "greedy", "heuristic", "champion", "habits-v0", opponents):
        env = gymnasium.make("Ripple-v0", opponent=opponent, **settings)
        envs = gymnasium.make_vec("Ripple-v0", 2, opponent=opponent, **settings)
        _, info = env.reset(seed=0)
        _, infos = envs.reset(seed=0)
        is_over = False
        while not is_over:
            _, _, is_over, _, info = env.step(info["action_mask"].argmax())
            *_, infos = envs.step(infos["action_mask"].argmax(axis=1))


def _use_policies() -> None:
    """Play the built-in policies, with and without analysis."""
    evaluate("champion", "heuristic", games=2, rounds=1, analyse=True)
    evaluate("adaptive-v1", "random-habits-v0", games=2, rounds=1, turn_limit=1)
    load("random").act(Game(seed=0).view())


def _use_trainer() -> None:
    """Train the built-in network for a few steps, both compiled and in torch."""
    from .training.ppo import RipplePPO  # torch is imported last, while the helper is still busy

    for threads in (1, 2):  # with more than one, the network runs in torch
        RipplePPO(threads=threads, games=2, rollout=16, epochs=1, width=2, turn_limit=1).learn(64)
