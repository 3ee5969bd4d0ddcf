"""Refusing a prediction that would depend on the rounding errors of a dense covariance."""

from ..._utils.arrays import EPS, Array
from ...resolvent.ridge import compute_effective_ridge
from ...resolvent.structure import MomentStructure

ROUNDING_GAP = 10  # an eigenvalue within this factor of rounding has neighbours that were lost


def check_eigenvalues_resolved(structure: MomentStructure, n: Array, ridge: Array) -> None:
    """Raise if the effective ridge is below eigenvalues that were rounded to 0.

    True zeros lie below a gap in the spectrum. `ridge` is relative to the loss's curvature.
    """
    if structure.basis is None:
        return
    eigenvalues, p = structure.group_eigenvalues[0] * structure.scale.max(), len(structure.basis)
    cutoff = ROUNDING_GAP * p * EPS * eigenvalues.max()
    if len(eigenvalues) == p or eigenvalues.min() >= cutoff:
        return
    if compute_effective_ridge(eigenvalues, n.ravel(), (n * ridge).ravel()).min() < cutoff:
        raise ValueError(
            f"The covariance has eigenvalues below {cutoff:.1e}, the rounding error of its "
            "entries, and at this n and ridge they change the result. Pass the eigenvalues as a "
            "diagonal covariance, with coef and means in that basis, or use a larger ridge."
        )
