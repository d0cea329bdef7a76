"""What the tests share."""

import contextlib
import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import psutil
from hypothesis import strategies

from ripple_agents import load
from ripple_agents.storage.archive import read_archive
from ripple_agents.training.folder import Checkpoint, RunFolder
from ripple_env import DISCARD, DRAW_STOCK, BatchGame, Game, Phase, Rules

ROOT = Path(__file__).parents[1]
FIXTURES = Path(__file__).with_name("fixtures")
TABLE_SIZES = range(2, 7)
# The sizes of a training run that takes no time, as keywords and as flags.
TINY_KEYWORDS = {
    "games": 16,
    "rollout": 512,
    "batch_size": 256,
    "epochs": 1,
    "width": 4,
    "snapshot_every": 512,
}
TINY = [f"--{name.replace('_', '-')}={value}" for name, value in TINY_KEYWORDS.items()]
OPTIONS = [
    {},
    {"match_by": "points"},
    {"block_party": "same"},
    {"five_pair_bonus": 60},
    {"ripple_start": "any"},
    {"match_by": "points", "block_party": "same", "ripple_start": "any", "five_pair_bonus": 60},
]

any_rules = strategies.builds(
    Rules,
    players=strategies.integers(2, 6),
    match_by=strategies.sampled_from(["rank", "points"]),
    block_party=strategies.sampled_from(["any", "same"]),
    five_pair_bonus=strategies.sampled_from([60, 80]),
    ripple_start=strategies.sampled_from(["match", "any"]),
    rounds=strategies.sampled_from([None, 1, 2]),
)
seeds = strategies.integers(0, 2**64 - 1)


def dawdle(game, rng, stalling=0.9):
    """A legal move that mostly burns the stock, which leads to reshuffles and the turn limit."""
    legal = game.legal_actions()
    lazy = [action for action in legal if action in (DISCARD, DRAW_STOCK)]
    return lazy[0] if lazy and rng.random() < stalling else rng.choice(legal)


def position(rules, seed, moves, stalling=0.9):
    game, rng = Game(rules, seed), random.Random(seed)
    for _ in range(moves):
        if not game.is_over:
            game.step(dawdle(game, rng, stalling))
    return game


def after_reshuffle(players=2, seed=0):
    game, rng = Game(Rules(players), seed), random.Random(seed)
    while game.view().stock_counts is None:
        game.step(dawdle(game, rng, 1))
    return game


def at_phase(phase, rules=None, seed=0):
    game, rng = Game(rules or Rules(ripple_start="any"), seed), random.Random(seed)
    while game.view().phase != phase:
        game.step(rng.choice(game.legal_actions()))
    assert phase == Phase.OVER or game.legal_actions()
    return game


def legal_choice(masks, rng):
    """A random legal action for one mask or for each of many."""
    return (rng.random(np.shape(masks)) * masks).argmax(axis=-1)


def positions_in_play(games=64, moves=60, encoding="features", **rules):
    """One batch of observations, with every position from the start of some of greedy's games."""
    batch, greedy = BatchGame(games, Rules(**rules), seed=0, encoding="cards"), load("greedy")
    cards = []
    for _ in range(moves):
        cards.append((seen := batch.observe())["observation"])
        batch.step(greedy.act_batch(seen))
    return BatchGame.from_observations(np.concatenate(cards), encoding=encoding).observe()


def same(a, b):
    if isinstance(a, Mapping):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    return np.array_equal(a, b)


def python(*arguments, cwd=ROOT, text_in=None, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | variables,
        input=text_in,
        capture_output=True,
        text=True,
        timeout=500,
    )


def refusal(main, capsys, *arguments):
    """Run a command that must fail, and return its one line of error."""
    capsys.readouterr()
    try:
        status = main([str(each) for each in arguments])
    except SystemExit as stop:
        status = stop.code
    lines = capsys.readouterr().err.splitlines()
    assert status not in (0, None)
    assert len(lines) == 1, lines
    return lines[0]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def local_cluster():
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
    )


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def marked_processes(mark):
    found = psutil.process_iter(["environ"])
    return [each for each in found if (each.info["environ"] or {}).get("RIPPLE_TEST_MARK") == mark]


@contextlib.contextmanager
def command(name, folder, *arguments, before="", **streams):
    """Run a command in a folder. Afterwards, no process or temporary file of it may be left."""
    mark, temporary = uuid.uuid4().hex, folder / "temporary"
    temporary.mkdir(parents=True, exist_ok=True)
    code = f"{before}\nimport sys; from ripple_agents.cli.{name} import main; sys.exit(main())"
    with subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=folder,
        env=os.environ | {"RIPPLE_TEST_MARK": mark, "TMPDIR": str(temporary)},
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
    ) as process:
        try:
            yield process
            process.wait(200)
        finally:
            process.kill()
    wait_for(lambda: not marked_processes(mark), seconds=20)
    assert not list(temporary.glob("ripple*"))


def checkpoint_of(run):
    return Checkpoint.of(*read_archive(Path(run, "checkpoint.npz"), "checkpoint"))


def recorded_in(run):
    return RunFolder(Path(run)).read_info()
