"""Newton and Anderson acceleration of x ← f(x), in log coordinates.

The rows of x, in shape (problems, unknowns), are independent. A step is log(next x / x), and the
Picard step log(f(x) / x) is that of the unaccelerated iteration.
"""

from collections import deque

import numpy as np

from .._utils.arrays import EPS, Array

HISTORY_SIZE = 12  # secants that Anderson's method combines; more only add rounding errors
RELATIVE_REGULARIZATION = 1e-12  # keeps the least-squares problem solvable for parallel secants
ABSOLUTE_REGULARIZATION = 1e-40  # the same for converged rows, whose secants are zero
NEWTON_REGULARIZATION = 16 * EPS  # I − J is singular if f(t·x) = t·f(x), as for Tyler's weights


class Accelerator:
    """Proposes Newton's step if there is a Jacobian, and Anderson's otherwise."""

    def __init__(self, unknown_count: int) -> None:
        history_size = min(HISTORY_SIZE, unknown_count)
        self.previous: tuple[Array, Array] | None = None  # x, and its Picard step
        # The secants: differences between successive log x, and between their Picard steps.
        self.iterate_differences: deque[Array] = deque(maxlen=history_size)
        self.residual_differences: deque[Array] = deque(maxlen=history_size)

    def propose_step(self, x: Array, image: Array, jacobian: Array | None) -> Array:
        """Record that f(x) = `image`, and return the step from x."""
        picard_step = np.log(image / x)
        if self.previous is not None:
            previous_x, previous_step = self.previous
            self.iterate_differences.append(np.log(x / previous_x))
            self.residual_differences.append(picard_step - previous_step)
        self.previous = x, picard_step
        with np.errstate(all="ignore"):
            if jacobian is None:
                step = self._compute_anderson_step(picard_step)
            else:
                step = _compute_newton_step(picard_step, jacobian * x[:, None] / image[..., None])
        return np.where(np.isfinite(step), step, picard_step)

    def _compute_anderson_step(self, picard_step: Array) -> Array:
        """Combine the secants to minimise the linearised residual (Anderson 1965)."""
        if not self.iterate_differences:
            return picard_step
        dx = np.stack(self.iterate_differences, axis=1)  # (problems, secants, unknowns)
        dr = np.stack(self.residual_differences, axis=1)
        gram = dr.conj() @ dr.mT
        diagonal = np.einsum("bii->bi", gram)  # a writable view
        diagonal += RELATIVE_REGULARIZATION * diagonal + ABSOLUTE_REGULARIZATION
        coefficients = np.linalg.solve(gram, dr.conj() @ picard_step[..., None]).mT
        return picard_step - (coefficients @ (dx + dr))[:, 0]


def _compute_newton_step(picard_step: Array, log_jacobian: Array) -> Array:
    """`log_jacobian` is ∂ log f / ∂ log x, in shape (problems, unknowns, unknowns)."""
    system = (1 + NEWTON_REGULARIZATION) * np.eye(picard_step.shape[1]) - log_jacobian
    return np.linalg.solve(system, picard_step[..., None])[..., 0]
