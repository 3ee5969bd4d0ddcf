"""Convex losses, for both the predictions and the estimators.

The built-in ones can be passed by name: "logistic", "softmax", "squared", "huber", "absolute",
"hinge" and "squared_hinge".
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import expit

from ._utils.arrays import EPS, Array
from ._utils.validation import check_positive_number

__all__ = ["Absolute", "Hinge", "Huber", "Logistic", "Loss", "Quantile", "Squared", "SquaredHinge"]

LossFunction = Callable[[Array, Array], Any]

MAX_SCORE = 1e30  # brackets are clipped to this, so they stay finite if the slope overflows
LOGISTIC_NEWTON_STEPS = 4  # from an initial error below log 2, this gives twelve digits

# The scores at which a user's loss is validated. They avoid round numbers, where kinks lie.
TEST_SCORES = np.sort(np.outer([-1, 1], np.geomspace(1.037e-4, 29.3, 150)), axis=None)
RELATIVE_STEP = 1e-4  # of central differences, whose truncation error is then about 1e-8
VALIDATION_RTOL = 1e-3  # a wrong formula has a much larger error
MAX_MISMATCH_COUNT = 3  # this many finite differences may straddle a kink
TEST_SHIFT = 0.75  # added to both the score and y; exact in binary


class Loss:
    """A loss that is convex in the score, given by its value and two derivatives.

    Parameters
    ----------
    value, slope, curvature : callable
        Functions of the arrays ``(score, y)``. The derivatives are in the score. Two classes have
        y = ±1. At a kink, the slope may be either one-sided derivative, and the curvature 0. The
        derivatives are checked by finite differences when the loss is first used.
    kinks : callable, optional
        Maps y to a list of the scores where the slope or the curvature is discontinuous. The
        adaptive quadrature locates them anyway, so this only saves time.
    margin : bool
        True for a function of y·score, and false for one of y − score.

    Examples
    --------
    >>> import numpy as np, rmtlib as rmt
    >>> log_cosh = rmt.losses.Loss(
    ...     lambda s, y: np.logaddexp(s - y, y - s),
    ...     lambda s, y: np.tanh(s - y),
    ...     lambda s, y: 1 - np.tanh(s - y) ** 2,
    ... )
    >>> model = rmt.ConvexRegressor(log_cosh, ridge=1e-9).fit([[0], [1], [2]], [1, 3, 5])
    >>> print(model.coef_.round(3))
    [2.]
    """

    margin = False
    _kinks: Callable[[Array], Sequence[Any]] | None = None

    def __init__(
        self,
        value: LossFunction,
        slope: LossFunction,
        curvature: LossFunction,
        *,
        kinks: Callable[[Array], Sequence[Any]] | None = None,
        margin: bool = False,
    ) -> None:
        self._value, self._slope, self._curvature = value, slope, curvature
        self._kinks, self.margin = kinks, margin

    def value(self, score: Array, y: Array) -> Array:
        """The loss ℓ(score, y)."""
        return self._value(score, y)

    def slope(self, score: Array, y: Array) -> Array:
        """The first derivative in the score."""
        return self._slope(score, y)

    def curvature(self, score: Array, y: Array) -> Array:
        """The second derivative in the score."""
        return self._curvature(score, y) + np.zeros_like(score)

    @property
    def has_curvature(self) -> bool:
        """False for a piecewise linear loss."""
        scores = np.append(TEST_SCORES, 0)  # 0 is in Huber's quadratic part, for any threshold
        return bool(self.curvature(scores, np.full_like(scores, self.margin)).any())

    def kinks(self, y: Array) -> Sequence[Any]:
        """The scores at which the slope or the curvature is known to be discontinuous."""
        return self._kinks(y) if self._kinks else []

    def proximal(self, z: Array, y: Array, delta: Array) -> tuple[Array, Array]:
        """The proximal operator ζ = argmin Δ·ℓ(ζ) + (ζ − z)²/2, and the slope (z − ζ)/Δ at ζ."""

        def compute_residual(zeta: Array, z: Array, y: Array, delta: Array) -> Array:
            # arcsinh keeps the root, and compresses the range of a fast-growing slope.
            return np.arcsinh(zeta + delta * self.slope(zeta, y) - z)

        z, y, delta = np.broadcast_arrays(z, y, delta)
        with np.errstate(over="ignore"):
            # By convexity, ζ lies between z and the explicit gradient step from z.
            explicit = (z - delta * self.slope(z, y)).clip(-MAX_SCORE, MAX_SCORE)
            bracket = np.minimum(z, explicit), np.maximum(z, explicit)
            result = find_root(compute_residual, bracket, args=(z, y, delta))
        # The search fails where the slope is constant on the bracket: that step is then exact.
        zeta = np.where(result.success, result.x, explicit)
        lower, upper = np.where(result.success, result.bracket, explicit)
        return zeta, np.clip((z - zeta) / delta, self.slope(lower, y), self.slope(upper, y))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Logistic(Loss):
    """log(1 + exp(−y·score)). With more than two classes, it means the softmax cross-entropy."""

    margin = True

    def __init__(self) -> None:
        pass

    def value(self, score: Array, y: Array) -> Array:
        return np.logaddexp(0, -y * score)

    def slope(self, score: Array, y: Array) -> Array:
        return -y * expit(-y * score)

    def curvature(self, score: Array, y: Array) -> Array:
        odds = np.exp(-np.abs(score))
        return odds / (1 + odds) ** 2

    def proximal(self, z: Array, y: Array, delta: Array) -> tuple[Array, Array]:
        # By symmetry, solve t = offset + Δ/(1 + eᵗ) for t = |ζ| ≥ 0. The residual is concave
        # there, so Newton's method converges. The initial guess replaces 1/(1 + eᵗ) by e⁻ᵗ, which
        # gives t = offset + W(Δ·exp(−offset)), where W is Lambert's function.
        sign = np.where(y * z + delta / 2 >= 0, 1.0, -1.0)
        offset = np.where(sign > 0, y * z, -y * z - delta)
        exponent = np.log(delta) - offset
        softplus = np.maximum(exponent, 0) + np.log1p(np.exp(-np.abs(exponent)))
        W = softplus * (1 - np.log1p(softplus) / (2 + softplus))  # within 2% (Winitzki 2003)
        t = np.where(W > 1, np.log(delta / np.maximum(W, 1)), offset + W).clip(0)
        for _ in range(LOGISTIC_NEWTON_STEPS):
            odds = np.exp(-t)
            probability = odds / (1 + odds)
            residual = t - offset - delta * probability
            t = (t - residual / (1 + delta * probability * (1 - probability))).clip(0)
        zeta = y * sign * t
        return zeta, self.slope(zeta, y)


class PiecewiseLinearQuadratic(Loss):
    """A piecewise linear-quadratic loss, whose slope is (score − y)/smoothing clipped to `bounds`.

    With `smoothing = 0` it is piecewise linear, with a kink at score = y.
    """

    smoothing = 1.0

    def __init__(self) -> None:
        pass

    def bounds(self, y: Array) -> tuple[Any, Any]:
        """The minimum and the maximum of the slope."""
        raise NotImplementedError

    def value(self, score: Array, y: Array) -> Array:
        slope = self.slope(score, y)
        return slope * (score - y - self.smoothing * slope / 2)

    def slope(self, score: Array, y: Array) -> Array:
        if self.smoothing:
            return np.clip((score - y) / self.smoothing, *self.bounds(y))
        return np.where(score < y, *self.bounds(y))

    def curvature(self, score: Array, y: Array) -> Array:
        lower, upper = self.bounds(y)
        is_quadratic = (self.smoothing * lower <= score - y) & (score - y <= self.smoothing * upper)
        return is_quadratic / (self.smoothing or np.inf)

    def kinks(self, y: Array) -> Sequence[Any]:
        return [y + self.smoothing * bound for bound in self.bounds(y)]

    def proximal(self, z: Array, y: Array, delta: Array) -> tuple[Array, Array]:
        unclipped = (z - y) / (self.smoothing + delta)
        slope = np.clip(unclipped, *self.bounds(y))
        return np.where(slope == unclipped, y + self.smoothing * slope, z - delta * slope), slope


class Huber(PiecewiseLinearQuadratic):
    """r²/2 for a residual r up to the threshold, which is in the units of y, and linear beyond."""

    def __init__(self, threshold: float = 1.345) -> None:
        self.threshold = check_positive_number(threshold, "threshold")

    def bounds(self, y: Array) -> tuple[Any, Any]:
        return -self.threshold, self.threshold

    def __repr__(self) -> str:
        return f"Huber({self.threshold:g})"


class Squared(Huber):
    """r²/2 for a residual r."""

    def __init__(self) -> None:
        self.threshold = np.inf

    def __repr__(self) -> str:
        return "Squared()"


class Absolute(PiecewiseLinearQuadratic):
    """The absolute value of the residual. For predictions only."""

    smoothing = 0.0

    def bounds(self, y: Array) -> tuple[Any, Any]:
        return -1.0, 1.0


class Quantile(PiecewiseLinearQuadratic):
    """The pinball loss: τ·r if r = y − score > 0, and otherwise (τ − 1)·r. For predictions only."""

    smoothing = 0.0

    def __init__(self, quantile: float = 0.5) -> None:
        self.quantile = check_positive_number(quantile, "quantile")
        if self.quantile >= 1:
            raise ValueError(f"quantile must lie strictly between 0 and 1, but is {quantile:g}.")

    def bounds(self, y: Array) -> tuple[Any, Any]:
        return -self.quantile, 1 - self.quantile

    def __repr__(self) -> str:
        return f"Quantile({self.quantile:g})"


class SquaredHinge(PiecewiseLinearQuadratic):
    """max(0, 1 − y·score)²/2."""

    margin = True

    def bounds(self, y: Array) -> tuple[Any, Any]:
        return np.where(y > 0, -np.inf, 0), np.where(y > 0, 0, np.inf)


class Hinge(PiecewiseLinearQuadratic):
    """max(0, 1 − y·score), the loss of a support vector machine. For predictions only."""

    margin, smoothing = True, 0.0

    def bounds(self, y: Array) -> tuple[Any, Any]:
        return np.minimum(-y, 0), np.maximum(-y, 0)


LOSS_BY_NAME: dict[str, Callable[[], Loss]] = {
    "logistic": Logistic,
    "softmax": Logistic,
    "squared": Squared,
    "huber": Huber,
    "absolute": Absolute,
    "hinge": Hinge,
    "squared_hinge": SquaredHinge,
}


def as_loss(loss: str | Loss) -> Loss:
    """Look up a built-in loss by name, or validate a user-defined one."""
    if isinstance(loss, Loss):
        if type(loss).__module__ != __name__ or type(loss) is Loss:  # defined by the user
            check_loss(loss)
        return loss
    if not isinstance(loss, str) or loss not in LOSS_BY_NAME:
        raise ValueError(
            f"Unknown loss {loss!r}; choose from {', '.join(LOSS_BY_NAME)}, or pass a "
            "rmtlib.losses.Loss."
        )
    return LOSS_BY_NAME[loss]()


@lru_cache(maxsize=32)
def check_loss(loss: Loss) -> None:
    """Raise unless `margin` is correct, the derivatives match the value, and the loss is convex.

    A mistake in a user's formula would otherwise give a wrong prediction with no error.
    """
    with np.errstate(all="ignore"):
        _check_margin_flag(loss)
        for y in (-1.0, 1.0) if loss.margin else (0.0,):
            targets = np.full_like(TEST_SCORES, y)
            _check_derivative(loss, "value", "slope", targets)
            _check_derivative(loss, "slope", "curvature", targets)
            slopes = loss.slope(TEST_SCORES, targets)
            is_decreasing = np.diff(slopes) < -np.sqrt(EPS) * np.abs(slopes[1:])
            if is_decreasing.any():
                raise ValueError(
                    f"The loss is not convex: its slope decreases after "
                    f"score={TEST_SCORES[is_decreasing.argmax()]:.3g}, for y={y:g}."
                )


def _check_margin_flag(loss: Loss) -> None:
    """Raise unless the loss depends only on y·score if `margin` is set, or else on y − score."""

    def is_invariant(y: float, new_scores: Array, new_y: float) -> bool:
        expected = loss.value(TEST_SCORES, np.full_like(TEST_SCORES, y))
        actual = loss.value(new_scores, np.full_like(new_scores, new_y))
        return np.allclose(expected, actual, VALIDATION_RTOL, np.sqrt(EPS), equal_nan=True)

    is_margin = is_invariant(1, -TEST_SCORES, -1)
    is_residual = is_invariant(0, TEST_SCORES + TEST_SHIFT, TEST_SHIFT)
    if not (is_margin if loss.margin else is_residual):
        advice = f"pass margin={not loss.margin}"
        raise ValueError(
            f"The loss is not a function of {'y·score' if loss.margin else 'y − score'}; "
            f"{advice if is_margin or is_residual else 'it must be one of y·score or y − score'}."
        )


def _check_derivative(loss: Loss, function_name: str, derivative_name: str, y: Array) -> None:
    """Compare one method of `loss` with central differences of another, at `TEST_SCORES`."""
    function, steps = getattr(loss, function_name), RELATIVE_STEP * np.abs(TEST_SCORES)
    lower, upper = function(TEST_SCORES - steps, y), function(TEST_SCORES + steps, y)
    expected = (upper - lower) / (2 * steps)
    actual = np.broadcast_to(getattr(loss, derivative_name)(TEST_SCORES, y), y.shape)
    # A formula such as 1 − tanh² has an absolute rounding error of order EPS, even when it is tiny.
    atol = 16 * EPS * (1 + np.abs(upper)) / steps
    is_mismatch = np.abs(actual - expected) > VALIDATION_RTOL * np.abs(expected) + atol
    is_mismatch |= np.isnan(actual) & np.isfinite(expected)
    if is_mismatch.sum() > MAX_MISMATCH_COUNT:
        index = np.flatnonzero(is_mismatch)[is_mismatch.sum() // 2]
        raise ValueError(
            f"The loss's {derivative_name} is not the derivative of its {function_name} in the "
            f"score: at score={TEST_SCORES[index]:.3g} and y={y[index]:g} it is "
            f"{actual[index]:.4g}, but finite differences give {expected[index]:.4g}."
        )
