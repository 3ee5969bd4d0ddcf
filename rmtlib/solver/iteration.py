"""Solving x = f(x) on a cone, for independent problems in the rows of x.

Each accelerated step ends within a trust region around f(x). Where acceleration does not help,
the region shrinks, which leaves the Picard iteration x ← f(x) that the thesis proves convergent
(E.10 and E.17). Distances and steps are in log coordinates, so they have no units.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import EPS, Array
from .._utils.progress import track_progress
from .acceleration import Accelerator
from .errors import ConvergenceError
from .semimetric import compute_boundary_distance, compute_entrywise_distance

INITIAL_RADIUS, MAX_RADIUS = 2.0, 16.0  # factors of about 7 and 10⁷ from f(x)
PICARD_RADIUS = 1e-3  # a step within this radius counts as Picard's, and is never rejected
RESIDUAL_GROWTH_RTOL = 1e-3  # a smaller increase of the residual does not shrink the radius
IMPROVEMENT_RATIO = 0.99  # to the best residual; an iteration above it counts as stalled
NONMONOTONE_ALLOWANCE = 8  # times the best residual; each stalled iteration first halves it
MAX_LOG_MAGNITUDE = 600  # exp overflows at 709
MIN_IMAGINARY_RATIO = 0.02  # one step may shrink an imaginary part to this fraction
EVALUATION_RTOL = 8 * EPS  # the rounding error in one evaluation of a map
MIN_RESOLVED_CHANGE = 100 * EPS  # a smaller change of the residual is rounding
MAX_AMPLIFICATION = 1e-5 / EPS  # beyond it, a residual of 0 would not give five digits


class Evaluation(NamedTuple):
    """One evaluation of a map at x, which has shape (problems, unknowns)."""

    image: Array  # f(x)
    jacobian: Array | None = None  # (problems, unknowns, unknowns)
    state: Any = None  # intermediate results that the caller needs at the solution


# Takes the unconverged problems, which are rows of x, and their indices among all the problems.
FixedPointMap = Callable[[Array, Array], Evaluation]


class IterationResult(NamedTuple):
    value: Array
    state: Any  # of an evaluation of all the rows, within the tolerance of `value`
    residuals: Array  # the maximum over the rows, at each evaluation


class _Iterate(NamedTuple):
    x: Array
    image: Array
    residual: Array  # (problems,) the stable distance from x to f(x); infinite outside the cone
    jacobian: Array | None

    def select_rows(self, mask: Array) -> _Iterate:
        if mask.all():
            return self
        return _Iterate._make(None if field is None else field[mask] for field in self)

    def replace_rows(self, mask: Array, replacement: _Iterate) -> _Iterate:
        """A copy with the masked rows replaced. `replacement` has those rows only."""
        if mask.all():
            return replacement
        result = deepcopy(self)
        for field, new_rows in zip(result, replacement, strict=True):
            if field is not None:
                field[mask] = new_rows
        return result

    def merge_rows(self, mask: Array, other: _Iterate) -> _Iterate:
        """The rows of `other` where the mask is true, and those of this iterate elsewhere."""
        return self.replace_rows(mask, other.select_rows(mask))


def solve_fixed_point(
    f: FixedPointMap,
    x: Array,
    *,
    advice: str,
    tol: float = 1e-10,
    max_iter: int = 1000,
    radius: float = INITIAL_RADIUS,
) -> IterationResult:
    """Iterate from x, in shape (problems, unknowns). Converged rows are no longer evaluated.

    `radius` is the initial trust radius. `advice` ends the message of a `ConvergenceError`.
    """
    all_rows = np.arange(len(x))
    current, state = _evaluate_map(f, x, all_rows)
    if not np.isfinite(current.residual).all():
        raise ConvergenceError(f"The map sends the initial point outside the cone. {advice}")
    has_state, is_state_current = state is not None, True
    accelerator = Accelerator(x.shape[1])
    region = _TrustRegion(
        radius=np.full(len(x), radius),
        best_residual=current.residual,
        stalled_iteration_count=np.zeros(len(x)),
    )
    step = accelerator.propose_step(current.x, current.image, current.jacobian)
    amplification = np.ones(len(x))
    value, converged, residuals = x, np.zeros(len(x), bool), [current.residual.max()]
    for iteration in track_progress(iter(range(1, max_iter + 1)), " steps", "Solving"):
        proposal, was_clipped = region.clip_step(current, step)
        value = np.where(converged[:, None], value, proposal)
        is_stalled = region.stalled_iteration_count > 0
        converged |= _has_converged(current, step, amplification, is_stalled, tol)
        if converged.all():
            if has_state and not is_state_current:
                state = f(current.x, all_rows).state
            return IterationResult(value=value, state=state, residuals=np.array(residuals))
        active = ~converged
        would_overflow = np.abs(np.log(np.abs(proposal[active]))).max() > MAX_LOG_MAGNITUDE
        if iteration == max_iter or would_overflow:
            break

        evaluated, state = _evaluate_map(f, proposal[active], all_rows[active])
        trial = current.replace_rows(active, evaluated)
        residuals.append(trial.residual.max())
        is_in_cone = np.isfinite(trial.residual)
        if np.any(~is_in_cone & (region.radius < PICARD_RADIUS)):
            break  # even the Picard step leaves the cone

        # A rejected trial still gives the accelerator a secant.
        latest = current.merge_rows(is_in_cone, trial)
        trial_step = accelerator.propose_step(latest.x, latest.image, latest.jacobian)
        amplification = _estimate_amplification(accelerator, amplification)
        accepted = region.update_trust_region(current, trial, was_clipped)
        current = current.merge_rows(accepted, trial)
        step = np.where(accepted[:, None], trial_step, step)
        is_state_current = bool(accepted.all() and active.all())
    residual = float(region.best_residual[~converged].max())
    raise ConvergenceError(
        f"No fixed point after {len(residuals)} evaluations: the residual reached {residual:.2e}, "
        f"for tol={tol:g}. {advice}",
        residual,
    )


@dataclass
class _TrustRegion:
    """A bound on the distance from f(x) to the next iterate. Arrays have shape (problems,)."""

    radius: Array
    best_residual: Array
    stalled_iteration_count: Array

    def clip_step(self, current: _Iterate, step: Array) -> tuple[Array, Array]:
        """The next x, clipped to the radius and the cone, and a mask of the rows at the radius."""
        correction = step - np.log(current.image / current.x)
        length = np.abs(correction).max(axis=1)
        correction *= (self.radius / np.maximum(length, self.radius))[:, None]
        with np.errstate(over="ignore", under="ignore"):
            proposal = current.image * np.exp(correction)
        if np.iscomplexobj(proposal):
            min_ratio = np.exp(-self.radius).clip(MIN_IMAGINARY_RATIO)[:, None]
            min_imaginary = min_ratio * np.minimum(current.x.imag, current.image.imag)
            proposal = proposal.real + 1j * np.maximum(proposal.imag, min_imaginary)
        is_interior = compute_boundary_distance(proposal) > np.finfo(float).tiny
        proposal = np.where(np.isfinite(proposal) & is_interior, proposal, current.image)
        return proposal, length > self.radius

    def update_trust_region(self, current: _Iterate, trial: _Iterate, was_clipped: Array) -> Array:
        """Adapt the radii, and return a mask of the rows that accept the trial.

        Accelerated iterates are seldom monotone in the maximum norm, so a residual may grow. The
        allowance halves with each stalled iteration, which rules out cycles.
        """
        best = self.best_residual
        has_improved = trial.residual < IMPROVEMENT_RATIO * best
        self.stalled_iteration_count = np.where(has_improved, 0, self.stalled_iteration_count + 1)
        allowance = NONMONOTONE_ALLOWANCE * 0.5**self.stalled_iteration_count
        has_grown = trial.residual > current.residual * (1 + RESIDUAL_GROWTH_RTOL)
        is_allowed = (trial.residual < best * (1 + allowance)) | (self.radius < PICARD_RADIUS)
        accepted = np.isfinite(trial.residual) & (~has_grown | is_allowed)

        step_length = np.abs(np.log(trial.x / current.x)).max(axis=1)
        shrunk = np.where(accepted, self.radius / 2, np.minimum(self.radius, step_length) / 4)
        expanded = np.where(was_clipped, 2 * self.radius, self.radius)
        self.radius = np.where(has_grown, shrunk, expanded).clip(MIN_RESOLVED_CHANGE, MAX_RADIUS)
        self.best_residual = np.where(accepted, np.minimum(best, trial.residual), best)
        return accepted


def _evaluate_map(f: FixedPointMap, x: Array, rows: Array) -> tuple[_Iterate, Any]:
    """The iterate at x, and the map's state."""
    image, jacobian, state = f(x, rows)
    with np.errstate(all="ignore"):
        residual = compute_entrywise_distance(x, image).max(axis=1)
    residual = np.where(np.isnan(residual), np.inf, residual)
    return _Iterate(x=x, image=image, residual=residual, jacobian=jacobian), state


