"""Edges of the support, as fold points (turning points) of the real solution δ(x) in a gap.

At a fold, the spectral radius of the Jacobian ∂F/∂δ is 1. Each gap is identified by the number of
eigenvalues below it, so a step that changes that count has left the gap.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import eigsh

from .._utils.arrays import Array
from ..resolvent.equation import COUNT_TOL, EquationState, ResolventEquation
from ..resolvent.root_finding import GUESS_TOL, find_newton_root, solve_at
from ..solver.errors import ConvergenceError

RADIUS_MARGIN = 1e-8  # the target radius is 1 less this; x is then about its square from the edge
MAX_BRACKET_EXPANSIONS = 100  # of a bound on the spectrum; heavy-tailed weights can need a dozen
LOWER_BRACKET_RATIO = 1e-3  # a point this fraction of a scale lies below an edge near that scale
# The search for a gap below the spectrum starts at this fraction of `min_scale`.
INITIAL_PROBE, PROBE_RATIO, MAX_PROBES = 0.05, 30, 12
MAX_CONTINUATION_STEPS = 1000  # along a gap, including rejected steps
STEP_GROWTH, STEP_REDUCTION = 3 / 2, 1 / 3  # after an accepted step, and after a rejected one
MIN_LOG_STEP = 1e-12  # in log x; an edge nearer than this has been reached
MAX_FOLD_STEPS = 20
FOLD_RTOL = 2e-5  # on Newton's last step, which leaves an error well within RADIUS_MARGIN
FORWARD_DIFFERENCE_STEP = 1e-7  # relative; about √EPS
MIN_LANCZOS_SIZE = 200  # above this k, Lanczos iteration is quicker than a full eigendecomposition


class _FoldStep(NamedTuple):
    delta_step: Array  # (k,)
    relative_x_step: float
    norm: float  # the largest relative change of a δ_a, of x or of the spectral radius
    direction: float  # +1 if the fold is the gap's upper end, and −1 if it is the lower end


def extrapolate_delta(state: EquationState, x: float) -> Array:
    """A guess for δ(x), linear in x·δ, which unlike δ is regular at both zero and infinity."""
    z = state.z.real
    return (z * state.delta + (state.delta + z * state.delta_derivative) * (x - z)) / x


def find_upper_edge(equation: ResolventEquation) -> EquationState:
    """The solution at the upper end of the support."""
    maxima = np.array([values.max() for values in equation.structure.group_eigenvalues])
    traces = equation.moments.matrix_traces / equation.n
    # The Marchenko–Pastur edge of each group, summed.
    x = float((maxima**0.5 + traces**0.5) ** 2 @ equation.integrate_by_group(equation.weight))
    for _ in range(MAX_BRACKET_EXPANSIONS):
        x *= 2
        state = find_newton_root(equation, x, -traces / x)
        if state and _is_in_gap(equation, state, equation.p):
            return find_edge(equation, state, LOWER_BRACKET_RATIO * min(x, equation.min_scale))
    raise ConvergenceError(
        f"Found no upper bound on the spectrum up to x = {x:g}; rescale the weights or the data."
    )


def find_lower_edge(equation: ResolventEquation, upper: float) -> EquationState | None:
    """The solution at the lower end of the non-zero eigenvalues, or None for a hard edge at 0."""
    if equation.tight_bound_count > 1:
        return None
    x = INITIAL_PROBE * equation.min_scale
    nullity = equation.p - equation.rank
    for _ in range(MAX_PROBES):
        state = solve_at(equation, x, extrapolate_delta(equation.solve_in_cone(-x, GUESS_TOL), x))
        if state.is_in_gap and equation.count_eigenvalues_below(state) < nullity + COUNT_TOL:
            return find_edge(equation, state, upper)
        x /= PROBE_RATIO
    return None


def find_edge(equation: ResolventEquation, state: EquationState, bound: float) -> EquationState:
    """The end of the gap that contains `state.z`, between that point and `bound`.

    Whenever Newton's method for the fold fails, a continuation step moves its start nearer.
    """
    count = equation.count_eigenvalues_below(state)
    log_step = np.log(bound / state.z.real) / 2
    has_moved = True
    for _ in range(MAX_CONTINUATION_STEPS):
        if has_moved and (edge := _solve_fold(equation, state, count, np.sign(log_step))):
            return edge
        x = state.z.real * np.exp(log_step)
        trial = find_newton_root(equation, x, extrapolate_delta(state, x))
        if trial and _is_in_gap(equation, trial, count):
            state, has_moved = trial, True
        else:
            has_moved = False
        log_step *= STEP_GROWTH if has_moved else STEP_REDUCTION
        if abs(log_step) < MIN_LOG_STEP:
            return state
    raise ConvergenceError(
        f"Found no edge of the support between x = {state.z.real:g} and {bound:g}; drop the "
        "covariances' smallest directions."
    )


def _is_in_gap(equation: ResolventEquation, state: EquationState, count: float) -> bool:
    """Whether a real `state` is in the gap that has `count` eigenvalues below it."""
    return abs(equation.count_eigenvalues_below(state) - count) < COUNT_TOL


def _solve_fold(
    equation: ResolventEquation, state: EquationState, count: float, direction: float
) -> EquationState | None:
    """Newton's method for the gap's end in `direction`.

    Return None if it leaves the gap, heads for the other end, or does not converge.
    """
    for _ in range(MAX_FOLD_STEPS):
        try:
            step = _compute_fold_step(equation, state)
        except np.linalg.LinAlgError:
            return None
        x_ratio = 1 + step.relative_x_step
        if step.direction != direction or not x_ratio > 0:
            return None
        # The step is linear in x·δ, as in `extrapolate_delta`.
        state = equation.evaluate(state.delta + step.delta_step / x_ratio, state.z.real * x_ratio)
        if not _is_in_gap(equation, state, count):
            return None
        if step.norm < FOLD_RTOL:
            return state
    return None


def _compute_fold_step(equation: ResolventEquation, state: EquationState) -> _FoldStep:
    """Newton's step in (δ, x) for the k + 1 equations δ = F(δ, x) and radius(∂F/∂δ) = 1."""
    radius, left, right = _compute_perron_vectors(state)
    x, scale = state.z.real, state.delta_scale
    # The Hessian is symmetric, so one difference along `right` gives the radius's whole gradient.
    h = FORWARD_DIFFERENCE_STEP / np.abs(right / scale).max()
    perturbed = equation.evaluate(state.delta + h * right, x)
    radius_gradient = left @ (perturbed.jacobian - state.jacobian) / h
    radius_x_derivative = left @ (perturbed.z_derivative - state.z_derivative) / h

    matrix = np.empty((equation.k + 1, equation.k + 1))  # in relative changes of δ and x
    matrix[:-1, :-1] = state.relative_jacobian - np.eye(equation.k)
    matrix[:-1, -1] = state.z_derivative * x / scale
    matrix[-1] = np.append(radius_gradient * scale, radius_x_derivative * x)
    # Linearise radius^(−1/2), which is nearly linear in the distance to a pole.
    radius_step = 2 * radius * (1 - RADIUS_MARGIN / 2 - radius**0.5)
    step = np.linalg.solve(matrix, np.append((state.delta - state.image) / scale, radius_step))
    return _FoldStep(
        delta_step=step[:-1] * scale,
        relative_x_step=step[-1],
        norm=max(np.abs(step).max(), abs(radius_step)),
        direction=np.sign(left @ state.z_derivative * (radius_gradient @ right)),
    )


def _compute_perron_vectors(state: EquationState) -> tuple[float, Array, Array]:
    """The Jacobian's spectral radius, and its left and right eigenvectors of shape (k,).

    They are positive, with inner product 1.
    """
    traces, scaling = state.traces.second_order, np.sqrt(state.sensitivity)
    symmetric = scaling[:, None] * traces * scaling / state.n  # similar to the Jacobian
    is_large = len(scaling) > MIN_LANCZOS_SIZE
    values, vectors = eigsh(symmetric, 1, v0=scaling) if is_large else np.linalg.eigh(symmetric)
    left = scaling * vectors[:, -1] * np.sign(vectors[:, -1].sum())
    return values[-1], left, traces @ left / (state.n * values[-1])
