"""The deterministic equivalent for a pool: the resolvent equation with one class per row."""

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Array
from .._utils.linalg import (
    apply_operator,
    compute_principal_axes,
    get_diagonal,
    multiply_real_matrix,
)
from .._utils.memory import check_dense_memory
from .._utils.validation import check_operator
from ..population.pool import Pool, check_sample_sizes
from ..solver.iteration import Evaluation, solve_fixed_point
from .root_finding import make_on_support_error

SOLVER_TOL = 1e-7  # far below the error of the equivalent itself, and above rounding errors
MAX_ITERATIONS = 300  # typical points take 10 to 30, and more near the support
IMAG_OFFSET = 1e-6  # a positive z is solved at z (1 + i·IMAG_OFFSET)
MAX_GAP_PHASE = 1e-2  # arg δ² is about IMAG_OFFSET in a gap, and of order 1 on the support
ON_SUPPORT_ADVICE = "a negative value"


@dataclass(frozen=True, repr=False, eq=False)
class PoolEquivalent:
    r"""The result of `deterministic_equivalent` for a `Pool`: the matrix :math:`\tilde R(z)`.

    Attributes
    ----------
    z : complex
        Everything is real if z is.
    delta : ndarray of shape (N,)
        For each row x, the equivalent of :math:`x^\top R x / n` when it is not drawn.
    """

    z: complex
    delta: Array
    _basis: Array  # (p, rank) orthonormal columns that span the rows
    _inverse: Array  # (rank, rank) R̃ in that basis; on its orthogonal complement, R̃ = −1/z

    @cached_property
    def matrix(self) -> Array:
        r""":math:`\tilde R` as a (p, p) array."""
        basis, p = self._basis, len(self._basis)
        check_dense_memory(p, "The equivalent", "use .trace(A) with a diagonal A", matrix_count=6)
        null_projector = np.eye(p) - basis @ basis.T
        return basis @ self._inverse @ basis.T + self._null_space_value * null_projector

    def trace(self, A: ArrayLike | None = None) -> complex:
        r""":math:`\operatorname{tr}(A \tilde R)`, for a (p, p) matrix, a (p,) diagonal or, by
        default, the identity."""
        p, rank = self._basis.shape
        if A is None:
            return np.trace(self._inverse) + self._null_space_value * (p - rank)
        A = check_operator(A, p, "A")
        restricted = self._basis.T @ apply_operator(A, self._basis)
        null_space_trace = get_diagonal(A).sum() - np.trace(restricted)
        return np.sum(restricted * self._inverse) + self._null_space_value * null_space_trace

    def product(self, *matrices: ArrayLike, z: ArrayLike | None = None) -> NoReturn:
        """Raise ValueError: no equivalent of a product is known for a pool."""
        raise ValueError(
            "Products of resolvents need a Population. Use pool.moments() for what two moments "
            "predict, or average over pool.sample(n)."
        )

    @property
    def _null_space_value(self) -> complex:
        p, rank = self._basis.shape
        return -1 / self.z if rank < p else 0.0

    def __repr__(self) -> str:
        return f"PoolEquivalent(z={self.z:g}, stieltjes={self.trace() / len(self._basis):.4g})"


def compute_pool_equivalent(pool: Pool, n: float, z: complex) -> PoolEquivalent:
    check_sample_sizes(pool, n)
    if not pool.X.any():
        raise ValueError("Every row of pool.X is zero, so the resolvent is −I/z.")
    advice = "use fewer rows or features"
    check_dense_memory(
        min(pool.X.shape),
        "The resolvent",
        advice,
        matrix_count=10,
        extra_float_count=8 * pool.X.size,
    )
    basis = compute_principal_axes(pool.X).vectors
    sampling_fraction = n / pool.n_rows
    is_nonzero = pool.X.any(axis=1)  # a zero row has δ = 0, which is outside the solver's cone
    rows = pool.X[is_nonzero] @ basis / np.sqrt(n)
    p = pool.n_features
    if z == 0 and (basis.shape[1] < p or sampling_fraction * len(rows) <= p):
        raise make_on_support_error(z, ON_SUPPORT_ADVICE)

    # The map is a contraction for z < 0 and for Im z > 0.
    imag = abs(z.imag) or IMAG_OFFSET * max(z.real, 0)
    point = complex(z.real, imag) if imag else z.real
    solution, inverse = _solve_pool_equation(rows, sampling_fraction, point)
    if z.imag < 0:
        solution, inverse = solution.conj(), inverse.conj()
    if not z.imag:
        if np.abs(np.angle(solution**2)).max() > MAX_GAP_PHASE:
            raise make_on_support_error(z, ON_SUPPORT_ADVICE)
        solution, inverse = solution.real, inverse.real
    delta = np.zeros(pool.n_rows, solution.dtype)
    delta[is_nonzero] = solution
    return PoolEquivalent(z=z if z.imag else z.real, delta=delta, _basis=basis, _inverse=inverse)


def _solve_pool_equation(rows: Array, sampling_fraction: float, z: complex) -> tuple[Array, Array]:
    """δ of shape (N,) and R̃ of shape (rank, rank).

    `rows` has shape (N, rank). They are in their principal axes, and divided by √n.
    """
    identity = np.eye(rows.shape[1])

    def evaluate(batch: Array, _: Array) -> Evaluation:
        weights = sampling_fraction / (1 + (1 - sampling_fraction) * batch[0])
        covariance = multiply_real_matrix(rows.T, weights[:, None] * rows)
        inverse = np.linalg.inv(covariance - z * identity)
        quadratic_forms = np.einsum("ij,ij->i", multiply_real_matrix(rows, inverse), rows)
        # The Sherman–Morrison formula leaves each row out of its own quadratic form.
        return Evaluation((quadratic_forms / (1 - weights * quadratic_forms))[None], state=inverse)

    # The quadratic forms when every weight is `sampling_fraction`.
    initial_guess = rows**2 @ (1 / (sampling_fraction * np.sum(rows**2, axis=0) - z))
    advice = "Move z further from the spectrum, or take the eigenvalues of pool.sample(n)."
    result = solve_fixed_point(
        evaluate, initial_guess[None], tol=SOLVER_TOL, max_iter=MAX_ITERATIONS, advice=advice
    )
    return result.value[0], result.state
