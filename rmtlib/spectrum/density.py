"""A density on one interval of the support, with its integrals and quantiles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline, PPoly
from scipy.optimize.elementwise import find_root

from .._utils.arrays import Array
from .._utils.quadrature import build_panel_quadrature
from .interval import Interval


@dataclass(frozen=True, eq=False)
class Density:
    """The interval's edge factor times a cubic spline in θ through `smooth_part`."""

    interval: Interval
    angles: Array  # (m,) ascending from 0 to π
    smooth_part: Array  # (m,)

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(self.angles, self.smooth_part)

    @cached_property
    def _antiderivative(self) -> PPoly:
        angular_density = self.smooth_part * self.interval.compute_envelope(self.angles)
        return CubicSpline(self.angles, angular_density).antiderivative()

    @cached_property
    def mass(self) -> float:
        return float(self._antiderivative(np.pi))

    def evaluate(self, x: Array) -> Array:
        """The density at points inside the open interval."""
        theta = self.interval.to_angle(x)
        return self._spline(theta) * self.interval.compute_edge_factor(theta)

    def compute_mass_below(self, x: Array) -> Array:
        return self._antiderivative(self.interval.to_angle(x))

    def compute_quantile(self, mass: Array) -> Array:
        """The inverse of `compute_mass_below`, for a positive density."""
        result = find_root(
            lambda theta, target: self._antiderivative(theta) - target,
            (0, np.pi),
            args=(np.clip(mass, 0, self.mass),),
        )
        return self.interval.to_point(result.x)

    def multiply_by(self, factor: Callable[[Array], Array | float]) -> Density:
        """This density times a smooth function of x."""
        x = self.interval.to_point(self.angles)
        return replace(self, smooth_part=self.smooth_part * factor(x))

    def build_quadrature(self) -> tuple[Array, Array]:
        """Nodes in x and weights, for integrals against this density."""
        theta, weights = build_panel_quadrature(self.angles, 3)  # exact for the cubic pieces
        weights = weights * self._spline(theta) * self.interval.compute_envelope(theta)
        return self.interval.to_point(theta), weights
