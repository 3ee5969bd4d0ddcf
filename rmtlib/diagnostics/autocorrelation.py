"""A test for serial correlation between consecutive rows."""

import numpy as np

from .._utils.arrays import Array

MIN_AUTOCORRELATION = 0.4  # the effective sample size is then under n/2
SIGNIFICANCE_Z_SCORE = 3.5  # the standard error is 1/√n
MIN_SUM_OF_SQUARES = 1e-9  # gives a column with no residual an autocorrelation of 0


def estimate_autocorrelation(X: Array, y: Array | None, *, is_classification: bool) -> float:
    """Return the median lag-1 autocorrelation of the standardised columns of X (n, p).

    A file may be sorted by its target y (n,), so the target is regressed out first.
    """
    if y is None:
        design = np.ones((len(X), 1))
    elif is_classification:
        design = 1.0 * (y[:, None] == np.unique(y))
    else:
        design = np.column_stack([np.ones(len(X)), y - y.mean()])
    residuals = X - design @ np.linalg.lstsq(design, X)[0]
    lagged_products = np.sum(residuals[1:] * residuals[:-1], axis=0)
    return float(np.median(lagged_products / np.sum(residuals**2, axis=0).clip(MIN_SUM_OF_SQUARES)))


def is_autocorrelation_negligible(autocorrelation: float, row_count: int) -> bool:
    """Whether `autocorrelation` is too small to matter, or is not significant."""
    threshold = max(MIN_AUTOCORRELATION, SIGNIFICANCE_Z_SCORE / np.sqrt(row_count))
    return bool(autocorrelation < threshold)
