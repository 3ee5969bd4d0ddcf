"""The deterministic equivalent Q = (λI + Σ_a C_a ⊗ H_a)⁻¹ of a fit's inverse Hessian.

It is the resolvent at z = −λ, where each of k classes has a d × d weight H_a. There is one
implementation for each structure of the covariances C_a. Weights have shape
(settings, k, d, d), and the results start with the axis of settings.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..._utils.blas import factorize_cholesky, invert_from_cholesky, matmul
from ..._utils.linalg import apply_matrix_function, get_diagonal, invert_per_row
from ...resolvent.inverses import DenseInverse

MIN_WHITENING_RATIO = 1e-7  # of the smallest eigenvalue to the largest; it leaves nine digits


class DiagonalInverseHessian:
    """For commuting covariances, in shape (k, p). `matrix` holds Q as (settings, p, d, d)."""

    def __init__(self, covariances: Array, weights: Array, ridge: Array) -> None:
        self.covariances, d = covariances, weights.shape[-1]
        hessian = self._sum_classes(weights) + ridge[:, None, None, None] * np.eye(d)
        self.matrix = invert_per_row(hessian)

    def _sum_classes(self, weights: Array) -> Array:
        """Σ_a C_a ⊗ weights_a, shaped like `matrix`."""
        count, k, d, _ = weights.shape
        return (self.covariances.T @ weights.reshape(count, k, -1)).reshape(count, -1, d, d)

    def compute_block_traces(self, matrix: Array) -> Array:
        """tr(C_a M_ij) for each block of a matrix shaped like Q, in shape (settings, k, d, d)."""
        count, p, d, _ = matrix.shape
        return (self.covariances @ matrix.reshape(count, p, -1)).reshape(count, -1, d, d)

    def multiply_vectors(self, vectors: Array) -> Array:
        """Q (v ⊗ I) for the k rows v of `vectors`, in shape (settings, k, p, d, d)."""
        return vectors[:, :, None, None] * self.matrix[:, None]

    def compute_sandwich(self, weights: Array) -> Array:
        """Q (Σ_a C_a ⊗ weights_a) Q, shaped like `matrix`."""
        middle = self._sum_classes(weights)
        if middle.shape[-1] == 1:
            return self.matrix**2 * middle
        return self.matrix @ middle @ self.matrix

    def compute_quadratic_forms(self, coef: Array) -> Array:
        """coefᵀ C_a coef in shape (settings, k, d, d), for `coef` in (settings, p, d)."""
        return self.compute_block_traces(coef[..., None] * coef[..., None, :])

    @staticmethod
    def to_dense(matrix: Array) -> Array:
        """From the shape of Q to (settings, p, d, p, d)."""
        return np.einsum("ij,sicd->sicjd", np.eye(matrix.shape[1]), matrix)


class DenseInverseHessian:
    """For covariances in shape (k, p, p), and one setting. `matrix` holds Q as (d·p, d·p)."""

    def __init__(self, covariances: Array, weights: Array, ridge: Array) -> None:
        self.covariances, self.p, self.d = covariances, covariances.shape[1], weights.shape[-1]
        hessian = self._sum_classes(weights)
        self.matrix = DenseInverse(hessian, -ridge[0], len(hessian)).block

    def _sum_classes(self, weights: Array) -> Array:
        blocks = np.tensordot(weights[0], self.covariances, axes=(0, 0))
        return blocks.swapaxes(1, 2).reshape(self.d * self.p, -1)

    def compute_block_traces(self, matrix: Array) -> Array:
        blocks = matrix.reshape(self.d, self.p, self.d, self.p)
        return np.tensordot(self.covariances, blocks, axes=([1, 2], [1, 3]))[None]

    def multiply_vectors(self, vectors: Array) -> Array:
        products = self.matrix.reshape(-1, self.p) @ vectors.T
        return products.reshape(self.d, self.p, self.d, -1).transpose(3, 1, 0, 2)[None]

    def compute_sandwich(self, weights: Array) -> Array:
        return self.matrix @ self._sum_classes(weights) @ self.matrix

    def compute_quadratic_forms(self, coef: Array) -> Array:
        return (coef[0].T @ (self.covariances @ coef[0]))[None]

    def to_dense(self, matrix: Array) -> Array:
        return matrix.reshape(self.d, self.p, self.d, self.p).transpose(1, 0, 3, 2)[None]


class MatrixPencil(NamedTuple):
    """The simultaneous diagonalisation of two covariances, by a basis V that is not orthogonal."""

    basis: Array  # (p, p) V
    diagonals: Array  # (2, p) of VᵀC_aV
    gram: Array  # (p, p) VᵀV, which the ridge multiplies

    @classmethod
    def from_covariances(cls, covariances: Array) -> MatrixPencil | None:
        """None if the sum of the two covariances is too ill-conditioned to whiten by."""
        traces = np.einsum("aii->a", covariances)
        pooled = np.tensordot(1 / traces, covariances, 1)
        whitening = apply_matrix_function(_compute_inverse_sqrt, pooled)
        if np.isnan(whitening).any():
            return None
        eigenvalues, rotation = np.linalg.eigh(whitening.T @ covariances[0] @ whitening / traces[0])
        basis = whitening @ rotation
        diagonals = traces[:, None] * np.clip([eigenvalues, 1 - eigenvalues], 0, 1)
        return cls(basis=basis, diagonals=diagonals, gram=basis.T @ basis)


def _compute_inverse_sqrt(eigenvalues: Array) -> Array:
    """NaN for the eigenvalues that are too small to whiten by."""
    is_resolved = eigenvalues > MIN_WHITENING_RATIO * eigenvalues.max()
    return np.where(is_resolved, eigenvalues, np.nan) ** -0.5


class PencilInverseHessian:
    """For two dense classes, one score and one setting. `matrix` holds Q in the pencil's basis.

    There the traces need only diagonals, so no product of matrices is left.
    """

    def __init__(
        self, pencil: MatrixPencil, covariances: Array, weights: Array, ridge: Array
    ) -> None:
        self.pencil, self.covariances = pencil, covariances
        diagonal = weights.ravel() @ pencil.diagonals
        self.matrix = invert_from_cholesky(factorize_cholesky(ridge[0] * pencil.gram.T, diagonal))

    def compute_block_traces(self, matrix: Array) -> Array:
        return (self.pencil.diagonals @ get_diagonal(matrix)).reshape(1, 2, 1, 1)

    def multiply_vectors(self, vectors: Array) -> Array:
        basis = self.pencil.basis
        products = matmul(self.matrix, matmul(basis, vectors.T, transpose_left=True))
        return matmul(basis, products).T[None, :, :, None, None]

    def compute_sandwich(self, weights: Array) -> Array:
        """Its diagonal only, in shape (p,)."""
        middle = weights.ravel() @ self.pencil.diagonals
        return np.einsum("ij,ij,j->i", self.matrix, self.matrix, middle)

    def compute_quadratic_forms(self, coef: Array) -> Array:
        forms = [np.sum(coef[0] * matmul(C, coef[0])) for C in self.covariances]
        return np.reshape(forms, (1, 2, 1, 1))
