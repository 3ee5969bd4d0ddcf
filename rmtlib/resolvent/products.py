"""The deterministic equivalent of R(z₁) A₁ R(z₂) … A_{m−1} R(z_m).

The product is the top-right block of the inverse of an m × m block matrix with S − z_i on its
diagonal and −A_i above it. That inverse obeys the resolvent equation, with each δ_a an upper
triangular m × m matrix. Its entries are solved for one superdiagonal after another, each by a
linear system.
"""

from collections.abc import Sequence

import numpy as np

from .._utils.arrays import Array
from .._utils.linalg import multiply_real_matrix
from .equation import EquationState, ResolventEquation


def compute_resolvent_product(
    equation: ResolventEquation, states: Sequence[EquationState], matrices: Sequence[Array]
) -> Array:
    """From the solutions at m points, and the m − 1 `matrices` A_i.

    The A_i and the result have shape (p, p), and are in the equation's basis.
    """
    n, m, group_index = equation.n, len(states), equation.group_index
    identity = np.eye(equation.p)
    flat_moments = equation.moments.apply(identity).reshape(equation.k, -1)

    def combine_moments(values: Array) -> Array:
        """Σ_a c_a E_a[values] Σ_a: from shape (atoms,) to (p, p)."""
        coefficients = equation.integrate_by_group(values)
        return multiply_real_matrix(flat_moments.T, coefficients[:, None]).reshape(identity.shape)

    # Each dictionary holds the entries (i, j) of an upper triangular m × m matrix.
    R = {(i, i): state.traces.inverse.apply(identity) for i, state in enumerate(states)}
    weights = {  # (atoms,) D (I + δD)⁻¹
        (i, i): equation.compute_effective_weights(state.delta) for i, state in enumerate(states)
    }
    delta: dict[tuple[int, int], Array] = {}  # (k,)
    combinations: dict[tuple[int, int], Array] = {}  # (p, p) `combine_moments` of `weights`
    moment_products = [equation.moments.apply(R[i, i]) for i in range(m)]  # (k, p, p) Σ_a R̃(z_i)
    for offset in range(1, m):
        for i in range(m - offset):
            j = i + offset
            inner = range(i + 1, j)
            # The parts of weights[i, j] and R[i, j] that do not involve the unknown delta[i, j].
            known_weights = -weights[i, i] * sum(
                delta[i, l][group_index] * weights[l, j] for l in inner
            )
            source = multiply_real_matrix(matrices[i], R[i + 1, j])
            source = source - sum(combinations[i, l] @ R[l, j] for l in inner)
            known_source = source - combine_moments(known_weights) @ R[j, j] if inner else source
            known_block = R[i, i] @ known_source

            weight_products = weights[i, i] * weights[j, j]
            traces = np.tensordot(moment_products[i], moment_products[j], axes=([1, 2], [2, 1]))
            jacobian = traces * equation.integrate_by_group(weight_products) / n
            right_hand_side = flat_moments @ known_block.ravel() / n
            delta[i, j] = np.linalg.solve(np.eye(equation.k) - jacobian, right_hand_side)

            weights[i, j] = known_weights - weight_products * delta[i, j][group_index]
            combinations[i, j] = combine_moments(weights[i, j])
            R[i, j] = R[i, i] @ (source - combinations[i, j] @ R[j, j])
    return R[0, m - 1]
