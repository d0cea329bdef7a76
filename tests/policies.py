"""Users' policies, good and bad, for the tournament tests."""

import os
import random
import time
from pathlib import Path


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
