r"""Weight functions of the M-estimators in `RobustScatter` and `predict_scatter`.

The classes are defined in terms of the squared Mahalanobis distance d. A user's function u takes
the thesis's variable Δ = d/n instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtr, chdtri

from ._utils.arrays import Array
from ._utils.validation import apply_elementwise, check_positive, check_positive_number
from .solver.roots import find_increasing_roots
from .solver.semimetric import STABLE_DOMAIN, find_instability

__all__ = ["Huber", "Student", "Tyler", "eta"]

LEVERAGE_RTOL = 1e-9  # a leverage within this tolerance of a bound counts as equal to it
MIN_DISTANCE, MAX_DISTANCE = 1e-12, 1e12  # where the limits of u at 0 and infinity are evaluated
ETA_LOG_RANGE = 200  # log η(t) is bracketed by log t − ETA_LOG_RANGE and log t


@dataclass(frozen=True)
class WeightFunction:
    """The function u(Δ) for given n, p and shrinkage."""

    u: Callable[[Array], Array]
    max_leverage: float  # the limit of Δ·u(Δ) as Δ → ∞
    closed_form_eta: Callable[[Array], Array] | None = None
    is_scale_invariant: bool = False  # u ∝ 1/Δ, as Tyler's is

    def compute_eta(self, t: Array, initial_guess: Array | None = None) -> Array:
        """Solve η = t/(1 + t·u(η)) elementwise: from leave-one-out to in-sample distances."""
        if self.closed_form_eta:
            return self.closed_form_eta(t)
        inverse_t, upper = 1 / t.ravel(), np.log(t.ravel())
        lower = upper - ETA_LOG_RANGE

        def compute_residual(log_eta: Array, indices: Array | slice) -> Array:
            """log(η/t + η·u(η)). Its slope in log η lies in [0, 2], because u is stable."""
            return log_eta + np.log(inverse_t[indices] + self.u(np.exp(log_eta)))

        if not np.all(compute_residual(lower, slice(None)) < -LEVERAGE_RTOL):
            raise ValueError("η does not exist for this weight: t·u(t) must be below 1 as t → 0.")
        start = upper if initial_guess is None else np.log(initial_guess.ravel())
        return np.exp(find_increasing_roots(compute_residual, lower, upper, start)).reshape(t.shape)

    def compute_weights(self, loo_distances: Array) -> Array:
        """u(η(t)): the weights of samples whose leave-one-out distances are t."""
        return self.u(self.compute_eta(loo_distances))


@dataclass(frozen=True)
class Student:
    """u = (ν + p)/(ν + d): maximum likelihood for Student's t with ν degrees of freedom."""

    nu: float = 5.0

    def _make_function(self, n: int, p: int, factor: float, part_count: int) -> WeightFunction:
        nu = check_positive_number(self.nu, "nu") / part_count
        a, b = factor * (nu + p) / n, nu / n

        def compute_eta(t: Array) -> Array:
            """The positive root of η² + (b + (a − 1)t)·η − bt, without cancellation."""
            half_linear_term = (b + (a - 1) * t) / 2
            max_abs_root = np.hypot(half_linear_term, np.sqrt(b * t)) + np.abs(half_linear_term)
            return np.where(half_linear_term > 0, b * t / max_abs_root, max_abs_root)

        return WeightFunction(
            u=lambda delta: a / (b + delta), max_leverage=a, closed_form_eta=compute_eta
        )


@dataclass(frozen=True)
class Huber:
    """u = min(1, r/d)/b, where r is the `quantile` of d for Gaussian samples, and b makes the
    estimator consistent for them."""

    quantile: float = 0.9

    def _make_function(self, n: int, p: int, factor: float, part_count: int) -> WeightFunction:
        if not 0 < self.quantile < 1:
            raise ValueError(f"quantile must lie strictly between 0 and 1, but is {self.quantile}.")
        dof = part_count * p
        r = chdtri(dof, 1 - self.quantile)
        max_weight = factor / (chdtr(dof + 2, r) + r * (1 - self.quantile) / dof)
        threshold = r / (part_count * n)  # in units of Δ
        max_leverage = max_weight * threshold
        return WeightFunction(
            u=lambda delta: max_leverage / np.maximum(delta, threshold),
            max_leverage=max_leverage,
            closed_form_eta=lambda t: np.maximum(t / (1 + t * max_weight), t * (1 - max_leverage)),
        )


@dataclass(frozen=True)
class Tyler:
    """u = p/d: the estimator depends on the samples' directions, and not on their norms."""

    def _make_function(self, n: int, p: int, factor: float, part_count: int) -> WeightFunction:
        leverage = factor * p / n
        return WeightFunction(
            u=lambda delta: leverage / delta,
            max_leverage=leverage,
            closed_form_eta=lambda t: t * (1 - leverage),
            is_scale_invariant=True,
        )


@dataclass(frozen=True)
class _CustomWeight:
    """A user's stable function of Δ."""

    u: Callable[[Any], Any]

    def _make_function(self, n: int, p: int, factor: float, part_count: int) -> WeightFunction:
        tail_weight = apply_elementwise(self.u, np.array([MAX_DISTANCE]))[0]
        return WeightFunction(
            u=lambda delta: factor * apply_elementwise(self.u, delta),
            max_leverage=MAX_DISTANCE * factor * tail_weight,
        )


Weight = Student | Huber | Tyler | _CustomWeight
WeightLike = str | Weight | Callable[[Any], Any]
NAMED_WEIGHTS: dict[str, Weight] = {"huber": Huber(), "student": Student(), "tyler": Tyler()}


def resolve_weight(weight: WeightLike) -> Weight:
    """Validate the `weight` option, and convert a name or a function to a `Weight`."""
    if isinstance(weight, Weight):
        return weight
    if callable(weight) and not isinstance(weight, type):
        if violation := find_instability(weight, STABLE_DOMAIN):
            raise ValueError(
                f"The weight is not stable: {violation}. The estimate is only known to be unique "
                "if t·u(t) never decreases and u(t)/t never increases."
            )
        return _CustomWeight(weight)
    if not isinstance(weight, str) or weight not in NAMED_WEIGHTS:
        raise ValueError(
            f"Unknown weight {weight!r}; choose from {', '.join(NAMED_WEIGHTS)}, or pass an object "
            "such as rmtlib.weights.Student(3), or a function."
        )
    return NAMED_WEIGHTS[weight]


def make_weight_function(
    weight: Weight, n: int, p: int, shrinkage: float, is_complex: bool = False
) -> WeightFunction:
    """The function (1 − shrinkage)·u. A complex feature counts as two real parts."""
    return weight._make_function(n, p, factor=1 - shrinkage, part_count=2 if is_complex else 1)


def eta(u: Callable[[Any], Any], t: ArrayLike) -> Any:
    r"""The solution of :math:`\eta = t / (1 + t\, u(\eta))`, for a stable function u.

    It maps a sample's leave-one-out distance t to its in-sample distance.

    References
    ----------
    Louart (2023), I.11 and I.14.

    Examples
    --------
    >>> from rmtlib import weights
    >>> print(weights.eta(lambda t: 1.0, [1, 3]).round(6))
    [0.5  0.75]
    """
    if not callable(u):
        raise ValueError(f"u must be a function, but is {u!r}; named weights depend on n and p.")
    function = make_weight_function(resolve_weight(u), n=1, p=1, shrinkage=0.0)
    return function.compute_eta(check_positive(t, "t"))[()]
