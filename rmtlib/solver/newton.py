"""Newton's method with backtracking, for many small convex problems at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import Array
from .errors import ConvergenceError

ARMIJO_FRACTION = 0.1  # of the predicted decrease, which a step must achieve
OBJECTIVE_RTOL = 1e-14  # a smaller relative change of an objective is rounding
MAX_ITERATIONS = 300  # on an exponential tail, a step gains only one unit of the exponent
MAX_HALVINGS = 100  # where the curvature vanishes, a step can be 1e30 times too long


def is_sufficient_decrease(before: Any, after: Any, predicted: Any) -> Any:
    """Armijo's condition on two objective values, up to rounding."""
    return after <= before - ARMIJO_FRACTION * predicted + OBJECTIVE_RTOL * np.abs(before)


class NewtonStep(NamedTuple):
    """For rows of x, in shape (problems, unknowns)."""

    step: Array  # H⁻¹ times the gradient, to be subtracted from x
    gradient: Array
    converged: Array  # (problems,) true where this step is the last


def minimise_rows(
    compute_objective: Callable[[Array, Array], Array],
    compute_step: Callable[[Array, Array], NewtonStep],
    start: Array,
) -> Array:
    """Minimise one convex function per row of `start`, which has shape (problems, unknowns).

    Both callbacks take the unconverged rows of x, and their indices among all the rows.
    """
    x, rows = start.copy(), np.arange(len(start))
    objective = compute_objective(x, rows)
    for _ in range(MAX_ITERATIONS):
        step, gradient, converged = compute_step(x[rows], rows)
        predicted = np.vecdot(gradient, step)
        converged = converged | (predicted <= OBJECTIVE_RTOL * np.abs(objective[rows]))
        x[rows[converged]] -= step[converged]
        rows, step, predicted = rows[~converged], step[~converged], predicted[~converged]
        if not len(rows):
            return x

        origin, before, pending = x[rows], objective[rows], np.arange(len(rows))
        for step_size in 0.5 ** np.arange(MAX_HALVINGS):
            x[rows[pending]] = trial = origin[pending] - step_size * step[pending]
            objective[rows[pending]] = after = compute_objective(trial, rows[pending])
            accepted = is_sufficient_decrease(
                before[pending], after, step_size * predicted[pending]
            )
            pending = pending[~accepted]
            if not len(pending):
                break
    raise ConvergenceError(
        f"Newton's method did not converge on {len(rows)} of {len(x)} problems in "
        f"{MAX_ITERATIONS} iterations; check that the loss is convex."
    )
