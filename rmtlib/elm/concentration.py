"""The check that the random features concentrate, as `predict_elm` assumes.

With G = (K + t)⁻¹, the theory replaces each neuron's quadratic form q = σ(Xw)ᵀ G σ(Xw) by its mean
tr KG. On rows with a large common mean that fails for any activation that saturates: a neuron is
constant, or linear, unless its threshold falls among the rows.
"""

import numpy as np

from .._utils.arrays import Array, split_into_batches
from .._utils.blas import compute_squared_norms
from .activations import Activation, Quadratic
from .duplicates import MergedRows

# Rows count as centred if ‖mean‖² is at most this fraction of their mean squared norm, as centring
# would then not help. The estimators' inputs have 0.2, from their constant column.
MAX_SQUARED_MEAN_FRACTION = 0.25
PROBE_NEURON_COUNT = 1024  # enough to include some of the 1% that are almost constant
MIN_OFFSET = 1e-6  # relative to tr KG; avoids 0/0 for a dead neuron at zero ridge
# These two were tuned on simulations of 18 data sets, 5 activations, 5 widths and 6 ridges. At the
# threshold, the predicted test error typically has a relative error of 10%.
MAX_DISPERSION, GAIN_WEIGHT = 0.3, 0.15


def check_feature_concentration(
    data: MergedRows,
    activation: Activation,
    eigenvalues: Array,
    eigenvectors: Array,
    *,
    m: Array,
    ridge: Array,
    t: Array,
    variance_fraction: Array,
) -> None:
    """Raise if uncentred rows bias the part of the test error that is variance over W.

    The (n,) `eigenvalues` and (n, n) `eigenvectors` are the kernel's. The other arrays have one
    entry per grid point: the width, γ, the effective ridge, and that variance over the test error.
    """
    grid_indices = np.flatnonzero(variance_fraction > 0)
    # A polynomial does not saturate, and its weights may be specified by their moments only.
    if isinstance(activation, Quadratic) or not len(grid_indices) or not _is_uncentered(data):
        return
    W = activation.draw_weights(data.rows.shape[1], PROBE_NEURON_COUNT, np.random.default_rng(0))
    is_positive = eigenvalues > 0
    coordinates = eigenvectors.T @ (data.sqrt_weights * activation(data.rows @ W))
    squared_coordinates = coordinates[is_positive] ** 2
    for indices in split_into_batches(grid_indices, PROBE_NEURON_COUNT):
        dispersions = variance_fraction[indices] * _compute_dispersion(
            squared_coordinates, eigenvalues[is_positive], m[indices], t[indices]
        )
        if dispersions.max() > MAX_DISPERSION:
            worst_index = indices[dispersions.argmax()]
            raise ValueError(
                "The rows of X have a large common mean, so many neurons are almost constant or "
                f"linear on them, and the theory fails at n_neurons={m[worst_index]:g}, "
                f"ridge={ridge[worst_index]:g}. Centre X first, or use more neurons and a larger "
                "ridge."
            )


def _is_uncentered(data: MergedRows) -> bool:
    weights = data.sqrt_weights[:, 0] ** 2 / len(data.rows)
    mean_squared_norm = weights @ compute_squared_norms(data.rows)
    return bool(np.sum((weights @ data.rows) ** 2) > MAX_SQUARED_MEAN_FRACTION * mean_squared_norm)


def _compute_dispersion(
    squared_coordinates: Array, eigenvalues: Array, m: Array, t: Array
) -> Array:
    """The dispersion of q over the neurons, at each grid point. It is 0 if all q are equal.

    `squared_coordinates` has shape (rank, neuron count), `eigenvalues` (rank,), and m and t (grid
    size,).
    """
    resolvent = 1 / (eigenvalues + t[:, None])  # the eigenvalues of G
    effective_dof = (resolvent @ eigenvalues)[:, None]  # tr KG
    q = resolvent @ squared_coordinates / effective_dof  # relative to its expectation
    # Rare neurons with a large q carry most of the kernel, which reduces the effective width.
    variance = q.var(axis=1)
    # A neuron's output weight is proportional to √q/(m − tr KG + q). So under a small ridge an
    # almost constant neuron gets a large one, which inflates the error on new rows that cross its
    # threshold.
    offset = (m[:, None] / effective_dof - 1).clip(MIN_OFFSET)
    gain = np.mean(q * ((offset + 1) / (offset + q)) ** 2, axis=1) / q.mean(axis=1)
    return variance + GAIN_WEIGHT * np.abs(gain - 1)
