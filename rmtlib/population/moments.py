"""A mixture distribution, specified by the mean and covariance of each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Array, Seed
from .._utils.estimators import encode_classes
from .._utils.linalg import apply_matrix_function, compute_matrix_sqrt
from .._utils.memory import EIGH_MATRIX_COUNT, check_dense_memory, check_memory
from .._utils.validation import (
    SampleSource,
    check_data_matrix,
    check_finite_array,
    check_positive,
    check_positive_integer,
    find_varying_columns,
)
from ..laws import draw
from .estimation import estimate_moments

# Tolerances for the rounding error of input that was computed in single or double precision.
FLOAT32_RTOL, FLOAT64_RTOL = 1e-6, 1e-10


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Population(SampleSource):
    r"""A mixture distribution: class a has proportion :math:`c_a`, mean :math:`\mu_a` and
    covariance :math:`C_a`.

    Parameters
    ----------
    covariances : ndarray or list of ndarray
        One entry per class, each a (p, p) matrix or a (p,) diagonal. A bare 1-D or 2-D array is
        one covariance, which the classes share if there are several means. Lists of numbers
        are ambiguous, and are rejected.
    means : array_like of shape (k, p), optional
        Zero by default. One class may give shape (p,).
    proportions : array_like of shape (k,), optional
        Positive, with sum 1. Equal by default.

    Examples
    --------
    >>> import numpy as np, rmtlib as rmt
    >>> pop = rmt.Population([np.ones(50), 3 * np.eye(50)], proportions=[0.25, 0.75])
    >>> pop
    Population(n_classes=2, n_features=50)
    >>> X, labels = pop.sample(200, seed=0)
    >>> X.shape, np.bincount(labels).tolist()
    ((200, 50), [50, 150])
    """

    covariances: tuple[Array, ...]
    means: Array
    proportions: Array

    def __init__(
        self,
        covariances: Array | Sequence[Array],
        means: ArrayLike | None = None,
        proportions: ArrayLike | None = None,
    ) -> None:
        covariances = _check_covariances(covariances)
        k, p = len(covariances), len(covariances[0])
        if means is None:
            means = np.broadcast_to(0.0, (k, p))
        else:
            means = np.atleast_2d(check_finite_array(means, "means")).copy()
            if k == 1:  # the classes share the covariance
                k, covariances = len(means), covariances * len(means)
            if means.shape != (k, p):
                raise ValueError(
                    f"means must have shape ({k}, {p}), one row per class, but has {means.shape}."
                )
        proportions = (
            np.full(k, 1 / k) if proportions is None else _check_proportions(proportions, k)
        )
        for array in (*covariances, means, proportions):
            array.flags.writeable = False
        # The dataclass is frozen, so the attributes cannot be assigned directly.
        vars(self).update(
            covariances=covariances, means=means, proportions=proportions, _sqrt_cache={}
        )

    @classmethod
    def from_data(cls, X: ArrayLike, y: ArrayLike | None = None) -> Population:
        """Estimate a population, for p comparable to n or larger.

        Using the sample covariance as the population's would count the sampling noise twice. This
        deconvolves its eigenvalues and denoises the means. The result is meant for predicting
        spectra and errors: its eigenvectors are still the sample's.

        Parameters
        ----------
        X : array_like of shape (n, p)
            The samples, in rows.
        y : array_like of shape (n,), optional
            Labels. The classes come in sorted order, and share one covariance.

        References
        ----------
        El Karoui (2008), Ann. Statist. 36, for the eigenvalues.

        Examples
        --------
        The sample covariance of this white data has eigenvalues from 0.03 to 3.3.

        >>> import numpy as np, rmtlib as rmt
        >>> pop = rmt.Population.from_data(rmt.laws.draw("gaussian", 300, 200))
        >>> print(np.quantile(np.linalg.eigvalsh(pop.covariances[0]), [0.2, 0.8]).round(1))
        [0.9 1.1]
        """
        X = check_data_matrix(X)
        check_dense_memory(
            X.shape[1], "The covariance", "use fewer features", matrix_count=EIGH_MATRIX_COUNT + 3
        )
        labels = np.zeros(len(X), int) if y is None else encode_classes(y, min_class_count=1)[1]
        if labels.shape != (len(X),):
            raise ValueError(f"y must have shape ({len(X)},), but has {np.shape(y)}.")  # type: ignore[arg-type]
        is_varying = find_varying_columns(X)
        varying_covariance, varying_means = estimate_moments(X[:, is_varying], labels)
        covariance = np.zeros((X.shape[1], X.shape[1]))
        covariance[np.ix_(is_varying, is_varying)] = varying_covariance
        means = np.tile(X[0], (len(varying_means), 1))  # a constant column keeps its value
        means[:, is_varying] = varying_means
        return cls(covariance, means, np.bincount(labels) / len(X))

    @property
    def n_classes(self) -> int:
        """The number of classes, k."""
        return len(self.covariances)

    @property
    def n_features(self) -> int:
        """The dimension, p."""
        return self.means.shape[1]

    def __repr__(self) -> str:
        return f"Population(n_classes={self.n_classes}, n_features={self.n_features})"

    def class_sizes(self, n: int) -> Array:
        """The integers with sum n that are nearest to n times the proportions."""
        expected_sizes = check_positive_integer(n, "n") * self.proportions
        sizes = np.floor(expected_sizes).astype(int)
        # The largest remainders are rounded up.
        sizes[np.argsort(sizes - expected_sizes, kind="stable")[: int(n) - sizes.sum()]] += 1
        return sizes

    def sample(self, n: int, *, seed: Seed = 0, law: Any = "gaussian") -> tuple[Array, Array]:
        """Draw n independent samples with these means and covariances, sorted by class.

        Parameters
        ----------
        n : int
            The number of samples. The class sizes are not random.
        seed : int or numpy.random.Generator
            The source of the randomness.
        law : str, distribution or callable
            The distribution of a sample before it is scaled and shifted; see `rmtlib.laws.draw`.

        Returns
        -------
        X : ndarray of shape (n, p)
        labels : ndarray of shape (n,)
            The class indices, from 0.
        """
        sizes = self.class_sizes(n)
        X = draw(law, n, self.n_features, seed=seed)
        for a, rows in enumerate(np.split(X, np.cumsum(sizes)[:-1])):
            sqrt = self._compute_covariance_sqrt(a)
            rows[:] = (rows * sqrt if sqrt.ndim == 1 else rows @ sqrt) + self.means[a]
        return X, np.repeat(np.arange(self.n_classes), sizes)

    def _compute_covariance_sqrt(self, a: int) -> Array:
        """Class a's symmetric square root. It is unique, so draws are the same on every platform.

        It is cached under the first class that shares the covariance.
        """
        covariance, cache = self.covariances[a], vars(self)["_sqrt_cache"]
        if covariance.ndim == 1:
            return np.sqrt(covariance)
        key = next(b for b, other in enumerate(self.covariances) if other is covariance)
        if key not in cache:
            check_dense_memory(
                len(covariance),
                "The covariance's square root",
                "use a diagonal",
                matrix_count=EIGH_MATRIX_COUNT,
            )
            cache[key] = compute_matrix_sqrt(covariance)
        return cache[key]


def check_population(population: object) -> None:
    """Raise unless the argument is a `Population`."""
    if not isinstance(population, SampleSource):
        raise ValueError(
            f"population must be a Population, but has type {type(population).__name__}; "
            "wrap a covariance as rmtlib.Population(covariance), or rows as rmtlib.Pool(X, y)."
        )
    if not isinstance(population, Population):
        raise ValueError(
            "This prediction needs a Population, not a Pool. Pass pool.moments() to predict from "
            "the rows' means and covariances. For the actual spectrum, diagonalise "
            "pool.sample(n), which is cheaper than predicting a pool's density. For one z, use "
            "deterministic_equivalent."
        )


def _check_proportions(value: ArrayLike, k: int) -> Array:
    """Return (k,) positive proportions, renormalised to remove rounding error."""
    proportions = check_positive(value, "proportions")
    if proportions.shape != (k,):
        raise ValueError(f"proportions must have shape ({k},), but has {proportions.shape}.")
    if abs(proportions.sum() - 1) > FLOAT32_RTOL:
        raise ValueError(f"proportions sum to {proportions.sum():g}, not 1; divide by their sum.")
    return proportions / proportions.sum()


def _check_covariances(value: Array | Sequence[Array]) -> tuple[Array, ...]:
    """Return one validated covariance per class. Classes that share an array still share one."""
    is_per_class = isinstance(value, list | tuple) or np.ndim(value) == 3
    entries: list[Any] = list(value) if is_per_class else [value]
    if not entries:
        raise ValueError("covariances is empty; give at least one class.")
    if any(isinstance(entry, list | tuple) or np.ndim(entry) == 0 for entry in entries):
        raise ValueError(
            "covariances must be NumPy arrays: a list of numbers is ambiguous. Pass np.array(C) "
            "for one class, or a list with one array per class."
        )
    covariance_by_id: dict[int, Array] = {}
    for a, entry in enumerate(entries):
        if id(entry) not in covariance_by_id:
            covariance_by_id[id(entry)] = _check_covariance(entry, f"The covariance of class {a}")
    dimensions = sorted({len(covariance) for covariance in covariance_by_id.values()})
    if len(dimensions) > 1:
        raise ValueError(f"All covariances must have one dimension, but they have {dimensions}.")
    return tuple(covariance_by_id[id(entry)] for entry in entries)


def _check_covariance(value: Array, name: str) -> Array:
    """Return a positive semi-definite copy: (p,) if it is diagonal, and otherwise (p, p)."""
    matrix = check_finite_array(value, name)
    if matrix.ndim == 1:
        if matrix.min() < -FLOAT64_RTOL * matrix.max():
            raise ValueError(
                f"{name} is indefinite: it has the negative variance {matrix.min():g}."
            )
        return matrix.clip(0)
    if matrix.shape != (len(matrix), len(matrix)):
        raise ValueError(f"{name} must be square or a 1-D diagonal, but has shape {matrix.shape}.")
    is_float32 = np.asarray(value).dtype == np.float32
    matrix_count = EIGH_MATRIX_COUNT if is_float32 else 4
    check_memory(matrix_count * matrix.size, f"{name}, to be validated,", "use a diagonal")
    tol = (FLOAT32_RTOL if is_float32 else FLOAT64_RTOL) * np.linalg.norm(matrix)
    if (asymmetry := np.abs(matrix - matrix.T).max()) > tol:
        raise ValueError(
            f"{name} is not symmetric: max|C − C.T| = {asymmetry:.3g}. If that is rounding error, "
            "pass (C + C.T) / 2."
        )
    if np.count_nonzero(matrix) == np.count_nonzero(np.diagonal(matrix)):
        return _check_covariance(np.diagonal(matrix), name)
    try:
        np.linalg.cholesky(matrix + tol * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        raise ValueError(
            f"{name} is indefinite: its smallest eigenvalue is "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}. A covariance must be positive semi-definite."
        ) from None
    if is_float32:
        # Rounding perturbs the zero eigenvalues, which would inflate the rank. The error of each
        # entry is relative to its size, so the eigenvalues are truncated in the correlation matrix.
        stds = np.sqrt(np.diagonal(matrix).clip(np.finfo(np.float32).tiny))
        correlation = matrix / np.outer(stds, stds)
        threshold = np.finfo(np.float32).eps * np.linalg.norm(correlation)
        truncated = apply_matrix_function(lambda values: values * (values > threshold), correlation)
        matrix = truncated * np.outer(stds, stds)
    return (matrix + matrix.T) / 2
