"""Two representations of a positive definite covariance matrix, with the same methods."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular, svdvals

from .._utils.arrays import Array
from .._utils.blas import (
    compute_squared_norms,
    compute_weighted_gram,
    fill_hermitian,
    invert_from_cholesky,
    matmul,
)
from .._utils.memory import check_dense_memory


def sum_outer_products(rows: Array, weights: Array, shift: float = 0.0) -> Array:
    """The (p, p) matrix Σ w_i x_i x_iᴴ + shift·I, for (n, p) rows and weights of any sign."""
    part_count = 2 if np.iscomplexobj(rows) else 1
    check_dense_memory(
        rows.shape[1],
        "The matrix",
        "use fewer features, or only `score` and `mahalanobis`",
        matrix_count=3 * part_count - 1,
        extra_float_count=4 * rows.size,
    )
    matrix = compute_weighted_gram(rows, weights.clip(0))
    if weights.min() < 0:
        matrix -= compute_weighted_gram(rows, (-weights).clip(0))
    matrix = fill_hermitian(matrix)
    matrix[np.diag_indices_from(matrix)] += shift
    return matrix


@dataclass(frozen=True, eq=False)
class CholeskyCovariance:
    """A dense (p, p) matrix with its lower Cholesky factor."""

    matrix: Array
    factor: Array

    def to_dense(self) -> Array:
        return self.matrix

    def compute_precision(self) -> Array:
        return invert_from_cholesky(self.factor)

    def compute_eigenvalues(self) -> Array:
        return svdvals(self.factor) ** 2

    def compute_log_determinant(self) -> float:
        return 2 * np.log(np.diagonal(self.factor).real).sum()

    def compute_squared_distances(self, rows: Array) -> Array:
        return compute_squared_norms(solve_triangular(self.factor, rows.T, lower=True).T)


@dataclass(frozen=True, eq=False)
class SpikedCovariance:
    """k eigenpairs, and one more eigenvalue on their orthogonal complement, in O(pk) memory."""

    eigenvectors: Array  # (p, k)
    eigenvalues: Array  # (k,)
    complement_eigenvalue: float

    @property
    def complement_dimension(self) -> int:
        return self.eigenvectors.shape[0] - self.eigenvectors.shape[1]

    def to_dense(self) -> Array:
        return self._build_matrix(self.eigenvalues, self.complement_eigenvalue)

    def compute_precision(self) -> Array:
        return self._build_matrix(1 / self.eigenvalues, 1 / self.complement_eigenvalue)

    def compute_eigenvalues(self) -> Array:
        complement = np.full(self.complement_dimension, self.complement_eigenvalue)
        return np.sort(np.append(self.eigenvalues, complement))[::-1]

    def compute_log_determinant(self) -> float:
        return np.log(self.compute_eigenvalues()).sum()

    def compute_squared_distances(self, rows: Array) -> Array:
        coordinates = matmul(rows, self.eigenvectors.conj())
        distances = compute_squared_norms(coordinates / np.sqrt(self.eigenvalues))
        if self.complement_dimension:
            residuals = rows - matmul(coordinates, self.eigenvectors.T)
            distances += compute_squared_norms(residuals) / self.complement_eigenvalue
        return distances

    def _build_matrix(self, eigenvalues: Array, complement_eigenvalue: float) -> Array:
        shift = complement_eigenvalue if self.complement_dimension else 0.0
        return sum_outer_products(self.eigenvectors.T, eigenvalues - shift, shift)
