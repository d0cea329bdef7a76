"""The JAX game's steps a second beside Pgx's games, and the time that each takes to compile."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from .timing import Work, median_and_range, one_core, race, table

LEDUC, BACKGAMMON = "leduc_holdem", "backgammon"
_ROWS = (
    ("cards", 2, LEDUC),
    ("cards", 6, LEDUC),
    ("onehot", 2, LEDUC),
    ("features", 2, BACKGAMMON),
    ("features", 6, BACKGAMMON),
)
_GAMES_ON_CPU, _GAMES_ON_GPU = 4096, 2**20
_STEPS_A_CALL = 16
_BURN_IN = 12  # calls, after which the games are no longer in the same phase


def random_play(init: Callable[..., Any], step: Callable[..., Any], games: int) -> Work:
    """Return work that makes random legal moves in a batch, in a compiled loop as in training."""
    import jax
    import jax.numpy as jnp

    def advance(state: Any, key: Any) -> tuple[Any, None]:
        for_actions, for_deals = jax.random.split(key)
        # One number a game: a draw for each action would cost more than some games' whole step.
        legal = jnp.float32(state.legal_action_mask)
        cumulative = legal @ jnp.tri(legal.shape[1]).T
        actions = (
            cumulative <= jax.random.uniform(for_actions, (games, 1)) * cumulative[:, -1:]
        ).sum(1)
        return jax.vmap(step)(state, actions, jax.random.split(for_deals, games)), None

    def loop(state: Any, key: Any) -> tuple[Any, Any]:
        keys = jax.random.split(key, 1 + _STEPS_A_CALL)
        return jax.lax.scan(advance, state, keys[1:])[0], keys[0]

    compiled, key = jax.jit(loop), jax.random.key(0)
    carried = jax.jit(jax.vmap(init))(jax.random.split(key, games)), key

    def work() -> int:
        nonlocal carried
        carried = jax.block_until_ready(compiled(*carried))
        return games * _STEPS_A_CALL

    return work


def pgx_game(name: str, games: int) -> Work:
    """Return work that plays a batch of one of Pgx's games at random."""
    import pgx
    from pgx.experimental import auto_reset

    env = pgx.make(name)
    return random_play(env.init, auto_reset(env.step, env.init), games)


def run(quick: bool, on_gpu: bool = False) -> str:
    """Race the JAX game in each encoding against a Pgx game, and time its compilation."""
    if quick:
        return "It needs JAX and Pgx."
    on_cpu = not on_gpu
    with one_core() if on_cpu else nullcontext():
        import jax

        from ripple_env.jax import Ripple

        jax.config.update("jax_platforms", "cpu" if on_cpu else "cuda")
        games = _GAMES_ON_CPU if on_cpu else _GAMES_ON_GPU
        contenders, compiling = {}, {}
        for encoding, players, _ in _ROWS:
            name, started = f"{encoding}, {players} seats", time.perf_counter()
            env = Ripple(players, encoding=encoding, autoreset=True)
            work = contenders[name] = random_play(env.init, env.step, games)
            work()
            compiling[name] = time.perf_counter() - started
            for _ in range(_BURN_IN):
                work()
        peers = {LEDUC: games, BACKGAMMON: games if on_cpu else games // 16}
        contenders |= {name: pgx_game(name, size) for name, size in peers.items()}
        rates = race(contenders, 0.4 if on_cpu else 0.1, 15 if on_cpu else 5)
    rows = []
    for name, (*_, peer) in zip(compiling, _ROWS, strict=True):
        ratios = [ours / theirs for ours, theirs in zip(rates[name], rates[peer], strict=True)]
        speeds = (
            median_and_range(rates[name], ",.0f"),
            f"Pgx {peer}",
            median_and_range(rates[peer], ",.0f"),
        )
        rows.append([name, *speeds, median_and_range(ratios, ".2f"), f"{compiling[name]:.1f}"])
    heading = ("JAX game", "steps/s", "beside", "steps/s", "ratio", "compiles in (s)")
    return f"{games:,} games on {jax.devices()[0].device_kind}\n\n{table(heading, rows)}"