def _estimate_amplification(accelerator: Accelerator, previous: Array) -> Array:
    """Each row's error over its residual, 1/(1 − contraction rate), from the last secant."""
    iterate_change = np.abs(accelerator.iterate_differences[-1]).max(axis=1)
    residual_change = np.abs(accelerator.residual_differences[-1]).max(axis=1)
    estimate = iterate_change / np.maximum(residual_change, MIN_RESOLVED_CHANGE)
    return np.where(residual_change > MIN_RESOLVED_CHANGE, estimate, np.maximum(estimate, previous))


def _has_converged(
    current: _Iterate, step: Array, amplification: Array, is_stalled: Array, tol: float
) -> Array:
    """A mask of the rows whose residual and next step are small, or are limited by rounding."""
    # Converts relative changes of x to stable distances.
    distance_scale = np.abs(current.x / compute_boundary_distance(current.x))
    rounding = EVALUATION_RTOL * distance_scale.max(axis=1)
    is_residual_small = current.residual <= np.maximum(tol, rounding)
    is_step_small = np.max(np.abs(step) * distance_scale, axis=1) <= tol
    cannot_improve = is_stalled | (current.residual <= rounding)
    has_half_precision = amplification * current.residual <= np.sqrt(tol)
    is_error_small = is_step_small | (cannot_improve & has_half_precision)
    # A diverging map such as t ↦ t + 1 has a residual that eventually rounds to zero.
    return is_residual_small & is_error_small & (amplification < MAX_AMPLIFICATION)
