"""Detection of isolated and clustered outliers by cross-fitted robust Mahalanobis distances."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .._utils.arrays import Array, Seed
from .._utils.blas import compute_squared_norms
from .._utils.groups import find_row_groups
from .._utils.linalg import compute_leading_axes
from ..scatter.estimator import RobustScatter
from .imputation import impute_conditional_means

BINARY_COLUMN_FRACTION = 0.9  # a column is binary if two values make up this fraction of it
MIN_CLASS_SIZE, MIN_GROUP_SIZE = 10, 4  # rows; a smaller one is not centred on its own median
# With fewer groups, the between-group variance is unknown, so each group is centred instead.
MIN_HELD_OUT_GROUPS = 20

# The scatter matrix.
SUPPORT_FRACTION = 0.8  # of the rows, nearest the median: a cluster in the rest cannot mask itself
MAX_SUPPORT_SIZE = 2000  # rows, or 4p if that is more

# Isolated outliers.
THRESHOLD_Z_SCORE = 3.0  # of the log distance; Gaussian rows exceed it about once in 2,000
SCALE_QUANTILE = 0.75  # estimates its standard deviation from the upper side, the wider if skewed
MAX_ISOLATED_FRACTION = 0.025  # of the rows; more than that, with no gap, are a heavy tail

# Clustered outliers.
MIN_CLUSTER_SIZE, MIN_CLUSTER_FRACTION = 4, 0.02
MAX_CLUSTER_FRACTION = 0.25  # a larger cluster is part of the population
MIN_INLIER_SEPARATION = 5  # in the inliers' standard deviations; a Gaussian's halves give 2.7
MIN_CLUSTER_SEPARATION = 3.5  # in the cluster's standard deviations; a heavy tail gives 2 to 3
MIN_SQUARED_DISTANCE = 0.2  # clips the long lower tail of the logarithm
PROJECTION_COUNT = 3  # principal axes; a cluster that is far enough to matter produces one of them


class Outliers(NamedTuple):
    """The result of `find_outliers`."""

    distances: Array  # (n,) Mahalanobis distances, divided by their median
    threshold: float  # a row at a larger distance is an outlier
    is_clustered: Array  # (n,) whether the row belongs to an outlying cluster
    shrinkage: float  # of the scatter matrix

    @property
    def is_outlier(self) -> Array:
        """The mask (n,) of the isolated and the clustered outliers."""
        return (self.distances > self.threshold) | self.is_clustered

    @property
    def indices(self) -> Array:
        """The outliers' row indices, by decreasing distance."""
        order = np.argsort(-self.distances, kind="stable")
        return order[self.is_outlier[order]]


def find_outliers(
    X: Array,
    labels: Array | None = None,
    *,
    groups: Array | None = None,
    is_missing: Array | None = None,
    seed: Seed = 0,
) -> Outliers:
    """Find the outlying rows of X (n, p), whose columns must have comparable scales.

    A row is compared with its own class in `labels` (n,). Rows with equal integer codes in `groups`
    (n,) are held out together. Entries in the mask `is_missing` (n, p) add nothing to a distance.
    """
    # The rarer value of a binary column is no outlier, so those are used only if there is no other.
    is_binary = np.array([_is_binary(column) for column in X.T])
    column_mask = ~is_binary | is_binary.all()
    rows = X[:, column_mask] - np.median(X[:, column_mask], axis=0)
    if labels is not None:
        _subtract_medians_by_label(rows, labels, MIN_CLASS_SIZE)
    if groups is not None and len(np.unique(groups)) < MIN_HELD_OUT_GROUPS:
        _subtract_medians_by_label(rows, groups, MIN_GROUP_SIZE)
        groups = None

    duplicates = find_row_groups(rows)
    rows = np.ascontiguousarray(rows[duplicates.first_rows])
    if is_missing is not None and is_missing.any():
        impute_conditional_means(rows, is_missing[np.ix_(duplicates.first_rows, column_mask)])
    group_codes = np.arange(len(rows)) if groups is None else groups[duplicates.first_rows]
    squared_distances, shrinkage = _compute_cross_fitted_distances(
        rows, group_codes, np.random.default_rng(seed)
    )
    is_clustered = np.zeros(len(rows), bool)
    if not is_binary.all():
        is_clustered = _find_clustered_outliers(rows, squared_distances)
    return Outliers(
        distances=np.sqrt(squared_distances[duplicates.group_index]),
        threshold=_estimate_threshold(squared_distances[~is_clustered], rows.shape[1]),
        is_clustered=is_clustered[duplicates.group_index],
        shrinkage=shrinkage,
    )


