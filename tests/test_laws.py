import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz

import rmtlib as rmt


@pytest.mark.parametrize("distribution", rmt.laws.SAMPLER_BY_NAME)
def test_sample_moments_match_population(distribution):
    C, mean = toeplitz(0.5 ** np.arange(5)), np.arange(5.0)
    X, _ = rmt.Population(C, mean).sample(200_000, law=distribution)
    np.testing.assert_allclose(X.mean(axis=0), mean, atol=0.01)
    np.testing.assert_allclose(np.cov(X.T), C, atol=0.02)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [("rademacher", 1), ("uniform", 1.8), ("laplace", 6), ("sphere", 2)],
)
def test_fourth_moment_matches_closed_form(distribution, expected):
    X = rmt.laws.draw(distribution, 100_000, 4)
    assert np.mean(X**4) == pytest.approx(expected, rel=0.03)


def test_unknown_name_raises_with_valid_names():
    with pytest.raises(ValueError, match="gaussian, rademacher"):
        rmt.laws.draw("normal", 2, 2)


@pytest.mark.parametrize("q", [1, 1.5, 2])
def test_lq_ball_is_uniform_and_isotropic(q):
    X = rmt.laws.draw(rmt.laws.lq_ball(q), 100_000, 4)
    volumes = (np.linalg.norm(X, q, axis=1) / rmt.laws.lq_ball_radius(q, 4)) ** 4
    np.testing.assert_allclose(np.quantile(volumes, [0.1, 0.5, 1]), [0.1, 0.5, 1], atol=0.005)
    np.testing.assert_allclose(np.cov(X.T), np.eye(4), atol=0.02)


@pytest.mark.parametrize(
    "distribution",
    [stats.t(9, 3), stats.Uniform(a=1, b=5), stats.Mixture([stats.Normal(), stats.Normal(mu=4)])],
)
def test_scipy_distribution_is_standardised(distribution):
    X = rmt.laws.draw(distribution, 20_000, 2)
    np.testing.assert_allclose([X.mean(), X.var()], [0, 1], atol=0.03)


def test_infinite_variance_raises():
    with pytest.raises(ValueError, match="finite variance"):
        rmt.laws.draw(stats.cauchy(), 5, 5)
