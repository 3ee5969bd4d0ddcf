"""Helpers for references independent of the predictions: simulation and quasi-Monte Carlo."""

import math
from functools import cache

import numpy as np
from scipy.stats import qmc

from tests.sweeps.populations import to_dense_matrix

# Feature count of a simulated fit. At this size, a prediction's bias is a few per cent.
MIN_DIMENSION = 150


@cache
def draw_sobol_points(dimension):
    """Scrambled Sobol' points in the open unit cube, of shape (dimension, 2¹⁵)."""
    return qmc.Sobol(dimension, bits=52, rng=0).random_base2(15).T


def compute_covariance_factor(covariance):
    """A matrix R with R Rᵀ = covariance, which may be singular."""
    matrix = to_dense_matrix(covariance)
    stds = np.sqrt(matrix.diagonal())[:, None]
    scales = np.where(stds > 0, stds, 1)  # variances may differ by 14 decades
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / scales / scales.T)
    return stds * eigenvectors * np.sqrt(eigenvalues * (eigenvalues > 1e-13 * eigenvalues[-1]))


def compute_block_count(dimension):
    """The smallest m such that m · dimension ≥ MIN_DIMENSION.

    A prediction is invariant under taking m independent blocks of features, m·n samples, and
    means or coefficients divided by √m. A simulated fit converges to it as m grows.
    """
    return math.ceil(MIN_DIMENSION / dimension)


def draw_block_diagonal_rows(rng, row_count, block_count, factor):
    """Centred Gaussian rows whose covariance is block diagonal, with blocks factor factorᵀ."""
    blocks = rng.standard_normal((row_count * block_count, len(factor))) @ factor.T
    return blocks.reshape(row_count, -1)


def assert_matches_draws(predicted, draws, *, rtol, atol):
    """Compare to five standard errors, plus `rtol` and `atol` for the finite-size bias."""
    mean = np.mean(draws, axis=0)
    stderr = np.std(draws, axis=0, ddof=1) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(predicted - mean), 5 * stderr + rtol * np.abs(mean) + atol)
