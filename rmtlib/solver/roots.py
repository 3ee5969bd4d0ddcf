"""Many scalar roots at once, for a function so cheap that SciPy's overhead would dominate."""

from collections.abc import Callable

import numpy as np

from .._utils.arrays import EPS, Array
from .errors import ConvergenceError

ROOT_RTOL = 8 * EPS  # on the value or the bracket's width, relative to 1 + |root|
MAX_ITERATIONS = 200  # bisection alone would take 60


def find_increasing_roots(
    f: Callable[[Array, Array], Array], low: Array, high: Array, start: Array
) -> Array:
    """The root in each bracket of an increasing f whose slope is at most about 1.

    Arrays have shape (problems,), and f takes the unconverged points and their indices. As in
    Brent's method, a secant step gives way to bisection if it leaves the bracket, or is not under
    half the step before last.
    """
    rows, roots = np.arange(len(high)), start.clip(low, high)
    x, value, slope = roots.copy(), f(roots, rows), np.ones_like(high)
    last_step = older_step = np.full_like(high, np.inf)
    for _ in range(MAX_ITERATIONS):
        low, high = np.where(value < 0, x, low), np.where(value > 0, x, high)
        converged = np.minimum(np.abs(value), high - low) <= ROOT_RTOL * (1 + np.abs(x))
        if converged.all():
            return roots
        if converged.any():
            state = rows, x, value, slope, low, high, last_step, older_step
            rows, x, value, slope, low, high, last_step, older_step = (a[~converged] for a in state)
        with np.errstate(divide="ignore"):
            step = -value / slope
        is_safe = (low < x + step) & (x + step < high) & (np.abs(step) < older_step / 2)
        step = np.where(is_safe, step, (low + high) / 2 - x)
        roots[rows] = x = x + step
        previous_value, value = value, f(x, rows)
        slope = (value - previous_value) / step
        older_step, last_step = last_step, np.abs(step)
    raise ConvergenceError(
        f"No root after {MAX_ITERATIONS} iterations; check that the function is finite."
    )
