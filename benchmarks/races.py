"""Steps a second, beside the peers."""

import ripple_env

from . import ours, peers
from .timing import Work, aec_loop, one_core, race, spread, table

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


def run(quick: bool) -> str:
    seconds, laps, shrink = (0.02, 1, 64) if quick else (0.4, 15, 1)
    if not ours.threads_agree(BATCH // shrink):
        raise RuntimeError("two threads gave other results than one")
    threaded = {
        name: ours.batch(THREADED_BATCH // shrink, "features", reuse=True, threads=threads)
        for name, threads in ((TWO_THREADS, 2), (ONE_THREAD, 1))
    }
    rates = race(threaded, seconds, laps)
    with one_core():
        contenders: dict[str, Work] = {
            GREEDY: ours.single("greedy"),
            CHAMPION: ours.single("champion"),
            CARTPOLE: peers.cartpole(),
            AEC: aec_loop(ripple_env.env()),
            CARDS: ours.batch(BATCH, "cards"),
            REUSED: ours.batch(BATCH, "cards", reuse=True),
            FEATURES: ours.batch(BATCH, "features"),
            ONEHOT: ours.batch(BATCH, "onehot"),
            NATIVE_CHAMPION: ours.vector(VECTOR // shrink, "vector_entry_point", "champion"),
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
            row[3:] = spread(rates[peer], ",.0f"), spread(ratios, ".2f")
        rows.append(row)
    return table(("ours", "steps/s", "beside", "steps/s", "ratio"), rows)
