"""Choosing between least squares and Huber's loss, from their leave-one-out residuals.

Huber's loss resists gross outliers. But on a skewed, capped or zero-inflated target it estimates
something nearer to the median than to the mean, and its squared error is larger. All arrays have
shape (n,).
"""

import numpy as np

from ..._utils.arrays import Array, compute_weighted_median
from .._common.huber import compute_off_median_mask
from .samples import Samples

CHI2_MEDIAN = 0.455  # the median square of a standard Gaussian
# The mean square over its estimate from the median: 1.4 for Student's t with 5 degrees of freedom.
# Below this ratio, Huber's loss has little to gain.
HEAVY_TAIL_RATIO = 1.2
HEAVY_TAIL_MARGIN = 3.7  # over √n: two standard errors of that ratio, for Gaussian residuals
AIC_PENALTY = 2  # over n: the relative fall in squared error that one useless parameter can give
MAX_CONTAMINATION = 0.35  # a fraction of the rows; Huber's loss breaks down beyond it
MIN_OUTLIER_RMS_RATIO = 5  # of an outlier to the root mean square of the smaller residuals
MIN_GAP_STATISTIC = 10  # about standard exponential in a smooth tail; rounded values need a margin
MIN_HILL_COUNT = 5  # order statistics in Hill's estimator
MAX_CLUSTER_FRACTION = 0.11  # a tenth of the rows; a larger cluster is a step in the target
MIN_CLUSTER_GAP_RATIO = 2  # of absolute residuals; those of a capped target have no such gap
MIN_INLIER_R2 = 0.5  # from median squares; the bulk of a skewed target has a lower one
MIN_CORRELATION_Z_SCORE = 3


def has_heavy_tails(residuals: Array, one_minus_leverage: Array, samples: Samples) -> bool:
    """Test the leave-one-out residuals, studentised because their variance grows with leverage."""
    centred = residuals - compute_weighted_median(residuals, samples.weights)
    squares = centred**2 * one_minus_leverage
    robust_variance = compute_weighted_median(squares, samples.weights) / CHI2_MEDIAN
    max_ratio = HEAVY_TAIL_RATIO + HEAVY_TAIL_MARGIN / np.sqrt(samples.groups.sample_count)
    return bool(samples.compute_mean(squares) > max_ratio * robust_variance)


def is_least_squares_better(
    least_squares_residuals: Array, huber_residuals: Array, samples: Samples
) -> bool:
    """Whether least squares has the smaller squared error, other than by fitting gross outliers."""
    max_ratio = 1 - AIC_PENALTY / samples.groups.sample_count
    huber_error = samples.compute_mean(huber_residuals**2)
    if samples.compute_mean(least_squares_residuals**2) >= max_ratio * huber_error:
        return False
    magnitudes = np.abs(huber_residuals)
    is_outlier = magnitudes >= _find_outlier_cutoff(magnitudes, samples)
    is_outlier &= samples.y != 0  # a point mass at zero is part of the target
    outlier_fraction = samples.compute_mean(is_outlier)
    if not outlier_fraction:
        return True

    # Outliers that the features predict are part of the target. With no signal, a leave-one-out
    # prediction is negatively correlated with its own target, so each test is one-sided.
    sign = np.sign(samples.compute_mean(huber_residuals))
    least_squares_scores = samples.y - least_squares_residuals
    is_predictable = _is_correlated(is_outlier, sign * least_squares_scores, samples)
    if not _has_high_inlier_r2(~is_outlier, huber_residuals, samples):
        return is_predictable
    huber_scores = samples.y - huber_residuals
    is_capped = _is_correlated(is_outlier, -sign * huber_scores, samples)
    has_gap = magnitudes[is_outlier].min() > MIN_CLUSTER_GAP_RATIO * magnitudes[~is_outlier].max()
    is_outlier_cluster = has_gap and outlier_fraction <= MAX_CLUSTER_FRACTION
    return (is_predictable or is_capped) and not is_outlier_cluster


def _is_correlated(first: Array, second: Array, samples: Samples) -> bool:
    """Whether their correlation is significantly positive."""
    covariance = np.cov(first, second, aweights=samples.weights)
    stderr = np.sqrt(covariance[0, 0] * covariance[1, 1] / samples.groups.sample_count)
    return bool(covariance[0, 1] > MIN_CORRELATION_Z_SCORE * stderr)


def _has_high_inlier_r2(is_inlier: Array, residuals: Array, samples: Samples) -> bool:
    weights = samples.weights * is_inlier
    deviations = samples.y - compute_weighted_median(samples.y, weights)
    residual_square = compute_weighted_median(residuals**2, weights)
    total_square = compute_weighted_median(deviations**2, weights)
    return bool(residual_square < (1 - MIN_INLIER_R2) * total_square)


def _find_outlier_cutoff(magnitudes: Array, samples: Samples) -> float:
    """The smallest absolute residual above a significant gap, or infinity if there is none.

    In a smooth tail, k times the spacing between the logarithms of the k-th largest value and the
    next is about exponential (Rényi 1953). Hill's (1975) estimator gives its mean, from a few more
    than k values below the gap.
    """
    is_counted = compute_off_median_mask(samples.y, samples.weights) & (magnitudes != 0)
    is_counted &= samples.weights > 0  # a group can include rows of zero weight
    values, value_index = np.unique(magnitudes[is_counted], return_inverse=True)
    counts = np.bincount(value_index, samples.weights[is_counted])
    counts *= samples.groups.sample_count / samples.weights.sum()
    # Entry j of these describes the gap between values j and j + 1.
    count_below = np.cumsum(counts)[:-1]
    count_above = counts.sum() - count_below
    rms_below = np.sqrt(np.cumsum(counts * values**2)[:-1] / count_below)
    is_large = values[1:] > MIN_OUTLIER_RMS_RATIO * rms_below
    for j in np.flatnonzero(is_large & (count_above < MAX_CONTAMINATION * counts.sum())):
        start = np.searchsorted(count_below, count_below[j] - count_above[j] - MIN_HILL_COUNT)
        tail = slice(start, j + 1)
        hill_estimate = np.average(np.log(values[tail] / values[start]), weights=counts[tail])
        if count_above[j] * np.log(values[j + 1] / values[j]) > MIN_GAP_STATISTIC * hill_estimate:
            return float(values[j + 1])
    return np.inf
