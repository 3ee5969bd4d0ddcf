"""The public fixed-point solver: one problem of any shape, with input validation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Array
from .._utils.validation import check_positive_integer, check_positive_number
from .iteration import Evaluation, solve_fixed_point
from .semimetric import check_in_cone, compute_boundary_distance


@dataclass(frozen=True, repr=False, eq=False)
class FixedPoint:
    """The result of `fixed_point`.

    Attributes
    ----------
    value : ndarray or scalar
        The solution, shaped like the start.
    n_iter : int
        The number of evaluations of the map.
    residuals : ndarray of shape (n_iter,)
        The stable distance from each iterate to its image.
    """

    value: Any
    n_iter: int
    residuals: Array

    def __repr__(self) -> str:
        return f"FixedPoint(n_iter={self.n_iter}, residual={self.residuals[-1]:.1e})"


def fixed_point(
    f: Callable[[Any], ArrayLike],
    x0: ArrayLike,
    *,
    jac: Callable[[Any], ArrayLike] | None = None,
    tol: float = 1e-10,
    max_iter: int = 1000,
) -> FixedPoint:
    r"""Solve :math:`x = f(x)` among positive arrays, or arrays in the upper half-plane.

    Steps are Newton's if `jac` is given and Anderson's otherwise, both in log coordinates. Where
    they do not help they shrink to the Picard step :math:`x \leftarrow f(x)`, which converges for
    every contraction of the stable semi-metric. `f` is only called inside the cone.

    Parameters
    ----------
    f : callable
        Maps the cone into itself, keeping the shape.
    x0 : array_like
        The start. Real means the positive cone, and complex the upper half-plane.
    jac : callable, optional
        The matrix of :math:`\partial f_i / \partial x_j`. It is called right after `f`, at the
        same point, so the two can share work.
    tol : float
        Bound on the stable distance from x to f(x), and on the estimated distance to the
        solution, which is much larger when `f` contracts slowly.
    max_iter : int
        The maximum number of evaluations of `f`.

    Returns
    -------
    FixedPoint

    Raises
    ------
    ConvergenceError
        If `tol` is not met, as when `f` has no fixed point.

    References
    ----------
    Louart (2023), E.10 and E.17. Anderson (1965), J. ACM 12.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> print(f"{rmt.fixed_point(lambda t: 1 + 1 / t, 1.0).value:.9f}")
    1.618033989
    """
    start = check_in_cone(x0, "x0")

    def restore_shape(x: Array) -> Array:
        return x.reshape(start.shape).copy()[()]

    def evaluate_map(x: Array, rows: Array) -> Evaluation:
        image = np.asarray(f(restore_shape(x)))
        if image.shape != start.shape:
            raise ValueError(f"f must keep the shape {start.shape}, but gave {image.shape}.")
        if np.iscomplexobj(image) != np.iscomplexobj(start):
            raise ValueError("x0 and f(x0) must both be real, or both be complex.")
        image = image.reshape(1, -1).astype(start.dtype)
        if np.array_equal(x.ravel(), start.ravel()) and not np.all(
            np.isfinite(image) & (compute_boundary_distance(image) > 0)
        ):
            raise ValueError(
                "f(x0) is outside the cone: its entries must be finite, and positive or with "
                "positive imaginary parts."
            )
        if jac is None:
            return Evaluation(image=image)
        matrix = np.asarray(jac(restore_shape(x)))
        if matrix.size != start.size**2:
            raise ValueError(
                f"jac must give a {start.size} × {start.size} matrix, but gave {matrix.shape}."
            )
        return Evaluation(image=image, jacobian=matrix.reshape(1, start.size, start.size))

    result = solve_fixed_point(
        evaluate_map,
        start.reshape(1, -1),
        tol=check_positive_number(tol, "tol"),
        max_iter=check_positive_integer(max_iter, "max_iter"),
        advice="The map may have none, or drive its iterates to zero or infinity; check that it "
        "is stable and bounded, give its Jacobian, or raise max_iter or tol.",
    )
    return FixedPoint(
        value=restore_shape(result.value), n_iter=len(result.residuals), residuals=result.residuals
    )
