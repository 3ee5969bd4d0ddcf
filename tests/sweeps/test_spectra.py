"""`predict_spectrum` and `predict_scatter` on random populations."""

import numpy as np
import pytest
from scipy.stats import chi2

import rmtlib as rmt
from tests.sweeps.populations import draw_covariances, draw_proportions, to_dense_matrix
from tests.sweeps.reference import assert_matches_draws, compute_covariance_factor

pytestmark = pytest.mark.slow


def assert_is_distribution_with_mean(spectrum, mean):
    assert spectrum.expect(np.ones_like) == pytest.approx(1, abs=1e-6)
    assert spectrum.expect(lambda x: x) == pytest.approx(mean, rel=1e-3)
    assert np.all(np.diff(spectrum.cdf([*spectrum.support.ravel(), np.inf])) > -1e-9)


def draw_spectrum_case(seed):
    """The population, n and sample weights for `predict_spectrum`."""
    rng = np.random.default_rng(seed)
    p = rng.choice([5, 30, 100, 100])
    class_count = rng.integers(1, 4)
    variance_scale = 10.0 ** rng.choice([-6, 0, 6])
    if rng.random() < 0.5:
        covariances = draw_covariances(rng, p, class_count, variance_scale)
    else:
        covariances = [variance_scale * (index + 1) * np.ones(p) for index in range(class_count)]
    means = (
        rng.standard_normal((class_count, p)) * rng.choice([0, 1, 10]) * (variance_scale / p) ** 0.5
    )
    n = max(2, round(p * 10 ** rng.uniform(-0.7, 1.3)))
    dof = rng.choice([1, 2, 2, 5])
    if rng.random() < 0.6:
        weights = 1 / rng.chisquare(dof, rng.choice([7, min(n, 200)]))
    else:
        weights = np.ones(1)
    return rmt.Population(covariances, means, draw_proportions(rng, class_count)), n, weights


def test_spectrum_has_expected_mass_and_moments(seed):
    population, n, weights = draw_spectrum_case(seed)
    covariances = list(map(to_dense_matrix, population.covariances))
    proportions = population.proportions
    squared_norms = [np.trace(C) for C in covariances] + np.sum(population.means**2, axis=1)
    mean = weights.mean() * proportions @ squared_norms / population.n_features
    spectrum = rmt.predict_spectrum(population, n, weights=weights)
    assert_is_distribution_with_mean(spectrum, mean)

    # The second moment depends on n: E tr S² = tr (E S)² + E w²‖x‖⁴/n, to leading order.
    # Cases with spikes are excluded, as a spike is a point mass that omits its own variance.
    if not population.means.any() and not spectrum.spikes.size:
        expected_matrix = weights.mean() * np.tensordot(proportions, covariances, 1)
        sampling_term = np.mean(weights**2) * proportions @ squared_norms**2 / n
        expected = np.sum(expected_matrix**2) + sampling_term
        result = spectrum.expect(np.square) * population.n_features
        assert result == pytest.approx(expected, rel=1e-3)


def compute_custom_weight(t):
    """A stable weight function that is neither smooth nor monotone."""
    return np.minimum(t, 1 / (1 + 5 * t))


def draw_scatter_case(seed):
    """The population, the rows' scales tau and keyword arguments for `predict_scatter`."""
    rng = np.random.default_rng(seed)
    p = rng.choice([10, 30, 100])
    class_count = rng.integers(1, 3)
    variance_scale = 10.0 ** rng.choice([-6, 0, 6])
    n = max(6, round(p * 10 ** rng.uniform(-0.5, 0.7)))
    tau = rng.choice([np.ones(n), 1 / rng.chisquare(2, n), rng.lognormal(0, 2, n)])
    options = {"weight": rng.choice(["huber", "student", "tyler", compute_custom_weight])}
    regularizers = [
        {},
        {"shrinkage": rng.uniform(0, 1)},
        {"ridge": variance_scale * 10 ** rng.uniform(-6, 3)},
    ]
    options |= regularizers[rng.integers(3)]
    options["signal"] = rng.standard_normal(p) * rng.choice([0, 1, 3]) * (variance_scale / p) ** 0.5
    return rmt.Population(draw_covariances(rng, p, class_count, variance_scale)), tau, options


