"""Quadrature rules: composite Gauss–Legendre, and rules for standard Gaussian vectors."""

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss
from scipy.special import ndtri
lazy from scipy.stats import qmc  # slow to import

from .arrays import EPS, Array

HERMITE_ORDER = 64  # Gauss–Hermite nodes per axis
MIN_NODE_WEIGHT = 1e-17  # nodes of lower weight are below rounding error, and are dropped


def build_panel_quadrature(edges: Array, order: int) -> tuple[Array, Array]:
    """Composite Gauss–Legendre nodes and weights, (..., m·order), for panel edges (..., m + 1)."""
    reference_nodes, reference_weights = leggauss(order)
    half_widths = np.diff(edges)[..., None] / 2
    nodes = edges[..., :-1, None] + half_widths * (1 + reference_nodes)
    shape = (*edges.shape[:-1], -1)
    return nodes.reshape(shape), (half_widths * reference_weights).reshape(shape)


@cache
def build_gauss_hermite_2d() -> tuple[Array, Array]:
    """The tensor-product rule for a standard Gaussian in the plane: nodes (m, 2), weights (m,)."""
    axis_nodes, axis_weights = hermegauss(HERMITE_ORDER)
    nodes = np.stack(np.meshgrid(axis_nodes, axis_nodes), axis=-1).reshape(-1, 2)
    weights = np.outer(axis_weights, axis_weights).ravel() / axis_weights.sum() ** 2
    return nodes[weights > MIN_NODE_WEIGHT], weights[weights > MIN_NODE_WEIGHT]


@cache
def build_sobol_nodes(d: int, log2_count: int) -> Array:
    """Equally weighted quasi-Monte Carlo nodes for a standard Gaussian, (2^log2_count, d).

    They are whitened and come in adjacent antithetic pairs, so the first three moments are exact.
    """
    uniform = qmc.Sobol(d, rng=0).random_base2(log2_count - 1)
    nodes = ndtri(uniform.clip(EPS, 1 - EPS))
    whitened = np.linalg.solve(np.linalg.cholesky(nodes.T @ nodes / len(nodes)), nodes.T).T
    return np.stack([whitened, -whitened], axis=1).reshape(-1, d)
