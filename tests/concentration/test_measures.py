import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

from rmtlib.concentration import empirical_tail, scaling_exponent, spread, tail_exponent


def test_spread_equals_mean_pairwise_distance():
    values = 1e9 + np.random.default_rng(0).exponential(size=(50, 3))
    np.testing.assert_allclose(
        spread(values), [pdist(column[:, None]).mean() for column in values.T]
    )


def test_empirical_tail_matches_gaussian_survival_function():
    values, t = np.random.default_rng(0).normal(5, 1, 200_000), np.array([0, 1, 2.5])
    np.testing.assert_allclose(empirical_tail(values, t), 2 * stats.norm.sf(t), rtol=0.05)


@pytest.mark.parametrize("q", [0.5, 1, 2, 4])
def test_tail_exponent_matches_generalised_gaussian_shape(q):
    values = stats.gennorm(q, 7, 1e-3).rvs(200_000, random_state=0)
    assert tail_exponent(values) == pytest.approx(q, rel=0.04)


def test_scaling_exponent_matches_linregress():
    sizes, spreads = [10, 30, 100, 300], [1.0, 0.6, 0.3, 0.19]
    fit = stats.linregress(np.log(sizes), np.log(spreads))
    assert scaling_exponent(sizes, spreads) == pytest.approx((fit.slope, fit.stderr))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spread([1.0]), "two draws"),
        (lambda: tail_exponent([2, 2, 2]), "all equal"),
        (lambda: scaling_exponent([1, 2], [1, 2]), "three distinct"),
        (lambda: scaling_exponent([1, 2, 3], [1, 0, 2]), "positive"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
