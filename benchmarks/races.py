"""Steps a second, beside the peers."""

import ripple_env

from . import ours, peers
from .timing import Work, aec_loop, one_core, race, spread, table

AEC, TICTACTOE, GIN = "AEC loop", "PettingZoo tictactoe", "OpenSpiel gin rummy"
UNO, RLCARD_GIN, LEDUC = "RLCard Uno", "RLCard gin rummy", "Pgx Leduc hold'em"
CARDS, REUSED, FEATURES = "`BatchGame`, cards", "the same, `out=`", "`BatchGame`, features"
NATIVE, SYNC = "native `make_vec`", "`SyncVectorEnv`"
TWO_THREADS, ONE_THREAD = "`BatchGame`, two threads", "one thread"
ROWS = (
    (AEC, TICTACTOE),
    (AEC, GIN),
    (AEC, UNO),
    (AEC, RLCARD_GIN),
    (CARDS, LEDUC),
    (REUSED, LEDUC),
    (FEATURES, LEDUC),
    (NATIVE, SYNC),
    (TWO_THREADS, ONE_THREAD),
)
BATCH, VECTOR, THREADED_BATCH = 4096, 1024, 32_768


def run(quick: bool) -> str:
    seconds, laps, shrink = (0.02, 1, 64) if quick else (0.7, 15, 1)
    if not ours.threads_agree(BATCH // shrink):
        raise RuntimeError("two threads gave other results than one")
    threaded = {
        name: ours.batch(THREADED_BATCH // shrink, "features", reuse=True, threads=threads)
        for name, threads in ((TWO_THREADS, 2), (ONE_THREAD, 1))
    }
    rates = race(threaded, seconds, laps)
    with one_core():
        contenders: dict[str, Work] = {
            AEC: aec_loop(ripple_env.env()),
            CARDS: ours.batch(BATCH, "cards"),
            REUSED: ours.batch(BATCH, "cards", reuse=True),
            FEATURES: ours.batch(BATCH, "features"),
            NATIVE: ours.vector(VECTOR // shrink, "vector_entry_point"),
            SYNC: ours.vector(VECTOR // shrink, "sync"),
        }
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
        row = [own, spread(rates[own], ",.0f"), peer, "not run", "not run"]
        if peer in rates:
            ratios = [a / b for a, b in zip(rates[own], rates[peer], strict=True)]
            row[3:] = spread(rates[peer], ",.0f"), spread(ratios, ".1f")
        rows.append(row)
    return table(("ours", "steps/s", "beside", "steps/s", "ratio"), rows)
