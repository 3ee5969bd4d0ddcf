"""Representations of R = (M − z)⁻¹: diagonal, dense, and either one with a low-rank update."""

from functools import cached_property
from typing import Protocol

import numpy as np

from .._utils.arrays import Array
from .._utils.linalg import apply_operator, get_diagonal
from .elimination import count_negative_eigenvalues, invert_symmetric


class Inverse(Protocol):
    """The operations on the (p, p) matrix R = (M − z)⁻¹."""

    def apply(self, vectors: Array) -> Array:
        """R @ vectors, for `vectors` of shape (p, m)."""

    def trace(self, A: Array | None = None) -> complex:
        """tr(A R), for A of shape (p, p) or a diagonal of shape (p,); by default tr R."""

    def count_eigenvalues_below(self) -> int:
        """The number of eigenvalues of M below a real z."""


class DiagonalInverse:
    """R = diag(values[index]), where each distinct value occurs `multiplicities` times."""

    def __init__(self, values: Array, multiplicities: Array, index: Array) -> None:
        self.values, self.multiplicities, self.index = values, multiplicities, index

    def apply(self, vectors: Array) -> Array:
        return self.values[self.index, None] * vectors

    def trace(self, A: Array | None = None) -> complex:
        weights = self.multiplicities if A is None else np.bincount(self.index, get_diagonal(A))
        return np.dot(self.values, weights)

    def count_eigenvalues_below(self) -> int:
        return int(self.multiplicities[self.values < 0].sum())


class DenseInverse:
    """R for a (p, p) matrix M that is zero outside its leading block, `matrix`.

    `block` is the leading block of R. On the remaining coordinates, R = −1/z.
    """

    def __init__(self, matrix: Array, z: complex, p: int) -> None:
        self.z, self.size = z, len(matrix)
        self.nullity = p - self.size
        self.null_space_value = -1 / z if self.nullity else 0.0
        shifted = matrix.astype(np.result_type(matrix, z))
        np.fill_diagonal(shifted, matrix.diagonal() - z)
        scales = np.sqrt(np.abs(matrix.diagonal()) + abs(z))
        self.block, self.pivots = invert_symmetric(shifted, scales)

    def apply(self, vectors: Array) -> Array:
        leading, trailing = vectors[: self.size], vectors[self.size :]
        return np.concatenate([self.block @ leading, self.null_space_value * trailing])

    def trace(self, A: Array | None = None) -> complex:
        if A is None:
            return np.trace(self.block) + self.null_space_value * self.nullity
        null_space_trace = self.null_space_value * get_diagonal(A)[self.size :].sum()
        if A.ndim == 1:
            return np.diagonal(self.block) @ A[: self.size] + null_space_trace
        return np.sum(self.block * A[: self.size, : self.size]) + null_space_trace

    def count_eigenvalues_below(self) -> int:
        """M − z has as many negative eigenvalues as its pivots (Sylvester's law of inertia)."""
        null_space_count = self.nullity if self.z.real > 0 else 0
        return null_space_count + sum(map(count_negative_eigenvalues, self.pivots))


class WoodburyInverse:
    """R = (M + U diag(weights) Uᵀ − z)⁻¹ from `base`, R₀ = (M − z)⁻¹, by Woodbury's identity.

    U = vectors @ coordinates, with shapes (p, s) and (s, r). If U's columns are nearly parallel,
    orthonormal `vectors` avoid the cancellation in its Gram matrix. Below, V = R₀ @ vectors.
    """

    def __init__(
        self, base: Inverse, vectors: Array, weights: Array, coordinates: Array | None = None
    ) -> None:
        self.base, self.weights = base, weights
        self.coordinates = np.eye(len(weights)) if coordinates is None else coordinates
        self.V = base.apply(vectors)
        self.cross_gram = self.coordinates.T @ (vectors.T @ self.V)  # UᵀV

    @property
    def gram(self) -> Array:
        """UᵀR₀U, of shape (r, r)."""
        return self.cross_gram @ self.coordinates

    @cached_property
    def solved_coordinates(self) -> Array:
        """The (s, r) matrix Y with R U = V Y. Subtracting from R₀U would cancel for a large U."""
        update = (self.coordinates * self.weights) @ self.cross_gram
        return np.linalg.solve(np.eye(len(update)) + update, self.coordinates)

    @property
    def core(self) -> Array:
        """The (s, s) matrix K with R = R₀ − V K Vᵀ."""
        return (self.solved_coordinates * self.weights) @ self.coordinates.T

    def apply(self, vectors: Array) -> Array:
        return self.base.apply(vectors) - self.V @ (self.core @ (self.V.T @ vectors))

    def trace(self, A: Array | None = None) -> complex:
        AV = self.V if A is None else apply_operator(A, self.V)
        return self.base.trace(A) - np.sum(self.core * (self.V.T @ AV))

    def build_secular_matrix(self) -> tuple[Array, int]:
        """A symmetric (r, r) matrix that is singular when a real z is an eigenvalue, and an offset.

        The offset plus the matrix's number of positive eigenvalues is the number of eigenvalues
        below z (Haynsworth's inertia formula).
        """
        sqrt_weights = np.sqrt(np.abs(self.weights))
        signs = np.where(self.weights < 0, -1.0, 1.0)
        offset = self.base.count_eigenvalues_below() - int(np.sum(signs > 0))
        return np.diag(signs) + sqrt_weights[:, None] * self.gram * sqrt_weights, offset

    def count_eigenvalues_below(self) -> int:
        matrix, offset = self.build_secular_matrix()
        return offset + int(np.sum(np.linalg.eigvalsh(matrix) > 0))
