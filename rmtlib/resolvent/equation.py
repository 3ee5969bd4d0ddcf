"""The fixed-point equation δ_a = tr(Σ_a R̃)/n (thesis, F.25 and G.2), and the rank it implies."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._utils.arrays import Array
from ..solver.iteration import Evaluation, solve_fixed_point
from .second_moments import ResolventTraces
from .structure import MomentStructure
from .weight_distribution import WeightDistribution

MAX_GROUP_COUNT = 5000  # Newton's method solves a linear system of this size
COUNT_TOL = 1e-6  # on eigenvalue counts, which are fractional if n times a proportion is
# Relative to `min_scale`. At this ridge, each δ is either bounded or at least 10⁴ times larger.
RANK_PROBE_RIDGE = 1e-8
RANK_PROBE_TOL = 1e-2  # enough to sort the groups by their δ


@dataclass(frozen=True, eq=False)
class EquationState:
    """The map F(δ, z) = tr(Σ_a R̃)/n and its derivatives at one point. Vectors have shape (k,)."""

    z: complex
    delta: Array
    traces: ResolventTraces
    n: float
    sensitivity: Array  # c_a E[D²/(1 + δ_a D)²]: minus the derivative in δ_a of Σ_a's coefficient

    @property
    def image(self) -> Array:
        """F(δ, z)."""
        return self.traces.first_order / self.n

    @property
    def jacobian(self) -> Array:
        """∂F/∂δ, of shape (k, k)."""
        return self.traces.second_order * (self.sensitivity / self.n)

    @property
    def z_derivative(self) -> Array:
        """∂F/∂z."""
        return self.traces.z_derivative / self.n

    @cached_property
    def delta_scale(self) -> Array:
        """A magnitude for δ that does not vanish where δ changes sign."""
        return np.abs(self.delta) + np.sqrt(np.abs(np.diagonal(self.traces.second_order))) / self.n

    @property
    def relative_jacobian(self) -> Array:
        """The Jacobian in units of `delta_scale`, so that a linear solve resolves a small δ_a."""
        return self.jacobian * self.delta_scale / self.delta_scale[:, None]

    @cached_property
    def _linear_solutions(self) -> Array:
        """(I − ∂F/∂δ)⁻¹ applied to F − δ and to ∂F/∂z, in shape (2, k)."""
        right_hand_sides = np.array([self.image - self.delta, self.z_derivative]) / self.delta_scale
        matrix = np.eye(len(self.delta)) - self.relative_jacobian
        return np.linalg.solve(matrix, right_hand_sides.T).T * self.delta_scale

    @property
    def newton_step(self) -> Array:
        return self._linear_solutions[0]

    @property
    def solution(self) -> Array:
        """δ after one more Newton step."""
        return self.delta + self.newton_step

    @property
    def delta_derivative(self) -> Array:
        """dδ/dz. For real δ, it is positive exactly if the Jacobian has spectral radius < 1."""
        return self._linear_solutions[1]

    @property
    def is_in_gap(self) -> bool:
        """Whether δ is real, as the solution is for a real z outside the support."""
        return not np.iscomplexobj(self.delta)


class ResolventEquation:
    """The equation for S = XᵀDX/n, with one unknown δ for each of k groups of proportional classes.

    `group_index`, `weight` and `mass` have shape (atoms,). They give the joint distribution of a
    sample's group and weight, where the weight includes its class's factor within the group.
    """

    def __init__(
        self, structure: MomentStructure, distribution: WeightDistribution, n: float
    ) -> None:
        self.structure, self.distribution, self.n = structure, distribution, n
        self.moments = structure.moments
        self.p, self.k = self.moments.p, len(self.moments.matrix_traces)
        if self.k > MAX_GROUP_COUNT:
            raise ValueError(
                f"population has {self.k:,} classes with non-proportional second moments, above "
                f"the limit of {MAX_GROUP_COUNT:,}; merge classes with similar moments."
            )
        order = np.argsort(structure.group_index[distribution.label], kind="stable")
        self.group_index = structure.group_index[distribution.label][order]
        self.weight = (distribution.value * structure.scale[distribution.label])[order]
        self.mass = distribution.mass[order]
        self._group_starts = np.searchsorted(self.group_index, np.arange(self.k))

    def integrate_by_group(self, values: Array) -> Array:
        """c_a E_a[values] for each group a: from shape (atoms,) to (k,)."""
        return np.add.reduceat(self.mass * values, self._group_starts)

    def compute_effective_weights(self, delta: Array) -> Array:
        """D/(1 + δD), of shape (atoms,)."""
        return self.weight / (1 + delta[self.group_index] * self.weight)

    def evaluate(self, delta: Array, z: complex) -> EquationState:
        effective_weights = self.compute_effective_weights(delta)
        return EquationState(
            z=z,
            delta=delta,
            traces=self.moments.compute_traces(self.integrate_by_group(effective_weights), z),
            n=self.n,
            sensitivity=self.integrate_by_group(effective_weights**2),
        )

    def refine_state(self, state: EquationState) -> EquationState:
        """Evaluate at `state.solution`, so that R̃ is as accurate as δ."""
        return self.evaluate(state.solution, state.z)

    def solve_in_cone(
        self, z: complex, tol: float, initial_guess: Array | None = None
    ) -> EquationState:
        """Fixed-point iteration, for z < 0 or Im z > 0, where F is a contraction."""
        if initial_guess is None:  # F with R̃⁻¹ replaced by a multiple of the identity
            initial_guess = self.moments.matrix_traces / self.n / (self.expected_trace / self.p - z)

        def evaluate(batch: Array, rows: Array) -> Evaluation:
            state = self.evaluate(batch[0], z)
            return Evaluation(image=state.image[None], jacobian=state.jacobian[None], state=state)

        advice = "If the covariances span more than ten decades, drop their smallest directions."
        return solve_fixed_point(evaluate, initial_guess[None], tol=tol, advice=advice).state

    def compute_effective_dof(
        self, delta: Array, delta_derivative: Array
    ) -> tuple[complex, complex]:
        """p + z tr R̃ and its derivative in z, from a solution δ and dδ/dz.

        The trace of R̃⁻¹R̃ = I gives p + z tr R̃ = n E[δD/(1 + δD)], which needs no matrix.
        """
        shrinkage = 1 / (1 + delta[self.group_index] * self.weight)
        coefficients = self.n * self.mass * self.weight * shrinkage
        derivative = (coefficients * shrinkage) @ delta_derivative[self.group_index]
        return coefficients @ delta[self.group_index], derivative

    def count_negative_weights(self, delta: Array) -> float:
        """The expected number of samples with 1 + δD < 0, for real δ."""
        return self.n * self.mass[delta[self.group_index] * self.weight < -1].sum()

    def count_eigenvalues_below(self, state: EquationState) -> float:
        """The number of eigenvalues of S below `state.z`, which must lie in a gap."""
        matrix_count = state.traces.inverse.count_eigenvalues_below()
        return matrix_count - self.count_negative_weights(state.delta)

    @cached_property
    def expected_trace(self) -> float:
        """E tr S."""
        return float(self.integrate_by_group(self.weight) @ self.moments.matrix_traces)

    @cached_property
    def min_scale(self) -> float:
        """The smallest positive product of a weight and an eigenvalue of its group.

        Non-zero eigenvalues of S fall far below it only if two `rank_bounds` are nearly equal.
        """
        minima = np.array([values.min() for values in self.structure.group_eigenvalues])
        scales = (minima[self.group_index] * self.weight)[self.weight > 0]
        return float(scales.min()) if len(scales) else 1.0

    @cached_property
    def rank_bounds(self) -> Array:
        """Upper bounds on the rank of S, the smallest of which is attained (Rado's theorem).

        Each is the dimension that a subset of the groups spans, plus the number of samples in the
        other groups. The minimising subset has the smallest leverages per sample as z tends to 0,
        so only k subsets are tried.
        """

        def compute_span_dimension(groups: Array) -> int:
            return len(self.moments.compute_positive_eigenvalues(groups))

        sample_counts = self.n * self.integrate_by_group(self.weight > 0)
        ranks = [len(values) for values in self.structure.group_eigenvalues]
        dimension = self.p if self.p in ranks else compute_span_dimension(np.arange(self.k))
        if all(rank == dimension for rank in ranks):
            return np.array([sample_counts.sum(), dimension])
        delta = self.solve_in_cone(-RANK_PROBE_RIDGE * self.min_scale, RANK_PROBE_TOL).delta
        leverages = self.n * self.integrate_by_group(self.compute_effective_weights(delta)) * delta
        order = np.argsort(leverages / np.where(sample_counts > 0, sample_counts, 1))
        order = order[sample_counts[order] > 0]
        bounds = [
            compute_span_dimension(order[:size]) + sample_counts[order[size:]].sum()
            for size in range(1, len(order) + 1)
        ]
        return np.array([sample_counts.sum(), *bounds])

    @property
    def rank(self) -> float:
        """The rank of S."""
        return self.rank_bounds.min()

    @property
    def tight_bound_count(self) -> int:
        """The number m of `rank_bounds` that are attained.

        If m > 1, as when p = n, the support has a hard edge at 0, and the mass below x grows like
        x^(1/m).
        """
        return int(np.sum(self.rank_bounds < self.rank + COUNT_TOL))
