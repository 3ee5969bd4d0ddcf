"""Detection of the structure in a population's second moments that makes their traces cheap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._utils.arrays import EPS, Array, find_unique_rows
from .._utils.linalg import (
    as_matrix,
    get_diagonal,
    multiply_real_matrix,
    truncate_small_eigenvalues,
)
from .._utils.memory import EIGH_MATRIX_COUNT, check_dense_memory
from .range_basis import compute_nested_range_basis
from .second_moments import (
    DenseMoments,
    DiagonalMoments,
    DiagonalMomentsWithMeans,
    SecondMoments,
    TwoDenseMoments,
)

OFF_DIAGONAL_RTOL = 1e-9  # as a correlation; dropping smaller entries changes no result
EIGH_RTOL = 100 * EPS  # the rounding error of `eigh`, relative to the largest eigenvalue
# Matrices are proportional if this many random quadratic forms have one ratio, to this many digits.
PROBE_COUNT, PROPORTIONALITY_DIGITS = 3, 11


@dataclass(frozen=True, eq=False)
class MomentStructure:
    """A population's second moments, with proportional classes merged into groups.

    In `basis`, class a has `scale[a]` times the matrix of `moments` at index `group_index[a]`.
    """

    moments: SecondMoments
    basis: Array | None  # (p, p) orthonormal columns; None for the original coordinates
    group_index: Array
    scale: Array

    @cached_property
    def group_eigenvalues(self) -> list[Array]:
        """The positive eigenvalues of each group's matrix."""
        groups = np.arange(len(self.moments.matrix_traces))
        return [self.moments.compute_positive_eigenvalues(group) for group in groups[:, None]]

    def rotate_vectors_to_basis(self, vectors: Array) -> Array:
        return vectors if self.basis is None else self.basis.T @ vectors

    def rotate_operator_to_basis(self, A: Array) -> Array:
        """For a (p, p) matrix or a (p,) diagonal."""
        if self.basis is None:
            return A
        return (self.basis.T * A if A.ndim == 1 else self.basis.T @ A) @ self.basis

    def rotate_matrix_from_basis(self, matrix: Array) -> Array:
        if self.basis is None:
            return matrix
        return multiply_real_matrix(self.basis, multiply_real_matrix(self.basis, matrix.T).T)


def find_structure(covariances: Sequence[Array], means: Array | None = None) -> MomentStructure:
    """Merge proportional classes, and diagonalise the second moments if they commute.

    Each of the k `covariances` has shape (p, p) or (p,), and `means` has shape (k, p).
    """
    if means is None or not means.any():
        return _find_matrix_structure(covariances)
    k, p = means.shape
    has_shared_covariance = k > 1 and all(C is covariances[0] for C in covariances)
    if has_shared_covariance or all(C.ndim == 1 for C in covariances):
        structure = _find_matrix_structure(covariances)
        assert isinstance(structure.moments, DiagonalMoments)
        diagonals = structure.moments.values[:, structure.moments.index][structure.group_index]
        moments = DiagonalMomentsWithMeans(
            diagonals * structure.scale[:, None], structure.rotate_vectors_to_basis(means.T).T
        )
        # Beyond this size, the Woodbury terms are larger than the dense matrices.
        if len(moments.covariances) * k < p**2:
            return MomentStructure(
                moments=moments, basis=structure.basis, group_index=np.arange(k), scale=np.ones(k)
            )
    _check_stack_memory(p, k)
    return _find_matrix_structure(
        [as_matrix(C) + np.outer(mean, mean) for C, mean in zip(covariances, means, strict=True)]
    )


def _find_matrix_structure(matrices: Sequence[Array]) -> MomentStructure:
    """As `find_structure`, with no means."""
    distinct, group_index, scale = _merge_proportional(matrices)
    moments, basis = _diagonalize_jointly(distinct)
    return MomentStructure(moments=moments, basis=basis, group_index=group_index, scale=scale)


