"""Stieltjes inversion on one interval: a density from its transform at adaptively chosen nodes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from scipy.interpolate import CubicSpline

from .._utils.arrays import Array
from ..solver.errors import ConvergenceError
from .density import Density
from .interpolation import (
    interpolate_on_circle,
    interpolate_polynomial,
    sample_tangents,
    select_stencils,
)
from .interval import Interval

# On the estimated error of the density per unit of θ, relative to its peak. The estimate can be a
# third of the true error.
DENSITY_RTOL = 3e-7
NEGLIGIBLE_MASS = 1e-8  # relative to the measure's; an error of less mass is always accepted
POLYNOMIAL_STENCIL_SIZE = 8  # a higher degree oscillates where the nodes are unevenly spaced
RATIONAL_STENCIL_SIZE = 32  # a larger one costs more time than the evaluations that it saves
MAX_PANEL_WIDTH = np.pi / 7  # doubled with derivatives; a wider panel has no error estimate
MIN_PANEL_WIDTH = 1e-14  # the midpoint of a narrower panel is lost to rounding
ERROR_SPREAD = 12  # the number of panels over which one panel's error may spread
MAX_NODE_COUNT = 100_000  # typical densities take a few hundred
SPLINE_POINTS_PER_PANEL, MIN_SPLINE_POINTS = 16, 256  # to keep the spline within DENSITY_RTOL
GRADED_POINT_COUNT = 15  # geometrically spaced towards a hard edge, so that log x is integrable

# x·g(x) up to a real constant, optionally followed by its derivative in x. The factor x cancels the
# pole of the Stieltjes transform g at 0.
TransformSample = Sequence[complex]


def tabulate_density(
    interval: Interval,
    evaluate: Callable[[Array], Iterable[TransformSample]],
    mass_scale: float,
    initial_samples: Mapping[float, TransformSample] = {},
) -> Density:
    """Bisect the panels between nodes until the density meets `DENSITY_RTOL` on each.

    `evaluate` samples the transform at an array of angles θ, and `initial_samples` maps angles to
    samples that are already known. `mass_scale` is the order of magnitude of the measure's mass.
    """
    samples = dict(initial_samples)
    new_angles = np.empty(0) if samples else np.array([np.pi / 2])
    while len(samples) <= MAX_NODE_COUNT:
        if len(new_angles):
            samples.update(zip(new_angles, evaluate(new_angles), strict=True))
        interpolant = _PiecewiseInterpolant(interval, samples)
        is_inaccurate = interpolant.find_inaccurate_panels(NEGLIGIBLE_MASS * mass_scale)
        if not is_inaccurate.any():
            return interpolant.build_density()
        if np.any(interpolant.widths[is_inaccurate] < MIN_PANEL_WIDTH):
            break
        new_angles = interpolant.midpoints[is_inaccurate]
    raise ConvergenceError(
        f"The density on [{interval.lower:g}, {interval.upper:g}] did not converge with "
        f"{len(samples)} nodes, because of rounding errors; drop the covariances' smallest "
        "directions."
    )


class _PiecewiseInterpolant:
    """The density's smooth part on [0, π], which the sampled nodes divide into panels.

    Each panel has a polynomial and a rational interpolant, and uses the more accurate. Both map
    angles of shape (points, panels) to values and error estimates of that shape.
    """

    def __init__(self, interval: Interval, samples: Mapping[float, TransformSample]) -> None:
        self.interval, self.nodes = interval, np.array(sorted(samples))
        self.starts, self.widths = np.append(0, self.nodes), np.diff([0, *self.nodes, np.pi])
        self.midpoints = self.starts + self.widths / 2
        self.values = np.array([samples[theta] for theta in self.nodes], complex)
        self.max_width = MAX_PANEL_WIDTH * self.values.shape[1]
        if self.values.shape[1] > 1:  # the samples have derivatives
            derivatives = self.values[:, 1:] * interval.compute_jacobian(self.nodes)[:, None]
            self.nodes, self.values = sample_tangents(self.nodes, self.values[:, :1], derivatives)
        self.smooth_part = self.values[:, 0].imag / self._compute_inversion_factor(self.nodes)

    def find_inaccurate_panels(self, negligible_mass: float) -> Array:
        """A mask of shape (panels,)."""
        if self.widths.max() > self.max_width:
            return self.widths > self.max_width
        # Test where each panel is furthest from a node: at its midpoint, or next to the edge.
        first, last = self.widths[[0, -1]] / (2 * SPLINE_POINTS_PER_PANEL)
        test_angles = np.concatenate([[first], self.midpoints[1:-1], [np.pi - last]])[None]
        peak = np.abs(self.smooth_part * self.interval.compute_envelope(self.nodes)).max()
        tolerance = DENSITY_RTOL * peak
        _, (error,) = self._interpolate_polynomial(test_angles)
        envelope = self.interval.compute_envelope(self.midpoints)
        mass_error = error * ERROR_SPREAD * self.widths * envelope
        is_inaccurate = (error > tolerance) & (mass_error > negligible_mass)
        _, (rational_error,) = self._interpolate_rational(test_angles, is_inaccurate)
        return is_inaccurate & (rational_error > tolerance)

    def build_density(self) -> Density:
        """Resample finely, and extend by a spline to the edges, where the rational form is 0/0."""
        panel_count = len(self.widths)
        point_count = max(SPLINE_POINTS_PER_PANEL, math.ceil(MIN_SPLINE_POINTS / panel_count))
        angles = self.starts + self.widths * (np.arange(point_count)[:, None] + 0.5) / point_count
        polynomial, polynomial_error = self._interpolate_polynomial(angles)
        rational, rational_error = self._interpolate_rational(angles, np.ones(panel_count, bool))
        smooth_part = np.where(rational_error < polynomial_error, rational, polynomial)
        knots, first_index = np.unique(angles, return_index=True)
        spline = CubicSpline(knots, smooth_part.flat[first_index])
        graded_count = GRADED_POINT_COUNT if self.interval.has_hard_edge else 0
        graded_angles = knots[0] * 0.5 ** np.arange(graded_count, 0, -1)
        grid = np.unique(np.concatenate([[0], graded_angles, knots, [np.pi]]))
        return Density(interval=self.interval, angles=grid, smooth_part=spline(grid))

    def _compute_inversion_factor(self, theta: Array) -> Array:
        """Im(x·g) divided by the density's smooth part. It is 0 at an edge."""
        return np.pi * self.interval.to_point(theta) * self.interval.compute_edge_factor(theta)

    def _interpolate_polynomial(self, angles: Array) -> tuple[Array, Array]:
        """By a polynomial in cos θ, in which the smooth part is smooth up to the edges."""
        stencils = select_stencils(self.nodes, self.midpoints, POLYNOMIAL_STENCIL_SIZE)
        origins = self.nodes[stencils[0]]

        def to_local_coordinate(theta: Array) -> Array:
            """(cos θ − cos origin)/2, without cancellation."""
            return np.sin((origins + theta) / 2) * np.sin((origins - theta) / 2)

        nodes, points = to_local_coordinate(self.nodes[stencils]), to_local_coordinate(angles)
        return interpolate_polynomial(nodes, self.smooth_part[stencils], points)

    def _interpolate_rational(self, angles: Array, panel_mask: Array) -> tuple[Array, Array]:
        """By a rational interpolant of the complex transform. Other panels get an infinite error.

        Where a gap nearly opens, the density has singularities on both sides of the real axis. The
        transform has them on one side only, so it needs half the nodes.
        """
        values, errors = np.zeros(angles.shape), np.full(angles.shape, np.inf)
        if panel_mask.any():
            transform, transform_error = interpolate_on_circle(
                self.nodes,
                self.values,
                angles[:, panel_mask],
                RATIONAL_STENCIL_SIZE,
                has_hard_edge=self.interval.has_hard_edge,
            )
            factor = self._compute_inversion_factor(angles[:, panel_mask])
            values[:, panel_mask] = transform[..., 0].imag / factor
            errors[:, panel_mask] = transform_error[..., 0] / factor
        return values, errors
