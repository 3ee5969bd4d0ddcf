"""Dense kernels for inner loops, all through SciPy's BLAS and LAPACK.

NumPy's BLAS has its own thread pool, and switching between the two costs more than the arithmetic.
"""

from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from .arrays import Array, make_batch_slices

CACHE_BATCH_ENTRIES = 1 << 19  # array entries per batch, so that a batch fits in the CPU cache


@cache
def get_blas_routine(name: str, *dtypes: np.dtype) -> Any:
    """The BLAS routine for these dtypes. Cached, as the lookup is slower than a small product."""
    return get_blas_funcs(name, dtype=np.result_type(*dtypes))


def _call_lapack(name: str, matrix: Array, *arguments: Array, **options: int) -> list[Array]:
    """The outputs of a LAPACK routine. Raise `LinAlgError` if its status code is not zero."""
    *outputs, info = get_lapack_funcs(name, dtype=matrix.dtype)(matrix, *arguments, **options)
    if info:
        raise np.linalg.LinAlgError(
            f"The matrix is singular to working precision: LAPACK's {name} returned info={info}."
        )
    return outputs


def matmul(left: Array, right: Array, *, transpose_left: bool = False) -> Array:
    """`left @ right` or `left.T @ right` for 2-D arrays, without copying a C-ordered `left`."""
    if right.shape[1] == 1 and right.size and left.size:
        gemv = get_blas_routine("gemv", left.dtype, right.dtype)
        return gemv(1.0, left.T, right[:, 0], trans=not transpose_left)[:, None]
    gemm = get_blas_routine("gemm", left.dtype, right.dtype)
    return gemm(1.0, right.T, left.T, trans_b=transpose_left).T


def compute_squared_norms(rows: Array) -> Array:
    """‖x_i‖² for real or complex rows: (n, p) to (n,)."""
    real_view = np.ascontiguousarray(rows).view(rows.real.dtype)
    return np.einsum("ij,ij->i", real_view, real_view)


def make_row_batches(rows: Array) -> list[slice]:
    """Cache-sized slices of (n, p) rows. At least 2p rows each, to amortise a p × p update."""
    n, p = rows.shape
    return make_batch_slices(n, max(CACHE_BATCH_ENTRIES // p, 2 * p))


def compute_weighted_gram(rows: Array, weights: Array) -> Array:
    """The (p, p) lower triangle of Σ w_i x_i x_iᴴ, for (n, p) rows and (n,) weights ≥ 0."""
    rank_update = get_blas_routine("herk" if np.iscomplexobj(rows) else "syrk", rows.dtype)
    gram = np.zeros((rows.shape[1],) * 2, rows.dtype, order="F")
    for batch in make_row_batches(rows):
        scaled_rows = np.sqrt(weights[batch, None], dtype=rows.real.dtype) * rows[batch]
        gram = rank_update(1.0, scaled_rows.T, beta=1.0, c=gram, lower=1, overwrite_c=1)
    return gram


def fill_hermitian(lower: Array) -> Array:
    """The Hermitian matrix with this lower triangle. The upper triangle of `lower` must be zero."""
    matrix = lower + lower.conj().T
    np.fill_diagonal(matrix, np.diagonal(lower).real)
    return matrix


def factorize_cholesky(lower: Array, ridge: float | Array, min_pivot_ratio: float = 0.0) -> Array:
    """The lower Cholesky factor of A + diag(ridge). `lower` is A's triangle, and is overwritten.

    Raise `LinAlgError` if a pivot is less than `min_pivot_ratio` times its diagonal entry.
    """
    np.einsum("ii->i", lower)[:] += ridge
    min_pivots = min_pivot_ratio * np.diagonal(lower).real
    [factor] = _call_lapack("potrf", lower, lower=1, overwrite_a=1)
    if min_pivot_ratio and np.any(np.diagonal(factor).real ** 2 < min_pivots):
        raise np.linalg.LinAlgError(
            f"The matrix is too ill-conditioned for {lower.dtype}: a Cholesky pivot is less than "
            f"{min_pivot_ratio:g} times its diagonal entry."
        )
    return factor


def invert_from_cholesky(factor: Array) -> Array:
    """The full inverse of a matrix, from its lower Cholesky factor."""
    return fill_hermitian(*_call_lapack("potri", factor, lower=1))


def compute_pivoted_rank(lower: Array, tol: float) -> int:
    """The numerical rank: the number of pivots above `tol` in a pivoted Cholesky factorisation."""
    *_, rank, info = get_lapack_funcs("pstrf", dtype=lower.dtype)(lower, tol=tol, lower=1)
    if info < 0:  # info=1 only reports rank deficiency
        raise np.linalg.LinAlgError(f"Argument {-info} of LAPACK's pstrf is invalid.")
    return int(rank)


def multiply_triangular(lower: Array, rows: Array) -> Array:
    """`rows @ lower.T`, for a (p, p) lower triangular matrix and (n, p) rows."""
    return get_blas_routine("trmm", lower.dtype)(1.0, lower, rows.T, lower=1).T


def compute_whitened_norms(factor: Array, rows: Array) -> Array:
    """The (n,) quadratic forms x_iᴴ A⁻¹ x_i, from the lower Cholesky factor of A."""
    [inverse_factor] = _call_lapack("trtri", factor, lower=1)
    whitened = (multiply_triangular(inverse_factor, rows[each]) for each in make_row_batches(rows))
    return np.concatenate([compute_squared_norms(batch) for batch in whitened])
