"""The fixed-point equation of `predict_scatter`, for the samples' leave-one-out distances."""

from dataclasses import dataclass

import numpy as np

from .._utils.arrays import Array
from ..resolvent.second_moments import SecondMoments
from ..solver.errors import ConvergenceError
from ..solver.iteration import Evaluation, solve_fixed_point
from ..weights import LEVERAGE_RTOL, MAX_DISTANCE, WeightFunction


@dataclass(frozen=True, eq=False)
class DistanceEquation:
    """Sample i has the leave-one-out distance t_i = τ_i Λ + s_i, and the weight w_i = u(η(t_i)).

    The vector of unknowns holds one Λ per group of classes with proportional covariances and then,
    if there is a signal m, the n terms s_i. Louart (2023), I.17, drops these as they are of order
    1/n, but they determine the weight of a sample whose τ_i is of that order too. With
    θ_i = w_i / (n + n w_i τ_i Λ), and R̃₀ for R̃ without its term in m,

        R̃⁻¹ = (1/n) Σ_i w_i τ_i C / (1 + w_i t_i) + (Σ_i θ_i) m mᵀ + γ I,
        Λ = tr(C R̃)/n,        1/(n s_i) = 1/(mᵀR̃₀m) + Σ_{j≠i} θ_j.

    The leverages then sum to p − γ tr R̃ exactly, which sets the scale when γ is small.
    """

    moments: SecondMoments
    group_index: Array  # (n,) each sample's index in Λ
    scales: Array  # (n,) τ, times the class's factor within its group
    signal: Array  # (p, 1) m, in the basis of `moments`
    weight_function: WeightFunction
    ridge: float

    @property
    def group_count(self) -> int:
        return len(self.moments.matrix_traces)

    @property
    def has_free_scale(self) -> bool:
        return self.weight_function.is_scale_invariant and not self.ridge

    def solve(self) -> tuple[Array, Array]:
        """Λ, of shape (group_count,), and the (n,) leave-one-out distances."""
        unknowns = self._find_fixed_point()
        if self.has_free_scale:  # normalise to E tr Ĉ = p, as the estimator does
            weights = self.weight_function.compute_weights(self._compute_distances(unknowns))
            noise_traces = self.scales * self.moments.matrix_traces[self.group_index]
            unknowns *= np.mean(weights * (noise_traces + np.sum(self.signal**2))) / self.moments.p
        return unknowns[: self.group_count], self._compute_distances(unknowns)

    def _find_fixed_point(self) -> Array:
        n, p = len(self.scales), self.moments.p
        initial_guess = np.append(
            np.full(self.group_count, p / n / np.median(self.scales)),
            np.full(n if self.signal.any() else 0, 1 / n),
        )
        if not self.ridge and not self.has_free_scale and n == p:
            # No sample lies in the span of the others, so the leave-one-out distances are infinite.
            return initial_guess * MAX_DISTANCE

        # If t·u(t) tends to p/n without attaining it, the distances diverge.
        max_leverage_sum = n * self.weight_function.max_leverage
        is_critical = not self.ridge and max_leverage_sum < p * (1 + LEVERAGE_RTOL)
        try:
            unknowns = solve_fixed_point(
                self._evaluate_map, initial_guess[None], advice="Use more shrinkage or ridge."
            ).value[0]
            # The residual of a diverging iteration can round to zero.
            if not is_critical or unknowns[0] * LEVERAGE_RTOL < initial_guess[0]:
                return unknowns
        except ConvergenceError:
            if not is_critical:
                raise
        raise ValueError(
            f"No solution exists: t·u(t) never reaches p/n = {p / n:.3g}, so the estimate "
            "collapses to zero. Use a shrinkage."
        )

    def _compute_distances(self, unknowns: Array) -> Array:
        signal_terms = unknowns[self.group_count :] if self.signal.any() else 0
        return self.scales * unknowns[self.group_index] + signal_terms

    def _evaluate_map(self, iterate: Array, problem_indices: Array) -> Evaluation:
        """Update the unknowns, of shape (1, unknown count): a batch of one problem."""
        unknowns, n = iterate[0], len(self.scales)
        distances = self._compute_distances(unknowns)
        weights = self.weight_function.compute_weights(distances)
        coefficients = weights * self.scales / (1 + weights * distances)  # of C in n R̃⁻¹
        traces = self.moments.compute_traces(
            np.bincount(self.group_index, coefficients) / n, -self.ridge
        )
        image = traces.first_order / n
        if self.signal.any():
            theta = weights / (n + n * weights * self.scales * unknowns[self.group_index])
            R0_m = traces.inverse.apply(self.signal)
            m_R0_m = np.vdot(self.signal, R0_m)
            # The Sherman–Morrison formula adds the term in m to R̃₀.
            m_R0_C_R0_m = np.sum(R0_m * self.moments.apply(R0_m), axis=(1, 2))
            Lambda = image - m_R0_C_R0_m / (n / theta.sum() + n * m_R0_m)
            signal_terms = m_R0_m / (n + n * m_R0_m * (theta.sum() - theta))
            image = np.append(Lambda, signal_terms)
        return Evaluation(image[None] / (image[0] if self.has_free_scale else 1))
