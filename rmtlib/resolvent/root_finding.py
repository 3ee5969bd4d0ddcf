"""Solving the resolvent equation at any z, by Newton's method with continuation.

Newton's method is fast and works on the real axis, but needs a close initial guess. Fixed-point
iteration needs none, but only works for z < 0 or Im z > 0. Continuation along the arc from −|z| to
z links the two.
"""

from collections.abc import Iterator

import numpy as np

from .._utils.arrays import Array
from ..solver.errors import ConvergenceError
from .equation import EquationState, ResolventEquation

GUESS_TOL = 1e-2  # for solutions that only serve as initial guesses
MIN_DIRECT_ANGLE = 2.0  # radians; from this arg z on, δ(−|z|) is a close enough guess
ANGLE_RATIO = 6.0  # each continuation step divides the argument by this
MIN_ANGLE = 1e-14  # below this argument, z is real to within rounding
MAX_NEWTON_STEPS = 40  # beyond this, continuation is quicker
# On Newton's last step, relative to Im δ, which gives the density, and to `delta_scale`. That step
# is applied, so the error of δ is of the order of their squares, and that of dδ/dz of their order.
STEP_IMAG_RTOL, STEP_RTOL = 3e-6, 1e-9
REAL_RTOL = 1e-10  # an imaginary part below this fraction of `delta_scale` is a rounding error
PHASE_MARGIN = 0.1  # an extrapolated arg δ keeps this fraction of its distance to 0 and to π


def solve_off_support(
    equation: ResolventEquation, z: complex, initial_guess: Array | None = None
) -> EquationState:
    """The refined solution in either half-plane or in a gap. Raise if z is on the support."""
    z = complex(z)
    if z.imag < 0:  # δ(z̄) is the conjugate of δ(z)
        conjugate_guess = None if initial_guess is None else initial_guess.conj()
        return equation.evaluate(
            solve_at(equation, z.conjugate(), conjugate_guess).solution.conj(), z
        )
    is_singular = z == 0 and (equation.rank < equation.p or equation.tight_bound_count > 1)
    if not is_singular:
        state = solve_at(equation, z, initial_guess)
        if z.imag or state.is_in_gap:
            return equation.refine_state(state)
    raise make_on_support_error(z, "use predict_spectrum for the density")


def make_on_support_error(z: complex, alternative: str) -> ValueError:
    return ValueError(
        f"z = {z.real:g} is on the support of the spectrum, where the resolvent has no equivalent. "
        f"Give z an imaginary part, or {alternative}."
    )


def solve_at(
    equation: ResolventEquation, z: complex, initial_guess: Array | None = None
) -> EquationState:
    """The solution for Im z > 0, or its limit on the real axis, which is real in a gap."""
    z = z.real if z.imag == 0 else z
    if initial_guess is not None and (state := find_newton_root(equation, z, initial_guess)):
        return state
    for guess in _generate_continuation_guesses(equation, z):
        if state := find_newton_root(equation, z, guess):
            return state
    raise ConvergenceError(
        f"The resolvent equation did not converge at z = {z:g}. If z is an edge of the support, "
        "move it; if the covariances span more than ten decades, drop their smallest directions."
    )


def find_newton_root(equation: ResolventEquation, z: complex, delta: Array) -> EquationState | None:
    """Newton's method from `delta`, of shape (k,).

    The equation has many roots. Return None unless it converges to the one that is a Stieltjes
    transform.
    """
    delta = delta.astype(complex) if z.imag else delta
    for _ in range(MAX_NEWTON_STEPS):
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                state = equation.evaluate(delta, z)
                delta = state.solution
        except FloatingPointError, np.linalg.LinAlgError:
            return None
        if state.is_in_gap and state.delta_derivative.min() <= 0:
            return None  # a Stieltjes transform increases along the real axis
        tolerance = STEP_IMAG_RTOL * np.abs(delta.imag) + STEP_RTOL * state.delta_scale
        if np.all(np.abs(state.newton_step) <= tolerance):
            return state if state.is_in_gap else _validate_complex_root(equation, state)
    return None


def _validate_complex_root(
    equation: ResolventEquation, state: EquationState
) -> EquationState | None:
    """None unless every Im δ_a ≥ 0, and the map is a contraction in the δ_a that are real."""
    relative_imag = state.solution.imag / state.delta_scale
    if relative_imag.min() >= REAL_RTOL:
        return state
    is_real = np.abs(relative_imag) < REAL_RTOL
    real_jacobian = state.relative_jacobian[np.ix_(is_real, is_real)]
    if np.any(relative_imag[~is_real] < 0) or not _is_contraction(real_jacobian):
        return None
    if state.z.imag == 0 and is_real.all():  # z is in a gap, so finish in real arithmetic
        return find_newton_root(equation, state.z, state.solution.real)
    return state


def _is_contraction(jacobian: Array) -> bool:
    """A non-negative matrix J has spectral radius below 1 exactly if (I − J)⁻¹ 1 is positive."""
    ones = np.ones(len(jacobian))
    return bool(np.all(np.linalg.solve(np.diag(ones) - np.abs(jacobian), ones) > 0))


def _generate_continuation_guesses(equation: ResolventEquation, z: complex) -> Iterator[Array]:
    """Improving guesses for δ(z), from solutions at |z| exp(i·angle) as the angle falls from π."""
    state = equation.solve_in_cone(-abs(z), GUESS_TOL)
    angle, target_angle = np.pi, np.angle(z)
    if target_angle > MIN_DIRECT_ANGLE or not z:
        yield _extrapolate_power_law(state, z)
    while angle > max(target_angle, MIN_ANGLE):
        angle = max(angle / ANGLE_RATIO, target_angle)
        point = abs(z) * np.exp(1j * angle)
        state = equation.solve_in_cone(point, GUESS_TOL, _extrapolate_power_law(state, point))
        yield _extrapolate_power_law(state, z)


def _extrapolate_power_law(state: EquationState, z: complex) -> Array:
    """A guess for δ(z), linear in log δ against log z, as δ is near zero and infinity.

    It is clipped to the upper half-plane, and to a factor e in modulus.
    """
    if z == state.z:
        return state.solution
    log_delta = np.log(state.delta + 0j)
    exponent = state.z * state.delta_derivative / state.delta
    log_step = exponent * (np.log(z + 0j) - np.log(state.z + 0j))
    min_phase = PHASE_MARGIN * log_delta.imag + MIN_ANGLE
    max_phase = np.pi - PHASE_MARGIN * (np.pi - log_delta.imag)
    phase = (log_delta + log_step).imag.clip(min_phase, max_phase)
    return np.exp(log_delta.real + log_step.real.clip(-1, 1) + 1j * phase)
