"""The discrete distribution of the sample weights D."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._utils.arrays import Array
from .._utils.validation import check_positive

Weights = ArrayLike | Sequence[ArrayLike] | None


@dataclass(frozen=True, eq=False)
class WeightDistribution:
    """The joint distribution of a sample's class and its weight D. Arrays have shape (atoms,)."""

    label: Array  # the class index
    value: Array  # D
    mass: Array  # the probability

    @classmethod
    def from_weights(cls, weights: Weights, proportions: Array) -> WeightDistribution:
        """From the `weights` argument of the public functions, and the k class proportions."""
        k = len(proportions)
        if isinstance(weights, list | tuple) and any(np.ndim(entry) for entry in weights):
            if len(weights) != k:
                raise ValueError(f"weights lists {len(weights)} arrays, but there are {k} classes.")
            atoms = [_compute_frequencies(entry) for entry in weights]
        else:
            atoms = [_compute_frequencies(1.0 if weights is None else weights)] * k  # type: ignore[arg-type]
        label = np.repeat(np.arange(k), [len(values) for values, _ in atoms])
        value, frequency = (np.concatenate(parts) for parts in zip(*atoms, strict=True))
        return cls(label=label, value=value, mass=frequency * proportions[label])


def _compute_frequencies(weights: ArrayLike) -> tuple[Array, Array]:
    """The distinct weights, and their relative frequencies."""
    values = check_positive(weights, "weights", allow_zero=True)
    if values.ndim > 1:
        raise ValueError(
            f"weights must be 1-D, or a list of such arrays, but has shape {values.shape}."
        )
    distinct, counts = np.unique(values, return_counts=True)
    return distinct, counts / values.size
