"""An interval of the support, in a coordinate that removes the singularities at its edges.

With log(x + offset) = midpoint − half_width·cos θ, a square-root edge is a smooth function of θ.
"""

from dataclasses import dataclass

import numpy as np

from .._utils.arrays import Array


@dataclass(frozen=True)
class Interval:
    """The map between x ∈ [lower, upper] and θ ∈ [0, π]. Its methods act elementwise.

    A positive `offset` marks a hard edge. Then `lower` is 0, the mass below x grows like
    x^(1/hard_edge_order), and the scale changes from linear to logarithmic at `offset`.
    With `has_singular_edges`, the density may diverge at a soft edge as an inverse square root.
    """

    lower: float
    upper: float
    offset: float = 0.0
    hard_edge_order: int = 2
    has_singular_edges: bool = False

    @property
    def has_hard_edge(self) -> bool:
        return self.offset > 0

    @property
    def _log_width(self) -> float:
        return np.log1p((self.upper - self.lower) / (self.lower + self.offset))

    @property
    def _exponent(self) -> int:
        """The power of sin²(θ/2) in `to_point` that makes the density smooth in cos θ."""
        return 1 if self.hard_edge_order == 2 else self.hard_edge_order

    def to_point(self, theta: Array) -> Array:
        relative_distance = np.expm1(self._log_width * np.sin(theta / 2) ** (2 * self._exponent))
        return self.lower + (self.lower + self.offset) * relative_distance

    def to_angle(self, x: Array) -> Array:
        distance = np.clip(x, self.lower, self.upper) - self.lower
        fraction = np.log1p(distance / (self.lower + self.offset)) / self._log_width
        return 2 * np.arcsin(fraction.clip(0, 1) ** (0.5 / self._exponent))

    def compute_jacobian(self, theta: Array) -> Array:
        """dx/dθ."""
        exponent = self._exponent
        inner_derivative = exponent * np.sin(theta / 2) ** (2 * exponent - 1) * np.cos(theta / 2)
        return inner_derivative * self._log_width * (self.to_point(theta) + self.offset)

    def compute_envelope(self, theta: Array) -> Array:
        """The density per unit of θ, divided by its smooth part."""
        lower_exponent = upper_exponent = 0 if self.has_singular_edges else 2
        if self.has_hard_edge:
            lower_exponent = 0 if self.hard_edge_order == 2 else 1
        return np.sin(theta / 2) ** lower_exponent * np.cos(theta / 2) ** upper_exponent

    def compute_edge_factor(self, theta: Array) -> Array:
        """The density per unit of x, divided by its smooth part."""
        return self.compute_envelope(theta) / self.compute_jacobian(theta)
