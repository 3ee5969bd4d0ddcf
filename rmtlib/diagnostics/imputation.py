"""Imputation of missing entries by their conditional means under a Gaussian model."""

from functools import partial

import numpy as np

from .._utils.arrays import Array
from .._utils.blas import compute_squared_norms
from .._utils.linalg import compute_principal_axes

ITERATION_COUNT = 3  # the first covariance is estimated from median-imputed rows
# Candidates, relative to the mean eigenvalue. Collinear columns need the first, and noise the last.
RELATIVE_RIDGES = (1e-6, 1e-4, 1e-2, 1.0)


def impute_conditional_means(X: Array, is_missing: Array) -> None:
    """Overwrite the entries of a centred X (n, p) where the mask `is_missing` (n, p) is true.

    If the columns are correlated, an imputed median is inconsistent with the row's observed
    entries. The conditional mean minimises the Mahalanobis distance, which then equals that of the
    observed entries. The covariance is cross-fitted on the even and the odd rows, as a row would
    otherwise predict itself.
    """
    row_indices = np.arange(len(X))
    for parity in (0, 1) * ITERATION_COUNT:
        is_held_out = row_indices % 2 == parity
        eigenvalues, axes = compute_principal_axes(X[~is_held_out])
        # The regularised precision matrix is proportional to I − factor factorᵀ.
        factors = (
            axes * np.sqrt(eigenvalues / (eigenvalues + ridge * eigenvalues.mean()))
            for ridge in RELATIVE_RIDGES
        )
        factor = min(factors, key=partial(_compute_imputation_error, X[is_held_out]))
        for i in row_indices[is_held_out & is_missing.any(axis=1)]:
            missing_factor = factor[is_missing[i]]
            precision_block = np.eye(len(missing_factor)) - missing_factor @ missing_factor.T
            projection = np.where(is_missing[i], 0, X[i]) @ factor
            X[i, is_missing[i]] = np.linalg.solve(precision_block, missing_factor @ projection)


def _compute_imputation_error(X: Array, factor: Array) -> float:
    """Predict each entry of X (n, p) from the rest of its row, with the `factor` (p, r).

    Return the median over the rows of the squared error.
    """
    residuals = (X - (X @ factor) @ factor.T) / (1 - compute_squared_norms(factor))
    return float(np.median(compute_squared_norms(residuals)))
