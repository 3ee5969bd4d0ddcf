"""The kernel E[σ(u) σ(v)] of any function σ, for jointly Gaussian u and v.

Most pairs use the Hermite expansion of σ, which gives a power series in the correlation (Mehler's
formula). Its remainder has a known bound. Nearly parallel pairs, for which that bound is too large,
are integrated by quadrature.
"""

from collections.abc import Callable

import numpy as np

from .._utils.arrays import Array, split_into_batches
from .._utils.memory import check_memory
from .._utils.quadrature import build_panel_quadrature
from ..solver.errors import ConvergenceError

Function = Callable[[Array], Array]

SERIES_RTOL = 1e-7  # on the remainder, relative to √(E σ(u)² E σ(v)²)
MAX_TERM_COUNT = 256
TERM_COUNTS = 8, 16, 32, 64, 128, MAX_TERM_COUNT  # at which each pair's remainder is tested
# Panel edges, graded towards 0, where g ↦ σ(norm·g) varies fastest if the norm is large.
GAUSSIAN_EDGES = np.concatenate([[0], np.geomspace(1e-7, 0.04, 20), np.linspace(0.08, 10, 200)])
RADIAL_EDGES = np.array([0, 0.2, 1, 3, 7.5])
ANGULAR_EDGES = np.array([0, 0.01, 0.1, 0.5, 0.9, 0.99, 1])  # graded towards the zeros of u and v
QUADRATURE_RTOL = 0.02  # on the difference between two rules for E σ²
MIN_SECOND_MOMENT_RATIO = 1e-3  # to the largest E σ²; below it, that tolerance becomes absolute
BATCH_SIZE = 256  # norms or pairs integrated at once


def integrate_kernel(function: Function, a: Array, b: Array, cosine: Array) -> Array:
    """The standard deviations a and b broadcast to the (n, n') shape of the correlations."""
    check_memory(13 * cosine.size, "This activation's kernel", "use a subset of the rows")
    norms, norm_index = np.unique(np.concatenate([a.ravel(), b.ravel()]), return_inverse=True)
    a_index = np.broadcast_to(norm_index[: a.size].reshape(a.shape), cosine.shape).ravel()
    b_index = np.broadcast_to(norm_index[a.size :].reshape(b.shape), cosine.shape).ravel()
    correlations = cosine.ravel()
    coefficients, tail_norms = _compute_hermite_coefficients(function, norms)

    kernel = np.zeros(cosine.size)
    unconverged_pairs, start = np.flatnonzero(np.abs(correlations) < 1), 0
    for stop in TERM_COUNTS:
        i, j = a_index[unconverged_pairs], b_index[unconverged_pairs]
        rho = correlations[unconverged_pairs]
        partial_sum = np.zeros(len(rho))
        for coefficient in coefficients[start:stop][::-1]:  # Horner's rule
            partial_sum = partial_sum * rho + coefficient[i] * coefficient[j]
        kernel[unconverged_pairs] += partial_sum * rho**start
        remainder_bound = tail_norms[stop - 1, i] * tail_norms[stop - 1, j] * np.abs(rho) ** stop
        unconverged_pairs, start = unconverged_pairs[remainder_bound > SERIES_RTOL], stop

    parallel_pairs = np.flatnonzero(np.abs(correlations) == 1)
    for pairs, integrate in ((unconverged_pairs, _integrate_2d), (parallel_pairs, _integrate_1d)):
        for batch in split_into_batches(pairs, BATCH_SIZE):
            kernel[batch] = integrate(
                function, norms[a_index[batch]], norms[b_index[batch]], correlations[batch]
            )
    return kernel.reshape(cosine.shape)


def _build_gaussian_quadrature(order: int = 8) -> tuple[Array, Array]:
    """Nodes and weights for the standard normal distribution, with `order` nodes per panel."""
    edges = np.concatenate([-GAUSSIAN_EDGES[:0:-1], GAUSSIAN_EDGES])
    nodes, weights = build_panel_quadrature(edges, order)
    return nodes, weights * np.exp(-(nodes**2) / 2) / (2 * np.pi) ** 0.5


def _compute_hermite_coefficients(function: Function, norms: Array) -> tuple[Array, Array]:
    """The coefficients of g ↦ σ(norm·g), and the relative L² norm of the terms after each.

    Both have shape (MAX_TERM_COUNT, len(norms)).
    """
    nodes, weights = _build_gaussian_quadrature()
    coarse_nodes, coarse_weights = _build_gaussian_quadrature(order=5)
    # The orthonormal Hermite polynomials times the weights, by their three-term recurrence.
    basis = np.empty((MAX_TERM_COUNT, len(nodes)))
    basis[:2] = weights, weights * nodes
    for k in range(1, MAX_TERM_COUNT - 1):
        basis[k + 1] = (nodes * basis[k] - k**0.5 * basis[k - 1]) / (k + 1) ** 0.5

    coefficient_batches, second_moment_batches = [], []
    for batch in split_into_batches(norms, BATCH_SIZE):
        values = function(batch[:, None] * nodes)
        second_moments = values**2 @ weights
        errors = np.abs(
            function(batch[:, None] * coarse_nodes) ** 2 @ coarse_weights - second_moments
        )
        error_scales = second_moments.clip(MIN_SECOND_MOMENT_RATIO * second_moments.max())
        if np.any(errors > QUADRATURE_RTOL * error_scales):
            raise ConvergenceError(
                f"The activation varies too fast to integrate at row norm {batch.max():.3g}; scale "
                "the rows down."
            )
        coefficient_batches.append(basis @ values.T)
        second_moment_batches.append(second_moments.clip(np.finfo(float).tiny))
    coefficients = np.hstack(coefficient_batches)
    captured_fractions = np.cumsum(coefficients**2, axis=0) / np.concatenate(second_moment_batches)
    return coefficients, np.sqrt((1 - captured_fractions).clip(0))


def _integrate_1d(function: Function, a: Array, b: Array, cosine: Array) -> Array:
    """For pairs whose cosine is ±1. All arrays have shape (pair count,)."""
    nodes, weights = _build_gaussian_quadrature()
    return function(a[:, None] * nodes) * function((b * cosine)[:, None] * nodes) @ weights


def _integrate_2d(function: Function, a: Array, b: Array, cosine: Array) -> Array:
    """In polar coordinates, on the four arcs between the zeros of u and of v.

    All arrays have shape (pair count,).
    """
    radii, radial_weights = build_panel_quadrature(RADIAL_EDGES, 10)
    radial_weights = radial_weights * radii * np.exp(-(radii**2) / 2) / (2 * np.pi)
    arc_fractions, angular_weights = build_panel_quadrature(ANGULAR_EDGES, 8)
    angle = np.arccos(cosine)[:, None]
    integral = np.zeros(len(cosine))
    for arc_start, arc_length in ((0, angle), (angle, np.pi - angle)):
        theta = arc_start + arc_length * arc_fractions
        u = (a[:, None] * np.sin(theta))[..., None] * radii
        v = (b[:, None] * np.sin(theta - angle))[..., None] * radii
        integrand = function(u) * function(v) + function(-u) * function(-v)  # and the opposite arc
        integral += integrand @ radial_weights @ angular_weights * arc_length[:, 0]
    return integral
