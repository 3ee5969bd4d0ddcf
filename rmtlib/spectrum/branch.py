"""The solution branch δ(x) along one interval of the support, by predictor–corrector steps."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from ..resolvent.equation import EquationState, ResolventEquation
from ..resolvent.root_finding import solve_at
from .interpolation import interpolate_on_circle, sample_tangents
from .interval import Interval

PREDICTOR_STENCIL_SIZE = 24  # two points per solved node; more seldom save a Newton step


class Node(NamedTuple):
    """The solution at a point of the support, without its (p, p) matrices."""

    x: float
    delta: Array  # (k,)
    delta_derivative: Array  # (k,) dδ/dx


class Branch:
    """δ between two edges. A `lower_edge` of None is a hard edge at 0.

    `nodes` maps angles θ to the points solved so far, whose interpolant predicts δ at new angles.
    """

    def __init__(
        self,
        equation: ResolventEquation,
        lower_edge: EquationState | None,
        upper_edge: EquationState,
        nodes: Iterable[Node] = (),
    ) -> None:
        self.equation, self.lower_edge, self.upper_edge = equation, lower_edge, upper_edge
        if lower_edge is None:
            self.interval = Interval(
                lower=0.0,
                upper=upper_edge.z.real,
                offset=min(equation.min_scale, upper_edge.z.real),
                hard_edge_order=max(2, equation.tight_bound_count),
            )
        else:
            self.interval = Interval(lower=lower_edge.z.real, upper=upper_edge.z.real)
        nodes = [node for node in nodes if self.interval.lower < node.x < self.interval.upper]
        angles = self.interval.to_angle(np.array([node.x for node in nodes])).tolist()
        self.nodes = {
            theta: node for theta, node in zip(angles, nodes, strict=True) if 0 < theta < np.pi
        }

    def solve(self, angles: Array) -> Iterator[EquationState]:
        """The solution at each of `angles`. Those on the support are added to `nodes`."""
        points = self.interval.to_point(angles).tolist()
        guesses = self._predict_delta(angles) if self.nodes else [None] * len(angles)
        for theta, x, guess in zip(angles, points, guesses, strict=True):
            state = solve_at(self.equation, x, guess)
            if not state.is_in_gap:
                node = Node(x=x, delta=state.solution, delta_derivative=state.delta_derivative)
                self.nodes.setdefault(theta, node)
            yield state

    def _predict_delta(self, angles: Array) -> Array:
        """Rational interpolation of δ through the edges and the nodes, in shape (angles, k)."""
        node_angles = np.array(sorted(self.nodes))
        nodes = [self.nodes[theta] for theta in node_angles]
        derivatives = np.array([node.delta_derivative for node in nodes])
        knots, delta = sample_tangents(
            node_angles,
            np.array([node.delta for node in nodes]),
            derivatives * self.interval.compute_jacobian(node_angles)[:, None],
        )
        knots, delta = np.append(knots, np.pi), np.vstack([delta, self.upper_edge.delta])
        if self.lower_edge is not None:
            knots, delta = np.append(knots, 0), np.vstack([delta, self.lower_edge.delta])
        (guess,), (error,) = interpolate_on_circle(
            knots,
            delta,
            angles[None],
            PREDICTOR_STENCIL_SIZE,
            has_hard_edge=self.interval.has_hard_edge,
        )
        # Newton's method fails more often if Im δ starts too small than too large.
        return guess.real + 1j * (np.abs(guess.imag) + np.minimum(error, np.abs(guess)))
