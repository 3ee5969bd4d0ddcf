import numpy as np
import pytest

import rmtlib as rmt
from tests.zoo.tables import load_downsampled_mnist

IMAGES = load_downsampled_mnist()[0][::4]


def simulate_mean_resolvent(pool, n, z, draw_count=30):
    def sample_resolvent(rng):
        X = pool.sample(n, seed=rng)[0]
        return np.linalg.inv(X.T @ X / n - z * np.eye(pool.n_features))

    return rmt.simulate(sample_resolvent, draw_count).mean


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "n"), [(IMAGES, 256), (IMAGES[::8], 64)], ids=["tall", "wide"])
@pytest.mark.parametrize("z", [-1e-3, 0.02 + 0.01j, 0.02 - 0.01j, 40.0])
def test_pool_equivalent_matches_mean_over_subsamples(rows, n, z):
    pool, A = rmt.Pool(rows), np.linspace(0, 1, 196)
    equivalent = rmt.deterministic_equivalent(pool, n, z)
    simulated = simulate_mean_resolvent(pool, n, z)
    assert equivalent.trace() == pytest.approx(np.trace(simulated), rel=0.01)
    assert equivalent.trace(A) == pytest.approx(A @ np.diag(simulated), rel=0.01)
    assert equivalent.trace(np.diag(A)) == pytest.approx(A @ np.diag(equivalent.matrix))
    assert np.iscomplexobj(equivalent.matrix) == np.iscomplexobj(equivalent.delta) == bool(z.imag)


def test_pool_is_more_accurate_than_moments_at_small_ridge():
    pool = rmt.Pool(IMAGES)
    simulated = np.trace(simulate_mean_resolvent(pool, 256, -1e-5))
    assert rmt.deterministic_equivalent(pool, 256, -1e-5).trace() == pytest.approx(
        simulated, rel=0.05
    )
    assert rmt.deterministic_equivalent(pool.moments(), 256, -1e-5).trace() < 0.9 * simulated


def test_full_sample_gives_exact_resolvent():
    X = np.vstack([np.zeros(5), np.random.default_rng(0).standard_normal((39, 5))])
    equivalent = rmt.deterministic_equivalent(rmt.Pool(X), 40, 0)
    np.testing.assert_allclose(equivalent.matrix, np.linalg.inv(X.T @ X / 40), atol=1e-10)
    leave_one_out_form = X[-1] @ np.linalg.solve(X[:-1].T @ X[:-1], X[-1])
    np.testing.assert_allclose(equivalent.delta[[0, -1]], [0, leave_one_out_form], rtol=1e-6)


def test_unsupported_input_raises():
    pool = rmt.Pool(IMAGES[::4])
    for z in (0, 0.02):
        with pytest.raises(ValueError, match="on the support"):
            rmt.deterministic_equivalent(pool, 100, z)
    with pytest.raises(ValueError, match="from_data"):
        rmt.deterministic_equivalent(pool, 257, -1)
    with pytest.raises(ValueError, match="no weights"):
        rmt.deterministic_equivalent(pool, 100, -1, weights=[1, 2])
    with pytest.raises(ValueError, match="need a Population"):
        rmt.deterministic_equivalent(pool, 100, -1).product(np.ones(196))
