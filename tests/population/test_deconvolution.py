import numpy as np
import pandas as pd
import pytest
from scipy.linalg import toeplitz

import rmtlib as rmt

COVARIANCES = {
    "white": np.ones,
    "Toeplitz": lambda p: toeplitz(0.7 ** np.arange(p)),
    "three atoms": lambda p: np.repeat([0.2, 0.6, 2, 2], p // 4),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", COVARIANCES)
@pytest.mark.parametrize(("n", "p", "max_distance"), [(300, 200, 0.05), (150, 300, 0.07)])
def test_estimate_predicts_spectrum_at_four_times_n(name, n, p, max_distance):
    population = rmt.Population(COVARIANCES[name](p))
    expected = rmt.predict_spectrum(population, 4 * n)
    x = expected.ppf(np.linspace(0.002, 0.998, 200))
    estimates = (rmt.Population.from_data(population.sample(n, seed=seed)[0]) for seed in range(5))
    distances = [
        np.abs(rmt.predict_spectrum(estimate, 4 * n).cdf(x) - expected.cdf(x)).max()
        for estimate in estimates
    ]
    assert np.mean(distances) < max_distance


@pytest.mark.slow
@pytest.mark.parametrize("name", COVARIANCES)
def test_estimate_predicts_test_error_at_four_times_n(name):
    shift = np.random.default_rng(100).normal(0, 0.06, 200)
    population = rmt.Population(COVARIANCES[name](200), [1 + shift, 1 - shift])
    estimates = [rmt.Population.from_data(*population.sample(300, seed=seed)) for seed in range(30)]
    expected, *errors = (
        rmt.predict_classifier(each, 1200, ridge=0.05).test_error
        for each in [population, *estimates]
    )
    assert abs(np.mean(errors) - expected) < 0.015


def test_estimate_converges_to_population_moments():
    C, means = toeplitz([2.0, 1, 0.3]), np.array([[0, 0, 5.0], [1, 2, 5], [-1, 0, 4]])
    X, y = rmt.Population(C, means, [0.2, 0.3, 0.5]).sample(50_000)
    population = rmt.Population.from_data(pd.DataFrame(X), pd.Series(np.array(["a", "b", "c"])[y]))
    np.testing.assert_allclose(population.covariances[0], C, atol=0.06)
    np.testing.assert_allclose(population.means, means, atol=0.04)
    np.testing.assert_allclose(population.proportions, [0.2, 0.3, 0.5])


@pytest.mark.parametrize("n", [40, 400])
def test_estimate_recovers_means_and_is_scale_equivariant(n):
    means = np.random.default_rng(100).normal(0, 3, (3, 100))
    X, y = rmt.Population(np.ones(100), means).sample(n)
    X[:, 7] = 2.0
    population, scaled = rmt.Population.from_data(X, y), rmt.Population.from_data(1e-6 * X, y)
    errors = np.delete(population.means - means, 7, axis=1)
    assert np.linalg.norm(errors) < 0.15 * np.linalg.norm(means)
    eigenvalues = [np.linalg.eigvalsh(each.covariances[0]) for each in (population, scaled)]
    np.testing.assert_allclose(1e12 * eigenvalues[1], eigenvalues[0], atol=1e-4)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.eye(2), None, "too few"),
        (np.ones((9, 2)), None, "do not vary"),
        (np.eye(9), [0, 1], "y must have"),
    ],
)
def test_invalid_input_raises(X, y, message):
    with pytest.raises(ValueError, match=message):
        rmt.Population.from_data(X, y)


@pytest.mark.parametrize("scale", [1e3, 1e6])
def test_large_variance_does_not_inflate_other_columns(scale):
    X = np.random.default_rng(0).standard_normal((500, 5)) * [scale, 1, 1, 1, 1]
    variances = np.diagonal(rmt.Population.from_data(X).covariances[0])
    np.testing.assert_allclose(variances, X.var(axis=0), rtol=0.2)


def test_large_offset_preserves_small_variance_in_other_column():
    X = np.random.default_rng(0).standard_normal((20_000, 3)) * [1, 1, 1e-5]
    unshifted, shifted = (
        rmt.Population.from_data(X + offset * np.eye(3)[0]).covariances[0] for offset in (0, 1.7e9)
    )
    assert shifted[2, 2] == pytest.approx(unshifted[2, 2], rel=1e-3)
    assert shifted[2, 2] == pytest.approx(1e-10, rel=0.1)
