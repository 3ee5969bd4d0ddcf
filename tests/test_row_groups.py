import numpy as np
import pytest

from rmtlib._utils.arrays import find_unique_rows
from rmtlib._utils.groups import find_row_groups


@pytest.mark.parametrize("dtype", [float, complex, np.float32, int])
def test_find_unique_rows_matches_numpy(dtype):
    X = np.random.default_rng(0).integers(-1, 2, size=(200, 5)).astype(dtype)
    first_indices, inverse = find_unique_rows(X)
    assert first_indices.tolist() == sorted(np.unique(X, axis=0, return_index=True)[1])
    np.testing.assert_array_equal(X[first_indices][inverse], X)


def test_only_equal_rows_are_grouped_despite_checksum_collisions():
    X = np.random.default_rng(0).standard_normal((30, 6))
    X[0, 2] = 0.0
    negative_zero = np.where(X[0] == 0, -0.0, X[0])
    same_checksum = [X[1, ::-1], -X[2]]
    groups = find_row_groups(np.asfortranarray(np.vstack([X, *same_checksum, negative_zero, X[3]])))
    assert groups.group_index.tolist() == [*range(32), 0, 3]


def count_groups(X):
    return len(find_row_groups(np.asarray(X, float)).first_rows)


def test_duplicates_with_many_discrete_columns_are_grouped():
    genotypes = np.random.default_rng(0).integers(3, size=(40, 60))
    assert count_groups(genotypes.repeat(3, axis=0)) == 40


def test_design_cells_and_zero_rows_are_not_grouped():
    rng = np.random.default_rng(0)
    assert count_groups(rng.integers(3, size=(500, 4))) == 500
    sparse = rng.exponential(size=(300, 200)) * (rng.random((300, 200)) < 0.1)
    sparse[:100] = 0
    assert count_groups(sparse) == 300
