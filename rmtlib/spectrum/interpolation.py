"""Local polynomial and rational interpolation, with error estimates.

Both add one node at a time, nearest first, so their last increments estimate their error (Stoer
and Bulirsch 2002, chapter 2). They treat many panels at once, each with its own stencil: `nodes`
and `values` have shape (stencil size, panels), and `points` and the results (points, panels).
"""

import numpy as np

from .._utils.arrays import Array

# Successive increments that must all be small. A continued fraction can stagnate for three.
INCREMENT_COUNT = 4
TANGENT_OFFSET = 1e-4  # relative to the narrower adjacent panel; the values err by its square


def sample_tangents(nodes: Array, values: Array, derivatives: Array) -> tuple[Array, Array]:
    """Two close points on each node's tangent, through which interpolation matches `derivatives`.

    `nodes` has shape (m,) and ascends in (0, π), and the others (m, functions). The new nodes and
    values have 2m rows.
    """
    widths = np.diff(nodes, prepend=0, append=np.pi)
    offsets = TANGENT_OFFSET * np.minimum(widths[:-1], widths[1:])
    points = np.column_stack([nodes - offsets, nodes + offsets]).ravel()
    displacements = (points - nodes.repeat(2))[:, None]
    return points, values.repeat(2, axis=0) + displacements * derivatives.repeat(2, axis=0)


def select_stencils(nodes: Array, centres: Array, size: int) -> Array:
    """The indices of the `size` nodes around each centre, innermost first, in shape (size, panels).

    `nodes` has shape (m,) and ascends, and `centres` has shape (panels,).
    """
    size = min(size, len(nodes))
    next_index = np.searchsorted(nodes, centres)
    first_index = (next_index - size // 2).clip(0, len(nodes) - size)
    distances = np.abs(first_index + np.arange(size)[:, None] - next_index + 0.25)  # with no ties
    return first_index + np.argsort(distances, axis=0)


def interpolate_polynomial(nodes: Array, values: Array, points: Array) -> tuple[Array, Array]:
    """Newton's interpolating polynomial at `points`, and the larger of its last two terms."""
    basis_polynomial = np.ones(points.shape)
    terms = []
    for j, node in enumerate(nodes):
        terms.append(values[0] * basis_polynomial)
        basis_polynomial = basis_polynomial * (points - node)
        values = (values[1:] - values[0]) / (nodes[j + 1 :] - node)  # divided differences
    return np.sum(terms, axis=0), np.abs(terms[-2:]).max(axis=0)


def interpolate_rational(nodes: Array, values: Array, points: Array) -> tuple[Array, Array]:
    """Thiele's continued fraction at `points`, and its estimated error.

    Its poles approximate a singularity near the nodes, for which a polynomial needs many more
    nodes. It is truncated where its last increments are smallest. The error is infinite if the
    recurrence breaks down in its first terms. A further axis may hold several functions.
    """
    distances = points - nodes[:, None]
    # The numerator and denominator of each convergent, by Wallis's recurrence from 1/0.
    terms = np.ones((len(nodes) + 1, 2, *np.broadcast(points, values[0]).shape), values.dtype)
    terms[0, 1], terms[1, 0] = 0, values[0]
    with np.errstate(all="ignore"):
        for j in range(1, len(nodes)):
            values = (nodes[j:] - nodes[j - 1]) / (values[1:] - values[0])  # inverse differences
            terms[j + 1] = values[0] * terms[j] + distances[j - 1] * terms[j - 1]
        convergents = terms[1:, 0] / terms[1:, 1]
        increments = np.abs(convergents[1:] - convergents[:-1])
    padding = np.full((INCREMENT_COUNT, *increments.shape[1:]), np.inf)
    increments = np.concatenate([padding, increments])
    recent_increments = [increments[lag : lag + len(nodes)] for lag in range(INCREMENT_COUNT)]
    errors = np.fmin(np.max(recent_increments, axis=0), np.inf)  # NaN becomes infinity
    (best,) = np.take_along_axis(convergents, errors.argmin(axis=0)[None], axis=0)
    return best, errors.min(axis=0)


def interpolate_on_circle(
    angles: Array, values: Array, points: Array, stencil_size: int, *, has_hard_edge: bool
) -> tuple[Array, Array]:
    """Interpolate Stieltjes transforms on a band by a rational function of exp(iθ).

    Across a soft edge a transform continues as its conjugate, so the band's two sides form a
    circle, on which the semicircle distribution's transform is linear. It is not continued across
    a hard edge. `angles` has shape (m,), `values` (m, functions), and `points`, also in θ,
    (points, panels). The values and errors returned have shape (points, panels, functions).
    """
    reflections = [2 * np.pi - angles] if has_hard_edge else [2 * np.pi - angles, -angles]
    angles, first_index = np.unique(np.concatenate([angles, *reflections]), return_index=True)
    values = np.concatenate([values] + [values.conj()] * len(reflections))[first_index]
    distinct_count = int(np.sum((angles >= 0) & (angles < 2 * np.pi)))  # of points on the circle
    stencils = select_stencils(angles, points[len(points) // 2], min(stencil_size, distinct_count))
    nodes = np.exp(1j * angles[stencils, None])
    return interpolate_rational(nodes, values[stencils], np.exp(1j * points[..., None]))
