"""SOAP."""

import numpy as np
import pytest
import torch

from ripple_agents.training.optimiser import Soap


def test_soap_is_adam_in_the_eigenbasis_of_the_gradients():
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(3, 3)) @ rng.normal(size=(100, 3, 4)) @ rng.normal(size=(4, 4))
    layer = torch.zeros(3, 4, requires_grad=True)
    optimiser = Soap([layer], lr=0.1)
    expected, mean, square = np.zeros((3, 3, 4))  # the mean is kept in the layer's own basis
    left, right, rows, columns = np.eye(3), np.eye(4), 0, 0
    for step, gradient in enumerate(gradients, 1):
        rows, columns = 0.99 * rows + gradient @ gradient.T, 0.99 * columns + gradient.T @ gradient
        if step % 40 == 0:
            new_left, new_right = np.linalg.eigh(rows)[1], np.linalg.eigh(columns)[1]
            square = (new_left.T @ left) ** 2 @ square @ (right.T @ new_right) ** 2
            left, right = new_left, new_right
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.99 * square + 0.01 * (left.T @ gradient @ right) ** 2
        adam = left.T @ mean @ right / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
        expected -= 0.1 * left @ adam @ right.T
        layer.grad = torch.tensor(gradient, dtype=torch.float32)
        optimiser.step()
    np.testing.assert_allclose(layer.detach(), expected, atol=2e-3)


def test_soaps_state_follows_its_layers_to_another_device():
    layer = torch.nn.Linear(3, 2)
    optimiser = Soap(layer.parameters(), lr=0.1)
    layer.double()  # as a move to a device does, this replaces the data after the optimiser is made
    assert optimiser.state_of(layer.weight)["mean"].dtype == torch.float64


def test_soap_moves_each_group_at_its_own_rate():
    layers = [torch.zeros(2, 2, requires_grad=True) for _ in range(2)]
    optimiser = Soap([{"params": layers[:1]}, {"params": layers[1:], "lr": 0.3}], lr=0.1)
    sum(layers).sum().backward()
    optimiser.step()
    assert [layer[0, 0].item() for layer in layers] == pytest.approx([-0.1, -0.3])
