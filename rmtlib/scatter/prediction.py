"""The spectrum of an M-estimator of scatter under an elliptical model.

In high dimension the estimator's weights are nearly deterministic, so it has the spectrum of a
weighted sample covariance.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import gammainc

from .._utils.arrays import Array
from .._utils.linalg import apply_operator, get_diagonal
from .._utils.validation import check_finite_array, check_positive
from ..population.moments import Population, check_population
from ..resolvent.equation import ResolventEquation
from ..resolvent.structure import MomentStructure, find_structure
from ..resolvent.weight_distribution import WeightDistribution
from ..spectrum.low_rank import LowRankPerturbation
from ..spectrum.measure import Spectrum
from ..spectrum.prediction import build_perturbed_spectrum, predict_spectrum
from ..spectrum.support import find_bands
from ..weights import (
    LEVERAGE_RTOL,
    MAX_DISTANCE,
    MIN_DISTANCE,
    WeightFunction,
    WeightLike,
    make_weight_function,
    resolve_weight,
)
from .concentration import check_no_dominant_direction, check_weight_concentration
from .equation import DistanceEquation
from .existence import check_regularization, check_solution_exists

SCALE_BIN_COUNT = 4  # quantile bins of τ per class, in `_predict_mixture_spectrum`
# u counts as unbounded if it grows by more than this ratio over this factor of extrapolation.
MAX_GROWTH_RATIO, EXTRAPOLATION_FACTOR = 1.1, 1e3


@dataclass(frozen=True, repr=False, eq=False)
class ScatterSpectrum(Spectrum):
    """The result of `predict_scatter`: a `Spectrum`, with the quantities behind it.

    Attributes
    ----------
    Lambda : ndarray of shape (k,)
        A sample of class a has the leave-one-out distance τ·Λ_a, plus a term of order 1/n for the
        signal.
    eta : ndarray of shape (n,)
        Each sample's in-sample distance Δ: η of its leave-one-out distance.
    weights : ndarray of shape (n,)
        The predicted ``RobustScatter.weights_``.
    U : ndarray of shape (n,)
        τ times those weights.
    ridge : float
        γ.
    violations : tuple of str
        The hypotheses of the thesis's Theorem I.1 that fail. The formula often holds anyway.
    """

    Lambda: Array
    eta: Array
    weights: Array
    U: Array
    ridge: float
    violations: tuple[str, ...]

    @property
    def hypotheses_hold(self) -> bool:
        """Whether u is bounded, t·u(t) stays below 1, and γ > 0."""
        return not self.violations


def predict_scatter(
    population: Population,
    tau: ArrayLike,
    *,
    weight: WeightLike,
    ridge: float | None = None,
    shrinkage: float | None = None,
    signal: ArrayLike | None = None,
) -> ScatterSpectrum:
    r"""The spectrum of ``RobustScatter(assume_centered=True).scatter_`` for the elliptical model
    :math:`x_i = \sqrt{\tau_i}\, z_i + m`.

    It is that of a covariance with the weights :math:`U_i = \tau_i u(\eta(\tau_i \Lambda))`, where

    .. math::

        \Lambda = \frac1n \operatorname{tr} C \Big( C \cdot \frac1n \sum_j
        \frac{U_j}{1 + U_j \Lambda} + \gamma I \Big)^{-1},

    plus a spike for the signal if that is strong enough. The signal also adds a term of order 1/n
    to each :math:`\tau_i \Lambda`, which determines the weight if :math:`\tau_i` is very small.

    Parameters
    ----------
    population : Population
        The distribution of z, with zero means. Its classes take the τ_i in order, as in
        `Population.sample`.
    tau : array_like of shape (n,)
        Positive scales.
    weight, ridge, shrinkage
        As in `RobustScatter`. With neither ridge nor shrinkage, there is no regularisation.
    signal : array_like of shape (p,), optional
        The mean m.

    Returns
    -------
    ScatterSpectrum

    Raises
    ------
    ValueError
        If the estimate does not exist, if one direction dominates the distances, or if n is so
        close to p that the weights do not concentrate: for Tyler's weight with no shrinkage, if
        n < p + 10.

    References
    ----------
    Louart (2023), Theorem I.1 and I.11 to I.18. Louart and Couillet (2022), Ann. Appl. Probab. 32.

    Examples
    --------
    Tyler's estimate of white data has the Marchenko–Pastur spectrum, whatever the scales.

    >>> import numpy as np, rmtlib as rmt
    >>> tau = np.geomspace(1e-3, 1e3, 400)
    >>> rmt.predict_scatter(rmt.Population(np.ones(100)), tau, weight="tyler")
    ScatterSpectrum(support=[0.25, 2.25], atom=0, n_spikes=0)
    """
    check_population(population)
    if population.means.any():
        raise ValueError("The population must be centred; give the data's mean as `signal`.")
    if isinstance(shrinkage, str):
        raise ValueError(
            f"shrinkage must be a number, but is {shrinkage!r}; pass a fitted estimator's "
            "shrinkage_."
        )
    tau, p = check_positive(tau, "tau"), population.n_features
    signal = np.zeros(p) if signal is None else np.array(check_finite_array(signal, "signal"))
    if tau.ndim != 1 or signal.shape != (p,):
        raise ValueError(
            f"tau must have shape (n,), and signal shape ({p},), but they have {tau.shape} and "
            f"{signal.shape}."
        )
    n, class_sizes = len(tau), population.class_sizes(len(tau))
    structure = find_structure(population.covariances)
    if not class_sizes.all() or not structure.scale.all():
        raise ValueError(
            "Every class needs at least one sample, and a covariance that is not zero; the class "
            f"sizes are {class_sizes.tolist()}."
        )

    class_index = np.repeat(np.arange(population.n_classes), class_sizes)
    shrinkage = shrinkage or 0.0
    ridge = check_regularization(shrinkage, ridge) or 0.0
    if shrinkage:
        ridge = shrinkage * _compute_median_squared_norm(population, class_index, tau, signal) / p
    weight_function = make_weight_function(resolve_weight(weight), n, p, shrinkage)

    def make_resolvent_equation(U: Array) -> ResolventEquation:
        return ResolventEquation(
            structure, WeightDistribution(class_index, U, np.full(n, 1 / n)), n
        )

    rank = round(make_resolvent_equation(tau).rank)  # a sum of floats, which can be just below n
    check_solution_exists(
        weight_function, shrinkage, ridge, n=n, p=p, rank=rank, min_shrinkage=1 - rank / p
    )
    if weight_function.is_scale_invariant or not ridge:
        _check_subspace_condition(structure, class_sizes, min(weight_function.max_leverage, 1))

    # Solve for the weights, and check that they concentrate.
    group_index, scales = structure.group_index[class_index], tau * structure.scale[class_index]
    signal_in_basis = structure.rotate_vectors_to_basis(signal[:, None])
    Lambda, distances = DistanceEquation(
        moments=structure.moments,
        group_index=group_index,
        scales=scales,
        signal=signal_in_basis,
        weight_function=weight_function,
        ridge=ridge,
    ).solve()
    eta = weight_function.compute_eta(distances)
    weights = weight_function.u(eta)
    equation = make_resolvent_equation(tau * weights)
    state = equation.evaluate(Lambda, -ridge)
    check_no_dominant_direction(equation, state, weight_function, distances, scales)
    check_weight_concentration(state, weight_function, distances, group_index)

    # Treat the signal as a rank-one perturbation if possible, and otherwise as class means.
    spectrum = None
    if signal.any():
        perturbation = LowRankPerturbation(
            equation, signal_in_basis, weights[None] / n, group_index, scales * weights
        )
        spectrum = build_perturbed_spectrum(perturbation, list(find_bands(equation)))
    spectrum = spectrum or _predict_mixture_spectrum(population, class_index, tau, weights, signal)
    return ScatterSpectrum(
        **vars(spectrum),
        Lambda=Lambda[structure.group_index] * structure.scale,
        eta=eta,
        weights=weights,
        U=tau * weights,
        ridge=ridge,
        violations=_find_violations(weight_function, ridge),
    )


def _compute_median_squared_norm(
    population: Population, class_index: Array, tau: Array, signal: Array
) -> float:
    """The median of ‖√τ z + m‖² over the n samples. A dominant direction puts it below the mean.

    Each sample's squared norm is approximated by the shifted gamma distribution that has its first
    three cumulants for Gaussian z. `class_index` and `tau` have shape (n,), and `signal` (p,).
    """
    class_moments = []
    for C in population.covariances:
        C2 = C**2 if C.ndim == 1 else C @ C
        C_m = apply_operator(C, signal[:, None])[:, 0]
        traces = get_diagonal(C).sum(), get_diagonal(C2).sum(), np.sum(C2 * C)
        class_moments.append([*traces, signal @ C_m, C_m @ C_m])
    trace_C, trace_C2, trace_C3, m_C_m, m_C2_m = np.array(class_moments)[class_index].T
    mean = tau * trace_C + signal @ signal
    variance = 2 * tau**2 * trace_C2 + 4 * tau * m_C_m
    gamma_scale = (8 * tau**3 * trace_C3 + 24 * tau**2 * m_C2_m) / (2 * variance)
    gamma_shape = variance / gamma_scale**2

    def compute_cdf_residual(log_x: float) -> float:
        standardized = gamma_shape + (np.exp(log_x) - mean) / gamma_scale
        return gammainc(gamma_shape, standardized.clip(0)).mean() - 0.5

    # Each median lies between a third of the mean and twice the mean.
    bracket = np.log([mean.min() / 10, 2 * mean.max()])
    return float(np.exp(brentq(compute_cdf_residual, *bracket)))


def _check_subspace_condition(
    structure: MomentStructure, class_sizes: Array, max_leverage: float
) -> None:
    """Raise if a subspace holds too many samples: Kent and Tyler (1991), Ann. Statist. 19.

    The leverages in a subspace sum to at most its dimension, so the other samples must supply the
    rest. They can if a sample covariance has full rank when each sample counts as `max_leverage`.
    """
    n = class_sizes.sum()
    equation = ResolventEquation(
        structure, WeightDistribution.from_weights(None, class_sizes / n), n * max_leverage
    )
    if equation.rank < min(equation.n, equation.p) * (1 - LEVERAGE_RTOL):
        raise ValueError(
            "No solution exists: classes with singular covariances put too many samples in one "
            "subspace, and the estimate collapses onto it. Use more shrinkage."
        )


def _predict_mixture_spectrum(
    population: Population, class_index: Array, tau: Array, weights: Array, signal: Array
) -> Spectrum:
    """The spectrum of the samples z + m/√τ with the weights U = τ·u, as a mixture.

    Samples of one class in one quantile bin of τ form a component. Its mean is chosen to keep the
    trace exact. `class_index`, `tau` and `weights` have shape (n,), and `signal` (p,).
    """
    n, U = len(tau), tau * weights
    tau_ranks = np.argsort(np.argsort(tau, kind="stable")) if np.ptp(tau) and signal.any() else 0
    bin_index = tau_ranks * SCALE_BIN_COUNT // n
    keys, component_index = np.unique_inverse(class_index * SCALE_BIN_COUNT + bin_index)
    squared_factors = np.bincount(component_index, weights) / np.bincount(component_index, U)
    mixture = Population(
        [population.covariances[key // SCALE_BIN_COUNT] for key in keys],
        np.outer(np.sqrt(squared_factors), signal),
        np.bincount(component_index) / n,
    )
    return predict_spectrum(mixture, n, weights=[U[component_index == j] for j in range(len(keys))])


def _find_violations(weight_function: WeightFunction, ridge: float) -> tuple[str, ...]:
    """The hypotheses of the thesis's Theorem I.1 that fail."""
    endpoints = np.array([MIN_DISTANCE, MAX_DISTANCE])
    extrapolated = weight_function.u(endpoints * [1 / EXTRAPOLATION_FACTOR, EXTRAPOLATION_FACTOR])
    is_violated = {
        "u is not bounded": np.any(extrapolated > MAX_GROWTH_RATIO * weight_function.u(endpoints)),
        "t·u(t) reaches 1": weight_function.max_leverage > 1 - LEVERAGE_RTOL,
        "γ is zero": not ridge,
    }
    return tuple(description for description in is_violated if is_violated[description])
