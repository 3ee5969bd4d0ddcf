"""Non-smooth and custom losses, one-vs-rest, SciPy noise distributions and the ridgeless limit."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, ndtr
from sklearn.linear_model import QuantileRegressor, RidgeClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import rmtlib as rmt
from rmtlib.losses import Huber, Loss, Quantile

P = 60
IDENTITY, ISOTROPIC = np.eye(P), rmt.Population(np.ones(P))
TWO_CLASSES = rmt.Population(np.ones(P), [-IDENTITY[0], IDENTITY[0]])


def predict_excess_risk(n, loss, noise, ridge=0, population=ISOTROPIC):
    options = {"loss": loss, "ridge": ridge, "noise": noise}
    return rmt.predict_regression(population, n, IDENTITY[0], **options).excess_risk


def make_smoothed_absolute_loss(epsilon):
    """The pseudo-Huber loss √(ε² + r²), which tends to |r| as ε → 0."""
    return Loss(
        lambda s, y: np.hypot(epsilon, s - y),
        lambda s, y: (s - y) / np.hypot(epsilon, s - y),
        lambda s, y: epsilon**2 / np.hypot(epsilon, s - y) ** 3,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "noise", [1.0, stats.norm(), stats.Normal(), stats.Mixture([stats.Normal(), stats.Normal()])]
)
def test_large_sample_risk_matches_huber_asymptotic_variance(noise):
    threshold = 0.01
    inlier_probability = 2 * ndtr(threshold) - 1
    variance = (
        inlier_probability
        - 2 * threshold * stats.norm.pdf(threshold)
        + threshold**2 * (1 - inlier_probability)
    ) / inlier_probability**2
    assert 1e6 * predict_excess_risk(1e6 * P, Huber(threshold), noise) == pytest.approx(
        variance, rel=1e-4
    )
    assert 1e6 * predict_excess_risk(1e6 * P, "absolute", noise) == pytest.approx(
        np.pi / 2, rel=1e-4
    )


def test_large_sample_risk_matches_quantile_asymptotic_variance():
    shift = stats.norm.ppf(0.9)
    asymptotic_variance = 0.9 * 0.1 / stats.norm.pdf(shift) ** 2
    assert 1e6 * predict_excess_risk(1e6 * P, Quantile(0.9), stats.norm(-shift)) == pytest.approx(
        asymptotic_variance, rel=1e-3
    )


@pytest.mark.slow
def test_absolute_and_squared_loss_risks_cross_at_published_ratio():
    """For Laplace noise the risks cross at p/n = 0.3 (El Karoui, Bean, Bickel, Lim and Yu 2013)."""

    def compute_risk_difference(ratio):
        n, noise = P / ratio, stats.laplace()
        return predict_excess_risk(n, "absolute", noise) - predict_excess_risk(n, "squared", noise)

    assert brentq(compute_risk_difference, 0.05, 0.8, xtol=1e-3) == pytest.approx(0.3, abs=0.02)


@pytest.mark.slow
def test_quantile_regression_matches_scikit_learn():
    noise, model = stats.expon(-1), QuantileRegressor(quantile=0.7, alpha=0, fit_intercept=False)

    def run_trial(rng):
        X = rng.standard_normal((3 * P, P))
        return np.sum(model.fit(X, noise.rvs(len(X), random_state=rng)).coef_ ** 2)

    simulated = rmt.simulate(run_trial, 100)
    assert predict_excess_risk(3 * P, Quantile(0.7), noise) == pytest.approx(
        simulated.mean, abs=3 * simulated.stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize("noise", [1.0, stats.t(3)])
def test_smoothed_absolute_loss_converges_to_absolute_loss(noise):
    absolute_risk = predict_excess_risk(2 * P, "absolute", noise, ridge=0.1)
    for epsilon in (1e-2, 1e-4, 1e-6):  # the losses differ by at most epsilon
        assert predict_excess_risk(
            2 * P, make_smoothed_absolute_loss(epsilon), noise, ridge=0.1
        ) == pytest.approx(absolute_risk, rel=2 * epsilon)


@pytest.mark.slow
def test_custom_hinge_matches_built_in_hinge():
    custom_loss = Loss(
        lambda s, y: (1 - y * s).clip(0), lambda s, y: -y * (y * s < 1), lambda s, y: 0, margin=True
    )
    custom, built_in = (
        rmt.predict_classifier(TWO_CLASSES, 2 * P, ridge=0.1, loss=loss)
        for loss in (custom_loss, "hinge")
    )
    assert custom.test_error == pytest.approx(built_in.test_error, rel=1e-6)
    assert custom.test_error_std == pytest.approx(built_in.test_error_std, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "model"),
    [
        ("squared", RidgeClassifier(0.1 * 180)),
        ("hinge", OneVsRestClassifier(SVC(kernel="linear", C=1 / (0.1 * 180)))),
    ],
)
@pytest.mark.parametrize("is_dense", [False, True])
def test_one_vs_rest_matches_scikit_learn(loss, model, is_dense):
    toeplitz_covariance = 0.4 ** np.abs(np.arange(P) - np.arange(P)[:, None])
    covariances = (
        [toeplitz_covariance, np.linspace(0.5, 2, P), np.ones(P)] if is_dense else np.ones(P)
    )
    population = rmt.Population(covariances, 2 * IDENTITY[::20], [1 / 6, 1 / 3, 1 / 2])
    X_test, y_test = population.sample(3000, seed=1)

    def run_trial(rng):
        training_set = population.sample(180, seed=rng)
        scores = model.fit(*training_set).decision_function(X_test)
        errors = np.mean(scores.argmax(axis=1) != y_test), 1 - model.score(*training_set)
        return np.r_[errors, np.cov(scores[y_test == 2].T).ravel()]

    simulated = rmt.simulate(run_trial, 60).mean
    predicted = rmt.predict_classifier(population, 180, ridge=0.1, loss=loss)
    np.testing.assert_allclose(
        [predicted.test_error, predicted.train_error], simulated[:2], atol=0.012
    )
    covariance = predicted.score_cov[2]
    np.testing.assert_allclose(covariance.ravel(), simulated[2:], atol=0.05 * covariance.max())
    if loss == "squared":  # the one-vs-rest scores sum to a constant
        assert abs(covariance.sum()) < 1e-5 * covariance.max()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared_hinge", "hinge", "logistic"])
def test_rare_class_without_signal_is_never_predicted(loss):
    population = rmt.Population([np.ones(P)] * 2, None, [0.001, 0.999])
    predicted = rmt.predict_classifier(population, 5000, ridge=0.01, loss=loss)
    assert predicted.test_error == pytest.approx(0.001, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "huber", "absolute"])
def test_ridgeless_risk_matches_minimum_norm_interpolator(loss):
    """The risk is ‖θ‖²(1 − n/p) + σ² n/(p − n) (Hastie, Montanari, Rosset and Tibshirani 2022)."""
    predicted = rmt.predict_regression(
        ISOTROPIC, [15, 30, 120], IDENTITY[0], loss=loss, ridge=0, noise=1.0
    )
    np.testing.assert_allclose(predicted.excess_risk[:2], [0.75 + 1 / 3, 0.5 + 1], rtol=1e-6)
    assert np.isinf(predicted.delta).tolist() == [True, True, False]


def test_ridgeless_risk_depends_on_covariance_rank():
    population = rmt.Population(np.repeat([1.0, 0.0], P // 2))
    assert predict_excess_risk(P, "squared", 1.0, population=population) == pytest.approx(
        1, rel=1e-6
    )


@pytest.mark.slow
def test_ridgeless_classifier_matches_simulation():
    def run_trial(rng):
        model = rmt.ConvexClassifier(ridge=0).fit(*TWO_CLASSES.sample(10 * P, seed=rng))
        margins = model.coef_[0, 0] + [-1, 1] * model.intercept_
        return ndtr(-margins / np.linalg.norm(model.coef_)).mean()

    simulated = rmt.simulate(run_trial, 100)
    predicted = rmt.predict_classifier(TWO_CLASSES, 10 * P, ridge=0)
    assert predicted.test_error == pytest.approx(simulated.mean, abs=3 * simulated.stderr)
    with pytest.raises(ValueError, match="can be separated"):
        rmt.predict_classifier(TWO_CLASSES, 2 * P, ridge=0)


@pytest.mark.slow
def test_ridgeless_hinge_matches_hard_margin_svm():
    def run_trial(rng):
        model = SVC(kernel="linear", C=1e6).fit(*TWO_CLASSES.sample(P, seed=rng))
        margins = model.coef_[0, 0] + [-1, 1] * model.intercept_
        return ndtr(-margins / np.linalg.norm(model.coef_)).mean()

    simulated = rmt.simulate(run_trial, 200)
    predicted = rmt.predict_classifier(TWO_CLASSES, P, ridge=0, loss="hinge")
    assert predicted.test_error == pytest.approx(simulated.mean, abs=3 * simulated.stderr)
    assert predicted.train_error == 0


@pytest.mark.slow
def test_infinite_risk_raises():
    custom_loss = Loss(lambda s, y: (s - y) ** 2 / 2, lambda s, y: s - y, lambda s, y: 1)
    with pytest.raises(ValueError, match="risk is infinite"):
        predict_excess_risk(2 * P, custom_loss, stats.cauchy(), ridge=0.1)
    with pytest.raises(ValueError, match="grow without bound"):
        predict_excess_risk(P / 2, "huber", stats.cauchy())


def test_mutating_arguments_does_not_change_lazy_results():
    ridge, n, theta = np.array([0.1]), np.array([100.0]), IDENTITY[0].copy()

    def predict_both_models():
        return (
            rmt.predict_classifier(TWO_CLASSES, n, ridge=ridge),
            rmt.predict_regression(ISOTROPIC, n, theta, loss="logistic", ridge=ridge),
        )

    expected = [result.coef_cov for result in predict_both_models()]
    results = predict_both_models()
    for argument in (ridge, n, theta):
        argument *= 3
    np.testing.assert_array_equal([result.coef_cov for result in results], expected)


LOGISTIC_FUNCTIONS = (
    lambda s, y: np.logaddexp(0, -y * s),
    lambda s, y: -y * expit(-y * s),
    lambda s, y: expit(s) * expit(-s),
)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (Loss(*LOGISTIC_FUNCTIONS), "pass margin=True"),
        (
            Loss(
                lambda s, y: (s - y) ** 4,
                lambda s, y: 4 * (s - y) ** 3,
                lambda s, y: 12 * (s - y) ** 2,
                margin=False,
            ),
            None,
        ),
        (
            Loss(
                LOGISTIC_FUNCTIONS[0],
                lambda s, y: -expit(-y * s),
                LOGISTIC_FUNCTIONS[2],
                margin=True,
            ),
            "slope is not",
        ),
        (Loss(*LOGISTIC_FUNCTIONS[:2], lambda s, y: expit(s), margin=True), "curvature is not"),
        (
            Loss(
                lambda s, y: -np.cos(s - y), lambda s, y: np.sin(s - y), lambda s, y: np.cos(s - y)
            ),
            "not convex",
        ),
        (
            Loss(
                lambda s, y: np.exp(s) - y * s, lambda s, y: np.exp(s) - y, lambda s, y: np.exp(s)
            ),
            "must be one of",
        ),
    ],
)
def test_custom_loss_is_validated(loss, message):
    if message is None:  # for n ≫ p, the risk of r⁴ is p/n times E(r³)²/(3 E r²)²
        assert 1e6 * predict_excess_risk(1e6 * P, loss, 1.0) == pytest.approx(15 / 9, rel=1e-3)
        return
    with pytest.raises(ValueError, match=message):
        rmt.predict_classifier(TWO_CLASSES, 100, ridge=1, loss=loss)


@pytest.mark.parametrize(
    ("model", "alternative"),
    [
        (rmt.ConvexClassifier("hinge"), "SVC"),
        (rmt.ConvexRegressor("absolute"), "QuantileRegressor"),
        (rmt.ConvexRegressor(Quantile(0.9)), "QuantileRegressor"),
    ],
)
def test_estimators_reject_non_smooth_loss_and_name_alternative(model, alternative):
    with pytest.raises(ValueError, match=alternative):
        model.fit(*TWO_CLASSES.sample(20))
