"""Unconstrained coordinates for cavity moments, so that a solver's step cannot invalidate them.

A positive definite matrix is encoded by its matrix logarithm, and a mean by its arcsinh. In both,
a small change of a coordinate is a small relative change.
"""

from functools import cache

import numpy as np

from ..._utils.arrays import Array
from ..._utils.linalg import apply_matrix_function
from .moments import CavityMoments

_get_upper_indices = cache(np.triu_indices)


def encode_cavity_moments(cavity: CavityMoments, log_scale: float = 1.0) -> Array:
    """To shape (..., d(d + 2)).

    `log_scale` multiplies the logarithms. With 1, a solver's tolerance applies to variances, and
    with 1/2 to standard deviations.
    """
    rows, columns = _get_upper_indices(cavity.mean.shape[-1])
    logs = log_scale * apply_matrix_function(np.log, np.array([cavity.covariance, cavity.delta]))
    return np.concatenate([np.arcsinh(cavity.mean), *logs[..., rows, columns]], axis=-1)


def decode_cavity_moments(coordinates: Array, d: int, log_scale: float = 1.0) -> CavityMoments:
    """The inverse of `encode_cavity_moments`."""
    rows, columns = _get_upper_indices(d)
    logs = np.empty((2, *coordinates.shape[:-1], d, d))
    logs[..., rows, columns] = logs[..., columns, rows] = np.split(coordinates[..., d:], 2, axis=-1)
    covariance, delta = apply_matrix_function(np.exp, logs / log_scale)
    return CavityMoments(mean=np.sinh(coordinates[..., :d]), covariance=covariance, delta=delta)
