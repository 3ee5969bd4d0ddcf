"""The samples' squared Mahalanobis distances and leverages under given weights.

For (n,) weights w and a ridge γ, `compute_distances` returns two (n,) arrays: the distances
Δ_i = x_iᴴ (Ĉ + γI)⁻¹ x_i / n, and one minus the leverages, 1 − w_i Δ_i.
"""

import numpy as np
from scipy import linalg

from .._utils.arrays import EPS, Array
from .._utils.blas import (
    compute_pivoted_rank,
    compute_squared_norms,
    compute_weighted_gram,
    compute_whitened_norms,
    factorize_cholesky,
    fill_hermitian,
    invert_from_cholesky,
)

PIVOT_TOL = 50 * EPS  # rounding error per row of a Gram matrix with a unit diagonal


class GramLeverages:
    """Factorises the p × p scatter matrix, or the n × n kernel if that is smaller."""

    def __init__(self, rows: Array, n: int) -> None:
        self.rows, self.n = rows, n
        row_count, p = rows.shape
        self.kernel = None
        if row_count < p:
            self.kernel = fill_hermitian(compute_weighted_gram(rows.T, np.full(p, 1 / n)))

    def compute_distances(self, weights: Array, ridge: float) -> tuple[Array, Array]:
        if self.kernel is None:
            factor = factorize_cholesky(compute_weighted_gram(self.rows, weights / self.n), ridge)
            distances = compute_whitened_norms(factor, self.rows) / self.n
            return distances, (1 - weights * distances).clip(EPS)
        kernel = self.kernel * np.outer(weights, weights) ** 0.5
        inverse = invert_from_cholesky(factorize_cholesky(np.array(kernel, order="F"), ridge))
        # Separate formulas avoid cancellation whether a leverage is near 0 or near 1.
        leverages = np.einsum("ij,ji->i", inverse, kernel).real
        return leverages / weights, (ridge * np.diagonal(inverse).real).clip(EPS)

    def compute_rank(self) -> int:
        """The numerical rank of the rows. The Gram matrix is equilibrated to a unit diagonal."""
        gram = self.kernel
        if gram is None:
            gram = compute_weighted_gram(self.rows, 1 / compute_squared_norms(self.rows))
        scale = np.sqrt(np.diagonal(gram).real)
        scale[scale == 0] = 1
        return compute_pivoted_rank(gram / scale / scale[:, None], PIVOT_TOL * len(gram))


class NullSpaceLeverages:
    """Factorises an (n − p) × (n − p) matrix, for rows of rank p and a ridge of zero.

    If the columns of N span the null space of Xᵀ, then one minus a row's leverage is its leverage
    in N under the weights 1/w. The distance follows by subtraction, which is accurate for Tyler's
    weights, as no leverage is small.
    """

    def __init__(self, rows: Array) -> None:
        n, p = rows.shape
        norms = np.sqrt(compute_squared_norms(rows))[:, None]
        permutation, lower, _ = linalg.lu(rows / norms, p_indices=True, check_finite=False)
        # Express each of the other n − p rows as a combination of the p pivot rows.
        coefficients = linalg.solve_triangular(lower[:p], lower[p:].T, trans="T", lower=True)
        self.basis = np.vstack([-coefficients, np.eye(n - p)])[permutation] / norms

    def compute_distances(self, weights: Array, ridge: float) -> tuple[Array, Array]:
        factor = factorize_cholesky(compute_weighted_gram(self.basis, 1 / weights), 0.0)
        whitened_norms = compute_whitened_norms(factor, self.basis)
        one_minus_leverage = (whitened_norms / weights).clip(EPS, 1 - EPS)
        return (1 - one_minus_leverage) / weights, one_minus_leverage
