"""SOAP."""

import copy

import numpy as np
import pytest
import torch

from ripple_agents.training.optimiser import FlatSoap, Soap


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
def test_flat_soap_is_cautious_nadam_in_the_eigenbasis_of_a_layers_inputs(dtype):
    rng = np.random.default_rng(0)
    gradients = rng.normal(size=(140, 3, 4)) @ rng.normal(size=(4, 4))
    layer = torch.zeros(3, 4, dtype=dtype, requires_grad=True)
    optimiser = FlatSoap([layer], lr=0.1)
    expected, mean, square = np.zeros((3, 3, 4))  # the mean is kept in the layer's own basis
    basis, statistics = np.eye(4), 0
    for step, gradient in enumerate(gradients, 1):
        if step % 4 == 0:
            statistics = 0.99**4 * statistics + gradient.T @ gradient
        if step in (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128):
            new_basis = np.linalg.eigh(statistics)[1]
            square, basis = square @ (basis.T @ new_basis) ** 2, new_basis
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.99 * square + 0.01 * (gradient @ basis) ** 2
        momentum = (0.9 * mean + 0.1 * gradient) @ basis
        adam = momentum / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
        expected -= 0.15 * np.where(momentum * (gradient @ basis) > 0, adam, 0) @ basis.T
        layer.grad = torch.tensor(gradient, dtype=dtype)
        optimiser.step()
    np.testing.assert_allclose(layer.detach(), expected, atol=2e-3)


def test_flat_soap_takes_up_a_saved_state_even_in_the_middle_of_a_run():
    def trained(saved_at=None):
        layers = [torch.zeros(shape, requires_grad=True) for shape in ((3, 4), (5,), (2, 9), ())]
        optimiser, generator = FlatSoap(layers, lr=0.1, largest_side=8), torch.manual_seed(0)
        for step in range(90):
            if step == saved_at:
                optimiser.load_state_dict(copy.deepcopy(optimiser.state_dict()))
            for layer in layers:
                layer.grad = torch.randn(layer.shape, generator=generator)
            optimiser.step()
        return [*layers, *(optimiser.state[layer]["mean"] for layer in layers)]

    for straight, resumed in zip(trained(), trained(saved_at=50), strict=True):
        assert torch.equal(straight, resumed) and straight.all()


def test_flat_soap_trains_a_layer_that_is_not_contiguous():
    def trained(layer):
        optimiser, generator = FlatSoap([layer.requires_grad_()], lr=0.1), torch.manual_seed(0)
        for _ in range(20):
            layer.grad = torch.randn(layer.shape, generator=generator)
            optimiser.step()
        return layer

    assert torch.equal(trained(torch.zeros(4, 3).T), trained(torch.zeros(3, 4)))


def test_the_moments_of_a_dead_unit_reach_zero_and_are_never_subnormal():
    layer = torch.zeros(2, 2, requires_grad=True)
    optimiser = FlatSoap([layer], lr=0.1)
    for step in range(700):
        layer.grad = torch.tensor([[1.0, 2.0], [step == 0, 0.0]])
        optimiser.step()
    mean = optimiser.state[layer]["mean"]
    assert mean[0].any() and not mean[1].any()
