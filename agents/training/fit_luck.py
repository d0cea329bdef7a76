"""Fit the luck correction's value network, so that corrected margins have the least variance."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ripple_env import Rules
from ripple_env.core.cards import NO_CARD, RANKS
from ripple_env.core.seeds import consecutive_seeds, derive_seed
from ripple_env.core.types import Array
from ripple_env.engine.lanes import LANES
from ripple_env.engine.rewards import MARGIN_REWARD, POINTS_PER_REWARD
from ripple_env.game.array import GameArray
from ripple_env.policies.baselines import Greedy
from ripple_env.policies.protocol import Policy
from ripple_env.policies.seating import Seating

from ..luck import Luck
from ..luck.events import CARD_SIZE, POINTS_PER_UNIT, SETTING_SIZE, describe_all
from ..luck.in_play import DEEP, HIDDEN, LAYERS
from ..policies.heuristic import Heuristic
from ..storage.archive import write_archive
from ..storage.paths import check_outputs

RULES = [
    *[Rules(rounds=1)] * 5,
    Rules(rounds=1, block_party="same"),
    Rules(players=3, rounds=1),
    Rules(players=5, rounds=1),
]
ROUNDS_PER_DEAL = 2048
UPDATES_PER_DEAL = 16
LEARNING_RATE = 1e-2


class Events(NamedTuple):
    """Chance events, in arrays of shape (events, ...)."""

    setting: Array
    by_rank: Array  # (events, LANES, CARD_SIZE)
    surprise: Array  # (events, LANES): the one-hot card that came, minus each card's probability
    # (events, 2): how the luck of the mover and the next seat changes seat 0's margin.
    effect: Array
    game: Array


def _events(games: GameArray, rows: Array, actions: Array) -> Events:
    """Describe the chance events that these actions lead to, leaving out actions with none."""
    setting = np.zeros((len(rows), SETTING_SIZE), np.float32)
    by_rank = np.zeros((len(rows), CARD_SIZE * LANES), np.float32)
    odds, revealed = np.zeros((len(rows), RANKS)), np.zeros(len(rows), np.int64)
    games.run(describe_all, rows, actions, setting, by_rank, odds, revealed)
    players = games.players[rows, None]
    affected_seats = (games.movers[rows, None] + np.arange(2)) % players
    events = Events(
        setting,
        by_rank.reshape(len(rows), CARD_SIZE, LANES)[..., :RANKS].swapaxes(1, 2),
        (np.eye(RANKS)[revealed] - odds).astype(np.float32),
        np.where(affected_seats == 0, 1, -1 / (players - 1)).astype(np.float32),
        rows,
    )
    return Events(*(array[revealed != NO_CARD] for array in events))


def play(first: Policy, others: Policy, seed: int) -> tuple[Events, Array]:
    """Play many rounds. Return their chance events, and seat 0's margins in points.

    The margins are already corrected for the luck of the cards that are turned up for scoring.
    """
    games = GameArray.dealt(RULES, consecutive_seeds(seed, ROUNDS_PER_DEAL))
    margins, events = np.zeros(ROUNDS_PER_DEAL), []
    seating, rows = Seating(len(games), games.seats), games.all_rows
    seating.start(games, rows, [first, others], np.arange(games.seats) > 0)
    rows = seating.waiting(games, rows)
    while len(rows):
        actions = seating.actions(games, rows)
        events.append(_events(games, rows, actions))
        margins[rows] += games.step(rows, actions).rewards[:, 0]
        rows = seating.waiting(games, rows)
    saved = Luck().of_scoring(games, games.all_rows)
    margins += games.rewards_for_points(games.all_rows, saved, MARGIN_REWARD)[:, 0]
    margins *= POINTS_PER_REWARD
    return Events(*map(np.concatenate, zip(*events, strict=True))), margins


def predicted_luck(layers: dict[str, Tensor], events: Events) -> Tensor:
    """Return how many points of margin the network attributes to each event, for seat 0."""
    setting, by_rank, surprise, effect, _ = map(torch.from_numpy, events)
    shared = setting @ layers["setting"].T + layers["bias"]
    hidden = (by_rank @ layers["card"].T + shared[:, None]).relu()
    deeper = (hidden @ layers["deep"].T + layers["deep_bias"]).relu()
    saved = (surprise[:, None] @ deeper)[:, 0] @ layers["out"].T
    return (saved * effect).sum(dim=1) * POINTS_PER_UNIT


def fit(deals: int, seed: int) -> dict[str, Array]:
    """Train the network on this many batches of new rounds, and return its weights."""
    torch.manual_seed(seed)
    shapes = [
        (HIDDEN, SETTING_SIZE),
        (HIDDEN, CARD_SIZE),
        (HIDDEN,),
        (DEEP, HIDDEN),
        (DEEP,),
        (2, DEEP),
    ]
    layers = {
        name: (torch.randn(shape) / shape[-1] ** 0.5).requires_grad_()
        for name, shape in zip(LAYERS, shapes, strict=True)
    }
    optimiser = torch.optim.Adam(layers.values())
    heuristic, greedy = Heuristic(), Greedy()
    pairings = [
        (heuristic, heuristic),
        (heuristic, greedy),
        (heuristic, heuristic),
        (greedy, heuristic),
    ]
    for deal in range(deals):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - deal / deals)
        events, margins = play(*pairings[deal % len(pairings)], derive_seed(seed, "luck", deal))
        size, variance = ROUNDS_PER_DEAL // UPDATES_PER_DEAL, 0.0
        for start in range(0, ROUNDS_PER_DEAL, size):
            in_batch = np.flatnonzero((events.game >= start) & (events.game < start + size))
            batch_events = Events(*(array[in_batch] for array in events))
            residuals = torch.from_numpy(margins[start : start + size]).float()
            residuals = residuals.index_add(
                0,
                torch.from_numpy(batch_events.game - start),
                -predicted_luck(layers, batch_events),
            )
            loss = (
                residuals.view(-1, len(RULES)).var(dim=0).mean()
            )  # each rule set has its own mean
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            variance += loss.item() / UPDATES_PER_DEAL
        print(
            f"{deal + 1}/{deals}: {variance**0.5:.1f} points of standard deviation left", flush=True
        )
    return {name: layer.detach().numpy() for name, layer in layers.items()}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the file to write")
    parser.add_argument("--deals", type=int, default=160, help=f"of {ROUNDS_PER_DEAL} rounds each")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    check_outputs({"value function": options.out})
    torch.set_num_threads(1)
    provenance = {"deals": options.deals, "seed": options.seed}
    write_archive(options.out, "luck", {"provenance": provenance}, fit(options.deals, options.seed))


if __name__ == "__main__":
    main()
