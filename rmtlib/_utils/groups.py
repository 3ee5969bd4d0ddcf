"""Partitioning rows into the groups that cross-validation must hold out together.

Rows form a group if they have the same label in the user's `groups`, or if they are duplicates: a
duplicate in the training set leaks the held-out row, whatever their targets. The exception is a
chance duplicate. In a designed experiment, or a table of a few discrete columns, independent
samples do repeat each other, so each of those rows counts as a sample.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from .arrays import Array, find_unique_rows
from .memory import check_memory
from .validation import check_unmasked, is_missing

# Dependent columns repeat a row more often than independent ones would, by up to this factor.
MAX_CHANCE_FREQUENCY_RATIO = 20
MAX_MERGED_GROUPS = 3  # a row that is shared by more of the user's groups is a design point

# Thresholds for detecting a designed experiment, whose unique rows are its cells.
MAX_COLUMNS_PER_CELL = 3.5  # the indicators and interactions of a 2³ design: 26 columns, 8 cells
MAX_CODED_VALUES = 3  # indicators and contrasts take the values −1, 0 and 1
MAX_FACTORIAL_CELLS, LARGE_CELL_SIZE = 32, 8  # a coded design has few cells, or large ones
MAX_LEVELS, MIN_LEVEL_SIZE = 12, 4  # for doses or time points, with their powers or splines


class RowGroups(NamedTuple):
    """A partition of n rows into G groups, numbered in order of first occurrence."""

    first_rows: Array  # (G,) the index of each group's first row
    group_index: Array  # (n,) each row's group
    is_chance_duplicate: Array  # (G,) whether the group is one row that is a chance duplicate
    sample_count: float  # the number of rows, where duplicates not due to chance count once

    def sum_by_group(self, values: Array) -> Array:
        """Sum (n,) values within each group, to shape (G,)."""
        return np.bincount(self.group_index, values)


def find_row_groups(
    X: Array, groups: Array | None = None, weights: Array | None = None
) -> RowGroups:
    """Group the rows that have the same code in `groups`, or are duplicates not due to chance.

    `groups` comes from `encode_groups`. A row of weight w > 1 counts as w equal rows.
    """
    n = len(X)
    check_memory(X.nbytes / 8 + 24 * n, "The search for duplicate rows", "use fewer rows")
    multiplicities = np.ones(n) if weights is None else np.maximum(weights, 1)
    unique_indices, inverse = find_unique_rows(X)
    counts = np.bincount(inverse, multiplicities)
    is_chance = counts > 1  # per unique row; in a design, every duplicate is due to chance
    if is_chance.any() and not _is_design(X, unique_indices, counts):
        is_chance = _is_chance_duplicate(X, unique_indices, counts)
    is_chance_row = is_chance[inverse]
    sample_count = np.sum(~is_chance) + multiplicities[is_chance_row].sum()
    # Each row is labelled by the index of the first row of its group.
    representatives = np.where(is_chance_row, np.arange(n), unique_indices[inverse])
    if groups is not None:
        representatives = _merge_groups(groups, representatives)
        is_chance_row = np.zeros(n, bool)  # a row is held out with all of its weight
    first_rows, group_index = np.unique(representatives, return_inverse=True)
    return RowGroups(
        first_rows=first_rows,
        group_index=group_index,
        is_chance_duplicate=is_chance_row[first_rows],
        sample_count=float(sample_count),
    )


def encode_groups(groups: ArrayLike | None, row_count: int) -> Array | None:
    """Validate the user's group labels, such as numbers or strings, and return integer codes."""
    if groups is None:
        return None
    check_unmasked(groups, "groups")
    labels = np.asarray(groups, dtype=object)
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"groups must have shape ({row_count},), one label per row, but has {labels.shape}."
        )
    code_by_label: dict[object, int] = {}
    codes = [code_by_label.setdefault(label, len(code_by_label)) for label in labels.flat]
    if any(map(is_missing, code_by_label)):
        raise ValueError("groups has missing values; give each of those rows a label of its own.")
    return np.array(codes)


def _merge_groups(codes: Array, first_duplicate: Array) -> Array:
    """The first row of each row's group, after merging groups that share a duplicate. All (n,).

    A connected component is not merged if it has over `MAX_MERGED_GROUPS` groups, or every row.
    """
    n, first_in_group = len(codes), _find_first_occurrences(codes)
    edges = np.tile(np.arange(n), 2), np.r_[first_duplicate, first_in_group]
    graph = coo_array((np.ones(2 * n), edges), shape=(n, n))
    component_count, component = connected_components(graph, directed=False)
    group_counts = np.bincount(component[np.unique(first_in_group)])
    is_merged = (group_counts <= MAX_MERGED_GROUPS) & (component_count > 1)
    return np.where(is_merged[component], _find_first_occurrences(component), first_in_group)


def _find_first_occurrences(codes: Array) -> Array:
    """For each of the (n,) codes, the index of its first occurrence."""
    _, first_indices, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _is_design(X: Array, unique_indices: Array, counts: Array) -> bool:
    """Whether the unique rows, with these (m,) indices and counts, are the cells of a design.

    A design's columns are dependent, and holding out a whole cell would be extrapolation.
    """
    cell_count, cell_size = len(unique_indices), np.median(counts)
    if cell_count > MAX_FACTORIAL_CELLS and cell_size < LARGE_CELL_SIZE:
        return False
    sorted_columns = np.sort(X[unique_indices], axis=0)
    value_counts = 1 + np.count_nonzero(np.diff(sorted_columns, axis=0), axis=0)
    if np.sum(value_counts > 1) > MAX_COLUMNS_PER_CELL * cell_count:
        return False
    has_few_levels = cell_count <= MAX_LEVELS and cell_size >= MIN_LEVEL_SIZE
    return bool(has_few_levels or value_counts.max() <= MAX_CODED_VALUES)


def _is_chance_duplicate(X: Array, unique_indices: Array, counts: Array) -> Array:
    """The (m,) mask of the unique rows whose count is above 1 and is explained by chance.

    That holds if independent columns would give the row about its frequency, or if the row has the
    majority value of every column, as a zero row of a sparse table does.
    """
    frequencies, is_majority = counts / counts.sum(), counts > 1
    # After the loop: the maximum frequency that chance explains, over the observed frequency.
    frequency_ratio = is_majority * MAX_CHANCE_FREQUENCY_RATIO / frequencies
    # Columns whose first and last entries differ go first: two continuous ones usually suffice.
    for j in np.argsort(X[0] == X[-1], kind="stable"):
        if frequency_ratio.max() < 1 and not is_majority.any():
            break
        value_index = np.unique(X[unique_indices, j], return_inverse=True)[1]
        frequency_ratio *= np.bincount(value_index, frequencies)[value_index]
        is_majority &= np.bincount(value_index)[value_index] > len(unique_indices) / 2
    return (frequency_ratio >= 1) | is_majority
