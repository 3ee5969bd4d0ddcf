"""The state evolution equations of a linear classifier on a Gaussian mixture (Claim J.2).

The unknowns are the cavity moments of each of k classes, with d scores per sample. Class a has the
proportion c_a, the mean μ_a and the covariance C_a.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..._utils.linalg import get_diagonal
from ..._utils.memory import check_dense_memory, check_memory
from ...losses import Loss
from ...population.moments import Population
from ...resolvent.second_moments import DiagonalMoments
from ...resolvent.structure import find_structure
from ...solver.errors import ConvergenceError
from ...solver.iteration import Evaluation
from ...solver.unconstrained import solve_with_fallbacks
from .._common.multi_output import MultiOutputLoss
from ..expectations.coordinates import decode_cavity_moments, encode_cavity_moments
from ..expectations.moments import MIN_MOMENT, CavityMoments, ProximalMoments
from ..expectations.scalar import build_score_quadrature
from ..expectations.softmax import SoftmaxIntegrator
from .grid_solver import ParameterGridSolver
from .hessians import (
    DenseInverseHessian,
    DiagonalInverseHessian,
    MatrixPencil,
    PencilInverseHessian,
)
from .intercept import is_intercept_degenerate, solve_intercept

# TIGHT_TOL is for one score and diagonal covariances. Both are far below the theory's error of 1/p.
TIGHT_TOL, DEFAULT_TOL = 1e-8, 1e-6
SOBOL_TOL = 1e-3  # beyond three classes, softmax's integrals are only accurate to 1%
MAX_BATCH_ENTRIES = 500_000  # for a batch of settings, each of which holds p entries
QUADRATURE_ENTRIES = 250  # and about this many per class


class MixtureSolution(NamedTuple):
    """Every array starts with the axis of settings."""

    mean: Array  # (settings, k, d); this and the next two are the cavity moments
    covariance: Array  # (settings, k, d, d)
    delta: Array  # (settings, k, d, d)
    coef_mean: Array  # (settings, p, d) in the basis of the covariances
    intercept: Array  # (settings, d)
    hessian_weights: Array  # (settings, k, d, d) c_a E[h]
    noise_weights: Array  # (settings, k, d, d) c_a E[ξξᵀ]/n

    @property
    def cavity(self) -> CavityMoments:
        return CavityMoments(mean=self.mean, covariance=self.covariance, delta=self.delta)

    @property
    def order_parameters(self) -> Array:
        """For one score: its mean, its variance and Δ, in shape (3, settings, k)."""
        return np.array([self.mean[..., 0], self.covariance[..., 0, 0], self.delta[..., 0, 0]])


class MixtureSystem:
    """A population's equations, in the basis that diagonalises its covariances if one does."""

    def __init__(self, population: Population, fit_intercept: bool) -> None:
        self.structure = structure = find_structure(population.covariances)
        if not structure.scale.all():
            raise ValueError(
                "Every class needs a covariance that is not zero, but that of class "
                f"{structure.scale.argmin()} is zero."
            )
        self.k, self.p = population.n_classes, population.n_features
        self.fit_intercept, self.proportions = fit_intercept, population.proportions
        means = structure.rotate_vectors_to_basis(population.means.T).T
        # An intercept absorbs the common mean, whose rounding errors would hide the differences.
        self.centre = fit_intercept * self.proportions @ means
        self.means = means - self.centre
        moments = structure.moments
        self.is_diagonal = isinstance(moments, DiagonalMoments)
        self.invert_hessian = DiagonalInverseHessian if self.is_diagonal else DenseInverseHessian
        if isinstance(moments, DiagonalMoments):
            distinct = moments.values[:, moments.index]
        else:
            distinct = moments.apply(np.eye(self.p))
        self.covariances = (distinct[structure.group_index].T * structure.scale).T.copy()

    @cached_property
    def pencil(self) -> MatrixPencil | None:
        has_two_dense_classes = self.k == 2 and not self.is_diagonal
        return MatrixPencil.from_covariances(self.covariances) if has_two_dense_classes else None

    def solve(
        self, loss: MultiOutputLoss, targets: Array, n: Array, ridge: Array
    ) -> MixtureSolution:
        """For softmax, or for one score. `targets` has shape (k, K), and the others (settings,)."""
        d, scalar_loss = len(loss.basis), loss.scalar_loss
        self._check_memory(d)
        if scalar_loss is None:
            compute_moments = SoftmaxIntegrator(loss, targets).compute_moments
        else:
            compute_moments = partial(_compute_scalar_moments, scalar_loss, targets)
        is_cheap = d == 1 and self.is_diagonal
        setting_entries = self.p + QUADRATURE_ENTRIES * self.k
        max_trace = max(get_diagonal(C).sum() for C in self.covariances)
        solver = ParameterGridSolver(
            f=partial(self._evaluate_map, compute_moments, d),
            unknown_count=self.k * d * (d + 2),
            tol=TIGHT_TOL if is_cheap else DEFAULT_TOL if d <= 2 else SOBOL_TOL,
            batch_size=1 + MAX_BATCH_ENTRIES // setting_entries if is_cheap else 1,
            # At a ridge of the samples' mean squared norm, the scores are small.
            contractive_ridge=max_trace + np.sum(self.means**2),
        )
        if scalar_loss is None or not self.fit_intercept:
            return solver.solve(n, ridge).state

        def solve_with_linearized_intercept() -> MixtureSolution:
            # For a piecewise linear loss, continuation would only return to the same kink.
            initial_ridge = solver.contractive_ridge if scalar_loss.has_curvature else None
            solution = replace(solver, contractive_ridge=initial_ridge).solve(n, ridge).state
            y, order_parameters = targets[:, 0], solution.order_parameters
            if is_intercept_degenerate(scalar_loss, y, self.proportions, n, order_parameters).any():
                raise ConvergenceError("The linearised equations do not determine the intercept.")
            return solution

        def solve_with_exact_intercept() -> MixtureSolution:
            f = partial(self._evaluate_map_with_exact_intercept, scalar_loss, targets)
            return replace(solver, f=f, tol=DEFAULT_TOL).solve(n, ridge).state

        return solve_with_fallbacks([solve_with_linearized_intercept, solve_with_exact_intercept])

    def _check_memory(self, d: int) -> None:
        advice = "use fewer classes, or diagonal or shared covariances"
        if self.is_diagonal:
            check_memory((self.k + 6) * self.p * d**2, "The Hessian's blocks", advice)
        else:
            class_entries = (3 * self.k + 8) * self.p**2
            check_dense_memory(
                self.p * d, "The Hessian", advice, matrix_count=6, extra_float_count=class_entries
            )

    def _evaluate_map(
        self,
        compute_moments: Callable[[CavityMoments], ProximalMoments],
        d: int,
        unknowns: Array,
        n: Array,
        ridge: Array,
    ) -> Evaluation:
        cavity = self._decode_cavity(unknowns, d)
        updated = self._update_solution(cavity.mean, compute_moments(cavity), n, ridge)
        return Evaluation(image=_encode_cavity(updated.cavity), state=updated)

    def _evaluate_map_with_exact_intercept(
        self, loss: Loss, targets: Array, unknowns: Array, n: Array, ridge: Array
    ) -> Evaluation:
        """The unknown means exclude the intercept, and are in standard deviations of the score."""
        standardized = self._decode_cavity(unknowns, 1)
        variance, delta = standardized.covariance[..., 0, 0], standardized.delta[..., 0, 0]
        mean = standardized.mean * np.sqrt(variance)[..., None]
        intercept = solve_intercept(
            loss, targets[:, 0], self.proportions, mean[..., 0], variance, delta
        )[:, None, None]
        cavity = standardized._replace(mean=mean + intercept)
        moments = _compute_scalar_moments(loss, targets, cavity)
        updated = self._update_solution(mean, moments, n, ridge)

        mean = self.means @ updated.coef_mean
        standardized = updated.cavity._replace(mean=mean / np.sqrt(updated.covariance[..., 0]))
        updated = updated._replace(
            mean=mean + intercept, intercept=intercept[:, 0] - self.centre @ updated.coef_mean
        )
        return Evaluation(image=_encode_cavity(standardized), state=updated)

    def _decode_cavity(self, unknowns: Array, d: int) -> CavityMoments:
        return decode_cavity_moments(unknowns.reshape(len(unknowns), self.k, -1), d)

    def _update_solution(
        self, mean: Array, moments: ProximalMoments, n: Array, ridge: Array
    ) -> MixtureSolution:
        """The fit that the proximal moments give, and its cavity moments.

        `mean`, in shape (settings, k, d), is the cavity mean at which the moments were taken.
        """
        floor = MIN_MOMENT * np.eye(mean.shape[-1])
        c, n = self.proportions[:, None, None], n[:, None, None, None]
        hessian_weights = c * (moments.effective_curvature + floor)
        noise_weights = c * (moments.gradient_second_moment + floor) / n
        invert = partial(PencilInverseHessian, self.pencil) if self.pencil else self.invert_hessian
        Q = invert(self.covariances, hessian_weights, ridge)
        Q_means = Q.multiply_vectors(self.means)
        class_gradients, intercept = self._solve_class_gradients(
            Q_means, hessian_weights, c[..., 0] * moments.mean_negative_gradient, mean
        )
        coef_mean = np.einsum("sapij,saj->spi", Q_means, class_gradients)
        noise_variance = Q.compute_block_traces(Q.compute_sandwich(noise_weights))
        return MixtureSolution(
            mean=self.means @ coef_mean + intercept,
            covariance=Q.compute_quadratic_forms(coef_mean) + noise_variance,
            delta=Q.compute_block_traces(Q.matrix) / n,
            coef_mean=coef_mean,
            intercept=intercept[:, 0] - self.centre @ coef_mean,
            hessian_weights=hessian_weights,
            noise_weights=noise_weights,
        )

    def _solve_class_gradients(
        self, Q_means: Array, hessian_weights: Array, gradients: Array, mean: Array
    ) -> list[Array]:
        """The next class gradients g_a = c_a E[ξ] (settings, k, d), and b (settings, 1, d).

        Substituting the current `gradients` would make the means oscillate. So g_a is linearised
        about `mean`, with the slope −`hessian_weights`, at the new mean Σ_j μ_aᵀQμ_j g_j + b.
        The last equation is Σ_a g_a = 0, or b = 0 if no intercept is fitted.
        """
        count, k, d = mean.shape
        # μ_aᵀQμ_j, with the axes (settings, j, a, d, d).
        overlaps = (self.means @ Q_means.reshape(count, k, self.p, -1)).reshape(count, k, k, d, d)
        system = np.zeros((count, k + 1, d, k + 1, d))
        system[:, :k, :, :k] = np.einsum("saij,sbajl->saibl", hessian_weights, overlaps)
        system[:, :k, :, :k] += np.eye(k * d).reshape(k, d, k, d)
        system[:, :k, :, k] = hessian_weights
        constrained = slice(k) if self.fit_intercept else slice(k, None)
        system[:, k, :, constrained] = np.eye(d)[:, None]
        right_side = np.zeros((count, k + 1, d))
        right_side[:, :k] = gradients + (hessian_weights @ mean[..., None])[..., 0]
        solution = np.linalg.solve(
            system.reshape(count, (k + 1) * d, -1), right_side.reshape(count, -1, 1)
        )
        return np.split(solution.reshape(count, k + 1, d), [k], axis=1)


def _encode_cavity(cavity: CavityMoments) -> Array:
    """To one row of unknowns per setting."""
    return encode_cavity_moments(cavity).reshape(len(cavity.mean), -1)


def _compute_scalar_moments(loss: Loss, y: Array, cavity: CavityMoments) -> ProximalMoments:
    """For d = 1, keeping the axes of length d."""
    mean, covariance, delta = cavity
    quadrature = build_score_quadrature(loss, y, mean, covariance[..., 0], delta[..., 0])
    moments = quadrature.compute_moments()
    return moments._replace(
        gradient_second_moment=moments.gradient_second_moment[..., None],
        effective_curvature=moments.effective_curvature[..., None],
    )
