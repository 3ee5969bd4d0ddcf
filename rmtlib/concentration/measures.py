"""Dispersion and tail statistics of a real random variable, from independent draws."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from .._utils.arrays import Array
from .._utils.validation import check_finite_array, check_positive

EXPONENT_GRID = np.geomspace(0.1, 20, 1000)  # outside it, the moment ratio barely depends on q


def spread(values: ArrayLike) -> Any:
    r"""Gini's mean difference: the unbiased estimate of :math:`\mathbb{E}|f - f'|`.

    Here f and f′ are independent draws.

    Parameters
    ----------
    values : array_like of shape (n_draws, ...)
        The draws, along the first axis.

    References
    ----------
    Louart (2023), Figure 1, for the observable diameter.

    Examples
    --------
    >>> from rmtlib.concentration import spread
    >>> print(spread([0, 1, 3]))
    2.0
    """
    sorted_draws = np.sort(_check_draws(values), axis=0)
    n = len(sorted_draws)
    rank_weights = 2 * np.arange(n) - (n - 1)  # the number of smaller draws, less that of larger
    centred = sorted_draws - sorted_draws[n // 2]  # avoids cancellation
    return (np.tensordot(rank_weights, centred, axes=1) * 2 / (n * (n - 1)))[()]


def empirical_tail(values: ArrayLike, t: ArrayLike) -> Any:
    """The fraction of the draws that are at least t from their median.

    Parameters
    ----------
    values : array_like of shape (n_draws,)
        The draws, along the first axis.
    t : array_like
        The deviations from the median.

    References
    ----------
    Louart (2023), A.2.

    Examples
    --------
    >>> from rmtlib.concentration import empirical_tail
    >>> print(empirical_tail([-5, 0, 0, 0, 1], [0.5, 2]))
    [0.4 0.2]
    """
    draws = _check_draws(values).ravel()
    deviations = np.sort(np.abs(draws - np.median(draws)))
    return (len(draws) - np.searchsorted(deviations, check_finite_array(t, "t"))) / len(draws)


def tail_exponent(values: ArrayLike) -> Any:
    r"""The q for which a density :math:`\exp(-|t/\sigma|^q)` has the draws' ratio of mean absolute
    to root-mean-square deviation.

    This is the shape parameter of a generalised Gaussian: 2 for Gaussian draws and 1 for Laplace
    ones. It is clipped to [0.1, 20]. It describes the whole distribution, not only its far tail.

    Parameters
    ----------
    values : array_like of shape (n_draws, ...)
        The draws, along the first axis.

    References
    ----------
    Louart (2023), Chapter A, for q-exponential concentration.

    Examples
    --------
    >>> from rmtlib import concentration, laws
    >>> print(concentration.tail_exponent(laws.draw("laplace", 100_000, 2)).round(1))
    [1. 1.]
    """
    draws = _check_draws(values)
    if np.any(np.ptp(draws, axis=0) == 0):
        raise ValueError("values are all equal, so they have no tail.")
    deviations = np.abs(draws - draws.mean(axis=0))
    return invert_moment_ratio(deviations.mean(axis=0) / np.mean(deviations**2, axis=0) ** 0.5)


def invert_moment_ratio(ratio: Array) -> Array:
    """The shape q of the generalised Gaussian with E|x| / √E[x²] = `ratio`, elementwise."""
    q = EXPONENT_GRID
    return np.interp(ratio, np.exp(gammaln(2 / q) - (gammaln(1 / q) + gammaln(3 / q)) / 2), q)


def scaling_exponent(sizes: ArrayLike, spreads: ArrayLike) -> tuple[float, float]:
    """The slope of log(spreads) against log(sizes), and its standard error.

    Parameters
    ----------
    sizes, spreads : array_like of shape (m,)
        Positive, with at least three distinct sizes.

    References
    ----------
    Louart (2023), B.7, for the rates that it measures.

    Examples
    --------
    >>> from rmtlib.concentration import scaling_exponent
    >>> print(round(scaling_exponent([1, 4, 16], [3, 6, 12])[0], 6))
    0.5
    """
    x, y = np.log(check_positive(sizes, "sizes")), np.log(check_positive(spreads, "spreads"))
    if x.ndim != 1 or x.shape != y.shape or len(np.unique(x)) < 3:
        raise ValueError(
            "sizes and spreads must be 1-D and of equal length, with at least three distinct "
            f"sizes, but have shapes {x.shape} and {y.shape}, with {len(np.unique(x))} distinct."
        )
    coefficients, covariance = np.polyfit(x, y, 1, cov=True)
    return float(coefficients[0]), float(covariance[0, 0] ** 0.5)


def _check_draws(values: ArrayLike) -> Array:
    draws = np.atleast_1d(check_finite_array(values, "values"))
    if len(draws) < 2:
        raise ValueError(
            f"values must hold at least two draws along axis 0, but has shape {draws.shape}."
        )
    return draws
