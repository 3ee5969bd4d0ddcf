"""Estimating the population eigenvalues and mean contrasts when p is comparable to n.

Both estimates invert the Marchenko–Pastur equation by non-negative least squares (NNLS).
"""

import numpy as np
from scipy.optimize import nnls

from .._utils.arrays import EPS, Array

GRID_RANGE_FACTOR = 3  # the grids extend beyond the sample eigenvalues by up to this factor
EIGENVALUE_GRID_SIZE = 300  # a spacing of a few per cent, over several decades
Z_GRID_SIZE = 100  # real parts of the points z at which the equation is imposed
IMAGINARY_RATIOS = np.array([0.15, 0.4])  # Im z / Re z: lower is noisier, and higher resolves less
COUNT_PENALTY = 12.0  # the weight of the ℓ2 penalty on the counts, which smooths the distribution
CONSTRAINT_WEIGHT = 30.0  # of the two known quantities: the eigenvalues' number and their sum
MAX_NNLS_ITERATIONS = 100_000

RIDGE_GRID_SIZE = 25  # ridges at which a contrast's quadratic form is matched
KNOT_COUNT = 4  # of the linear spline, in the log eigenvalue, that rescales a contrast
STDERR_INFLATION = 2  # the equations for neighbouring ridges are correlated
ROUGHNESS_PENALTY = 2  # on differences of the spline's coefficients, where the data is ambiguous


def estimate_population_eigenvalues(sample_eigenvalues: Array, p: int, n: int) -> Array:
    """The (p,) population eigenvalues, descending, from a sample covariance's non-zero ones.

    With m(z) the Stieltjes transform of the n × n Gram matrix, the Marchenko–Pastur equation is
    n (1 + z m) = Σ_j t_j m/(1 + t_j m). It is linear in the number of eigenvalues t_j at each point
    of a grid (El Karoui 2008, Ann. Statist. 36).
    """
    normalized = sample_eigenvalues / sample_eigenvalues.mean()
    grid_min = min(normalized.min(), normalized.sum() / p) / GRID_RANGE_FACTOR
    grid_max = GRID_RANGE_FACTOR / 2 * normalized.max()
    grid = np.append(0, np.geomspace(grid_min, grid_max, EIGENVALUE_GRID_SIZE))
    counts = _fit_eigenvalue_counts(grid, normalized, p, n)
    support, counts = grid[counts > 0][::-1].clip(grid_min), counts[counts > 0][::-1]
    # Take p quantiles. With the mean of each bin, a huge eigenvalue would inflate its neighbour.
    ranks = (np.arange(p) + 0.5) * counts.sum() / p
    quantiles = support[np.searchsorted(np.cumsum(counts), ranks)]
    return quantiles * (sample_eigenvalues.sum() / quantiles.sum())


def _fit_eigenvalue_counts(grid: Array, sample_eigenvalues: Array, p: int, n: int) -> Array:
    """The fractional number of population eigenvalues at each point of `grid`, with its shape."""
    real_parts = np.geomspace(
        sample_eigenvalues.min() / GRID_RANGE_FACTOR, 2 * sample_eigenvalues.max(), Z_GRID_SIZE
    )
    z = np.outer(real_parts, 1 + 1j * IMAGINARY_RATIOS).ravel()
    zero_count = n - len(sample_eigenvalues)
    m = (np.sum(1 / (sample_eigenvalues - z[:, None]), axis=1) - zero_count / z) / n
    kernel, target = 1 - 1 / (1 + np.outer(m, grid)), n * (1 + z * m)
    # Without the penalty the solution would be a few atoms, and would predict spurious gaps.
    penalty = COUNT_PENALTY / max(n, p) ** 0.5 * np.eye(len(grid))
    constraints = np.array([np.ones_like(grid), grid * p / sample_eigenvalues.sum()])
    matrix = np.vstack([kernel.real, kernel.imag, penalty, CONSTRAINT_WEIGHT * constraints])
    rhs = np.r_[target.real, target.imag, np.zeros_like(grid), np.full(2, CONSTRAINT_WEIGHT * p)]
    column_norms = np.linalg.norm(matrix, axis=0)
    return nnls(matrix / column_norms, rhs, maxiter=MAX_NNLS_ITERATIONS)[0] / column_norms


def denoise_contrast(
    contrast: Array, sample_eigenvalues: Array, eigenvalues: Array, n: int
) -> Array:
    """Rescale a noisy contrast d̂ so that dᵀ(C + g)⁻¹d is matched for every ridge g.

    A classifier's error depends on d only through those forms, and d̂ᵀ(S + g)⁻¹d̂ − nδ estimates
    dᵀ(C/(1 + δ) + g)⁻¹d. All arrays are (p,), in the eigenbasis of the sample covariance S.
    `eigenvalues` are those of C.
    """
    is_positive = eigenvalues > 0
    squares = contrast[is_positive] ** 2
    S, C = sample_eigenvalues[is_positive], eigenvalues[is_positive]
    # From a tenth of the eigenvalues' 5% quantile, to above their maximum.
    ridge_range = np.quantile(C, 0.05) / 10, GRID_RANGE_FACTOR * C.max()
    ridges = np.geomspace(*ridge_range, RIDGE_GRID_SIZE)[:, None]
    leverage = np.sum(S / (S + ridges), axis=1, keepdims=True) / n
    delta = leverage / (1 - leverage)
    debiased_forms = np.sum(squares / (S + ridges), axis=1) - n * delta[:, 0]
    resolvent = 1 / (C / (1 + delta) + ridges)  # the deterministic equivalent, one row per ridge
    variances = np.sum((C + 2 * squares) * C * resolvent**2, axis=1) + debiased_forms**2 / n
    stderr = STDERR_INFLATION * np.sqrt(variances)

    log_C = np.log(C)
    knots = np.linspace(log_C.min(), log_C.max() + np.sqrt(EPS), KNOT_COUNT)  # distinct if C ∝ I
    spline_basis = np.array([np.interp(log_C, knots, row) for row in np.eye(KNOT_COUNT)])
    matrix = (resolvent * squares) @ spline_basis.T / stderr[:, None]
    penalty = ROUGHNESS_PENALTY * np.diff(np.eye(KNOT_COUNT), axis=0)
    rhs = np.append(debiased_forms / stderr, np.zeros(KNOT_COUNT - 1))
    coefficients = nnls(np.vstack([matrix, penalty]), rhs)[0]
    denoised = contrast.copy()
    denoised[is_positive] *= np.sqrt(coefficients @ spline_basis)
    return denoised
