"""The second moment matrices Σ_a, in representations that exploit their structure."""

from typing import NamedTuple, Protocol

import numpy as np

from .._utils.arrays import EPS, Array, find_unique_rows
from .._utils.linalg import multiply_real_matrix, truncate_small_eigenvalues
from .._utils.memory import check_memory
from .inverses import DenseInverse, DiagonalInverse, Inverse, WoodburyInverse


class ResolventTraces(NamedTuple):
    """R = (Σ_a coefficients_a Σ_a − z)⁻¹, and its traces against the k matrices Σ_a."""

    inverse: Inverse
    first_order: Array  # (k,) tr(Σ_a R)
    z_derivative: Array  # (k,) tr(Σ_a R²)
    second_order: Array  # (k, k) tr(Σ_a R Σ_b R)


class SecondMoments(Protocol):
    """k positive semi-definite matrices Σ_a of shape (p, p)."""

    p: int
    matrix_traces: Array  # (k,) tr Σ_a

    def compute_traces(self, coefficients: Array, z: complex) -> ResolventTraces:
        """R and its traces, for `coefficients` of shape (k,)."""

    def apply(self, vectors: Array) -> Array:
        """Σ_a @ vectors for every a: from shape (p, m) to (k, p, m)."""

    def compute_positive_eigenvalues(self, indices: Array) -> Array:
        """Those of the sum of Σ_a over `indices`. Only their number and magnitudes are reliable."""


class DiagonalMoments:
    """Σ_a = diag(values[a, index]). Coordinates that are equal in every Σ_a are stored once."""

    def __init__(self, diagonals: Array) -> None:
        self.p, self.matrix_traces = diagonals.shape[1], diagonals.sum(axis=1)
        first_index, self.index = find_unique_rows(diagonals.T)
        self.values = diagonals[:, first_index]
        self.multiplicities = np.bincount(self.index).astype(float)

    def compute_traces(self, coefficients: Array, z: complex) -> ResolventTraces:
        entries = 1 / (coefficients @ self.values - z)
        weighted_entries = entries * self.multiplicities
        weighted_squares = weighted_entries * entries
        return ResolventTraces(
            inverse=DiagonalInverse(entries, self.multiplicities, self.index),
            first_order=weighted_entries @ self.values.T,
            z_derivative=weighted_squares @ self.values.T,
            second_order=multiply_real_matrix(
                self.values, weighted_squares[:, None] * self.values.T
            ),
        )

    def apply(self, vectors: Array) -> Array:
        return self.values[:, self.index, None] * vectors

    def compute_positive_eigenvalues(self, indices: Array) -> Array:
        diagonal = self.values[indices].sum(axis=0)[self.index]
        return diagonal[diagonal > 0]


class DenseMoments:
    """Matrices that do not commute. `blocks`, of shape (k, r, r), omits their common null space."""

    def __init__(self, blocks: Array, p: int) -> None:
        self.blocks, self.p, self.matrix_traces = blocks, p, np.einsum("aii->a", blocks)

    def compute_traces(self, coefficients: Array, z: complex) -> ResolventTraces:
        k, rank, _ = self.blocks.shape
        combination = multiply_real_matrix(self.blocks.reshape(k, -1).T, coefficients[:, None])
        inverse = DenseInverse(combination.reshape(rank, rank), z, self.p)
        products = multiply_real_matrix(self.blocks.reshape(-1, rank), inverse.block)
        products = products.reshape(k, rank, rank)  # Σ_a R
        flattened = products.reshape(k, -1)
        return ResolventTraces(
            inverse=inverse,
            first_order=np.einsum("aii->a", products),
            z_derivative=flattened @ inverse.block.ravel(),
            second_order=flattened @ products.swapaxes(1, 2).reshape(k, -1).T,
        )

    def apply(self, vectors: Array) -> Array:
        rank = self.blocks.shape[1]
        leading = multiply_real_matrix(self.blocks, vectors[:rank])
        return np.pad(leading, ((0, 0), (0, self.p - rank), (0, 0)))

    def compute_positive_eigenvalues(self, indices: Array) -> Array:
        values = truncate_small_eigenvalues(np.linalg.eigvalsh(self.blocks[indices].sum(axis=0)))
        return values[values > 0]


