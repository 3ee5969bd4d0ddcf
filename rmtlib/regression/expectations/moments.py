"""The two sets of moments that every self-consistent equation passes back and forth.

A sample's score z under the fit without it is Gaussian: its cavity distribution. Under the fit with
it, the score is the proximal point ζ = z − Δ ℓ′(ζ) (thesis, J.1). The sample acts on the fit
through its negative gradient ξ = −ℓ′(ζ) and its effective curvature h = −dξ/dz.
"""

from typing import NamedTuple

from ..._utils.arrays import Array

# Added to E[h] and E[ξ²], which underflow at a trial point far from the solution.
MIN_MOMENT = 1e-100


class CavityMoments(NamedTuple):
    """Of z, with d scores per sample. The leading axes index classes, or the rows of a pool."""

    mean: Array  # (..., d)
    covariance: Array  # (..., d, d)
    delta: Array  # (..., d, d) Δ: the response of a sample's scores to its own gradient


class ProximalMoments(NamedTuple):
    """Expectations over z. With d scores the shapes are those of `CavityMoments`."""

    mean_negative_gradient: Array  # E[ξ]
    gradient_second_moment: Array  # E[ξξᵀ]
    effective_curvature: Array  # E[h]


class CentredProximalMoments(NamedTuple):
    """With the covariance of ξ, which for one row of a pool can be far below E[ξ]²."""

    mean_negative_gradient: Array
    gradient_covariance: Array
    effective_curvature: Array
