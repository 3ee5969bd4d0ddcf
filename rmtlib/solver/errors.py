"""The error that every solver raises in place of an answer that has not converged."""

import numpy as np


class ConvergenceError(RuntimeError):
    """A solver did not reach its tolerance.

    Attributes
    ----------
    residual : float
        The smallest residual reached, or NaN for a method that has none.
    """

    def __init__(self, message: str, residual: float = np.nan) -> None:
        super().__init__(message)
        self.residual = residual
