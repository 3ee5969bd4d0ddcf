"""The predicted spectral distribution, with the projections on its eigenvectors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._utils.arrays import Array
from .._utils.linalg import get_diagonal
from .._utils.validation import check_finite_array, check_operator, convert_to_array
from ..resolvent.equation import EquationState, ResolventEquation
from ..resolvent.root_finding import solve_off_support
from .density import Density
from .low_rank import LowRankPerturbation
from .poles import Pole
from .support import Band
lazy from ..plotting import THEORY_COLOR, prepare_axes

COUNT_DIGITS, COUNT_ROUNDING_TOL = 7, 1e-9  # the precision of a sum of eigenvalue counts
PLOT_POINT_COUNT = 300  # per interval
PLOT_CUTOFF = 1e-3  # the fraction of an interval that is not drawn next to a hard edge


@dataclass(frozen=True, eq=False)
class BandSpike:
    """An isolated eigenvalue that the equation spreads over part of a narrow band."""

    band: Band
    bounds: Array  # (2,) the band has unit mass between them
    location: float


@dataclass(frozen=True, repr=False, eq=False)
class Spectrum:
    """The result of `predict_spectrum`: an atom at 0, a density, and spikes of mass 1/p each."""

    _equation: ResolventEquation
    _perturbation: LowRankPerturbation | None
    _bulk: tuple[Band, ...]  # ascending
    _spikes: tuple[Pole | BandSpike, ...]  # descending

    @property
    def support(self) -> Array:
        """The intervals of the density, ascending, in shape (j, 2)."""
        intervals = [band.density.interval for band in self._bulk]
        return np.array([(interval.lower, interval.upper) for interval in intervals]).reshape(-1, 2)

    @property
    def spikes(self) -> Array:
        """The isolated eigenvalues, descending."""
        return np.array([spike.location for spike in self._spikes])

    @property
    def atom(self) -> float:
        """The fraction of the eigenvalues that are zero."""
        p = self._equation.p
        nullity = p - len(self._spikes) - sum(band.eigenvalue_count for band in self._bulk)
        return max(0.0, round(float(nullity), COUNT_DIGITS) / p)

    def pdf(self, x: ArrayLike) -> Any:
        """The density, without the atom and the spikes."""
        x = _check_points(x, "x")
        density = np.zeros(x.shape)
        for band, (lower, upper) in zip(self._bulk, self.support, strict=True):
            is_inside = (lower < x) & (x < upper)
            density[is_inside] = band.density.evaluate(x[is_inside])
        return (density.clip(0) / self._equation.p)[()]

    def cdf(self, x: ArrayLike) -> Any:
        """The fraction of the eigenvalues up to x, with the atom and the spikes."""
        x = _check_points(x, "x")
        spike_count = np.searchsorted(self.spikes[::-1], x, side="right")
        count = spike_count + sum(band.density.compute_mass_below(x) for band in self._bulk)
        return (self.atom * (x >= 0) + count / self._equation.p).clip(0, 1)[()]

    def ppf(self, q: ArrayLike) -> Any:
        """The quantile function: the smallest x with ``cdf(x) >= q``."""
        q = check_finite_array(q, "q")
        if q.min() < 0 or q.max() > 1:
            raise ValueError(f"q must lie in [0, 1], but ranges from {q.min():g} to {q.max():g}.")
        components: list[tuple[float, Density | None]] = [(x, None) for x in self.spikes]
        components += [(band.density.interval.lower, band.density) for band in self._bulk]
        x = np.zeros(q.shape)
        # Subtract the components in ascending order from the number of eigenvalues below x.
        remaining_count = (q - self.atom) * self._equation.p
        is_pending = (remaining_count > COUNT_ROUNDING_TOL) | (self.atom == 0)
        for lower, density in sorted(components, key=lambda component: component[0]):
            x[is_pending] = density.interval.upper if density else lower
            if density:
                is_inside = is_pending & (remaining_count < density.mass)
                x[is_inside] = density.compute_quantile(remaining_count[is_inside])
            remaining_count = remaining_count - (density.mass if density else 1.0)
            is_pending = remaining_count > COUNT_ROUNDING_TOL
        return x[()]

    def expect(self, f: Callable[[Array], ArrayLike]) -> Any:
        """The mean of f over the eigenvalues, for a smooth function f of an array."""
        p = self._equation.p
        rules = [band.density.build_quadrature() for band in self._bulk]
        rules.append((self.spikes, np.ones(len(self._spikes))))
        if self.atom:
            rules.append((np.zeros(1), np.array([self.atom * p])))
        nodes, weights = (np.concatenate(parts) for parts in zip(*rules, strict=True))
        return np.sum(weights * np.asarray(f(nodes))) / p

    def stieltjes(self, z: ArrayLike) -> Any:
        """The mean of 1/(λ − z) over the eigenvalues, for z off the support."""
        points = check_finite_array(z, "z", allow_complex=True)
        values = np.empty(points.shape, points.dtype)
        warm_start = None
        for index, point in np.ndenumerate(points):
            state = solve_off_support(self._equation, point, warm_start)
            values[index], warm_start = self._compute_trace(state), state.delta
        return (values / self._equation.p)[()]

    def alignment(self, v: ArrayLike) -> Array:
        r"""For each spike, :math:`(u^\top v)^2/\|v\|^2` with u its unit eigenvector.

        Equal spikes have no unique eigenvectors, and get the mean over their eigenspace.
        """
        v, p = check_finite_array(v, "v"), self._equation.p
        if v.shape != (p,) or not v.any():
            raise ValueError(
                f"v must be a non-zero vector of shape ({p},); it has shape {v.shape}."
            )
        unit = self._equation.structure.rotate_vectors_to_basis(v[:, None] / np.linalg.norm(v))

        def compute_quadratic_form(state: EquationState) -> complex:
            perturbation = self._perturbation
            inverse = perturbation.build_inverse(state) if perturbation else state.traces.inverse
            return np.sum(unit * inverse.apply(unit))

        integrate = self._make_integrator(compute_quadratic_form, 1.0)
        return np.array(
            [
                np.sum((spike.residue_factor.T @ unit) ** 2)
                if isinstance(spike, Pole)
                else integrate(spike.band, spike.bounds)
                for spike in self._spikes
            ]
        )

    def projection(self, A: ArrayLike, interval: tuple[float, float]) -> float:
        """tr(ΠA), where Π projects on the eigenvectors whose eigenvalues lie in the interval.

        Parameters
        ----------
        A : array_like
            A (p, p) matrix or a (p,) diagonal.
        interval : (float, float)
            Its ends count as inside, and may be infinite.
        """
        A = check_operator(A, self._equation.p, "A")
        bounds = _check_points(interval, "interval")
        if bounds.shape != (2,) or bounds[0] > bounds[1]:
            raise ValueError(f"interval must be a pair (lower, upper), but is {interval!r}.")
        A = self._equation.structure.rotate_operator_to_basis(A)
        if self.atom and bounds[0] <= 0 <= bounds[1]:
            complement = np.array([np.nextafter(bounds[1], np.inf), np.inf])
            return float(get_diagonal(A).sum() - self._compute_projection(A, complement))
        return self._compute_projection(A, bounds)

    def _compute_projection(self, A: Array, bounds: Array) -> float:
        """`projection` without the atom, for A in the equation's basis."""
        integrate = self._make_integrator(
            lambda state: self._compute_trace(state, A), float(np.linalg.norm(A))
        )
        total = sum(
            spike.compute_projection(A)
            if isinstance(spike, Pole)
            else integrate(spike.band, spike.bounds)
            for spike in self._spikes
            if bounds[0] <= spike.location <= bounds[1]
        )
        for band, (lower, upper) in zip(self._bulk, self.support, strict=True):
            if lower < bounds[1] and bounds[0] < upper:
                total += integrate(band, bounds)
        return float(total)

    def _compute_trace(self, state: EquationState, A: Array | None = None) -> complex:
        """tr(A R̃), with the perturbation if there is one."""
        if self._perturbation:
            return self._perturbation.compute_trace(state, A)
        return state.traces.inverse.trace(A)

    def _make_integrator(
        self, transform: Callable[[EquationState], complex], mass_scale: float
    ) -> Callable[[Band, Array], float]:
        """A function from a band and two bounds to the mass between them.

        The measure has the Stieltjes transform `transform`. Each band is tabulated at most once.
        """
        has_singular_edges = self._perturbation is not None
        tabulate_band = cache(
            lambda band: band.invert_transform(transform, mass_scale, has_singular_edges)
        )
        return lambda band, bounds: np.diff(tabulate_band(band).compute_mass_below(bounds))[0]

    def plot(self, ax: Axes | None = None, **line_options: Any) -> Axes:
        """Draw the density as a line and the spikes as triangles, and return the axes."""
        ax = prepare_axes(ax, xlabel="eigenvalue", ylabel="density")
        angles = np.linspace(0, np.pi, PLOT_POINT_COUNT)
        grids = [band.density.interval.to_point(angles) for band in self._bulk]
        # The density is infinite at a hard edge. A NaN after each interval breaks the line.
        grids = [grid[grid > PLOT_CUTOFF * grid[-1]] if grid[0] == 0 else grid for grid in grids]
        x = np.concatenate([[], *(np.append(grid, np.nan) for grid in grids)])
        options = {"color": THEORY_COLOR, "label": "prediction", **line_options}
        (line,) = ax.plot(x, self.pdf(np.nan_to_num(x)), **options)
        line.sticky_edges.y.append(0)
        if len(self.spikes):
            style = {"color": options["color"], "clip_on": False, "label": "predicted spikes"}
            ax.plot(self.spikes, 0 * self.spikes, "^", transform=ax.get_xaxis_transform(), **style)
        return ax

    def __repr__(self) -> str:
        intervals = " ∪ ".join(f"[{lower:.4g}, {upper:.4g}]" for lower, upper in self.support[:3])
        suffix = f" ∪ {len(self._bulk) - 3} more" if len(self._bulk) > 3 else ""
        return (
            f"{type(self).__name__}(support={intervals or '∅'}{suffix}, atom={self.atom:.4g}, "
            f"n_spikes={len(self._spikes)})"
        )


def rotate_spectrum(spectrum: Spectrum, eigenvectors: Array) -> Spectrum:
    """From the spectrum of a diagonal covariance Λ, that of V Λ Vᵀ, for (p, p) `eigenvectors` V.

    The bands and spikes are reused: they work in the equation's basis, where nothing changes.
    """
    equation = spectrum._equation
    structure = replace(equation.structure, basis=eigenvectors)
    rotated = ResolventEquation(structure, equation.distribution, equation.n)
    return replace(spectrum, _equation=rotated)


def _check_points(values: ArrayLike, name: str) -> Array:
    """`values` as an array of floats, which may be infinite."""
    points = convert_to_array(values, name)
    if np.iscomplexobj(points) or np.isnan(points := points.astype(float)).any():
        raise ValueError(f"{name} must hold real numbers, but has a complex value or NaN.")
    return points
