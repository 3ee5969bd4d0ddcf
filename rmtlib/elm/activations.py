"""Activations σ, each with its kernel E[σ(aᵀw) σ(bᵀw)] (thesis, Table H.1 and equation H.7)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import erf

from .._utils.arrays import Array
from .._utils.blas import compute_squared_norms
from .._utils.distributions import compute_raw_moment, is_distribution, sample_distribution
from .._utils.memory import check_dense_memory
from .._utils.validation import apply_elementwise, check_data_matrix, check_finite_array
from ..laws import draw
from .numerical_kernel import integrate_kernel

COSINE_TOL = 1e-14  # the rounding error of a cosine
MAX_PERIODIC_NORM = 1e3  # beyond this row norm, that error costs ‖a ± b‖² more than six digits
MOMENT_RTOL = 1e-9  # SciPy computes some moments by numerical integration


def _normalize_rows(A: Array) -> tuple[Array, Array]:
    """The (n,) norms and (n, p) unit vectors of the rows, without overflow or underflow."""
    max_entries = np.abs(A).max(axis=1)
    directions = A / np.where(max_entries > 0, max_entries, 1)[:, None]
    scaled_norms = np.sqrt(compute_squared_norms(directions))
    directions /= scaled_norms.clip(1)[:, None]  # below 1 only for a zero row
    return max_entries * scaled_norms, directions


@dataclass(frozen=True)
class GaussianActivation:
    """An activation under standard Gaussian weights, with the methods of `Quadratic`.

    By rotation invariance, `kernel_formula` takes only the two rows' norms and their cosine.
    """

    function: Callable[[Array], Array]
    kernel_formula: Callable[[Array, Array, Array], Array]

    def __call__(self, t: Array) -> Array:
        return self.function(t)

    def kernel(self, A: Array, B: Array) -> Array:
        norms_a, directions_a = _normalize_rows(A)
        norms_b, directions_b = (norms_a, directions_a) if B is A else _normalize_rows(B)
        cosine = directions_a @ directions_b.T
        # Some kernels have a square-root cusp at ±1, where rounding would cost half the digits.
        is_parallel = np.abs(cosine) > 1 - COSINE_TOL
        cosine[is_parallel] = np.sign(cosine[is_parallel])
        return self.kernel_formula(norms_a[:, None], norms_b[None, :], cosine)

    def diagonal(self, A: Array) -> Array:
        norms = _normalize_rows(A)[0][:, None]
        return self.kernel_formula(norms, norms, np.ones_like(norms))[:, 0]

    def draw_weights(self, p: int, m: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((p, m))


@dataclass(frozen=True)
class PeriodicActivation(GaussianActivation):
    """cos or sin. Their kernels depend on ‖a ± b‖, which is computed directly for large rows."""

    def kernel(self, A: Array, B: Array) -> Array:
        if max(np.abs(A).max(), np.abs(B).max()) * A.shape[1] ** 0.5 < MAX_PERIODIC_NORM:
            return super().kernel(A, B)
        difference_term = np.exp(-cdist(A, B, "sqeuclidean") / 2)
        sum_term = np.exp(-cdist(A, -B, "sqeuclidean") / 2)
        return (difference_term + (sum_term if self.function is np.cos else -sum_term)) / 2


# In the kernel formulas, the norms a, of shape (n, 1), and b, of shape (1, n'), broadcast against
# the (n, n') cosines c.


def _compute_relu_kernel(a: Array, b: Array, c: Array) -> Array:
    return (np.arccos(-c) * c + np.sqrt(1 - c * c)) * (a / (2 * np.pi)) * b


def _compute_erf_kernel(a: Array, b: Array, c: Array) -> Array:
    return 2 / np.pi * np.arcsin(c * (a / np.hypot(a, 0.5**0.5)) * (b / np.hypot(b, 0.5**0.5)))


def _compute_periodic_kernel(a: Array, b: Array, c: Array, *, is_odd: bool) -> Array:
    """exp(−(a² + b²)/2) times cosh(abc), or sinh(abc) if odd, with no factor that overflows."""
    with np.errstate(over="ignore"):
        dominant_term = np.exp(-((a - b) ** 2) / 2 - a * (1 - np.abs(c)) * b) / 2
        ratio_minus_one = np.expm1(-2 * a * np.abs(c) * b)  # of the other exponential to it
    return dominant_term * (-np.sign(c) * ratio_minus_one if is_odd else 2 + ratio_minus_one)


NAMED_ACTIVATIONS = {
    "linear": GaussianActivation(np.positive, lambda a, b, c: a * c * b),
    "relu": GaussianActivation(lambda t: np.maximum(t, 0), _compute_relu_kernel),
    "abs": GaussianActivation(
        np.abs, lambda a, b, c: 4 * _compute_relu_kernel(a, b, c) - a * c * b
    ),
    "erf": GaussianActivation(erf, _compute_erf_kernel),
    "step": GaussianActivation(
        lambda t: 1.0 * (t > 0), lambda a, b, c: (a > 0) * (b > 0) * np.arccos(-c) / (2 * np.pi)
    ),
    "sign": GaussianActivation(
        np.sign, lambda a, b, c: (a > 0) * (b > 0) * np.arcsin(c) * 2 / np.pi
    ),
    "cos": PeriodicActivation(np.cos, partial(_compute_periodic_kernel, is_odd=False)),
    "sin": PeriodicActivation(np.sin, partial(_compute_periodic_kernel, is_odd=True)),
}

FOURTH_MOMENTS = {"gaussian": 3.0, "rademacher": 1.0, "uniform": 1.8, "student": 5.0}


@dataclass(frozen=True)
class Quadratic:
    r"""The activation :math:`\sigma(t) = a t^2 + b t + c`, for any centred weight distribution.

    Parameters
    ----------
    a, b, c : float
        The coefficients of t², t and 1.
    weights : str, distribution or tuple
        The distribution of each weight. With variance 1: "gaussian", "rademacher" (±1), "uniform"
        or "student" (7 degrees of freedom). Or a `scipy.stats` distribution. Or the moments
        ``(m2, m3, m4)``, which are enough to predict, but not to fit.

    References
    ----------
    Louart (2023), equation (H.7).

    Examples
    --------
    >>> import rmtlib as rmt
    >>> print(rmt.activation_kernel([[1.0]], activation=rmt.Quadratic(1, weights="student")))
    [[5.]]
    """

    a: float
    b: float = 0.0
    c: float = 0.0
    weights: Any = "gaussian"

    def __post_init__(self) -> None:
        check_finite_array([self.a, self.b, self.c], "The quadratic's coefficients")
        m2, m3, m4 = self._compute_moments()
        if m2 <= 0 or m4 < (m2**2 + m3**2 / m2) * (1 - MOMENT_RTOL):
            raise ValueError(
                f"No distribution has the moments weights=({m2:g}, {m3:g}, {m4:g}): they must "
                "satisfy m2 > 0 and m4 ≥ m2² + m3²/m2."
            )

    def _compute_moments(self) -> Array:
        """The second, third and fourth moments of a weight."""
        if isinstance(self.weights, str):
            if self.weights not in FOURTH_MOMENTS:
                raise ValueError(
                    f"Unknown weights {self.weights!r}; choose from {', '.join(FOURTH_MOMENTS)}."
                )
            return np.array([1, 0, FOURTH_MOMENTS[self.weights]])
        moments = self.weights
        if is_distribution(self.weights):
            moments = [compute_raw_moment(self.weights, order) for order in (2, 3, 4)]
            mean = self.weights.mean()
            if not abs(mean) <= MOMENT_RTOL * moments[0] ** 0.5:
                raise ValueError(f"weights must have mean zero, but has mean {mean:g}.")
        if np.shape(moments) != (3,):
            raise ValueError(
                "weights must be a name, a scipy.stats distribution or the moments (m2, m3, m4), "
                f"but is {self.weights!r}."
            )
        return check_finite_array(moments, "The weights' first four moments")

    def __call__(self, t: Array) -> Array:
        return (self.a * t + self.b) * t + self.c

    def _compute_kernel(self, A: Array, B: Array, dot: Callable[[Array, Array], Array]) -> Array:
        """Equation (H.7) for (n, p) and (n', p) rows, on the pairs of rows that `dot` forms."""
        m2, m3, m4 = self._compute_moments()
        inner, A2, B2 = dot(A, B), A**2, B**2
        mean_a, mean_b = (self.a * m2 * M.sum(axis=1, keepdims=True) + self.c for M in (A2, B2))
        kernel = dot(mean_a, mean_b) + m2 * inner * (2 * self.a**2 * m2 * inner + self.b**2)
        if m4 != 3 * m2**2:
            kernel += self.a**2 * (m4 - 3 * m2**2) * dot(A2, B2)
        if m3:
            kernel += self.a * self.b * m3 * (dot(A2, B) + dot(A, B2))
        return kernel

    def kernel(self, A: Array, B: Array) -> Array:
        """The matrix of E[σ(aᵀw) σ(bᵀw)] over the rows of A and B."""
        return self._compute_kernel(A, B, lambda left, right: left @ right.T)

    def diagonal(self, A: Array) -> Array:
        """E[σ(aᵀw)²] for the rows of A."""
        return self._compute_kernel(A, A, lambda left, right: np.sum(left * right, axis=1))

    def draw_weights(self, p: int, m: int, rng: np.random.Generator) -> Array:
        """The (p, m) weights of m neurons."""
        if isinstance(self.weights, str):
            if self.weights == "student":
                return rng.standard_t(7, (p, m)) * (5 / 7) ** 0.5
            return draw(self.weights, p, m, seed=rng)
        if not is_distribution(self.weights):
            raise ValueError(
                f"Cannot sample from the moments weights={self.weights!r}; give a distribution."
            )
        return sample_distribution(self.weights, (p, m), rng)


Activation = GaussianActivation | Quadratic
ActivationLike = str | Quadratic | Callable[[Any], Any]


def resolve_activation(activation: ActivationLike) -> Activation:
    """Validate the `activation` option, and convert a name or a function to an `Activation`."""
    if isinstance(activation, Activation):
        return activation
    if callable(activation):
        function = partial(apply_elementwise, activation)
        return GaussianActivation(function, partial(integrate_kernel, function))
    if not isinstance(activation, str) or activation not in NAMED_ACTIVATIONS:
        raise ValueError(
            f"Unknown activation {activation!r}; choose from {', '.join(NAMED_ACTIVATIONS)}, or "
            "pass a function such as np.tanh, or a Quadratic."
        )
    return NAMED_ACTIVATIONS[activation]


def activation_kernel(
    A: ArrayLike, B: ArrayLike | None = None, *, activation: ActivationLike = "relu"
) -> Array:
    r"""The kernel :math:`K_{ij} = \mathbb{E}[\sigma(a_i^\top w)\, \sigma(b_j^\top w)]`.

    The weights w are standard Gaussian, unless a `Quadratic` specifies another distribution.

    Parameters
    ----------
    A : array_like of shape (n, p)
        The inputs, in rows.
    B : array_like of shape (n', p), optional
        A by default.
    activation : str, Quadratic or callable
        "linear", "relu", "abs", "erf", "step", "sign", "cos" and "sin" have closed forms. A
        function is integrated numerically: to about 1e-6 if it is smooth away from 0, and about
        1e-3 if it has kinks or jumps elsewhere.

    Returns
    -------
    ndarray of shape (n, n')

    References
    ----------
    Louart (2023), Table H.1.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> print(rmt.activation_kernel([[1, 0], [0, 1], [-1, 0]]).round(3)[0])
    [0.5   0.159 0.   ]
    """
    A = check_data_matrix(A, "A")
    B = A if B is None else check_data_matrix(B, "B")
    if A.shape[1] != B.shape[1]:
        raise ValueError(f"The two sets of rows have {A.shape[1]} and {B.shape[1]} features.")
    check_dense_memory(
        int((len(A) * len(B)) ** 0.5),
        "The kernel",
        "use a subset of the rows",
        matrix_count=6,
        extra_float_count=2 * (A.size + B.size),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        kernel = resolve_activation(activation).kernel(A, B)
    if not np.isfinite(kernel).all():
        raise ValueError("The kernel overflows, or the activation gives NaN; scale the rows down.")
    return kernel
