"""Fluctuations of a fit between training sets, against simulation.

With 800 draws, a standard deviation has a relative standard error of 2.5%.
"""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz
from scipy.special import expit, ndtr
from sklearn.svm import SVC

import rmtlib as rmt

P, DRAW_COUNT = 80, 800
IDENTITY, TOEPLITZ, DIAGONAL = (
    np.eye(P),
    toeplitz(0.5 ** np.arange(P)),
    np.diag(np.linspace(0.3, 2, P)),
)
HETEROSCEDASTIC = rmt.Population(
    [TOEPLITZ, DIAGONAL], [1.5 * IDENTITY[0], -1.5 * IDENTITY[40]], [0.3, 0.7]
)
ISOTROPIC = rmt.Population(np.ones(P), [-2 * IDENTITY[0], 2 * IDENTITY[0]])
THETA = 5**0.5 * IDENTITY[0]


def assert_projection_stds_match(predicted, directions, coefs):
    for direction in directions:
        assert np.sqrt(direction @ predicted.coef_cov @ direction) == pytest.approx(
            np.std(coefs @ direction), rel=0.1
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("population", "n", "options"),
    [
        (HETEROSCEDASTIC, 160, {"ridge": 0.02}),
        (HETEROSCEDASTIC, 50, {"ridge": 0.1, "loss": "squared"}),
        (HETEROSCEDASTIC, 160, {"ridge": 0.1, "loss": "hinge"}),
        (ISOTROPIC, 160, {"ridge": 1, "fit_intercept": False}),
    ],
)
def test_classifier_fluctuations_match_simulation(population, n, options):
    model = rmt.ConvexClassifier(**options)
    if options.get("loss") == "hinge":
        model = SVC(kernel="linear", C=1 / (n * options["ridge"]))
    covariances = np.array([np.diag(C) if C.ndim == 1 else C for C in population.covariances])

    def run_trial(rng):
        coef = model.fit(*population.sample(n, seed=rng)).coef_[0]
        margins = [-1, 1] * (population.means @ coef + model.intercept_)
        class_errors = ndtr(-margins / (covariances @ coef @ coef) ** 0.5)
        return np.r_[population.proportions @ class_errors, coef]

    errors, coefs = np.hsplit(rmt.simulate(run_trial, DRAW_COUNT).draws, [1])
    predicted = rmt.predict_classifier(population, n, **options)
    assert predicted.test_error == pytest.approx(errors.mean(), rel=0.02)
    assert predicted.test_error_std == pytest.approx(errors.std(), rel=0.1)
    assert_projection_stds_match(predicted, [predicted.coef_mean, IDENTITY[0], IDENTITY[7]], coefs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "loss", "ridge", "noise"),
    [
        (160, "logistic", 0.05, None),
        (160, rmt.losses.Huber(1), 0.1, stats.t(3)),
        (320, "squared", 0, stats.laplace()),
        (40, "squared", 0, stats.norm(scale=0.5)),
    ],
)
def test_teacher_model_fluctuations_match_simulation(n, loss, ridge, noise):
    population = rmt.Population(TOEPLITZ)
    estimator_class = rmt.ConvexRegressor if noise else rmt.ConvexClassifier
    model = estimator_class(loss, ridge=ridge, fit_intercept=False)

    def run_trial(rng):
        X = population.sample(n, seed=rng)[0]
        y = (
            X @ THETA + noise.rvs(n, random_state=rng)
            if noise
            else rng.random(n) < expit(X @ THETA)
        )
        return model.fit(X, y).coef_.ravel()

    errors = rmt.simulate(run_trial, DRAW_COUNT).draws - THETA
    predicted = rmt.predict_regression(population, n, THETA, loss=loss, ridge=ridge, noise=noise)
    risks = np.sum(errors @ TOEPLITZ * errors, axis=1)
    assert predicted.excess_risk_std == pytest.approx(risks.std(), rel=0.1)
    assert_projection_stds_match(predicted, [IDENTITY[0], IDENTITY[7]], errors)


def test_large_sample_covariance_is_inverse_fisher_information():
    """The thesis's formula, `noise_cov`, underestimates the variance along θ."""
    score_distribution = stats.norm(scale=5**0.5)
    information = [
        score_distribution.expect(lambda t, k=k: expit(t) * expit(-t) * (t**2 / 5) ** k)
        for k in (1, 0)
    ]
    predicted = rmt.predict_regression(
        rmt.Population(np.ones(P)), 1e7, THETA, loss="logistic", ridge=0
    )
    np.testing.assert_allclose(
        1e7 * np.diagonal(predicted.coef_cov)[:2], np.reciprocal(information), rtol=1e-3
    )
    assert predicted.noise_cov[0, 0] < predicted.coef_cov[0, 0] / 2


def test_least_squares_risk_has_chi_square_std():
    predicted = rmt.predict_regression(
        rmt.Population(TOEPLITZ), 1e7, THETA, loss="squared", ridge=0, noise=3
    )
    assert predicted.excess_risk_std == pytest.approx(9 * (2 * P) ** 0.5 / 1e7, rel=1e-3)


def test_risk_std_is_infinite_without_fourth_noise_moment():
    custom_loss = rmt.losses.Loss(lambda s, y: (s - y) ** 2 / 2, lambda s, y: s - y, lambda s, y: 1)
    for loss in ("squared", custom_loss):
        options = {"loss": loss, "ridge": 0.1, "noise": stats.t(3)}
        predicted = rmt.predict_regression(rmt.Population(TOEPLITZ), 200, THETA, **options)
        assert predicted.excess_risk < predicted.excess_risk_std == np.inf


def test_binary_softmax_fluctuations_equal_logistic():
    softmax = rmt.predict_classifier(HETEROSCEDASTIC, [100, 200], ridge=0.2, loss="softmax")
    logistic = rmt.predict_classifier(HETEROSCEDASTIC, [100, 200], ridge=0.1)
    np.testing.assert_allclose(softmax.test_error_std, logistic.test_error_std)
    np.testing.assert_allclose(-4 * softmax.coef_cov[:, 0, :, 1], logistic.coef_cov)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coef_cov", "test_error_std"])
def test_multiclass_fluctuations_raise(name):
    predicted = rmt.predict_classifier(rmt.Population(np.ones(P), IDENTITY[:3]), 200, ridge=1)
    with pytest.raises(ValueError, match="only known for two classes"):
        getattr(predicted, name)


@pytest.mark.slow
def test_non_unique_intercept_is_midpoint_and_std_raises():
    predicted = rmt.predict_classifier(ISOTROPIC, 200, ridge=1e4, loss="hinge")
    assert abs(predicted.intercept) < 0.01 * predicted.score_cov[0] ** 0.5
    with pytest.raises(ValueError, match="intercept is not unique"):
        _ = predicted.test_error_std
