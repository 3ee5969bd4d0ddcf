"""Fitting an M-estimator of scatter, by fixed-point iteration on the samples' n distances.

No p × p matrix is formed if p > n.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.blas import compute_squared_norms
from .._utils.memory import EIGH_MATRIX_COUNT, check_dense_memory
from .._utils.validation import check_positive_integer, check_positive_number
from ..solver.errors import ConvergenceError
from ..solver.iteration import Evaluation, solve_fixed_point
from ..weights import Tyler, Weight, WeightFunction, make_weight_function
from .existence import check_regularization, check_solution_exists
from .leverages import GramLeverages, NullSpaceLeverages
from .location import estimate_location

# The automatic shrinkage caps leverages at this fraction of their feasible maximum, so that an
# outlier cannot mask itself by inflating the estimate in its own direction.
MAX_LEVERAGE_FRACTION = 0.7
MAX_SHRINKAGE_ATTEMPTS = 10  # each halves 1 − shrinkage
ZERO_ROW_RTOL = 1e-24  # of the median squared norm: the rounding error of a row at the location
PARALLEL_DECIMALS = 11  # rows are parallel if their random projections agree to this precision
MAX_NULL_SPACE_ASPECT_RATIO = 1.9  # n/p; below it, the (n − p)-dimensional null space is cheaper


@dataclass(frozen=True, eq=False)
class ScatterFit:
    """The estimate Ĉ = Σ_i w_i x_i x_iᴴ / n, where the x_i are the centred rows."""

    location: Array  # (p,)
    location_weights: Array | None  # (n,) of the weighted mean; None if the location is given
    centered_rows: Array  # (n, p)
    weights: Array  # (n,)
    distances: Array  # (n,) squared Mahalanobis distances under Ĉ + γI
    ridge: float
    shrinkage: float
    iteration_count: int

    @property
    def location_dof(self) -> int:
        """The degrees of freedom that centring removes from each column."""
        return int(self.location_weights is not None)


class _Solution(NamedTuple):
    """The part of a `ScatterFit` that the iteration determines, on the non-zero rows."""

    weights: Array
    distances: Array
    ridge: float
    shrinkage: float
    iteration_count: int


class _ScatterProblem:
    """The M-estimating equation on the non-zero rows of a table of n centred rows."""

    def __init__(self, rows: Array, squared_norms: Array, n: int, weight: Weight) -> None:
        self.rows, self.squared_norms, self.weight = rows, squared_norms, weight
        self.n = len(rows) if isinstance(weight, Tyler) else n  # a zero row has no direction
        self.p = rows.shape[1]
        self.variance_scale = float(np.median(squared_norms)) / self.p  # ridge per unit shrinkage
        self.leverages = GramLeverages(rows, self.n)

    @cached_property
    def rank(self) -> int:
        return self.leverages.compute_rank()

    @cached_property
    def min_shrinkage(self) -> float:
        """The leverages in a subspace sum to at most its dimension: check the span, and lines."""
        span_bound = 1 - self.rank / self.p
        if not isinstance(self.weight, Tyler) or self.p == 1:
            return span_bound
        # Parallel rows have the same ratio of any two projections.
        directions = np.random.default_rng(0).standard_normal((2, self.p))
        projections = np.abs(np.einsum("ij,kj->ki", self.rows, directions))
        log_ratios = np.log(projections[0] / projections[1]).round(PARALLEL_DECIMALS)
        max_parallel_count = np.unique_counts(log_ratios).counts.max()
        return max(span_bound, 1 - self.n / (self.p * max_parallel_count))

    def make_weight_function(self, shrinkage: float) -> WeightFunction:
        is_complex = np.iscomplexobj(self.rows)
        return make_weight_function(self.weight, self.n, self.p, shrinkage, is_complex)

    def solve(self, shrinkage: float, ridge: float | None, tol: float, max_iter: int) -> _Solution:
        """If `ridge` is None, the shrinkage determines it."""
        gamma = shrinkage * self.variance_scale if ridge is None else ridge
        weight_function = self.make_weight_function(shrinkage)
        if weight_function.is_scale_invariant or not gamma:
            check_solution_exists(
                weight_function,
                shrinkage,
                gamma,
                n=len(self.rows),
                p=self.p,
                rank=self.rank,
                min_shrinkage=self.min_shrinkage,
            )
        has_free_scale = weight_function.is_scale_invariant and not gamma
        use_null_space = has_free_scale and self.n < MAX_NULL_SPACE_ASPECT_RATIO * self.p
        leverages = NullSpaceLeverages(self.rows) if use_null_space else self.leverages
        initial_guess = self.squared_norms[None] / (self.n * self.variance_scale)

        def evaluate_map(iterate: Array, problem_indices: Array) -> Evaluation:
            """Update the (1, n) distances Δ: a batch of one problem."""
            weights = weight_function.u(iterate[0])
            try:
                distances, one_minus_leverage = leverages.compute_distances(weights, gamma)
            except np.linalg.LinAlgError:
                if np.array_equal(iterate, initial_guess):
                    raise ValueError(
                        f"The data is singular to working precision at shrinkage={shrinkage:g}, "
                        f"ridge={gamma:g}; use more shrinkage."
                    ) from None
                return Evaluation(iterate * np.nan)  # the solver backtracks
            # Mapping the leave-one-out distance through η has the same fixed point as the plain
            # map, but removes each sample's influence on its own weight, so it converges faster.
            image = weight_function.compute_eta(distances / one_minus_leverage, distances)
            if has_free_scale:
                image /= np.exp(np.log(image).mean())
            return Evaluation(image[None], state=(weights, distances))

        result = solve_fixed_point(
            evaluate_map,
            initial_guess,
            tol=tol,
            max_iter=max_iter,
            advice="Many samples may lie in a subspace; use more shrinkage, or raise max_iter.",
        )
        weights, distances = result.state
        # If the equation leaves the scale free, normalise to tr Ĉ = p.
        scale = self.p * self.n / np.sum(weights * self.squared_norms) if has_free_scale else 1.0
        return _Solution(
            weights=weights * scale,
            distances=distances * self.n / scale,
            ridge=gamma,
            shrinkage=shrinkage,
            iteration_count=len(result.residuals),
        )

    def solve_with_automatic_shrinkage(self, tol: float, max_iter: int) -> _Solution:
        """Start from the default shrinkage, and increase it until the iteration converges.

        `min_shrinkage` does not detect a subspace of intermediate dimension that holds most of the
        rows, as in a zero-inflated table. Tyler's estimate then needs more than the default.
        """
        max_leverage = min(self.make_weight_function(0.0).max_leverage, self.p)
        max_weight_factor = min(1 - self.min_shrinkage, 1 / max_leverage)  # bounds 1 − shrinkage
        for attempt in range(MAX_SHRINKAGE_ATTEMPTS):
            shrinkage = 1 - MAX_LEVERAGE_FRACTION * max_weight_factor / 2**attempt
            try:
                return self.solve(shrinkage, None, tol, max_iter)
            except (ConvergenceError, ValueError) as error:
                last_error = error
        raise last_error


def fit_scatter(
    X: Array,
    weight: Weight,
    *,
    shrinkage: float | None = None,
    ridge: float | None = None,
    assume_centered: bool = False,
    tol: float = 1e-9,
    max_iter: int = 500,
) -> ScatterFit:
    """Fit to a finite, C-ordered (n, p) array. With no shrinkage or ridge, choose the shrinkage."""
    ridge = check_regularization(shrinkage, ridge)
    tol = check_positive_number(tol, "tol")
    max_iter = check_positive_integer(max_iter, "max_iter")
    n, part_count = len(X), 2 if np.iscomplexobj(X) else 1
    check_dense_memory(
        min(X.shape),
        "The weighted Gram matrix",
        "use fewer rows or features",
        matrix_count=part_count * (EIGH_MATRIX_COUNT + 4),  # includes the nonlinear shrinkage
        extra_float_count=part_count * 6 * X.size
        + 70 * n,  # the solver stores a history of iterates
    )
    location, location_weights = np.zeros_like(X[0]), None
    if not assume_centered:
        location, location_weights = estimate_location(X)
    centered_rows = X if assume_centered else X - location
    squared_norms = compute_squared_norms(centered_rows)
    is_nonzero = squared_norms > ZERO_ROW_RTOL * np.median(squared_norms)
    if not is_nonzero.any():
        raise ValueError("All samples are equal to the location, so the scatter matrix is zero.")

    nonzero_rows = centered_rows if is_nonzero.all() else centered_rows[is_nonzero]
    problem = _ScatterProblem(nonzero_rows, squared_norms[is_nonzero], n, weight)
    if shrinkage is None and ridge is None:
        solution = problem.solve_with_automatic_shrinkage(tol, max_iter)
    else:
        solution = problem.solve(shrinkage or 0.0, ridge, tol, max_iter)

    # Zero rows get the weight u(0), except under Tyler's weights, which ignore them.
    weights, distances = np.zeros(n), np.zeros(n)
    if not isinstance(weight, Tyler):
        u = problem.make_weight_function(solution.shrinkage).u
        weights[:] = u(np.array([np.finfo(float).tiny]))
    weights[is_nonzero] = solution.weights * n / problem.n
    distances[is_nonzero] = solution.distances
    return ScatterFit(
        location=location,
        location_weights=location_weights,
        centered_rows=centered_rows,
        weights=weights,
        distances=distances,
        ridge=solution.ridge,
        shrinkage=solution.shrinkage,
        iteration_count=solution.iteration_count,
    )