def _is_binary(column: Array) -> bool:
    value_counts = np.sort(np.unique(column, return_counts=True)[1])
    return bool(value_counts[-2:].sum() >= BINARY_COLUMN_FRACTION * len(column))


def _subtract_medians_by_label(rows: Array, labels: Array, min_row_count: int) -> None:
    """Centre `rows` (n, p) in place, within each label that has at least `min_row_count` rows."""
    for label in np.unique(labels):
        has_label = labels == label
        if has_label.sum() >= min_row_count:
            rows[has_label] -= np.median(rows[has_label], axis=0)


def _compute_cross_fitted_distances(
    rows: Array, group_codes: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """Return the squared distances (n,) of `rows` (n, p) over their median, and the shrinkage.

    Each of two folds is scored by a scatter matrix fitted on the other, as in high dimension a
    training row's distance is biased downwards. Rows with equal `group_codes` (n,) are in the same
    fold, except for the one group that spans the boundary.
    """
    n, p = rows.shape
    group_index = np.unique(group_codes, return_inverse=True)[1]
    group_ranks = np.argsort(rng.permutation(group_index.max() + 1))
    folds = np.array_split(np.argsort(group_ranks[group_index], kind="stable"), 2)
    squared_norms, squared_distances = compute_squared_norms(rows), np.empty(n)
    for test, train in (folds, folds[::-1]):
        support = train[squared_norms[train] <= np.quantile(squared_norms[train], SUPPORT_FRACTION)]
        if not np.ptp(rows[support], axis=0).any():  # all rows of the support are identical
            support = np.arange(n)
        model = RobustScatter().fit(rows[support[: max(MAX_SUPPORT_SIZE, 4 * p)]])
        unscaled = model.mahalanobis(rows[test])
        squared_distances[test] = unscaled / np.median(unscaled[unscaled > 0])
    return squared_distances, model.shrinkage_


def _estimate_threshold(squared_distances: Array, p: int) -> float:
    """Return the distance threshold, from squared distances (n,) whose median is about 1.

    It uses a log-normal fit, as real distances are far more dispersed than a χ² distribution.
    """
    log_std = np.log(np.quantile(squared_distances, SCALE_QUANTILE)) / ndtri(SCALE_QUANTILE)
    chi_squared_log_std = min(np.sqrt(2 / p), 1)
    squared_threshold = np.exp(THRESHOLD_Z_SCORE * max(log_std, chi_squared_log_std))
    return max(squared_threshold, np.quantile(squared_distances, 1 - MAX_ISOLATED_FRACTION)) ** 0.5


def _find_clustered_outliers(rows: Array, squared_distances: Array) -> Array:
    """Return the mask (n,) of clusters that separate in log distance or on a principal axis."""
    n, p = rows.shape
    centred = rows - rows.mean(axis=0)
    scores = centred @ compute_leading_axes(centred, min(PROJECTION_COUNT, n - 1, p))
    statistics = np.log(squared_distances.clip(MIN_SQUARED_DISTANCE)), *scores.T, *-scores.T
    return np.any([_find_upper_cluster(values) for values in statistics], axis=0)


def _find_upper_cluster(values: Array) -> Array:
    """Return the mask (n,) of the `values` (n,) above Otsu's (1979) threshold.

    It is all false unless those values are a small and well separated cluster.
    """
    n, descending = len(values), np.sort(values)[::-1]
    sizes = np.arange(1, n // 2 + 1)
    partial_sums = np.cumsum(descending - values.mean())[: len(sizes)]
    between_variances = partial_sums**2 / (sizes * (n - sizes))
    cluster, inliers = np.split(descending, [sizes[between_variances.argmax()]])
    min_size = max(MIN_CLUSTER_FRACTION * n, MIN_CLUSTER_SIZE)
    min_gap = max(MIN_INLIER_SEPARATION * inliers.std(), MIN_CLUSTER_SEPARATION * cluster.std())
    has_valid_size = min_size <= len(cluster) <= MAX_CLUSTER_FRACTION * n
    is_separated = cluster.mean() - inliers.mean() > min_gap and inliers.std() > 0
    return (values >= cluster[-1]) & (has_valid_size and is_separated)
