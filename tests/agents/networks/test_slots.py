"""The compiled network, beside torch's."""

import numpy as np
import pytest
import torch
from helpers import TABLE_SIZES, legal_choice

from ripple_agents.networks.slots.compiled import Backpropagation, Network
from ripple_agents.networks.slots.in_torch import TorchNetwork, on_device
from ripple_agents.networks.slots.inputs import arrange
from ripple_agents.networks.slots.layers import shapes
from ripple_env import BatchGame, Rules


@pytest.fixture(scope="module")
def features():
    """Positions from tables of every size, mixed."""
    rng, found = np.random.default_rng(0), []
    for players in TABLE_SIZES:
        games = BatchGame(15, Rules(players), seed=players)
        for _ in range(12 * players):
            games.step(legal_choice(games.observe()["action_mask"], rng))
        found.append(games.observe()["observation"])
    return rng.permutation(np.concatenate(found))


def random_weights(width, version=1):
    rng = np.random.default_rng(width)
    return {
        name: (rng.normal(size=shape) / shape[-1] ** 0.5).astype(np.float32)
        for name, shape in shapes(width, version).items()
    }


@pytest.mark.parametrize(("width", "version"), [(2, 0), (7, 0), (32, 0), (7, 1), (141, 1)])
def test_outputs_and_gradients_agree_with_torch(width, version, features):
    weights, rows = random_weights(width, version), np.arange(1, len(features))[::-1].copy()
    layers = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    expected = TorchNetwork(layers).forward(on_device(arrange(features, rows), "cpu"))
    generator = torch.Generator().manual_seed(0)
    pulls = [torch.randn(each.shape, generator=generator) for each in expected]
    torch.autograd.backward(expected, pulls)

    network = Network.of(weights)
    trace = network.trace(features, rows)
    for ours, theirs in zip(network.forward(features, rows, trace), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-4, atol=1e-4)
    for name, gradient in network.backward(trace, *(each.numpy() for each in pulls)).items():
        theirs = layers[name].grad.numpy()
        np.testing.assert_allclose(gradient, theirs, atol=1e-4 * (1 + abs(theirs).max()))


def test_backpropagation_in_chunks_gives_the_whole_batchs_gradient_despite_dead_units(features):
    weights, rows = random_weights(32, 0), np.resize(np.arange(len(features)), 401)
    weights["trunk_bias"][::3] = weights["seat_bias"][:] = -1000
    layers = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}
    logits, values = TorchNetwork(layers).forward(on_device(arrange(features, rows), "cpu"))
    (logits.square().sum() / 2 + values.square().sum() / 2).backward()

    passes = Backpropagation(32, 0, features)
    passes.gradients(random_weights(32, 0), rows[:50], lambda *_: None)  # it must leave nothing
    for name, gradient in passes.gradients(weights, rows, lambda *_: None).items():
        theirs = layers[name].grad.numpy()
        np.testing.assert_allclose(gradient, theirs, atol=1e-4 * (1 + abs(theirs).max()))


@pytest.mark.parametrize("width", [7, 141])
def test_a_position_gets_the_same_outputs_in_any_batch(width, features):
    network, rows = Network.of(random_weights(width)), np.arange(len(features))
    logits, values = network.forward(features, rows)
    for row in rows:
        alone = network.forward(features, rows[row : row + 1])
        assert np.array_equal(alone[0][0], logits[row]) and np.array_equal(alone[1][0], values[row])
