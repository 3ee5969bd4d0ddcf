"""Lower bounds on the variances of columns with many tied values.

The variance of a mostly constant column comes from a few rare values. Robust weights treat those
as outliers, and the largest may be absent from the sample. Without ties, the bound is negligible.
"""

import numpy as np

from .._utils.arrays import Array
from .._utils.blas import compute_squared_norms, compute_weighted_gram

MIN_VARIANCE_FRACTION = 1e-8  # of a column's variance; keeps collinear columns positive definite
# The next two were tuned on standardised sparse tables, as a compromise between the Gaussian
# likelihood, which favours higher values, and the angular likelihood, which favours lower ones.
RARE_VALUE_FRACTION = 0.3  # of its sample variance: the floor of an almost constant column
MAX_UNSEEN_VALUE_FRACTION = 0.2  # of the median variance: the largest floor of a constant column
MEDIAN_SUBSAMPLE_SIZE = 2000  # rows; a column's majority value is also the median of this many


def compute_variance_floors(centered_rows: Array, inlier_mask: Array) -> Array:
    """The (p,) positive floors, for (n, p) rows and an (n,) mask."""
    n, squares = len(centered_rows), np.abs(centered_rows) ** 2
    variances = np.einsum("i,ij->j", inlier_mask / inlier_mask.sum(), squares)
    if not variances.any():
        variances = squares.mean(axis=0)
    subsample = np.sort(centered_rows[:: max(1, n // MEDIAN_SUBSAMPLE_SIZE)], axis=0)
    untied_counts = np.count_nonzero(centered_rows != subsample[len(subsample) // 2], axis=0)
    tied_fractions = 1 - (untied_counts + 1) / n  # of the other rows, that equal the median
    is_varying = (variances > 0) & ((untied_counts > 0) | ~untied_counts.any())
    median_variance = np.median(variances[is_varying] if is_varying.any() else variances.max())

    # Among tied values, a linear relation can hold in all n rows by chance and fail in a new row.
    floors = variances * (MIN_VARIANCE_FRACTION + tied_fractions / n)
    is_mostly_constant = tied_fractions >= 0.5
    if is_mostly_constant.any():
        # The sample variances include outliers, so they are capped.
        sample_variances = np.minimum(squares.mean(axis=0), 2 * median_variance)
        rare_value_floors = RARE_VALUE_FRACTION * (2 * tied_fractions - 1) * sample_variances
        shrinkage = min(_compute_ledoit_wolf_shrinkage(centered_rows), MAX_UNSEEN_VALUE_FRACTION)
        unseen_value_floors = median_variance * shrinkage / (1 + untied_counts)
        floors += is_mostly_constant * (rare_value_floors + unseen_value_floors)
    return np.where(floors > 0, floors, MIN_VARIANCE_FRACTION * median_variance)


def _compute_ledoit_wolf_shrinkage(centered_rows: Array) -> float:
    """The shrinkage intensity of Ledoit and Wolf (2004), for (n, p) rows.

    With the sample covariance S scaled to trace 1, it is the fraction of ‖S − I/p‖² that is due to
    sampling. scikit-learn's function takes real data only, and costs O(p²) even with few rows.
    """
    n, p = centered_rows.shape
    squared_norms = compute_squared_norms(centered_rows)
    tall_matrix = centered_rows if n > p else centered_rows.T  # both Gram matrices have one norm
    weights = np.full(len(tall_matrix), 1 / squared_norms.sum())
    lower_squares = np.abs(compute_weighted_gram(tall_matrix, weights)) ** 2
    squared_frobenius_norm = 2 * lower_squares.sum() - np.trace(lower_squares)
    fourth_moment = np.mean((squared_norms / squared_norms.mean()) ** 2)
    sampling_error = (fourth_moment - squared_frobenius_norm) / n
    dispersion = squared_frobenius_norm - 1 / p
    return float(max(sampling_error, 1 / n**2) / dispersion) if dispersion > sampling_error else 1.0
