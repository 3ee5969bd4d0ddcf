import tracemalloc

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz
from sklearn.covariance import EmpiricalCovariance, LedoitWolf
from sklearn.utils.estimator_checks import parametrize_with_checks
from statsmodels.robust.covariance import cov_tyler

import rmtlib as rmt
from rmtlib.scatter.fitting import fit_scatter

WEIGHT_NAMES = ["huber", "student", "tyler"]


def sample_data(n, p, nu=None, seed=0):
    rng, C = np.random.default_rng(seed), toeplitz(0.7 ** np.arange(p))
    X = rmt.Population(C).sample(n, seed=rng)[0]
    return (X if nu is None else X / np.sqrt(rng.chisquare(nu, (n, 1)) / nu)), C


def compute_shape_error(estimate, target):
    return np.linalg.norm(estimate / np.trace(estimate) - target / np.trace(target))


def assert_solves_estimating_equation(model, X, u):
    rows = X - model.location_
    regularized = model.scatter_ + model.ridge_ * np.eye(X.shape[1])
    d = np.einsum("ij,ji->i", rows.conj(), np.linalg.solve(regularized, rows.T)).real
    expected = (1 - model.shrinkage_) * (rows.T * u(d)) @ rows.conj() / len(X)
    np.testing.assert_allclose(model.scatter_, expected, atol=1e-7 * np.abs(expected).max())
    np.testing.assert_allclose(model.precision_ @ model.covariance_, np.eye(X.shape[1]), atol=1e-7)


@parametrize_with_checks(
    [rmt.RobustScatter()],
    expected_failed_checks=lambda _: {"check_complex_data": "complex data is supported"},
)
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("n", "p"), [(500, 5), (60, 50), (51, 50)])
def test_tyler_matches_statsmodels(n, p):
    X, _ = sample_data(n, p, nu=2)
    model = rmt.RobustScatter("tyler", shrinkage=0, assume_centered=True).fit(X)
    expected = cov_tyler(X, normalize="trace", maxiter=5000, eps=1e-12).cov
    np.testing.assert_allclose(model.scatter_, expected, atol=1e-7)


@pytest.mark.parametrize("name", WEIGHT_NAMES)
@pytest.mark.parametrize(("n", "p"), [(200, 20), (40, 40), (30, 70)])
@pytest.mark.parametrize("part_count", [1, 2], ids=["real", "complex"])
def test_named_weights_solve_estimating_equation(name, n, p, part_count):
    X = sample_data(n, p, nu=3)[0] + 5
    X = X + 1j * np.roll(sample_data(n, p, nu=3, seed=1)[0], 1, axis=1) if part_count == 2 else X
    distance_distribution = stats.chi2(part_count * p, scale=1 / part_count)
    r = distance_distribution.ppf(0.9)
    b = (distance_distribution.expect(ub=r) + 0.1 * r) / p
    u = {
        "huber": lambda d: np.minimum(1, r / d) / b,
        "student": lambda d: (5 + part_count * p) / (5 + part_count * d),
        "tyler": lambda d: p / d,
    }
    model = rmt.RobustScatter(name).fit(X)
    assert_solves_estimating_equation(model, X, u[name])
    assert np.iscomplexobj(model.covariance_) == (part_count == 2)
    rows = X - model.location_
    assert model.mahalanobis(X)[0] == pytest.approx(rows[0].conj() @ model.precision_ @ rows[0])


