"""Calls that compile the trainer's largest kernels. A helper process can run them without torch."""

import numpy as np

from ripple_env import Rules
from ripple_env.core.actions import ACTIONS
from ripple_env.core.cards import MAX_PLAYERS
from ripple_env.engine import background
from ripple_env.game.array import GameArray

from ..luck import Luck
from ..luck.in_play import luck_of_moves
from ..luck.scoring import luck_of_scoring
from ..networks.slots.backward import backward
from ..networks.slots.compiled import Network, compile_backward, compile_forward
from ..networks.slots.forward import forward
from ..networks.slots.layers import GOALS
from .fast_path import METRICS, Coefficients, Samples, loss_gradients, sample_actions

_NO_ROWS = np.arange(0)
_NO_SAMPLES = Samples(
    actions=np.zeros(0, np.int64),
    masks=np.zeros((0, ACTIONS), np.bool_),
    advantages=np.zeros(0, np.float32),
    old_log_probs=np.zeros(0, np.float32),
    seat_returns=np.zeros((0, MAX_PLAYERS, GOALS), np.float32),
    in_self_play=np.zeros(0, np.bool_),
)


def expect_training_kernels() -> None:
    """Ask a helper process to compile them, in the order in which a run needs them."""
    background.expect_kernels(compile_forward, forward)
    background.expect_kernels(compile_luck, luck_of_moves, luck_of_scoring)
    background.expect_kernels(compile_sampling, sample_actions)
    background.expect_kernels(compile_backward, backward)
    background.expect_kernels(compile_loss, loss_gradients)


def compile_luck() -> None:
    """Compile the luck correction's kernels, by running them on no games."""
    games = GameArray.dealt([Rules()], [0])
    Luck().of_moves(games, _NO_ROWS, _NO_SAMPLES.actions)
    Luck().of_scoring(games, _NO_ROWS)


def compile_sampling() -> None:
    """Compile `sample_actions`, by running it on an empty batch."""
    actions, masks, _, log_probs, seat_values, in_self_play = _NO_SAMPLES
    logits, values = Network.outputs_for(0)
    draws = np.zeros(0)
    sample_actions(logits, values, masks, in_self_play, draws, actions, log_probs, seat_values)


def compile_loss() -> None:
    """Compile `loss_gradients`, by running it on an empty batch."""
    coefficients = Coefficients._make([0.0] * len(Coefficients._fields))
    loss_gradients(_NO_SAMPLES, coefficients, np.zeros(METRICS), _NO_ROWS, *Network.outputs_for(0))
