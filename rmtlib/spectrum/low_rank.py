"""A low-rank perturbation of R̃ that is kept out of the resolvent equation."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.arrays import Array
from ..resolvent.equation import EquationState, ResolventEquation
from ..resolvent.inverses import WoodburyInverse

CENTRAL_DIFFERENCE_STEP = 1e-4  # relative; the truncation and rounding errors are both about 1e-8


@dataclass(frozen=True, eq=False)
class LowRankPerturbation:
    """The term U diag(W) Uᵀ in R̃⁻¹, with W_j = Σ_i strengths[j, i] / (1 + δ_i D_i).

    The index i runs over the atoms of the weights' distribution, and j over the r columns of U.
    """

    equation: ResolventEquation  # without this term
    vectors: Array  # (p, r) U, in the equation's basis
    strengths: Array  # (r, atoms)
    group_index: Array  # (atoms,) the index of δ_i in δ
    weight: Array  # (atoms,) D_i

    @property
    def expected_trace(self) -> float:
        """The term's contribution to E tr S."""
        return float(self.strengths.sum(axis=1) @ np.sum(self.vectors**2, axis=0))

    def build_inverse(self, state: EquationState) -> WoodburyInverse:
        """R̃ with the term, at the unperturbed δ."""
        weights = self.strengths @ (1 / (1 + state.delta[self.group_index] * self.weight))
        return WoodburyInverse(state.traces.inverse, self.vectors, weights)

    def compute_sensitivity(self, state: EquationState) -> Array:
        """−∂W_j/∂δ_a, of shape (r, k)."""
        denominators = (1 + state.delta[self.group_index] * self.weight) ** 2
        group_mask = self.group_index[:, None] == np.arange(self.equation.k)
        return (self.strengths * self.weight / denominators) @ group_mask

    def compute_trace(self, state: EquationState, A: Array | None = None) -> complex:
        """tr(A R̃) with the term, including its first-order effect on δ."""
        inverse = self.build_inverse(state)
        V = inverse.V
        # The gradient in δ of log det(I + W UᵀR₀U): through R₀, and then through W.
        forms = np.sum((V @ inverse.core) * self.equation.moments.apply(V), axis=(1, 2))
        weight_gradient = np.diagonal(inverse.gram @ inverse.solved_coordinates)
        gradient = state.sensitivity * forms - weight_gradient @ self.compute_sensitivity(state)
        return inverse.trace(A) - compute_linear_response(self.equation, state, gradient, A)

    def count_eigenvalues_below(self, state: EquationState) -> float:
        """The number of eigenvalues of the perturbed S below `state.z`, which must lie in a gap."""
        matrix_count = self.build_inverse(state).count_eigenvalues_below()
        return matrix_count - self.equation.count_negative_weights(state.delta)

    def evaluate_secular_function(self, state: EquationState, count: float) -> float:
        """A function of x = `state.z` that is positive once `count` eigenvalues are below x."""
        matrix, offset = self.build_inverse(state).build_secular_matrix()
        positive_count = round(count - offset + self.equation.count_negative_weights(state.delta))
        if not 0 < positive_count <= len(matrix):
            return 1.0 if positive_count <= 0 else -1.0
        return np.linalg.eigvalsh(matrix)[-positive_count]


def compute_linear_response(
    equation: ResolventEquation, state: EquationState, gradient: Array, A: Array | None
) -> Any:
    """−d(gradient·δ)/dt when S becomes S + tA, for `gradient` of shape (k,).

    A has shape (p, p) or (p,), and None is the identity. This is the adjoint method: one linear
    solve, and one directional derivative of tr(A R̃) in the coefficients of the Σ_a.
    """
    if A is None:
        return gradient @ state.delta_derivative
    matrix = np.eye(len(gradient)) - state.relative_jacobian.T
    adjoint = np.linalg.solve(matrix, gradient * state.delta_scale) / state.delta_scale
    coefficients = equation.integrate_by_group(equation.compute_effective_weights(state.delta))
    adjoint_norm = np.max(np.abs(adjoint) * np.abs(np.diagonal(state.traces.second_order)) ** 0.5)
    h = CENTRAL_DIFFERENCE_STEP / (adjoint_norm or 1.0)
    backward, forward = (
        equation.moments.compute_traces(coefficients + step * adjoint, state.z).inverse.trace(A)
        for step in (-h, h)
    )
    return (backward - forward) / (2 * h * equation.n)
