"""The errors and the spectrum of ridge regression on random features, from their kernel K.

Notation: m is the number of neurons, and t the effective ridge. The grid is the flattened
broadcast of `n_neurons` and `ridge`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Array, format_result, make_batch_slices
from .._utils.blas import compute_squared_norms
from .._utils.linalg import truncate_small_eigenvalues
from .._utils.memory import EIGH_MATRIX_COUNT, check_dense_memory
from .._utils.validation import (
    broadcast_grid,
    check_data_matrix,
    check_finite_array,
    check_positive,
    check_positive_number,
    convert_to_float,
)
from ..population.moments import Population
from ..resolvent.ridge import compute_effective_ridge
from ..spectrum.measure import Spectrum, rotate_spectrum
from ..spectrum.prediction import predict_spectrum
from .activations import ActivationLike, activation_kernel, resolve_activation
from .concentration import check_feature_concentration
from .duplicates import merge_duplicate_rows

GRID_BATCH_SIZE = 1024  # grid points evaluated at once, which bounds the memory
# Relative to the smallest positive eigenvalue. It approximates t → 0 for a singular kernel.
MIN_RELATIVE_RIDGE = 1e-7


@dataclass(frozen=True, repr=False, eq=False)
class ELMPrediction:
    """The result of `predict_elm`, shaped like `n_neurons` and `ridge` broadcast together.

    Attributes
    ----------
    train_error, test_error : float or ndarray
        Mean squared errors over the samples, summed over the outputs.
    effective_ridge : float or ndarray
        On average, the network predicts as kernel ridge regression with K + effective_ridge·I.
    """

    train_error: Any
    test_error: Any
    effective_ridge: Any

    def __repr__(self) -> str:
        return format_result(self, "train_error", "test_error")


def predict_elm(
    X: ArrayLike,
    y: ArrayLike,
    X_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    n_neurons: ArrayLike,
    ridge: ArrayLike,
    activation: ActivationLike = "relu",
) -> ELMPrediction:
    r"""The errors, on average over W, of the β that minimises

    .. math:: \frac1n \|y - \sigma(XW)\beta\|^2 + \gamma \|\beta\|^2 .

    W is p × m with standard Gaussian entries, and X is used as given: rows of norm about 1 suit
    most activations. One eigendecomposition of the n × n kernel serves every m and γ.

    Parameters
    ----------
    X : array_like of shape (n, p)
        The samples, in rows.
    y : array_like of shape (n,) or (n, n_outputs)
        The targets.
    X_test, y_test : array_like, optional
        Without them, the test error is estimated by leaving out each training sample in turn.
        Duplicate rows of X are left out together, unless chance explains them.
    n_neurons : array_like
        The width m; ``np.inf`` gives the limit.
    ridge : array_like
        γ; 0 gives the limit. It broadcasts against `n_neurons`.
    activation : str, Quadratic or callable
        As in `activation_kernel`.

    Returns
    -------
    ELMPrediction

    Raises
    ------
    ValueError
        If the rows have so large a common mean that, at one of the grid points, the random features
        do not concentrate. Centring X resolves it.

    References
    ----------
    Louart (2023), H.1 to H.3. Louart, Liao and Couillet (2018), Ann. Appl. Probab. 28.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> X, digits = rmt.datasets.load_mnist()
    >>> X, y = X[::8] / 8, digits[::8] - 8.0
    >>> print(rmt.predict_elm(X, y, n_neurons=[50, 5000], ridge=0.01).test_error.round(1))
    [0.4 0.2]
    """
    X = check_data_matrix(X)
    targets = _validate_targets(y, len(X), "y")
    if (X_test is None) != (y_test is None):
        raise ValueError("Give both X_test and y_test, or neither.")
    widths = convert_to_float(n_neurons, "n_neurons")
    check_positive(np.nan_to_num(widths, nan=np.nan), "n_neurons")  # infinity is allowed
    widths, ridges = broadcast_grid(
        n_neurons=widths, ridge=check_positive(ridge, "ridge", allow_zero=True)
    )
    sigma = resolve_activation(activation)

    data = merge_duplicate_rows(X, targets)
    eigenvalues, eigenvectors = _diagonalize_kernel(data.rows, sigma, data.sqrt_weights)
    if not eigenvalues.any():
        raise ValueError("The kernel is zero: every neuron outputs 0 on the rows of X.")
    test_set: _LeaveOneOut | _HeldOutSet
    if X_test is None or y_test is None:
        test_set = _LeaveOneOut(
            eigenvalues=eigenvalues,
            eigenvectors=eigenvectors,
            within_group_variance=data.within_group_variance,
        )
    else:
        X_test = check_data_matrix(X_test, "X_test")
        test_targets = _validate_targets(y_test, len(X_test), "y_test")
        if test_targets.shape[1] != targets.shape[1]:
            raise ValueError(
                "y and y_test must have the same number of outputs, but have "
                f"{targets.shape[1]} and {test_targets.shape[1]}."
            )
        test_set = _HeldOutSet(
            cross_kernel=activation_kernel(X_test, data.rows, activation=sigma)
            @ (data.sqrt_weights * eigenvectors * (eigenvalues > 0)),
            mean_kernel_diagonal=sigma.diagonal(X_test).mean(),
            targets=test_targets,
        )

    m, gamma = widths.ravel(), ridges.ravel()
    target_coordinates = eigenvectors.T @ data.targets
    train_error, squared_bias, variance, t = np.hstack(
        [
            _compute_errors(eigenvalues, target_coordinates, test_set, m[batch], gamma[batch])
            for batch in make_batch_slices(len(m), GRID_BATCH_SIZE)
        ]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        fraction = 1 / (1 + squared_bias / variance)  # also valid if the variance is infinite
    check_feature_concentration(
        data, sigma, eigenvalues, eigenvectors, m=m, ridge=gamma, t=t, variance_fraction=fraction
    )
    return ELMPrediction(
        train_error=(train_error + data.within_group_variance).reshape(widths.shape)[()],
        test_error=(squared_bias + variance).reshape(widths.shape)[()],
        # The merged rows' weights sum to their number, and those of the original rows to n.
        effective_ridge=(t * len(X) / len(data.rows)).reshape(widths.shape)[()],
    )


def _validate_targets(y: ArrayLike, row_count: int, name: str) -> Array:
    """The targets, as a finite array of shape (row_count, n_outputs)."""
    targets = check_finite_array(y, name)
    if targets.ndim not in (1, 2) or len(targets) != row_count:
        raise ValueError(
            f"{name} must have {row_count} rows, one per sample, but has shape {targets.shape}."
        )
    return targets.reshape(row_count, -1)


def _diagonalize_kernel(
    X: Array, activation: ActivationLike, sqrt_weights: Array | float = 1.0
) -> tuple[Array, Array]:
    """The (n,) eigenvalues and (n, n) eigenvectors of the kernel, with (n, 1) row weights."""
    check_dense_memory(
        len(X),
        "The kernel",
        "use a subset of the rows",
        matrix_count=EIGH_MATRIX_COUNT,
        extra_float_count=8 * GRID_BATCH_SIZE * len(X),  # the temporaries of `_compute_errors`
    )
    eigenvalues, eigenvectors = np.linalg.eigh(
        sqrt_weights * activation_kernel(X, activation=activation) * np.transpose(sqrt_weights)
    )
    # A kernel computed by quadrature can be slightly indefinite.
    return truncate_small_eigenvalues(eigenvalues), eigenvectors


# At each grid point, `decompose_error` returns the test error's squared bias, and its variance over
# W up to a factor that `_compute_errors` supplies. `target_coordinates`, of shape (n, n_outputs),
# is y in the kernel's eigenbasis. `resolvent`, of shape (grid size, n), holds the eigenvalues of
# (K + t)⁻¹.


@dataclass(frozen=True)
class _HeldOutSet:
    cross_kernel: Array  # (n_test, n) between test and training rows, in the eigenbasis
    mean_kernel_diagonal: float  # of the test rows
    targets: Array  # (n_test, n_outputs)

    def decompose_error(
        self, target_coordinates: Array, resolvent: Array, t: Array
    ) -> tuple[Array, Array]:
        test_count = len(self.targets)
        squared_bias = np.zeros(len(t))
        for coordinates, target in zip(target_coordinates.T, self.targets.T, strict=True):
            residuals = (resolvent * coordinates) @ self.cross_kernel.T - target
            squared_bias += compute_squared_norms(residuals) / test_count
        mean_squares = np.einsum("ij,ij->j", self.cross_kernel, self.cross_kernel) / test_count
        posterior_variance = self.mean_kernel_diagonal - resolvent @ mean_squares
        return squared_bias, posterior_variance - t * (resolvent**2 @ mean_squares)


@dataclass(frozen=True)
class _LeaveOneOut:
    eigenvalues: Array  # (n,)
    eigenvectors: Array  # (n, n)
    within_group_variance: float  # of the targets of duplicate rows

    def decompose_error(
        self, target_coordinates: Array, resolvent: Array, t: Array
    ) -> tuple[Array, Array]:
        # With G = (K + t)⁻¹, row i's leave-one-out residual is (Gy)_i / G_ii.
        squared_eigenvectors = self.eigenvectors.T**2
        squared_G_diagonal = (resolvent @ squared_eigenvectors) ** 2
        squared_G_y = sum(
            ((resolvent * coordinates) @ self.eigenvectors.T) ** 2
            for coordinates in target_coordinates.T
        )
        GKG_diagonal = (resolvent**2 * self.eigenvalues) @ squared_eigenvectors
        return (
            np.mean(squared_G_y / squared_G_diagonal, axis=1) + self.within_group_variance,
            np.mean(GKG_diagonal / squared_G_diagonal, axis=1),
        )


def _compute_errors(
    eigenvalues: Array,
    target_coordinates: Array,
    test_set: _LeaveOneOut | _HeldOutSet,
    m: Array,
    ridge: Array,
) -> Array:
    """The training error, the test error's squared bias and variance, and t: shape (4, grid size).

    `eigenvalues` has shape (n,), `target_coordinates` (n, n_outputs), and m and ridge (grid size,).
    """
    n, is_positive = len(eigenvalues), eigenvalues > 0
    rank = np.count_nonzero(is_positive)
    # The neurons are the samples of a resolvent equation in dimension n.
    effective_ridge = compute_effective_ridge(eigenvalues, m, n * ridge)
    min_ridge = MIN_RELATIVE_RIDGE * eigenvalues[is_positive].min() if rank < n else 0.0
    t = np.maximum(effective_ridge, min_ridge)
    resolvent = 1 / (eigenvalues + t[:, None])
    squared_resolvent = resolvent**2
    squared_targets = np.sum(target_coordinates**2, axis=1)
    # m − tr (K (K + t)⁻¹)², in a form that avoids cancellation when m is near the rank.
    trace_terms = 2 * resolvent @ is_positive - t * (squared_resolvent @ is_positive)
    residual_dof = m - rank + effective_ridge * trace_terms
    with np.errstate(divide="ignore", invalid="ignore"):
        # This is infinite at the interpolation threshold: m = rank, with no ridge.
        variance_factor = squared_resolvent @ (eigenvalues * squared_targets) / residual_dof
        train_factor = np.where(effective_ridge > 0, variance_factor, 0)
        train_variance = train_factor * (squared_resolvent @ eigenvalues)
        train_error = t**2 * (squared_resolvent @ squared_targets + train_variance) / n
        squared_bias, unscaled_variance = test_set.decompose_error(target_coordinates, resolvent, t)
        variance = np.where(unscaled_variance > 0, variance_factor * unscaled_variance, 0)
    return np.array([train_error, squared_bias, variance, effective_ridge])


def predict_elm_spectrum(
    X: ArrayLike, *, n_neurons: float, activation: ActivationLike = "relu"
) -> Spectrum:
    r"""The spectrum of the random features' Gram matrix :math:`\sigma(XW)\sigma(XW)^\top / n`.

    Parameters
    ----------
    X : array_like of shape (n, p)
        The samples, in rows.
    n_neurons : float
        The width of the hidden layer.
    activation : str, Quadratic or callable
        As in `activation_kernel`.

    Returns
    -------
    Spectrum

    References
    ----------
    Louart (2023), H.1.

    Examples
    --------
    >>> import numpy as np, rmtlib as rmt
    >>> rmt.predict_elm_spectrum(np.eye(50), n_neurons=200, activation="sign")
    Spectrum(support=[1, 9], atom=0, n_spikes=0)
    """
    m = check_positive_number(n_neurons, "n_neurons")
    eigenvalues, eigenvectors = _diagonalize_kernel(check_data_matrix(X), activation)
    population = Population(eigenvalues * m / len(eigenvalues))
    return rotate_spectrum(predict_spectrum(population, m), eigenvectors)
