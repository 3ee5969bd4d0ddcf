import pickle

import numpy as np
import pytest
from scipy.linalg import toeplitz
from sklearn.covariance import EmpiricalCovariance, LedoitWolf
from sklearn.utils import estimator_html_repr

import rmtlib as rmt
from tests.zoo import tables as zoo


@pytest.mark.parametrize(("n", "p"), [(300, 150), (100, 200)])
@pytest.mark.parametrize("is_complex", [False, True])
def test_eigenvalues_match_oracle_variances(n, p, is_complex):
    C = toeplitz(0.8 ** np.arange(p))
    X, imaginary = np.split(rmt.Population(C).sample(2 * n, seed=0)[0], 2)
    if is_complex:
        phases = np.exp(1j * np.arange(p))
        X, C = (X + 1j * imaginary) * phases / 2**0.5, C * np.outer(phases, phases.conj())
    model = rmt.RobustScatter().fit(X + 7)
    eigenvectors = np.linalg.eigh(model.scatter_)[1]
    oracle = (
        eigenvectors
        * np.sum(eigenvectors.conj() * (C @ eigenvectors), axis=0)
        @ eigenvectors.conj().T
    )
    raw = model.scatter_ * p / np.trace(model.scatter_)
    # Most of the distance from the raw scatter matrix to the oracle is removed.
    assert np.linalg.norm(model.covariance_ - oracle) ** 2 < 0.5 * np.linalg.norm(raw - oracle) ** 2
    assert np.linalg.norm(model.covariance_ - C) < 1.1 * np.linalg.norm(oracle - C)


def test_dominant_eigenvalue_is_preserved_for_wide_data():
    X = zoo.draw_single_factor(np.random.default_rng(0), (60, 400))
    max_eigenvalue = np.linalg.eigvalsh(rmt.RobustScatter().fit(X).covariance_)[-1]
    assert max_eigenvalue == pytest.approx(400 * X.mean(axis=1).var(ddof=1), rel=0.1)


@pytest.mark.parametrize("probability", [0.03, 0.3, 0.5])
@pytest.mark.parametrize("shrinkage", ["auto", 0.2])
def test_binary_column_matches_sample_mean_and_variance(probability, shrinkage):
    X = zoo.make_bernoulli_sampler(probability)(np.random.default_rng(0), (400, 1))
    model = rmt.RobustScatter(shrinkage=shrinkage).fit(X)
    assert model.location_[0] == pytest.approx(X.mean())
    assert model.covariance_[0, 0] == pytest.approx(X.var(), rel=0.02)


@pytest.mark.parametrize(("n", "p"), [(200, 3), (200, 40), (50, 200), (8, 6)])
@pytest.mark.parametrize("outlier_scale", [1e2, 1e8])
def test_covariance_is_robust_to_gross_outliers(n, p, outlier_scale):
    X = np.random.default_rng(0).standard_normal((n, p))
    uncontaminated = rmt.RobustScatter().fit(X).covariance_
    X[: 1 + n // 20] *= outlier_scale
    contaminated = rmt.RobustScatter().fit(X).covariance_
    assert np.linalg.norm(contaminated - uncontaminated) < 0.5 * np.linalg.norm(uncontaminated)


@pytest.mark.slow
@pytest.mark.parametrize("n", [150, 500])
def test_portfolio_risk_is_below_ledoit_wolf_for_heavy_tails(n):
    loadings = np.random.default_rng(0).normal([[1.2], [0], [0]], 0.35, (3, 100))
    C = loadings.T @ loadings + np.diag(np.linspace(0.5, 1.5, 100) ** 2)

    def compute_risks(rng):
        X = rmt.Population(C).sample(n, seed=rng)[0] / np.sqrt(rng.chisquare(3, (n, 1)))
        models = rmt.RobustScatter(), LedoitWolf()
        portfolios = [model.fit(X).precision_.sum(axis=1) for model in models]
        return [w @ C @ w / w.sum() ** 2 for w in portfolios]

    robust_risk, ledoit_wolf_risk = rmt.simulate(compute_risks, 10).mean
    assert robust_risk < 0.95 * ledoit_wolf_risk


@pytest.mark.parametrize(("n", "p"), [(600, 200), (150, 300)])
def test_default_scatter_matches_predicted_spectrum(n, p):
    tau, population = np.geomspace(0.1, 10, n), rmt.Population(np.linspace(0.5, 2, p))
    X = np.sqrt(tau)[:, None] * population.sample(n, seed=0)[0]
    model = rmt.RobustScatter(assume_centered=True).fit(X)
    predicted = rmt.predict_scatter(population, tau, weight="huber", shrinkage=model.shrinkage_)
    eigenvalues = np.linalg.eigvalsh(model.scatter_)[-min(n, p) :]
    assert np.abs(predicted.cdf(eigenvalues) - np.arange(p - len(eigenvalues), p) / p).max() < 0.02


@pytest.mark.parametrize("options", [{}, {"shrinkage": 0.8}, {"ridge": 0.5}])
def test_dense_attributes_are_deferred_for_wide_data(options):
    X, X_test = np.split(zoo.draw_single_factor(np.random.default_rng(0), (60, 90)), 2)
    model = rmt.RobustScatter(**options).fit(X)
    score, _ = model.score(X_test), estimator_html_repr(model)
    assert not {"scatter_", "covariance_", "precision_"} & set(vars(model))
    model = pickle.loads(pickle.dumps(model))
    assert score == pytest.approx(EmpiricalCovariance.score(model, X_test))
    np.testing.assert_array_equal(model.covariance_, model.covariance_.T)
    for p in (90, 50, 10):  # a refit discards the previous attributes
        model.fit(X[:, :p])
        np.testing.assert_allclose(model.eigenvalues_[::-1], np.linalg.eigvalsh(model.covariance_))


def test_covariance_is_invariant_to_row_order():
    X = zoo.draw_split("heavy-tailed")[0].X
    original, reordered = (rmt.RobustScatter().fit(rows).covariance_ for rows in (X, X[::-1]))
    np.testing.assert_allclose(original, reordered, atol=1e-6)


def test_invalid_options_raise_scikit_learn_errors():
    X = zoo.draw_split("narrow")[0].X
    with pytest.raises(NotImplementedError, match="frobenius"):
        rmt.RobustScatter().fit(X).error_norm(np.eye(5), norm="nuc")
    with pytest.raises(ValueError, match="The 'assume_centered' parameter"):
        rmt.RobustScatter(assume_centered="False").fit(X)
