"""The spikes of a low-rank perturbation: the poles that it gives R̃ in the gaps of the support."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from .._utils.arrays import Array
from .._utils.linalg import apply_operator
from ..resolvent.equation import EquationState, ResolventEquation
from ..resolvent.root_finding import solve_at
from ..solver.errors import ConvergenceError
from .edges import MAX_BRACKET_EXPANSIONS, extrapolate_delta
from .low_rank import LowRankPerturbation, compute_linear_response
from .support import Band

LOCATION_RTOL = 1e-12
MULTIPLICITY_RTOL = 1e-8  # closer poles are treated as one multiple eigenvalue


@dataclass(frozen=True, eq=False)
class Pole:
    """An isolated eigenvalue. A multiple one is repeated, each time with the average residue."""

    equation: ResolventEquation
    state: EquationState
    residue_factor: Array  # (p, multiplicity) the residue of R̃ is this times its transpose
    delta_gradient: Array  # (k,) the eigenvalue's sensitivity to δ

    @property
    def location(self) -> float:
        return self.state.z.real

    def compute_projection(self, A: Array) -> float:
        """uᵀAu for the unit eigenvector u: the residue's part, plus that of the noise in u."""
        signal = np.sum(self.residue_factor * apply_operator(A, self.residue_factor))
        return signal + compute_linear_response(self.equation, self.state, self.delta_gradient, A)


def find_poles(
    perturbation: LowRankPerturbation, bands: Sequence[Band]
) -> tuple[list[Pole], Array]:
    """The poles in ascending order, and the number of eigenvalues left in each of the `bands`.

    The bands are those of `perturbation.equation`, in ascending order.
    """
    equation = perturbation.equation
    nullity = equation.p - equation.rank
    lower_ends = [None, *(band.branch.upper_edge for band in bands)]
    upper_ends = [*(band.branch.lower_edge for band in bands), None]
    poles = []
    counts = []  # of the eigenvalues below each end of each gap
    for lower_end, upper_end in zip(lower_ends, upper_ends, strict=True):
        if lower_end is None and upper_end is None:  # a hard edge has no gap below it
            counts += [nullity, nullity]
            continue
        gap = _Gap(perturbation, lower_end, upper_end)
        if lower_end:
            lower = lower_end.z.real
        else:
            lower = gap.expand_bracket(min(gap.edges) / 4, 1 / 8, nullity)
        if upper_end:
            upper = upper_end.z.real
        else:
            upper = gap.expand_bracket(2 * lower + abs(perturbation.expected_trace), 4, equation.p)
        poles += gap.find_poles(lower, upper)
        counts += [gap.count_eigenvalues_below(lower), gap.count_eigenvalues_below(upper)]
    return poles, np.diff(counts)[1::2]


class _Gap:
    """The memoised real solution in a gap. An end of None is 0 on the left, or ∞ on the right."""

    def __init__(
        self,
        perturbation: LowRankPerturbation,
        lower_end: EquationState | None,
        upper_end: EquationState | None,
    ) -> None:
        self.perturbation, self.equation = perturbation, perturbation.equation
        self.edges = {edge.z.real: edge for edge in (lower_end, upper_end) if edge is not None}
        self.interior: dict[float, EquationState] = {}

    def solve(self, x: float) -> EquationState:
        """Warm-started from the nearest interior point, as dδ/dx is infinite at an edge."""
        if x not in self.edges and x not in self.interior:
            if self.interior:
                nearest = min(self.interior, key=lambda point: abs(np.log(point / x)))
                guess = extrapolate_delta(self.interior[nearest], x)
            else:
                guess = -self.equation.moments.matrix_traces / (self.equation.n * x)
            self.interior[x] = self.equation.refine_state(solve_at(self.equation, x, guess))
        return self.edges.get(x) or self.interior[x]

    def count_eigenvalues_below(self, x: float) -> float:
        return self.perturbation.count_eigenvalues_below(self.solve(x))

    def expand_bracket(self, x: float, ratio: float, count: float) -> float:
        """The first of x, x·ratio, x·ratio², … that has `count` eigenvalues below it."""
        for _ in range(MAX_BRACKET_EXPANSIONS):
            if (count - self.count_eigenvalues_below(x)) * np.sign(ratio - 1) <= 0.5:
                return x
            x *= ratio
        raise ConvergenceError(
            f"Found no bound on the spikes as far as x = {x:g}; rescale the means or the weights."
        )

    def find_poles(self, lower: float, upper: float) -> list[Pole]:
        lower_count = self.count_eigenvalues_below(lower)
        pole_count = round(self.count_eigenvalues_below(upper) - lower_count)
        locations = [
            self._locate_pole(lower_count + j + 1, lower, upper) for j in range(pole_count)
        ]
        return [
            self._build_pole(x, int(np.isclose(locations, x, rtol=MULTIPLICITY_RTOL, atol=0).sum()))
            for x in locations
        ]

    def _locate_pole(self, count: float, lower: float, upper: float) -> float:
        """The x at which the number of eigenvalues below x reaches `count`."""

        def evaluate(x: float) -> float:
            return self.perturbation.evaluate_secular_function(self.solve(x), count)

        # The points already solved give a narrower bracket.
        points = sorted(x for x in [*self.edges, *self.interior] if lower <= x <= upper)
        index = next(i for i, x in enumerate(points) if evaluate(x) > 0)
        tiny = np.finfo(float).tiny
        return brentq(evaluate, points[index - 1], points[index], xtol=tiny, rtol=LOCATION_RTOL)

    def _build_pole(self, x: float, multiplicity: int) -> Pole:
        """The residue at x, from the secular matrix's null space and its derivative in x there."""
        state, moments = self.solve(x), self.equation.moments
        inverse = self.perturbation.build_inverse(state)
        values, vectors = np.linalg.eigh(inverse.build_secular_matrix()[0])
        null_space = vectors[:, np.argsort(np.abs(values))[:multiplicity]]  # (r, multiplicity)
        sqrt_weights = np.sqrt(np.abs(inverse.weights))[:, None]
        factor = inverse.V @ (sqrt_weights * null_space)  # (p, multiplicity)
        overlaps = null_space / sqrt_weights  # Uᵀ @ factor, up to the sign of each row

        # x enters the secular matrix through R₀, directly and by δ, and through W.
        weight_sensitivity = self.perturbation.compute_sensitivity(state)
        coefficient_rates = state.sensitivity * state.delta_derivative
        weight_rates = weight_sensitivity @ state.delta_derivative
        moment_term = np.tensordot(coefficient_rates, moments.apply(factor), axes=1)
        derivative = factor.T @ (factor + moment_term)
        derivative += overlaps.T @ (weight_rates[:, None] * overlaps)
        whitening = np.linalg.inv(np.linalg.cholesky(derivative * multiplicity)).T
        factor, overlaps = factor @ whitening, overlaps @ whitening

        gradient = state.sensitivity * np.sum(factor * moments.apply(factor), axis=(1, 2))
        gradient += np.sum(overlaps**2, axis=1) @ weight_sensitivity
        return Pole(
            equation=self.equation, state=state, residue_factor=factor, delta_gradient=gradient
        )
