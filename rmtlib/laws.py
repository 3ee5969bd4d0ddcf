"""Isotropic distributions: random vectors with mean zero and identity covariance."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.special import betaln

from ._utils.arrays import Array, Seed
from ._utils.distributions import is_distribution, sample_distribution
from ._utils.linalg import apply_matrix_function
from ._utils.memory import EIGH_MATRIX_COUNT, check_dense_memory, check_memory
from ._utils.validation import check_positive_integer, check_positive_number

Sampler = Callable[[np.random.Generator, tuple[int, int]], Array]


def _sample_sphere(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    X = rng.standard_normal(shape)
    return X * (shape[1] ** 0.5 / np.linalg.norm(X, axis=1, keepdims=True))


@lru_cache(maxsize=2)
def _build_network_weights(p: int) -> tuple[Array, Array]:
    """The fixed random (2p, p) first layer, and the (p, p) layer that whitens its output."""
    check_dense_memory(
        p, "The network's weights", "choose another law", matrix_count=3 + EIGH_MATRIX_COUNT
    )
    W = _sample_sphere(np.random.default_rng(p), (p, 2 * p)) / (2 * p) ** 0.5
    covariance = np.sinh(W @ W.T) / np.e  # of sin(W g), for a standard Gaussian g
    return W.T, apply_matrix_function(lambda eigenvalues: eigenvalues**-0.5, covariance)


def _sample_network(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
    first_layer, whitening = _build_network_weights(shape[1])
    return np.sin(rng.standard_normal((shape[0], len(first_layer))) @ first_layer) @ whitening


def _sample_standardized(
    distribution: Any, rng: np.random.Generator, shape: tuple[int, int]
) -> Array:
    std = distribution.std() if hasattr(distribution, "std") else distribution.standard_deviation()
    if not 0 < std < np.inf:
        raise ValueError(
            "law must have a non-zero, finite variance to be standardised, but its standard "
            f"deviation is {std}."
        )
    return (sample_distribution(distribution, shape, rng) - distribution.mean()) / std


SAMPLER_BY_NAME: dict[str, Sampler] = {
    "gaussian": lambda rng, shape: rng.standard_normal(shape),
    "rademacher": lambda rng, shape: 2.0 * rng.integers(2, size=shape) - 1,
    "uniform": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    "laplace": lambda rng, shape: rng.laplace(0, 0.5**0.5, shape),
    "exponential": lambda rng, shape: rng.exponential(size=shape) - 1,
    "sphere": _sample_sphere,
    "network": _sample_network,
}


def draw(law: Any, n: int, p: int, *, seed: Seed = 0) -> Array:
    """Draw n independent vectors in dimension p, with mean zero and identity covariance.

    Parameters
    ----------
    law : str, distribution or callable
        Independent entries: "gaussian", "rademacher" (±1), "uniform", "laplace" or "exponential".
        Dependent entries: "sphere", uniform on the sphere of radius √p; `lq_ball`; or "network",
        the output of a fixed Lipschitz network with one layer of sines, fed with Gaussian noise.
        Or a `scipy.stats` distribution for each entry, which is standardised.
        A callable ``law(rng, (n, p))`` must return standardised rows itself.
    n, p : int
        The numbers of samples and of features.
    seed : int or numpy.random.Generator
        The source of the randomness.

    Returns
    -------
    ndarray of shape (n, p)

    References
    ----------
    Louart (2023), B.7.

    Examples
    --------
    >>> from rmtlib import laws
    >>> print((laws.draw("sphere", 2, 9) ** 2).sum(axis=1))
    [9. 9.]
    """
    if is_distribution(law):
        law = partial(_sample_standardized, law)
    if not callable(law) and law not in SAMPLER_BY_NAME:
        raise ValueError(
            f"Unknown law {law!r}; choose from {', '.join(SAMPLER_BY_NAME)}, or pass a "
            "distribution or a function."
        )
    shape = check_positive_integer(n, "n"), check_positive_integer(p, "p")
    check_memory(4 * shape[0] * shape[1], "The sample", "draw fewer rows at a time")
    sampler = law if callable(law) else SAMPLER_BY_NAME[law]
    X = np.array(sampler(np.random.default_rng(seed), shape), float)
    if X.shape != shape:
        raise ValueError(f"law must return shape {shape}, but returned {X.shape}.")
    return X


def lq_ball_radius(q: float, p: int) -> float:
    """The radius of the ℓq ball in dimension p whose uniform distribution is isotropic.

    References
    ----------
    Barthe, Guédon, Mendelson and Naor (2005), Ann. Probab. 33.

    Examples
    --------
    >>> from rmtlib import laws
    >>> print(round(laws.lq_ball_radius(2, 7), 6))
    3.0
    """
    q = check_positive_number(q, "q")
    # In the unit ball, |x₁|^q has the distribution Beta(1/q, beta).
    beta = (check_positive_integer(p, "p") - 1) / q + 1
    return float(np.exp((betaln(1 / q, beta) - betaln(3 / q, beta)) / 2))


def lq_ball(q: float) -> Sampler:
    """The uniform distribution on the ℓq ball of radius `lq_ball_radius`, to pass to `draw`.

    References
    ----------
    Louart (2023), B.7. Barthe, Guédon, Mendelson and Naor (2005), Ann. Probab. 33, for the
    sampling.

    Examples
    --------
    >>> from rmtlib import laws
    >>> X = laws.draw(laws.lq_ball(1), 100, 5)
    >>> print(abs(X).sum(axis=1).max() < laws.lq_ball_radius(1, 5))
    True
    """
    q = check_positive_number(q, "q")

    def sample_ball(rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        # (|x₁|^q, …, |x_p|^q, 1 − ‖x‖^q) has a Dirichlet distribution.
        powers = rng.dirichlet(np.append(np.full(shape[1], 1 / q), 1), shape[0])[:, :-1]
        signs = SAMPLER_BY_NAME["rademacher"](rng, shape)
        return lq_ball_radius(q, shape[1]) * signs * powers ** (1 / q)

    return sample_ball