def compute_weights(weight, distances, n, p):
    """Reference weight functions of the squared Mahalanobis distances."""
    if weight == "huber":
        cutoff = chi2.ppf(0.9, p)
        return np.minimum(1, cutoff / distances) / (chi2.cdf(cutoff, p + 2) + 0.1 * cutoff / p)
    if weight == "student":
        return (5 + p) / (5 + distances)
    return p / distances if weight == "tyler" else weight(distances / n)


def fit_weights(X, weight, shrinkage=0.0, ridge=0.0, max_iterations=50_000):
    """The M-estimator's weights by Picard iteration, or None if it does not converge."""
    n, p = X.shape
    squared_norms = np.sum(X**2, axis=1)
    ridge = ridge or shrinkage * np.median(squared_norms) / p
    if not ridge and np.linalg.matrix_rank(X) < p:
        return None
    weights = np.ones(n)
    for _ in range(max_iterations):
        eigenvalues, eigenvectors = np.linalg.eigh((X.T * weights) @ X / n + ridge * np.eye(p))
        # The iterate becomes singular, or its scale tends to 0 or infinity.
        if eigenvalues[0] < 1e-13 * eigenvalues[-1] or not 1e-12 < np.median(weights) < 1e12:
            return None
        previous_weights = weights
        distances = (X @ eigenvectors) ** 2 @ (1 / eigenvalues)
        weights = (1 - shrinkage) * compute_weights(weight, distances, n, p)
        if np.allclose(weights, previous_weights, rtol=1e-7, atol=0):
            # Tyler's estimate with no ridge is defined up to scale: normalise its trace to p.
            is_scale_free = weight == "tyler" and not ridge
            return weights * p / np.mean(weights * squared_norms) if is_scale_free else weights
    return None


def draw_elliptical_rows(rng, population, tau):
    """Elliptical rows √tau · x with Gaussian x, ordered by class."""
    p = population.n_features
    class_sizes = population.class_sizes(len(tau))
    classes = zip(class_sizes, map(compute_covariance_factor, population.covariances), strict=True)
    rows = [rng.standard_normal((size, p)) @ factor.T for size, factor in classes]
    return np.sqrt(tau)[:, None] * np.vstack(rows)


def is_error_justified(message, population, X, options):
    """Whether a necessary condition holds for the cause that the error `message` gives."""
    n, p = X.shape
    if message.startswith("No solution exists"):
        # At n = p, any weights solve Tyler's equation, so it defines no estimate.
        weights = fit_weights(X, max_iterations=500, **options)
        return weights is None or (n == p and options == {"weight": "tyler"})
    if message.startswith("A few directions dominate"):
        spectra = [np.linalg.eigvalsh(to_dense_matrix(C)) for C in population.covariances]
        return any(eigenvalues[-1] > 2 * eigenvalues.mean() for eigenvalues in spectra)
    return message.startswith("The weights do not concentrate") and n < 2 * p + 20


def test_scatter_matches_simulation_or_raises_justified_error(seed):
    population, tau, options = draw_scatter_case(seed)
    rng = np.random.default_rng(seed)
    signal = options.pop("signal")
    p = population.n_features
    try:
        result = rmt.predict_scatter(population, tau, signal=signal, **options)
    except ValueError as error:
        message = str(error)
    else:
        traces = [np.trace(to_dense_matrix(C)) for C in population.covariances]
        squared_norms = tau * np.repeat(traces, population.class_sizes(len(tau))) + signal @ signal
        assert_is_distribution_with_mean(result, np.mean(result.weights * squared_norms) / p)
        fitted_weights = [
            fit_weights(draw_elliptical_rows(rng, population, tau) + signal, **options)
            for _ in range(8)
        ]
        assert all(weights is not None for weights in fitted_weights)
        log_ratios = np.log(np.array(fitted_weights) / result.weights).mean(axis=1)
        # The logarithm of a quadratic form has a bias of one over its effective dimension.
        assert_matches_draws(0, log_ratios, rtol=0, atol=6 / p)
        return
    X = draw_elliptical_rows(rng, population, tau)
    assert is_error_justified(message, population, X, options), message
