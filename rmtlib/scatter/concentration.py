"""Checks that the samples' weights concentrate, as `predict_scatter` assumes."""

from collections.abc import Callable

import numpy as np

from .._utils.arrays import Array
from ..resolvent.equation import EquationState, ResolventEquation
from ..weights import WeightFunction

MAX_EIGENVALUE_BIAS = 0.15  # relative; beyond it the prediction is refused
# The median eigenvalue's relative bias per unit of variance of the log weights. Simulations of
# Tyler's and Student's weights with p from 10 to 150 give about this value.
BIAS_PER_VARIANCE = 0.7
POWER_ITERATION_COUNT = 30  # a dominant eigenvector converges in far fewer
FINITE_DIFFERENCE_RATIO = 1.25  # the multiplicative step in distance


def _compute_elasticity(function: Callable[[Array], Array], distances: Array) -> Array:
    """d log f / d log t as all the (n,) distances t are scaled, by a central difference."""
    lower = function(distances / FINITE_DIFFERENCE_RATIO)
    upper = function(distances * FINITE_DIFFERENCE_RATIO)
    return np.log(upper / lower) / (2 * np.log(FINITE_DIFFERENCE_RATIO))


def check_no_dominant_direction(
    equation: ResolventEquation,
    state: EquationState,
    weight_function: WeightFunction,
    distances: Array,
    scales: Array,
) -> None:
    """Raise if a sample's weight depends too much on one of its coordinates.

    If one direction contributes the fraction s of a distance, and the weights have the elasticity
    e, the eigenvalue along it has a relative bias of about 2·s·e. A fraction up to 2/rank, twice
    the isotropic one, is harmless. The leave-one-out `distances` and `scales` have shape (n,).
    """
    elasticity = _compute_elasticity(
        lambda t: scales @ weight_function.compute_weights(t), distances
    )
    for group_index, eigenvalues in enumerate(equation.structure.group_eigenvalues):
        # Power iteration for the largest eigenvalue of CR, whose trace is the mean distance.
        vector = np.random.default_rng(0).standard_normal((equation.p, 1))
        for _ in range(POWER_ITERATION_COUNT):
            vector /= np.linalg.norm(vector)
            vector = equation.moments.apply(state.traces.inverse.apply(vector))[group_index]
        fraction = np.linalg.norm(vector) / state.traces.first_order[group_index]
        if 2 * abs(elasticity) * (fraction - 2 / len(eigenvalues)) > MAX_EIGENVALUE_BIAS:
            raise ValueError(
                f"A few directions dominate: one makes up {fraction:.0%} of a sample's distance, "
                "so the weights depend on it, which the theory excludes. Use a smaller shrinkage "
                "or ridge, or project out the covariance's leading eigenvectors."
            )


def check_weight_concentration(
    state: EquationState, weight_function: WeightFunction, distances: Array, group_index: Array
) -> None:
    """Raise if the weights vary too much between draws, as they do when n is near p.

    A leave-one-out distance is a quadratic form of relative variance 2 tr(CR)²/(tr CR)². The
    randomness of R multiplies that by 1/(1 − ρ), with ρ the Jacobian's spectral radius. For Tyler's
    weight with no ridge, this adds 2/(n − p) to the variance of a log weight, however large p is.
    The leave-one-out `distances` and `group_index` have shape (n,).
    """
    elasticities = _compute_elasticity(weight_function.compute_weights, distances)
    relative_variances = 2 * np.diagonal(state.traces.second_order) / state.traces.first_order**2
    spectral_radius = np.abs(np.linalg.eigvals(state.relative_jacobian)).max()
    # The lower bound 1/n leaves at least one degree of freedom.
    amplification = spectral_radius / max(1 - spectral_radius, 1 / state.n)
    log_weight_variance = amplification * np.mean(elasticities**2 * relative_variances[group_index])
    if BIAS_PER_VARIANCE * log_weight_variance > MAX_EIGENVALUE_BIAS:
        raise ValueError(
            f"The weights do not concentrate: n = {state.n:g} is too close to the dimension, so "
            f"each varies by about {log_weight_variance**0.5:.0%} between draws, which the theory "
            "excludes. Use more samples, or a larger shrinkage."
        )