class TwoDenseMoments(DenseMoments):
    """Two matrices, of which the first is diagonal. Their traces need no matrix product.

    By (c₁Σ₁ + c₂Σ₂ − z) R = I, each row of Σ₂R is a multiple of the same row of R, except for its
    diagonal entry.
    """

    def compute_traces(self, coefficients: Array, z: complex) -> ResolventTraces:
        c1, c2 = coefficients
        if not c2:
            return super().compute_traces(coefficients, z)
        diagonal, dense = np.diagonal(self.blocks[0]), self.blocks[1]
        combination = c2 * dense
        np.einsum("ii->i", combination)[:] += c1 * diagonal
        inverse = DenseInverse(combination, z, self.p)
        R = inverse.block
        # Σ_a R has the diagonal `diagonals[a]`. Elsewhere it is `row_factors[a, i] * R[i, j]`.
        second_diagonal = multiply_real_matrix(dense[:, None], R[..., None]).ravel()
        diagonals = np.array([diagonal * R.diagonal(), second_diagonal])
        row_factors = np.array([diagonal, (z - c1 * diagonal) / c2])
        off_diagonal_squares = R * R
        np.fill_diagonal(off_diagonal_squares, 0)
        weighted_squares = row_factors @ off_diagonal_squares
        return ResolventTraces(
            inverse=inverse,
            first_order=diagonals.sum(axis=1),
            z_derivative=weighted_squares.sum(axis=1) + diagonals @ R.diagonal(),
            second_order=weighted_squares @ row_factors.T + diagonals @ diagonals.T,
        )


class DiagonalMomentsWithMeans:
    """Σ_a = diag(C_a) + μ_a μ_aᵀ, from two (k, p) arrays. No (p, p) matrix is formed."""

    def __init__(self, diagonals: Array, means: Array) -> None:
        # The peak is a dozen complex arrays of the means' shape.
        check_memory(24 * means.size, "The classes' means", "use fewer classes or features")
        first_index, self.covariance_index = find_unique_rows(diagonals)
        self.covariances = diagonals[first_index]  # the distinct ones
        self.centred_moments = DiagonalMoments(self.covariances)
        self.means = means.T  # (p, k)
        self.mean_basis, self.mean_coordinates = np.linalg.qr(self.means)
        self.squared_norms = np.sum(means**2, axis=1)
        self.p, self.matrix_traces = means.shape[1], diagonals.sum(axis=1) + self.squared_norms

    def _add_means(self, base: Inverse, coefficients: Array) -> WoodburyInverse:
        """Update `base` with Σ_a coefficients_a μ_a μ_aᵀ.

        The means are orthogonalised in decreasing order of their terms, so that the rounding errors
        of a large term do not exceed a small one.
        """
        order = np.argsort(-np.abs(coefficients) * self.squared_norms)
        rotation, triangular = np.linalg.qr(self.mean_coordinates[:, order])
        coordinates = triangular[:, np.argsort(order)]
        return WoodburyInverse(base, self.mean_basis @ rotation, coefficients, coordinates)

    def compute_traces(self, coefficients: Array, z: complex) -> ResolventTraces:
        """Expand the traces in R = R₀ − V K Vᵀ, where the diagonal R₀ omits the means."""
        C, index = self.covariances, self.covariance_index
        centred_coefficients = coefficients @ (index[:, None] == np.arange(len(C)))
        base = self.centred_moments.compute_traces(centred_coefficients, z)
        inverse = self._add_means(base.inverse, coefficients)
        V = inverse.V
        VK = V @ inverse.core

        # The traces of R against the distinct covariances alone.
        correction = np.sum(VK * V, axis=1)  # the diagonal of R₀ − R
        cross_term = base.inverse.apply(correction[:, None])[:, 0]
        projected = np.array([VK.T @ (diagonal[:, None] * V) for diagonal in C])  # K Vᵀ C V
        flattened = projected.reshape(len(C), -1)
        transposed = projected.swapaxes(1, 2).reshape(len(C), -1)
        first_order = base.first_order - C @ correction
        z_derivative = base.z_derivative - 2 * C @ cross_term + transposed @ (VK.T @ V).ravel()
        second_order = base.second_order - 2 * (C * cross_term) @ C.T + flattened @ transposed.T

        # The terms in the means.
        solved_means = V @ inverse.solved_coordinates  # R μ_b
        mean_forms = inverse.cross_gram @ inverse.solved_coordinates  # μ_aᵀ R μ_b
        mixed_forms = multiply_real_matrix(C, solved_means**2)[index]  # μ_bᵀ R C_a R μ_b
        return ResolventTraces(
            inverse=inverse,
            first_order=first_order[index] + np.diagonal(mean_forms),
            z_derivative=z_derivative[index] + np.sum(solved_means**2, axis=0),
            second_order=(
                second_order[np.ix_(index, index)] + mixed_forms + mixed_forms.T + mean_forms**2
            ),
        )

    def apply(self, vectors: Array) -> Array:
        mean_terms = self.means.T[:, :, None] * (self.means.T @ vectors)[:, None, :]
        return self.centred_moments.apply(vectors)[self.covariance_index] + mean_terms

    def compute_positive_eigenvalues(self, indices: Array) -> Array:
        """The covariances' eigenvalues, and those that the means add in their null space."""
        diagonal = self.covariances[self.covariance_index[indices]].sum(axis=0)
        means = self.means[:, indices]
        added = np.linalg.svd(means[diagonal == 0], compute_uv=False) ** 2
        return np.concatenate([diagonal[diagonal > 0], added[added > EPS * np.sum(means**2)]])
