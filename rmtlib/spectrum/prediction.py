"""`predict_spectrum`, and the assembly of a spectrum from its bands and its spikes."""

from dataclasses import replace
from itertools import compress, pairwise

import numpy as np

from .._utils.arrays import Array
from .._utils.validation import check_positive_number
from ..population.moments import Population, check_population
from ..resolvent.equation import COUNT_TOL, ResolventEquation
from ..resolvent.structure import find_structure
from ..resolvent.weight_distribution import WeightDistribution, Weights
from .deflation import deflate_population
from .low_rank import LowRankPerturbation
from .measure import BandSpike, Spectrum
from .poles import Pole, find_poles
from .support import Band, find_bands

TRACE_RTOL = 1e-3  # about the finite-size error of a spike


def predict_spectrum(population: Population, n: float, *, weights: Weights = None) -> Spectrum:
    r"""The distribution of the eigenvalues of :math:`S = X^\top D X / n`, without simulation.

    Its Stieltjes transform is :math:`\operatorname{tr} \tilde R(z) / p`, with :math:`\tilde R`
    from `deterministic_equivalent`. The density is accurate to about 1e-6 of its peak, and the
    spikes to six digits.

    Isolated eigenvalues, alone or in groups of up to ten and 5% of the rank, are reported as
    spikes. Larger groups are intervals of the density.

    Parameters
    ----------
    population : Population
        The distribution of the samples.
    n : float
        The number of samples.
    weights : array_like or list of array_like, optional
        Non-negative values whose empirical distribution is that of D, or one such array per
        class. By default D = 1.

    Returns
    -------
    Spectrum

    References
    ----------
    Louart (2023), Chapters F and G. Silverstein and Choi (1995), J. Multivariate Anal. 54, for the
    support. Paul (2007), Statistica Sinica 17, for the spikes.

    Examples
    --------
    >>> import numpy as np, rmtlib as rmt
    >>> mean = 2 * np.eye(100)[0]
    >>> spectrum = rmt.predict_spectrum(rmt.Population(np.ones(100), mean), 400)
    >>> spectrum
    Spectrum(support=[0.25, 2.25], atom=0, n_spikes=1)
    >>> print(spectrum.spikes.round(4), spectrum.alignment(mean).round(4))
    [5.3125] [0.9265]
    """
    check_population(population)
    n = check_positive_number(n, "n")
    distribution = WeightDistribution.from_weights(weights, population.proportions)
    if perturbation := deflate_population(population, n, distribution):
        bands = []
        for band in find_bands(perturbation.equation):
            # Spikes in the equation would not repel those of the perturbation, and a band must
            # have enough eigenvalues to lose one to each of them.
            if band.spike_count or band.eigenvalue_count < 1 + len(perturbation.strengths):
                break
            bands.append(band)
        else:
            if spectrum := build_perturbed_spectrum(perturbation, bands):
                return spectrum
    structure = find_structure(population.covariances, population.means)
    equation = ResolventEquation(structure, distribution, n)
    return _assemble_spectrum(equation, list(find_bands(equation)), None)


def build_perturbed_spectrum(
    perturbation: LowRankPerturbation, bands: list[Band]
) -> Spectrum | None:
    """The spectrum of `perturbation.equation`, which has these `bands`, plus the perturbation.

    Return None if it has the wrong mass or trace, as when the perturbation holds much of the trace
    but creates no spike.
    """
    equation = perturbation.equation
    spectrum = _assemble_spectrum(equation, bands, perturbation)
    trace = equation.expected_trace + perturbation.expected_trace
    mass_error = abs(spectrum.expect(np.ones_like) - 1)
    trace_error = abs(equation.p * spectrum.expect(lambda x: x) - trace)
    return spectrum if mass_error < COUNT_TOL and trace_error <= TRACE_RTOL * trace else None


def _assemble_spectrum(
    equation: ResolventEquation, bands: list[Band], perturbation: LowRankPerturbation | None
) -> Spectrum:
    bands = sorted(bands, key=lambda band: band.density.interval.lower)
    spikes: list[Pole | BandSpike] = []
    if perturbation and bands:
        poles, counts = find_poles(perturbation, bands)
        spikes += poles
        trace = equation.expected_trace + perturbation.expected_trace
        bands = _renormalize_bulk(bands, counts, trace - sum(pole.location for pole in poles))
    spikes += [spike for band in bands if band.spike_count for spike in _split_into_spikes(band)]
    return Spectrum(
        _equation=equation,
        _perturbation=perturbation,
        _bulk=tuple(band for band in bands if not band.spike_count),
        _spikes=tuple(sorted(spikes, key=lambda spike: -spike.location)),
    )


def _split_into_spikes(band: Band) -> list[BandSpike]:
    """One spike at the mean of each unit of the band's mass, which preserves the trace."""
    density, count = band.density, band.spike_count
    quantiles = density.compute_quantile(np.arange(1.0, count)) if count > 1 else np.empty(0)
    boundaries = np.concatenate([[density.interval.lower], quantiles, [density.interval.upper]])
    locations = np.diff(density.multiply_by(lambda x: x).compute_mass_below(boundaries))
    return [
        BandSpike(band=band, bounds=np.array(bounds), location=float(location))
        for bounds, location in zip(pairwise(boundaries), locations, strict=True)
    ]


def _renormalize_bulk(bands: list[Band], counts: Array, trace: float) -> list[Band]:
    """Adjust the `bands` to hold `counts` eigenvalues each, and to sum to `trace`.

    This removes the mass and the trace that went to the poles. Each density is rescaled, and tilted
    linearly about its mean: a change of relative order (number of poles)/p.
    """
    bands = list(compress(bands, counts > COUNT_TOL))
    counts = counts[counts > COUNT_TOL]
    if not bands:
        return []
    means, variances, widths = np.empty((3, len(bands)))
    for i, band in enumerate(bands):
        x, weights = band.density.build_quadrature()
        means[i] = weights @ x / band.eigenvalue_count
        variances[i] = weights @ (x - means[i]) ** 2 / band.eigenvalue_count
        widths[i] = np.ptp(x)
    tilt = (trace - counts @ means) / (counts @ (variances / widths))
    slopes = np.clip(tilt, -1, 1) / widths  # the clipping keeps the densities positive

    def adjust_band(band: Band, count: float, mean: float, slope: float) -> Band:
        ratio = count / band.eigenvalue_count
        density = band.density.multiply_by(lambda x: ratio * (1 + slope * (x - mean)))
        return replace(band, density=density, eigenvalue_count=count)

    return list(map(adjust_band, bands, counts, means, slopes, strict=True))
