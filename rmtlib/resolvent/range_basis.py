"""A basis in which the null spaces of singular matrices are represented exactly.

In another basis their zeros become rounding errors, which corrupt a class 10⁶ times smaller.
"""

import numpy as np

from .._utils.arrays import Array
from .._utils.linalg import truncate_small_eigenvalues


def compute_nested_range_basis(matrices: Array) -> tuple[Array, Array]:
    """An orthonormal (p, p) basis, and the (k, p, p) positive semi-definite `matrices` in it.

    For every j, the leading columns span the ranges of the first j matrices. The first matrix
    becomes diagonal, and each later one is diagonal on the common null space of its predecessors.
    """
    p = matrices.shape[1]
    basis = np.eye(p)
    start = 0
    diagonal_blocks = []
    for matrix in matrices:
        if start == p:
            break
        null_space = basis[:, start:]
        values, vectors = np.linalg.eigh(null_space.T @ matrix @ null_space)
        # Truncate relative to the whole matrix: its restriction may be nothing but rounding errors.
        values = truncate_small_eigenvalues(np.append(values[::-1], np.diagonal(matrix).max()))[:-1]
        basis[:, start:] = null_space @ vectors[:, ::-1]
        values = values[values > 0]
        diagonal_blocks.append((start, values))
        start += len(values)
    rotated = basis.T @ matrices @ basis
    for matrix, (start, values) in zip(rotated, diagonal_blocks, strict=False):
        end = start + len(values)
        matrix[start:end, start:end] = np.diag(values)
        matrix[end:] = matrix[:, end:] = 0
    return basis, (rotated + rotated.swapaxes(1, 2)) / 2
