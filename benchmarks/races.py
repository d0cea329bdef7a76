"""Race Ripple's environments, in steps a second, against the peers or another checkout."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE
from typing import Any

import ripple_env

from . import ours, peers
from .startup import ROOT, folder_for
from .timing import Work, aec_loop, median_and_range, one_core, race, steps_per_second, table

AEC, TICTACTOE, GIN = "AEC loop", "PettingZoo tictactoe", "OpenSpiel gin rummy"
UNO, RLCARD_GIN, LEDUC = "RLCard Uno", "RLCard gin rummy", "Pgx Leduc hold'em"
CARDS, REUSED, FEATURES = "`BatchGame`, cards", "the same, `out=`", "`BatchGame`, features"
ONEHOT, CARTPOLE = "`BatchGame`, onehot", "Gymnasium CartPole"
GREEDY, CHAMPION = "`Ripple-v0` against `greedy`", "`Ripple-v0` against `champion`"
NATIVE_CHAMPION = "the same against `champion`"
NATIVE, SYNC = "native `make_vec`", "`SyncVectorEnv`"
TWO_THREADS, ONE_THREAD = "`BatchGame`, two threads", "one thread"
ROWS = (
    (GREEDY, CARTPOLE),
    (CHAMPION, CARTPOLE),
    (AEC, TICTACTOE),
    (AEC, GIN),
    (AEC, UNO),
    (AEC, RLCARD_GIN),
    (CARDS, LEDUC),
    (REUSED, LEDUC),
    (FEATURES, LEDUC),
    (ONEHOT, LEDUC),
    (NATIVE, SYNC),
    (NATIVE_CHAMPION, CHAMPION),
    (TWO_THREADS, ONE_THREAD),
)
BATCH, VECTOR, THREADED_BATCH = 4096, 1024, 32_768


def _our_contenders(shrink: int = 1) -> dict[str, Work]:
    return {
        GREEDY: ours.single("greedy"),
        CHAMPION: ours.single("champion"),
        AEC: aec_loop(ripple_env.env()),
        CARDS: ours.batch(BATCH, "cards"),
        REUSED: ours.batch(BATCH, "cards", reuse=True),
        FEATURES: ours.batch(BATCH, "features"),
        ONEHOT: ours.batch(BATCH, "onehot"),
        NATIVE: ours.vector(VECTOR // shrink, "vector_entry_point"),
        NATIVE_CHAMPION: ours.vector(VECTOR // shrink, "vector_entry_point", "champion"),
        SYNC: ours.vector(VECTOR // shrink, "sync"),
    }


def run(quick: bool) -> str:
    """Race each of our contenders against its peer."""
    seconds, laps, shrink = (0.02, 1, 64) if quick else (0.4, 15, 1)
    if not ours.threads_agree(BATCH // shrink):
        raise RuntimeError("two threads gave other results than one")
    threaded = {
        name: ours.batch(THREADED_BATCH // shrink, "features", reuse=True, threads=threads)
        for name, threads in ((TWO_THREADS, 2), (ONE_THREAD, 1))
    }
    rates = race(threaded, seconds, laps)
    with one_core():
        contenders = _our_contenders(shrink) | {CARTPOLE: peers.cartpole()}
        if not quick:
            contenders |= {
                TICTACTOE: peers.tictactoe(),
                GIN: peers.open_spiel_gin_rummy(),
                UNO: peers.rlcard_game("uno"),
                RLCARD_GIN: peers.rlcard_game("gin-rummy"),
                LEDUC: peers.pgx_leduc(BATCH),
            }
        rates |= race(contenders, seconds, laps)

    rows = []
    for own, peer in ROWS:
        row = [own, median_and_range(rates[own], ",.0f"), peer, "not run", "not run"]
        if peer in rates:
            ratios = [a / b for a, b in zip(rates[own], rates[peer], strict=True)]
            row[3:] = median_and_range(rates[peer], ",.0f"), median_and_range(ratios, ".2f")
        rows.append(row)
    return table(("ours", "steps/s", "beside", "steps/s", "ratio"), rows)


def beside(checkout: Path) -> str:
    """Race our rows against another checkout's. Each side is a process, and they take turns."""
    with one_core(), ExitStack() as stack:
        sides = []
        for source in (ROOT, checkout):
            folder = stack.enter_context(folder_for(source))
            Path(folder, "benchmarks").symlink_to(ROOT / "benchmarks", target_is_directory=True)
            words = [sys.executable, "-m", __name__]
            side = subprocess.Popen(words, cwd=folder, stdin=PIPE, stdout=PIPE, text=True)
            sides.append(stack.enter_context(side))
        rows = []
        for name in _our_contenders():
            laps = [[_request_rate(side, name) for side in sides] for _ in range(21)][
                1:
            ]  # one warms up
            rates = [median_and_range(side, ",.0f") for side in zip(*laps, strict=True)]
            rows.append(
                [name, *rates, median_and_range([mine / other for mine, other in laps], ".2f")]
            )
    return table(("ours", "steps/s", "the other checkout", "ratio"), rows)


def _request_rate(side: Any, name: str) -> float:
    """Ask one checkout's process to time a contender, and return its steps a second."""
    print(name, file=side.stdin, flush=True)
    return float(side.stdout.readline())


def _serve_rates() -> None:
    """Print the rate of each contender that the standard input names."""
    contenders = _our_contenders()
    for line in sys.stdin:
        print(steps_per_second(contenders[line.strip()], 0.15), flush=True)


if __name__ == "__main__":
    _serve_rates()
