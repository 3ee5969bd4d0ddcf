"""Fixed points of maps on ℝⁿ that need not contract, and the fallbacks for when they fail."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.optimize import root

from .._utils.arrays import EPS, Array
from .errors import ConvergenceError
from .iteration import INITIAL_RADIUS, Evaluation, FixedPointMap, IterationResult, solve_fixed_point

RELAXATION = 0.7  # the fraction of the Picard step; all of it overshoots for separated classes
FALLBACK_RELAXATION = 0.1  # damps the oscillation of a small class that is nearly separable
MAX_ITERATIONS = 80  # typical problems take 10 to 40; beyond this, a fallback is quicker
DELAYED_RADIUS = 1e-12  # a trust radius that takes about 40 Picard steps to grow
CONTINUATION_TOL = 1e-3  # for intermediate solutions, which only serve as warm starts
MAX_LOG_STEP, MIN_LOG_STEP = np.log(100), 0.01  # of the ridge, in one continuation step
MAX_CONTINUATION_STEPS = 200
MAX_POWELL_UNKNOWN_COUNT = 60  # each Jacobian takes one evaluation per unknown
JACOBIAN_RTOL = 1e-10  # the error in the map's values, from which SciPy sets its finite differences
MAX_JACOBIANS = 20  # SciPy's budget of evaluations, divided by the number of unknowns


def solve_with_fallbacks[Result](strategies: Sequence[Callable[[], Result]]) -> Result:
    """The result of the first strategy that converges. The last one's error propagates."""
    for strategy in strategies[:-1]:
        with suppress(ConvergenceError, np.linalg.LinAlgError):
            return strategy()
    return strategies[-1]()


def solve_unconstrained(
    f: FixedPointMap,
    start: Array,
    tol: float,
    relaxation: float = RELAXATION,
    max_iter: int = MAX_ITERATIONS,
    radius: float = INITIAL_RADIUS,
) -> IterationResult:
    """Relaxed iteration with Anderson acceleration, from `start` in shape (problems, unknowns).

    It runs `solve_fixed_point` on exp(x), which lies in the positive cone.
    """

    def evaluate_on_cone(exp_x: Array, rows: Array) -> Evaluation:
        x = np.log(exp_x)
        try:
            with np.errstate(all="ignore"):
                image, _, state = f(x, rows)
                step = np.arcsinh(relaxation * (image - x))  # arcsinh shortens long steps
                return Evaluation(image=exp_x * np.exp(step), state=state)
        except np.linalg.LinAlgError, ConvergenceError:
            return Evaluation(image=exp_x * np.nan)  # the trust region rejects this trial

    result = solve_fixed_point(
        evaluate_on_cone,
        np.exp(start),
        tol=tol,
        max_iter=max_iter,
        radius=radius,
        advice="Try another ridge.",
    )
    return result._replace(value=np.log(result.value))


def solve_with_delayed_acceleration(f: FixedPointMap, start: Array, tol: float) -> IterationResult:
    """Begin with Picard steps. Unlike secants, they can follow a variance on its way to 0."""
    return solve_unconstrained(f, start, tol, max_iter=2 * MAX_ITERATIONS, radius=DELAYED_RADIUS)


def solve_by_continuation(
    make_map: Callable[[float], FixedPointMap],
    unknown_count: int,
    initial_ridge: float,
    target_ridge: float,
    tol: float,
) -> IterationResult:
    """Predictor–corrector continuation in log ridge, from a ridge at which the map contracts."""
    x, tangent = np.zeros((2, 1, unknown_count))
    x = solve_unconstrained(make_map(initial_ridge), x, CONTINUATION_TOL).value
    log_ridge, step_size = np.log(initial_ridge), MAX_LOG_STEP
    for _ in range(MAX_CONTINUATION_STEPS):
        remaining = np.log(target_ridge) - log_ridge
        step = np.clip(remaining, -step_size, step_size)
        prediction = x + tangent * step
        try:
            if step == remaining:
                return _correct_prediction(make_map(target_ridge), prediction, tol)
            f = make_map(np.exp(log_ridge + step))
            corrected = _correct_prediction(f, prediction, CONTINUATION_TOL).value
        except ConvergenceError:
            step_size = abs(step) / 3
            if step_size < MIN_LOG_STEP:
                break
        else:
            x, tangent, log_ridge = corrected, (corrected - x) / step, log_ridge + step
            step_size = min(2 * step_size, MAX_LOG_STEP)
    raise ConvergenceError(
        f"The equations did not converge at ridge={target_ridge:.3g}: continuation stopped at "
        f"ridge={np.exp(log_ridge):.3g}. Try a ridge nearer to that, or a larger n."
    )


def _correct_prediction(f: FixedPointMap, prediction: Array, tol: float) -> IterationResult:
    """Anderson acceleration can fail at a phase transition.

    Powell's method then takes over, or where its Jacobians would cost too much, a shorter step.
    """
    if prediction.size <= MAX_POWELL_UNKNOWN_COUNT:
        fallback = partial(_solve_by_powell_hybrid, f, prediction, tol)
    else:
        fallback = partial(solve_unconstrained, f, prediction, tol, FALLBACK_RELAXATION)
    return solve_with_fallbacks([partial(solve_unconstrained, f, prediction, tol), fallback])


def _solve_by_powell_hybrid(f: FixedPointMap, start: Array, tol: float) -> IterationResult:
    """For one problem, in shape (1, unknowns)."""
    rows, residual = np.zeros(1, int), np.inf

    def compute_residuals(x: Array) -> Array:
        return np.arcsinh(f(x[None], rows).image[0] - x)

    options = {
        "eps": JACOBIAN_RTOL,
        "maxfev": MAX_JACOBIANS * start.size,
        "factor": 0.1,  # the initial step bound; SciPy's default of 100 is for a distant start
        "xtol": EPS,  # convergence is tested on the residual instead
    }
    with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        result = root(compute_residuals, start[0], method="hybr", options=options)
        if (residual := np.abs(result.fun).max()) <= tol:
            x = result.x[None]
            return IterationResult(value=x, state=f(x, rows).state, residuals=np.array([residual]))
    raise ConvergenceError(
        f'root(method="hybr") did not converge: residual={residual:.2e}, tol={tol:g}.', residual
    )
