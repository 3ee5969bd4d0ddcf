"""Conditions for an M-estimator of scatter to exist, shared by the fit and the prediction."""

import numpy as np

from .._utils.validation import check_positive_number
from ..weights import LEVERAGE_RTOL, WeightFunction


def check_regularization(shrinkage: float | None, ridge: float | None) -> float | None:
    """Validate `shrinkage` and `ridge`, which exclude each other, and return the ridge."""
    if shrinkage is not None and not 0 <= shrinkage < 1:
        raise ValueError(f"shrinkage must lie in [0, 1), but is {shrinkage:g}.")
    if ridge is None:
        return None
    if shrinkage:
        raise ValueError(f"Give ridge={ridge} or shrinkage={shrinkage:g}, but not both.")
    return check_positive_number(ridge, "ridge", allow_zero=True)


def check_solution_exists(
    weight_function: WeightFunction,
    shrinkage: float,
    ridge: float,
    *,
    n: int,
    p: int,
    rank: int,
    min_shrinkage: float,
) -> None:
    """Raise unless the leverages of n non-zero samples can sum to p − γ tr (Ĉ + γI)⁻¹.

    `min_shrinkage` is the bound that the shrinkage must exceed under Tyler's weights.
    """
    is_tyler = weight_function.is_scale_invariant
    if is_tyler and shrinkage:
        exists = shrinkage > min_shrinkage
    elif is_tyler:
        exists = not ridge and not min_shrinkage and n > p
    else:
        max_leverage_sum = n * weight_function.max_leverage
        exists = bool(ridge) or (rank == p and max_leverage_sum > p * (1 - LEVERAGE_RTOL))
    if exists:
        return
    if min_shrinkage > 1 - rank / p:
        cause = "too many samples are multiples of each other"
    elif is_tyler and ridge and not shrinkage:
        cause = f"Tyler's estimate diverges with ridge={ridge:g} and no shrinkage"
    elif not is_tyler and rank == p:
        cause = "t·u(t) stays below p/n, so the estimate collapses to zero"
    else:
        cause = f"{n} non-zero samples span {rank} of {p} dimensions"
    rounded_bound = np.ceil(min_shrinkage * 10_000) / 10_000
    raise ValueError(f"No solution exists: {cause}. Use a shrinkage above {rounded_bound:g}.")
