"""The stable semi-metric on the positive cone and on the upper half-plane (thesis, Chapter E)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Array
from .._utils.validation import apply_elementwise, check_finite_array, check_positive

STABLE_DOMAIN = (1e-8, 1e8)  # the range in which double precision resolves t from 0 and infinity
TEST_POINT_COUNT = 20_000
LOG_SLOPE_TOL = 1e-7  # for rounding, so that 3t and 1/t, whose log slopes are ±1, are stable


def compute_boundary_distance(x: Array) -> Array:
    """Each entry's distance to the boundary of its cone: itself, or its imaginary part."""
    return x.imag if np.iscomplexobj(x) else x


def compute_entrywise_distance(x: Array, y: Array) -> Array:
    """|x − y|/√(xy) for each entry. `stable_distance` is the maximum."""
    return np.abs(x - y) / (
        np.sqrt(compute_boundary_distance(x)) * np.sqrt(compute_boundary_distance(y))
    )


def check_in_cone(value: ArrayLike, name: str) -> Array:
    """Return `value` as an array, or raise if it is in neither cone."""
    array = check_finite_array(value, name, allow_complex=True)
    if compute_boundary_distance(array).min() <= 0:
        raise ValueError(
            f"{name} must have positive entries, or complex ones with positive imaginary parts, "
            f"but contains {array.flat[compute_boundary_distance(array).argmin()]:g}."
        )
    return array


def stable_distance(x: ArrayLike, y: ArrayLike) -> float:
    r"""The stable semi-metric :math:`d_s(x, y) = \max_i |x_i - y_i| / \sqrt{x_i y_i}`.

    For complex entries the denominator is :math:`\sqrt{\operatorname{Im} x_i \operatorname{Im}
    y_i}`. The distance has no units, and does not satisfy the triangle inequality.

    Parameters
    ----------
    x, y : array_like
        Of one shape, and both positive or both in the upper half-plane.

    Returns
    -------
    float

    References
    ----------
    Louart (2023), E.1, and E.17 for the upper half-plane.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> rmt.stable_distance([1, 2], [4, 2])
    1.5
    >>> rmt.stable_distance(1j, 3 + 1j)
    3.0
    """
    x, y = check_in_cone(x, "x"), check_in_cone(y, "y")
    if x.shape != y.shape:
        raise ValueError(f"x and y must have one shape, but have {x.shape} and {y.shape}.")
    if x.dtype != y.dtype:
        raise ValueError("x and y must both be positive, or both be in the upper half-plane.")
    return float(compute_entrywise_distance(x, y).max())


def is_stable(f: Callable[[Any], Any], *, domain: tuple[float, float] = STABLE_DOMAIN) -> bool:
    """Test numerically whether a map of the positive reals is 1-Lipschitz for the semi-metric.

    That is so exactly if f is positive, t·f(t) never decreases and f(t)/t never increases
    (thesis, E.6). The test uses 20,000 points, so it can miss a narrower defect.

    Parameters
    ----------
    f : callable
        Of an array, or of one number.
    domain : (float, float)
        The range of t to test.

    Returns
    -------
    bool

    References
    ----------
    Louart (2023), E.6.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> rmt.is_stable(lambda t: 1 / (1 + t)), rmt.is_stable(lambda t: t**2)
    (True, False)
    """
    return find_instability(f, domain) is None


def find_instability(f: Callable[[Any], Any], domain: tuple[float, float]) -> str | None:
    """Describe the first point of `domain` at which f is not stable, or return None."""
    bounds = check_positive(domain, "domain")
    if bounds.shape != (2,) or bounds[0] >= bounds[1]:
        raise ValueError(f"domain must be a pair (lower, upper), but is {domain!r}.")
    t = np.geomspace(bounds[0], bounds[1], TEST_POINT_COUNT)
    with np.errstate(all="ignore"):
        values = apply_elementwise(f, t)
        log_change = np.diff(np.log(values))
    max_log_change = np.diff(np.log(t)) + LOG_SLOPE_TOL
    violation_masks = {
        "its value is not positive and finite": ~(np.isfinite(values) & (values > 0))[1:],
        "it grows faster than t": log_change > max_log_change,
        "it falls faster than 1/t": log_change < -max_log_change,
    }
    violations = [
        (mask.argmax(), description) for description, mask in violation_masks.items() if mask.any()
    ]
    if not violations:
        return None
    index, description = min(violations, key=lambda violation: violation[0])
    return f"{description} near t = {t[index + 1]:.3g}"
