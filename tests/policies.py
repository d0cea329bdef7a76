"""Users' policies, good and bad, for the tournament tests."""

import ctypes
import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import numpy as np


class Seeded:
    def reset(self, seed):
        self.rng = random.Random(seed)

    def act(self, view):
        return self.rng.choice(view.legal_actions)


class Batched:
    encoding = "cards"

    def act(self, view):
        raise AssertionError("the batched path should be used")

    def act_batch(self, observations):
        return observations["action_mask"].argmax(axis=1)


class Failing:
    def act(self, view):
        return self.fail() if view.turns == 3 else view.legal_actions[0]


class Raises(Failing):
    def fail(self):
        raise KeyError("oops\x1b[2J")


class Illegal(Failing):
    def fail(self):
        return 17


class Rambles(Failing):
    def fail(self):
        print("thinking")
        return "stock"


class Hangs(Failing):
    def fail(self):
        time.sleep(300)


class Dies(Failing):
    def fail(self):
        os._exit(9)


class BatchRaises(Batched):
    def act_batch(self, observations):
        if (observations["observation"][:, 0] == 13).any():
            raise ValueError("a king")
        return super().act_batch(observations)


class Signals(Failing):
    """Says when it has been reached, and then waits."""

    def fail(self):
        Path("reached").touch()
        time.sleep(300)


class Pooled(Failing):
    """Hangs with a process of its own, which holds the worker's pipes."""

    def fail(self):
        multiprocessing.get_context("fork").Process(target=time.sleep, args=(300,)).start()
        time.sleep(300)


class InLongCall(Failing):
    """Holds the interpreter's lock, so that no thread of its process can run."""

    def fail(self):
        Path("reached").touch()
        ctypes.PyDLL(None).sleep(300)


class KilledOnce(Seeded):
    def act(self, view):
        if not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().act(view)


class Counting:
    """Its moves depend on how many it has made in the game, so a wrong state row shows."""

    encoding = "cards"

    def initial_state(self, games):
        return {"moves": np.zeros(games, int), "seat": np.full((games, 1), -1)}

    def act_batch(self, observations, state):
        seats = observations["observation"][:, [127]]
        assert ((state["seat"] == seats) | (state["seat"] == -1)).all()
        masks = observations["action_mask"]
        picks = state["moves"] % masks.sum(axis=1)
        actions = (masks.cumsum(axis=1) > picks[:, None]).argmax(axis=1)
        return actions, {"moves": state["moves"] + 1, "seat": seats}


class CountingByHand:
    def reset(self, seed):
        self.moves = -1

    def act(self, view):
        self.moves += 1
        return view.legal_actions[self.moves % len(view.legal_actions)]
