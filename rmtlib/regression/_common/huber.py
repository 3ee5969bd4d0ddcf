"""Estimating Huber's threshold from leave-one-out residuals, for the estimator and the pool."""

from collections.abc import Callable

import numpy as np

from ..._utils.arrays import Array, compute_weighted_median
from ...losses import Huber

# Times the median absolute residual: 95% efficient for Gaussian noise (Huber 1964).
HUBER_CONSTANT = 1.345 / 0.6745
CONVERGED_RATIO = 0.9  # a threshold that would fall by less than a tenth costs no efficiency
MIN_THRESHOLD_RATIO = 1e-6  # to the initial threshold; without noise it would converge to 0
MAX_ITERATIONS = 20  # every iteration gives a valid fit, so reaching this is no error


def compute_off_median_mask(y: Array, weights: Array) -> Array:
    """The rows whose y differs from its weighted median, in shape (n,).

    If most rows are at the median, as in a zero-inflated target, a constant fits them exactly,
    and a scale estimated from their residuals would be 0.
    """
    return y != compute_weighted_median(y, weights)


def estimate_huber_threshold(residuals: Array, y: Array, weights: Array) -> float:
    """From the median absolute residual. `residuals` has shape (n,), or (n, k) for k per row."""
    magnitudes = np.abs(residuals).reshape(len(y), -1)
    median_weights = (weights * compute_off_median_mask(y, weights))[:, None] * (magnitudes > 0)
    if not median_weights.any():
        return 1.0
    return HUBER_CONSTANT * compute_weighted_median(magnitudes.ravel(), median_weights.ravel())


def iterate_huber_threshold[Result](
    initial_threshold: float, fit: Callable[[Huber, Result | None], tuple[Result, float]]
) -> Result:
    """Alternate between fitting and re-estimating the threshold, until that stops falling.

    `fit(loss, previous_result)` returns a result and the threshold that its residuals give.
    """
    threshold = initial_threshold
    result, estimate = fit(Huber(threshold), None)
    for _ in range(MAX_ITERATIONS - 1):
        estimate = max(estimate, MIN_THRESHOLD_RATIO * initial_threshold)
        if estimate > CONVERGED_RATIO * threshold:
            break
        threshold = estimate
        result, estimate = fit(Huber(threshold), result)
    return result
