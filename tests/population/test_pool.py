import numpy as np
import pandas as pd
import pytest

import rmtlib as rmt

X = np.random.default_rng(0).standard_normal((50, 3))


def test_sample_draws_distinct_rows_with_matching_targets():
    pool = rmt.Pool(pd.DataFrame(X), pd.Series(range(50), index=range(100, 150)))
    rows, y = pool.sample(30, seed=1)
    assert len(set(y)) == 30
    np.testing.assert_array_equal(rows, X[y])
    np.testing.assert_array_equal(pool.sample(30, seed=1)[1], y)
    assert rmt.Pool(X).sample(5)[1] is None


def test_pool_copies_its_input():
    rows, y = X.copy(), np.arange(50)
    pool = rmt.Pool(rows, y)
    rows[:], y[:] = 0, 0
    np.testing.assert_array_equal(pool.X, X)
    assert pool.y[-1] == 49


def test_moments_match_empirical_moments():
    pool = rmt.Pool(X, np.where(np.arange(50) < 20, "b", "a"))
    population = pool.moments()
    np.testing.assert_allclose(population.proportions, [0.6, 0.4])
    np.testing.assert_allclose(population.means[1], X[:20].mean(axis=0))
    np.testing.assert_allclose(population.covariances[0], np.cov(X[20:].T, bias=True))
    np.testing.assert_allclose(pool.moments(by_class=False).covariances[0], np.cov(X.T, bias=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[0],), "2-D"),
        ((X[:1],), "two rows"),
        ((X * np.nan,), "NaN"),
        ((X, np.arange(49)), r"shape \(50,\)"),
        ((X, [np.nan] + [1] * 49), "missing"),
        ((X, pd.Series([None] + ["a"] * 49, dtype="string")), "missing"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        rmt.Pool(*arguments)
