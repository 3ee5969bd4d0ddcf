"""Merging duplicate rows into one weighted row, so that leave-one-out holds them out together.

A squared error splits into the variance of the targets within each group, which no model changes,
and the error of each group's mean, weighted by its size. So the merged rows give the same fit.
"""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.groups import find_row_groups


class MergedRows(NamedTuple):
    """A weighted least-squares problem on G groups of duplicate rows."""

    rows: Array  # (G, p)
    sqrt_weights: Array  # (G, 1) √(group size / mean size); multiplies each row's random features
    targets: Array  # (G, n_outputs) the groups' means, times `sqrt_weights`
    within_group_variance: float  # of the targets, summed over the outputs


def merge_duplicate_rows(X: Array, targets: Array) -> MergedRows:
    """For X of shape (n, p), and targets of shape (n, n_outputs)."""
    groups = find_row_groups(X)
    if len(groups.first_rows) == len(X):  # avoid copying the data
        return MergedRows(
            rows=X, sqrt_weights=np.ones((len(X), 1)), targets=targets, within_group_variance=0.0
        )
    sizes = np.bincount(groups.group_index)[:, None]
    means = np.column_stack([groups.sum_by_group(column) for column in targets.T]) / sizes
    within_group_variance = np.sum((targets - means[groups.group_index]) ** 2) / len(X)
    sqrt_weights = np.sqrt(sizes / sizes.mean())
    return MergedRows(
        rows=X[groups.first_rows],
        sqrt_weights=sqrt_weights,
        targets=sqrt_weights * means,
        within_group_variance=float(within_group_variance),
    )
