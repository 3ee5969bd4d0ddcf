"""Inversion of a real or complex symmetric matrix by recursive block elimination.

Nearly all the work is in matrix products, and symmetry halves it. LAPACK's inversions, the
symmetric one included, take up to twice as long.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._utils.arrays import Array

MAX_PIVOT_SIZE = 64  # rows; splitting a smaller block saves no time
RESIDUAL_TOL = 1e-10  # a tenth of the tolerance of Newton's method for δ


class SymmetricInverse(NamedTuple):
    inverse: Array
    pivots: list[Array]  # the blocks of a block diagonal matrix congruent to the inverted one


def invert_symmetric(matrix: Array, scales: Array) -> SymmetricInverse:
    """Invert an (m, m) matrix whose entry (i, j) is at most about `scales[i] * scales[j]`.

    Block elimination exchanges no rows, so it can be unstable. It is verified on one probe vector,
    and replaced by LU with partial pivoting if the residual exceeds `RESIDUAL_TOL`.
    """
    if len(matrix) > MAX_PIVOT_SIZE:
        with suppress(np.linalg.LinAlgError):  # an invertible matrix can have a singular pivot
            inverse = matrix.copy()
            pivots = _invert_in_place(inverse)
            probe = np.cos(np.arange(len(matrix))) / scales
            residual = np.abs(inverse @ (matrix @ probe) - probe) * scales
            if np.all(residual < RESIDUAL_TOL):
                return SymmetricInverse(inverse, pivots)
    return SymmetricInverse(np.linalg.inv(matrix), [matrix])


def _invert_in_place(matrix: Array) -> list[Array]:
    """Overwrite an (m, m) matrix with its inverse, and return the pivots.

    For [[A, B], [Bᵀ, D]], invert A and then the Schur complement D − BᵀA⁻¹B (Banachiewicz's
    formula). Allocating the blocks instead can cost a tenth of the time.
    """
    if len(matrix) <= MAX_PIVOT_SIZE:
        pivot = matrix.copy()
        half_inverse = np.linalg.inv(pivot) / 2
        np.add(half_inverse, half_inverse.T, out=matrix)  # exactly symmetric
        return [pivot]
    split = len(matrix) // 2
    A, B = matrix[:split, :split], matrix[:split, split:]
    B_transposed, D = matrix[split:, :split], matrix[split:, split:]
    pivots = _invert_in_place(A)
    multipliers = (B_transposed @ A).T  # A⁻¹B
    D -= B_transposed @ multipliers
    pivots += _invert_in_place(D)
    np.matmul(multipliers, D, out=B)
    A += B @ multipliers.T
    B *= -1
    B_transposed[:] = B.T
    return pivots


def count_negative_eigenvalues(matrix: Array) -> int:
    """For a real symmetric matrix, from its LDLᵀ factorisation (Bunch and Kaufman 1977).

    D has 1 × 1 blocks, and 2 × 2 blocks with one eigenvalue of each sign.
    """
    factors, pivot_indices, _ = lapack.dsytrf(matrix)
    is_scalar_block = pivot_indices > 0
    negative_scalar_count = np.count_nonzero(factors.diagonal()[is_scalar_block] < 0)
    return int(negative_scalar_count + np.count_nonzero(~is_scalar_block) // 2)
