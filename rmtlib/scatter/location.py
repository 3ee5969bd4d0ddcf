"""Huber's M-estimator of multivariate location."""

import numpy as np

from .._utils.arrays import Array
from .._utils.blas import compute_squared_norms
from ..solver.fixed_points import fixed_point

HUBER_RADIUS = 2  # in median distances; light-tailed rows lie within it, and get the sample mean
MEDIAN_SUBSAMPLE_SIZE = 2000  # rows; enough for the initial estimate


def estimate_location(X: Array) -> tuple[Array, Array]:
    """The (p,) location of (n, p) rows, and the (n,) weights of which it is the weighted mean.

    A row beyond Huber's radius has the influence of a row on it. Complex rows are treated as real
    rows of length 2p.
    """
    median = np.median(X[:: max(1, len(X) // MEDIAN_SUBSAMPLE_SIZE)].view(float), axis=0)
    rows = X.view(float) - median
    squared_norms = compute_squared_norms(rows)
    if not squared_norms.any():
        return median.view(X.dtype), np.ones(len(X))
    # Exclude rows equal to the median, or the radius of a sparse table would be zero.
    squared_radius = HUBER_RADIUS**2 * np.median(squared_norms[squared_norms > 0])

    def compute_mean(weights: Array) -> Array:
        return np.einsum("i,ij->j", weights / weights.sum(), rows)

    def update_weights(weights: Array) -> Array:
        mean = compute_mean(weights)
        squared_distances = squared_norms - 2 * np.einsum("ij,j->i", rows, mean) + mean @ mean
        return np.maximum(squared_distances, squared_radius) ** -0.5

    weights = fixed_point(update_weights, np.maximum(squared_norms, squared_radius) ** -0.5).value
    return (median + compute_mean(weights)).view(X.dtype), weights