def _diagonalize_jointly(matrices: Sequence[Array]) -> tuple[SecondMoments, Array | None]:
    """The matrices in a common eigenbasis, or else in a nested range basis; and that basis."""
    if all(matrix.ndim == 1 for matrix in matrices):
        return DiagonalMoments(np.array(matrices)), None
    k, p = len(matrices), len(matrices[0])
    _check_stack_memory(p, k)
    stack = np.array([as_matrix(matrix) for matrix in matrices])
    # Commuting matrices have the eigenvectors of a generic linear combination.
    coefficients = np.random.default_rng(0).uniform(1, 2, k)
    values, basis = np.linalg.eigh(np.tensordot(coefficients, stack, axes=1))
    values, basis = truncate_small_eigenvalues(values[::-1]), np.ascontiguousarray(basis[:, ::-1])
    if k == 1:
        return DiagonalMoments(values[None] / coefficients), basis

    range_basis, rank = basis[:, values > 0], int(np.count_nonzero(values))
    blocks = range_basis.T @ stack @ range_basis
    diagonals = np.einsum("aii->ai", blocks)
    off_diagonal = np.abs(blocks - diagonals[:, :, None] * np.eye(rank)).max(axis=0)
    scales = np.sqrt(values[:rank])
    if np.any(off_diagonal > OFF_DIAGONAL_RTOL * np.outer(scales, scales) + EIGH_RTOL * values[0]):
        rotation, blocks = compute_nested_range_basis(blocks)
        basis[:, :rank] = range_basis @ rotation
        return (TwoDenseMoments if k == 2 else DenseMoments)(blocks, p), basis
    truncated = [truncate_small_eigenvalues(diagonal) for diagonal in diagonals]
    return DiagonalMoments(np.pad(truncated, ((0, 0), (0, p - rank)))), basis


def _check_stack_memory(p: int, k: int) -> None:
    """One dense matrix is only diagonalised. Each of several needs complex products with R."""
    copies_per_class, shared_copies = (9, 8) if k > 1 else (1, EIGH_MATRIX_COUNT)
    check_dense_memory(
        int(p * k**0.5),
        "The covariances, tiled,",
        "use diagonal ones",
        matrix_count=copies_per_class,
        extra_float_count=shared_copies * p**2,
    )


def _merge_proportional(matrices: Sequence[Array]) -> tuple[list[Array], Array, Array]:
    """The distinct matrices up to a factor, and the index and factor of each of the k `matrices`.

    The distinct matrices have mean eigenvalue 1, and are in decreasing order of total factor.
    """
    diagonals = np.array([get_diagonal(matrix) for matrix in matrices])
    scale = diagonals.mean(axis=1)
    nonzero_index: Array = np.flatnonzero(scale)
    group_index = np.zeros(len(matrices), int)
    if not len(nonzero_index):
        return [np.ones(diagonals.shape[1])], group_index, scale
    # Standardise the probes, so that coordinates of small variance count as much as the others.
    variances = np.sum(diagonals[nonzero_index] / scale[nonzero_index, None], axis=0)
    probes = np.random.default_rng(0).standard_normal((len(variances), PROBE_COUNT))
    probes /= np.sqrt(np.where(variances > 0, variances, 1))[:, None]
    signatures = [_compute_quadratic_forms(matrices[a], probes) / scale[a] for a in nonzero_index]
    first_index, index = find_unique_rows(np.round(np.log(signatures), PROPORTIONALITY_DIGITS))
    order = np.argsort(-np.bincount(index, scale[nonzero_index]), kind="stable")
    group_index[nonzero_index] = np.argsort(order)[index]
    distinct = [matrices[a] / scale[a] for a in nonzero_index[first_index[order]].tolist()]
    return distinct, group_index, scale


def _compute_quadratic_forms(matrix: Array, vectors: Array) -> Array:
    """vᵀMv for each column of the (p, m) `vectors`, with M of shape (p, p) or (p,)."""
    return matrix @ vectors**2 if matrix.ndim == 1 else np.sum(vectors * (matrix @ vectors), axis=0)
