"""SOAP, as in `training/optimiser.py`, for JAX. Optax has no such optimiser."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_BETA1, _BETA2, _BASIS_BETA = 0.9, 0.99, 0.99
_EPSILON = 1e-8


class Moments(NamedTuple):
    """The optimiser's state for one matrix. `mean` and `square` are in the two bases."""

    mean: Array
    square: Array
    left: Array
    right: Array
    left_basis: Array
    right_basis: Array


def fresh_moments(matrix: Array) -> Moments:
    left, right = (jnp.eye(size) for size in matrix.shape)
    return Moments(matrix * 0, matrix * 0, left * 0, right * 0, left, right)


def direction(moments: Moments, gradient: Array, step: Array) -> tuple[Moments, Array]:
    """Adam's direction in the eigenbases, turned back. `step` counts from 1."""
    turned = moments.left_basis.T @ gradient @ moments.right_basis
    moments = moments._replace(
        mean=_BETA1 * moments.mean + (1 - _BETA1) * turned,
        square=_BETA2 * moments.square + (1 - _BETA2) * turned**2,
        left=_BASIS_BETA * moments.left + gradient @ gradient.T,
        right=_BASIS_BETA * moments.right + gradient.T @ gradient,
    )
    bias_correction = (1 - _BETA2**step) ** 0.5 / (1 - _BETA1**step)
    change = moments.mean / (jnp.sqrt(moments.square) + _EPSILON) * bias_correction
    return moments, moments.left_basis @ change @ moments.right_basis.T


def renew_bases(moments: Moments) -> Moments:
    """Move to the current eigenvectors, and carry Adam's moments over to them."""
    left, right = (
        jnp.linalg.eigh(each / (jnp.trace(each) + _EPSILON**2))[1]
        for each in (moments.left, moments.right)
    )
    from_left, from_right = left.T @ moments.left_basis, moments.right_basis.T @ right
    return moments._replace(
        mean=from_left @ moments.mean @ from_right,
        square=from_left**2 @ moments.square @ from_right**2,
        left_basis=left,
        right_basis=right,
    )
