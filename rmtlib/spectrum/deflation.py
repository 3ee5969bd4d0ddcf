"""Deflation: moving a population's means and outlying eigenvalues into a low-rank perturbation.

If a spike stays in the equation, it is spread over a band of width n^(−1/2), which merges with the
bulk before the true threshold of the BBP transition.
"""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.linalg import truncate_small_eigenvalues
from .._utils.memory import EIGH_MATRIX_COUNT, check_dense_memory
from ..population.moments import Population
from ..resolvent.equation import ResolventEquation
from ..resolvent.structure import find_structure
from ..resolvent.weight_distribution import WeightDistribution
from .low_rank import LowRankPerturbation
from .support import MAX_SPIKE_COUNT, MAX_SPIKE_FRACTION

MAX_CLASS_RANK_FRACTION = 0.1  # the rank of a class's perturbation, relative to its sample size
# A small outlier further below the bulk, in natural logarithms, would be lost to cancellation.
MAX_LOG_DEPTH = 10
ISOTROPY_RTOL = 1e-12  # a bulk whose eigenvalues differ by less is a multiple of the identity
MIN_LOG_GAP = 1e-8  # a smaller gap between eigenvalues is a rounding error


class _SplitCovariance(NamedTuple):
    """A covariance as bulk + vectors @ diag(excess) @ vectors.T."""

    bulk: Array  # (p, p) or (p,)
    vectors: Array  # (p, outliers)
    excess: Array  # (outliers,)
    is_singular: bool


def deflate_population(
    population: Population, n: float, distribution: WeightDistribution
) -> LowRankPerturbation | None:
    """The perturbation, with the bulk's equation. None if it would be zero, or not of low rank."""
    max_rank = MAX_SPIKE_FRACTION * min(population.n_features, n)
    if np.count_nonzero(population.means.any(axis=1)) > max_rank:
        return None
    splits: dict[int, _SplitCovariance] = {}  # by identity, as classes may share a covariance
    bulks, class_vectors = [], []
    excesses: list[float] = []
    labels: list[int] = []
    for a, covariance in enumerate(population.covariances):
        if id(covariance) not in splits:
            splits[id(covariance)] = _split_outliers(covariance)
        bulk, vectors, excess, is_singular = splits[id(covariance)]
        if (mean := population.means[a]).any():
            if is_singular:  # the mean may increase the rank
                return None
            vectors, excess = np.column_stack([vectors, mean]), np.append(excess, 1.0)
        bulks.append(bulk)
        class_vectors.append(vectors)
        excesses += list(excess)
        labels += [a] * len(excess)
        max_class_rank = MAX_CLASS_RANK_FRACTION * n * population.proportions[a]
        if len(excesses) > max_rank or len(excess) > max_class_rank:
            return None
    class_mask = np.array(labels)[:, None] == distribution.label
    strengths = np.outer(excesses, distribution.mass * distribution.value) * class_mask
    is_nonzero = strengths.any(axis=1)
    if not is_nonzero.any():
        return None
    structure = find_structure(bulks)
    return LowRankPerturbation(
        equation=ResolventEquation(structure, distribution, n),
        vectors=structure.rotate_vectors_to_basis(np.hstack(class_vectors)[:, is_nonzero]),
        strengths=strengths[is_nonzero],
        group_index=structure.group_index[distribution.label],
        weight=distribution.value * structure.scale[distribution.label],
    )


def _split_outliers(covariance: Array) -> _SplitCovariance:
    """Clip the outlying eigenvalues of a (p, p) or (p,) covariance to the range of the others."""
    p, is_dense = len(covariance), covariance.ndim == 2
    if is_dense:
        check_dense_memory(p, "The covariance", "use a diagonal", matrix_count=EIGH_MATRIX_COUNT)
    values = truncate_small_eigenvalues(np.linalg.eigvalsh(covariance)) if is_dense else covariance
    positive_values = np.sort(values[values > 0])
    log_values = np.log(positive_values)
    low_count, high_count = _count_outliers(log_values), _count_outliers(-log_values[::-1])
    is_singular = len(positive_values) < p
    if not low_count and not high_count:
        return _SplitCovariance(
            bulk=covariance, vectors=np.empty((p, 0)), excess=np.empty(0), is_singular=is_singular
        )
    if log_values[low_count] - log_values[0] > MAX_LOG_DEPTH:
        low_count = 0
    clipped = values.clip(positive_values[low_count], positive_values[-1 - high_count])
    clipped = np.where(values > 0, clipped, 0.0)
    outlier_index = np.flatnonzero(clipped != values)
    if is_dense:
        basis = np.linalg.eigh(covariance)[1]
        is_isotropic = np.ptp(clipped) <= ISOTROPY_RTOL * values.max()
        bulk = np.full(p, clipped.mean()) if is_isotropic else (basis * clipped) @ basis.T
        vectors = basis[:, outlier_index]
    else:
        bulk, vectors = clipped, (np.arange(p)[:, None] == outlier_index).astype(float)
    excess = (values - clipped)[outlier_index]
    return _SplitCovariance(bulk=bulk, vectors=vectors, excess=excess, is_singular=is_singular)


def _count_outliers(values: Array) -> int:
    """Count the ascending `values` before a gap of twice the next `MAX_SPIKE_COUNT` gaps' sum."""
    gaps = np.diff(values[: min(MAX_SPIKE_COUNT, int(MAX_SPIKE_FRACTION * len(values))) + 1])
    counts = np.arange(1, len(gaps) + 1)
    spreads = values[counts + MAX_SPIKE_COUNT] - values[counts]
    return int(counts[gaps > 2 * spreads + MIN_LOG_GAP].max(initial=0))
