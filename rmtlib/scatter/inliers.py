"""The rows that count towards a variance: all but the gross outliers."""

import numpy as np

from .._utils.arrays import Array

# The cutoff on squared distances is the median times (upper quartile / median) to this power. It
# keeps all but 1 in 1,000 rows of Student's t distribution with 3 degrees of freedom.
CUTOFF_EXPONENT = 8
MIN_CUTOFF_RATIO = 3  # to the median; in high dimension the quartiles nearly coincide


def compute_inlier_mask(squared_distances: Array) -> Array:
    """Threshold (n,) squared distances, at a cutoff that increases with the weight of their tail.

    Tied distances count once, so that a sparse column's non-zero rows are not outliers.
    """
    positive = squared_distances[squared_distances > 0]
    distinct = np.unique((positive / positive.max()).astype(np.float32))  # equal up to rounding
    median, upper_quartile = np.quantile(distinct.astype(float), [0.5, 0.75]) * positive.max()
    cutoff_ratio = max((upper_quartile / median) ** CUTOFF_EXPONENT, MIN_CUTOFF_RATIO)
    return squared_distances <= median * cutoff_ratio
