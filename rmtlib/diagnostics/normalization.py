"""Column and row scalings that precede a test of a data matrix's eigenvalues."""

import numpy as np

from .._utils.arrays import Array
from .._utils.blas import compute_squared_norms, matmul
from .._utils.linalg import centre_in_place, compute_leading_axes

HETEROSCEDASTICITY_Z_SCORE = 3  # independent columns exceed it about 1 time in 100
MIN_DIVISOR_FRACTION = 0.7  # of the norm at which a single row produces a spike
MAX_LEVERAGE = 0.99  # a row that spans a component by itself has no residual to correct
NORMALIZATION_ITERATIONS = 4  # the mean and both scalings then converge to a few per cent


def standardize_columns(X: Array) -> Array:
    """Return a copy of X (n, p) whose columns have mean 0 and variance 1, or are zero."""
    X = np.array(X, order="C")
    centre_in_place(X)
    return X / compute_column_scales(X)


def compute_column_scales(X: Array) -> Array:
    """Return the standard deviations (p,) of a centred X (n, p), with 1 for a zero column."""
    scales = np.sqrt(np.einsum("ij,ij->j", X, X) / (len(X) - 1))
    return np.where(scales > 0, scales, 1.0)


def compute_residuals(X: Array, axes: Array) -> Array:
    """Project the rows of X (n, p) on the orthogonal complement of `axes` (p, k)."""
    return X - matmul(matmul(X, axes), axes.T)


def has_heteroscedastic_rows(X: Array) -> bool:
    """Test whether the rows of X (n, p) differ in scale, as in an elliptical model.

    The statistic is the sum of the covariances between the columns of |X|. Its mean is 0 if the
    columns are independent.
    """
    magnitudes = np.abs(X)
    variances = magnitudes.var(axis=0)
    covariance_sum = magnitudes.sum(axis=1).var() - variances.sum()
    null_variance = 2 * (variances.sum() ** 2 - np.sum(variances**2)) / len(X)
    return bool(covariance_sum > HETEROSCEDASTICITY_Z_SCORE * np.sqrt(null_variance))


def normalize_row_norms(X: Array, component_count: int = 0) -> Array:
    """Clip the large row norms of X (n, p), remove the mean, and standardise the columns.

    Otherwise a row of large norm produces a spike by itself, and masks the true components. The
    norms are those of the residuals from the leading `component_count` components.
    """
    X, p = X.copy(), X.shape[1]
    divisors = _compute_row_divisors(np.sqrt(compute_squared_norms(X)), p)
    for _ in range(NORMALIZATION_ITERATIONS):
        centre_in_place(X, 1 / divisors)  # the large rows would dominate an unweighted mean
        X /= compute_column_scales(X / divisors[:, None])
        if component_count:
            norms = divisors * _compute_residual_norms(X / divisors[:, None], component_count)
        else:
            norms = np.sqrt(compute_squared_norms(X))
        divisors = _compute_row_divisors(norms, p)
    normalized = _remove_mean_by_reflection(X / divisors[:, None], 1 / divisors)
    return normalized / compute_column_scales(normalized)


def _compute_residual_norms(X: Array, component_count: int) -> Array:
    """Return the norms (n,) of the PCA residuals of X (n, p), divided by √(1 − leverage)."""
    axes = compute_leading_axes(X, component_count)
    scores = matmul(X, axes)
    leverages = compute_squared_norms(scores / np.linalg.norm(scores, axis=0))
    squared_norms = compute_squared_norms(compute_residuals(X, axes))
    return np.sqrt(squared_norms / (1 - leverages.clip(max=MAX_LEVERAGE)))


def _compute_row_divisors(norms: Array, p: int) -> Array:
    """Return max(norms, c), of shape (n,). Dividing the rows by it clips their norms at c.

    A row produces a spike at about (n/p)^¼ times the median norm, and c is below that.
    """
    median_norm = np.median(norms[norms > 0]) if norms.any() else 1.0
    return np.maximum(norms, MIN_DIVISOR_FRACTION * (len(norms) / p) ** 0.25 * median_norm)


def _remove_mean_by_reflection(X: Array, mean_loadings: Array) -> Array:
    """Remove from X (n, p) a mean that enters row i with the coefficient `mean_loadings[i]`.

    A Householder reflection moves the mean into the first row, which is then set to zero. Unlike
    centring, this leaves the other rows uncorrelated.
    """
    normal = mean_loadings / np.linalg.norm(mean_loadings)
    normal[0] += 1
    reflected = X - np.outer(normal / normal[0], np.einsum("i,ij->j", normal, X))
    reflected[0] = 0
    return reflected