@pytest.mark.parametrize("p", [30, 90])
@pytest.mark.parametrize("u", [lambda t: np.minimum(t, 1 / (1 + 5 * t)), lambda t: t**-0.5])
def test_custom_weight_with_ridge_solves_estimating_equation(u, p):
    X, _ = sample_data(60, p, nu=1)
    assert_solves_estimating_equation(
        rmt.RobustScatter(u, ridge=0.1).fit(X), X, lambda d: u(d / 60)
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", WEIGHT_NAMES)
@pytest.mark.parametrize(("n", "p"), [(5000, 1), (3000, 4), (300, 300), (100, 400)])
def test_gaussian_trace_is_consistent_and_scale_equivariant(name, n, p):
    X, _ = sample_data(n, p)
    model = rmt.RobustScatter(name).fit(X)
    assert np.trace(model.covariance_) / p == pytest.approx(1, abs=0.07)
    for unit in (1e-8, 1e8):
        scaled = rmt.RobustScatter(name).fit(unit * X).covariance_ / unit**2
        np.testing.assert_allclose(scaled, model.covariance_, atol=1e-5)


@pytest.mark.parametrize("n", [80, 100, 130])
def test_shape_error_is_competitive_with_ledoit_wolf_and_fixed_shrinkage(n):
    for nu, max_ratio in ((2, 1), (None, 1.1)):
        X, C = sample_data(n, 100, nu)
        error = compute_shape_error(rmt.RobustScatter().fit(X).covariance_, C)
        assert error < max_ratio * compute_shape_error(LedoitWolf().fit(X).covariance_, C)
        fits = (rmt.RobustScatter(shrinkage=rho).fit(X) for rho in np.linspace(0.3, 0.9, 7))
        assert error < 1.1 * min(compute_shape_error(fit.covariance_, C) for fit in fits)


def test_outliers_are_downweighted_for_wide_data():
    X, _ = sample_data(100, 200)
    X[:5] *= 20
    model = rmt.RobustScatter().fit(X)
    assert model.weights_[:5].max() < 0.05 * np.median(model.weights_)
    X[:5] += 20
    assert np.abs(model.fit(X).location_).mean() < 0.15


DEGENERATE_TRANSFORMS = {
    "zero rows": lambda X: np.vstack([X, np.zeros((30, 20))]),
    "duplicate rows": lambda X: np.vstack([X, np.tile(X[0], (15, 1))]),
    "ties": lambda X: (X > 0.8).astype(int),
    "duplicate column": lambda X: np.c_[X, X[:, 0]],
    "constant column": lambda X: np.c_[X, np.full(len(X), 0.3)],
    "mixed units": lambda X: X * np.geomspace(1e-3, 1e3, 20),
    "n = p": lambda X: X[:20],
    "n = p + 1": lambda X: X[:21],
    "three samples": lambda X: X[:3],
    "two samples": lambda X: X[:2],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WEIGHT_NAMES)
@pytest.mark.parametrize("case", DEGENERATE_TRANSFORMS)
@pytest.mark.parametrize("assume_centered", [False, True])
def test_degenerate_data_gives_positive_definite_covariance(name, case, assume_centered):
    X = DEGENERATE_TRANSFORMS[case](sample_data(80, 20, nu=4)[0])
    model = rmt.RobustScatter(name, assume_centered=assume_centered).fit(X)
    rows = X - model.location_
    np.testing.assert_allclose(model.scatter_, (rows.T * model.weights_) @ rows / len(X), atol=1e-9)
    assert np.linalg.eigvalsh(model.covariance_)[0] > 0
    assert 0.1 < np.trace(model.covariance_) / np.mean(np.sum(rows**2, axis=1)) < 3


def test_tyler_ignores_zero_rows():
    X, _ = sample_data(80, 20)
    model = rmt.RobustScatter("tyler", shrinkage=0, assume_centered=True)
    np.testing.assert_allclose(
        model.fit(DEGENERATE_TRANSFORMS["zero rows"](X)).scatter_, model.fit(X).scatter_
    )


def test_huber_is_consistent_without_rescaling():
    X, C = sample_data(40_000, 5)
    np.testing.assert_allclose(rmt.RobustScatter(shrinkage=0).fit(X).scatter_, C, atol=0.03)


def test_wide_fit_allocates_no_p_by_p_matrix():
    X, _ = rmt.datasets.load_khan()
    tracemalloc.start()
    fit_scatter(np.ascontiguousarray(X), rmt.weights.Huber())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.shape[1] ** 2 * 8 / 4


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((40, 80), {"weight": "tyler", "shrinkage": 0.3, "assume_centered": True}, "above 0.5"),
        ((40, 40), {"weight": "tyler", "shrinkage": 0, "assume_centered": True}, "No solution"),
        ((40, 40), {"weight": "student", "shrinkage": 0}, "39 of 40"),
        ((80, 10), {"weight": "tyler", "ridge": 0.1}, "diverges with ridge=0.1"),
        ((80, 10), {"weight": lambda t: np.exp(-t)}, "faster than 1/t near t = 1"),
        ((80, 10), {"weight": lambda t: 0.01 / (1 + t), "shrinkage": 0}, "collapses"),
        ((80, 10), {"weight": "cauchy"}, "huber, student, tyler"),
        ((80, 10), {"shrinkage": 1}, r"\[0, 1\)"),
        ((80, 10), {"shrinkage": 0.1, "ridge": 1}, "not both"),
    ],
)
def test_invalid_options_raise_with_cause(shape, options, message):
    with pytest.raises(ValueError, match=message):
        rmt.RobustScatter(**options).fit(sample_data(*shape)[0])


def test_automatic_shrinkage_increases_if_a_subspace_holds_most_rows():
    X = np.random.default_rng(0).standard_normal((300, 10))
    X[:270, 2:] = 0
    model = rmt.RobustScatter("tyler", assume_centered=True).fit(X)
    # The plane's leverages sum to (1 − shrinkage)·p·270/300, which must be below its dimension.
    assert model.shrinkage_ > 1 - 2 / 9
    assert_solves_estimating_equation(model, X, lambda d: 10 / d)


def test_unbounded_weight_does_not_amplify_a_row_at_the_location():
    X, _ = sample_data(60, 5)
    model = rmt.RobustScatter(lambda t: t**-0.5, ridge=0.1, assume_centered=True)
    expected = model.fit(np.vstack([X, np.zeros(5)])).scatter_
    np.testing.assert_allclose(model.fit(np.vstack([X, np.full(5, 1e-16)])).scatter_, expected)


def test_max_iter_raises_convergence_error():
    with pytest.raises(rmt.ConvergenceError, match="residual reached"):
        rmt.RobustScatter(shrinkage=0.1, max_iter=2).fit(sample_data(80, 20, nu=2)[0])


@pytest.mark.parametrize(("p", "density"), [(2, 0.16), (5, 0.05), (2, 0.3)])
def test_trace_is_preserved_for_mostly_tied_rows(p, density):
    X = 1.0 * (np.random.default_rng(0).random((500, p)) < density)
    assert 0.5 < np.trace(rmt.RobustScatter().fit(X).covariance_) / X.var(axis=0).sum() < 2.5


def test_badly_scaled_column_does_not_inflate_other_variances():
    X = sample_data(500, 5)[0] * [1e8, 1, 1, 1, 1]
    assert rmt.RobustScatter().fit(X).covariance_[1, 1] == pytest.approx(1, abs=0.2)


def test_score_and_error_norm_match_scikit_learn_and_accept_complex_data():
    X, C = sample_data(100, 6)
    model = rmt.RobustScatter().fit(X)
    assert model.score(X) == pytest.approx(EmpiricalCovariance.score(model, X))
    assert model.error_norm(C, "spectral") == pytest.approx(
        EmpiricalCovariance.error_norm(model, C, "spectral")
    )
    Z = (sample_data(5000, 1)[0] + 1j * sample_data(5000, 1, seed=1)[0]) / 2**0.5
    assert model.fit(Z).score(Z) == pytest.approx(-1 - np.log(np.pi), abs=0.05)


@pytest.mark.parametrize("weight", ["tyler", "huber"])
def test_unregularized_scatter_has_full_rank_with_zero_entries(weight):
    X = np.random.default_rng(0).standard_normal((160, 4))
    X[::4, 0] = 0
    X[1] = 0
    model = rmt.RobustScatter(weight, shrinkage=0, assume_centered=True).fit(X)
    np.testing.assert_allclose(model.scatter_, (X.T * model.weights_) @ X / len(X), atol=1e-12)
    assert np.linalg.matrix_rank(model.scatter_) == 4


@pytest.mark.parametrize("dtype", [float, complex])
def test_masked_entries_raise(dtype):
    rows = np.random.default_rng(0).standard_normal((30, 4)).astype(dtype)
    masked = np.ma.masked_where(rows.real > 1, rows)
    with pytest.raises(ValueError, match="X has masked entries"):
        rmt.RobustScatter().fit(masked)
    with pytest.raises(ValueError, match="X has masked entries"):
        rmt.RobustScatter().fit(rows).mahalanobis(masked)
