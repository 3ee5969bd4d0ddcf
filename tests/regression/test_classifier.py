"""`predict_classifier` on Gaussian mixtures."""

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.special import expit, ndtr
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import rmtlib as rmt

P, N = 100, 200
IDENTITY, TOEPLITZ, VARIANCES = np.eye(P), toeplitz(0.5 ** np.arange(P)), np.linspace(0.3, 2, P)
DENSE_MIXTURE = rmt.Population(
    [TOEPLITZ, VARIANCES], [1.5 * IDENTITY[0], -1.5 * IDENTITY[50]], [0.3, 0.7]
)


def test_logistic_error_matches_published_value():
    # Loureiro et al. 2021.
    population = rmt.Population(np.full(P, 0.5), [-IDENTITY[0], IDENTITY[0]])
    predicted = rmt.predict_classifier(population, 3 * P, ridge=0.01 / 3, fit_intercept=False)
    assert predicted.test_error == pytest.approx(0.131023, abs=5e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "fit_intercept", "model"),
    [
        ("logistic", True, LogisticRegression(alpha=0.02 * N, solver="newton-cholesky")),
        ("squared", True, RidgeClassifier(0.02 * N)),
        ("squared_hinge", False, LinearSVC(C=0.5 / (0.02 * N), fit_intercept=False, dual=False)),
    ],
)
def test_binary_prediction_matches_scikit_learn(loss, fit_intercept, model):
    def run_trial(rng):
        X, y = DENSE_MIXTURE.sample(N, seed=rng)
        coef = model.fit(X, y).coef_.ravel()
        scores = DENSE_MIXTURE.means @ coef + model.intercept_
        errors = ndtr([1, -1] * scores / np.sqrt([coef @ TOEPLITZ @ coef, VARIANCES @ coef**2]))
        return np.r_[errors, 1 - model.score(X, y), coef]

    with threadpool_limits(1):
        simulated = rmt.simulate(run_trial, 300)
    predicted = rmt.predict_classifier(
        DENSE_MIXTURE, N, ridge=0.02, loss=loss, fit_intercept=fit_intercept
    )
    np.testing.assert_allclose(predicted.class_errors, simulated.mean[:2], atol=0.01)
    assert predicted.train_error == pytest.approx(simulated.mean[2], abs=0.003)
    assert np.all(np.abs(predicted.coef_mean - simulated.mean[3:]) < 4.5 * simulated.stderr[3:])
    assert np.trace(predicted.coef_cov) == pytest.approx(
        simulated.draws[:, 3:].var(axis=0).sum(), rel=0.04
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("class_count", "covariances"), [(3, [TOEPLITZ, VARIANCES, VARIANCES[::-1]]), (6, TOEPLITZ)]
)
def test_softmax_prediction_matches_scikit_learn(class_count, covariances):
    n = 396
    weights = np.arange(3, class_count + 3)
    population = rmt.Population(
        covariances, 2.2 * IDENTITY[::17][:class_count], weights / weights.sum()
    )
    model = LogisticRegression(alpha=0.05 * n)
    test_set = population.sample(20_000, seed=1)

    def run_trial(rng):
        training_set = population.sample(n, seed=rng)
        model.fit(*training_set)
        return np.r_[
            1 - model.score(*test_set), 1 - model.score(*training_set), model.coef_.ravel()
        ]

    with threadpool_limits(1):
        simulated = rmt.simulate(run_trial, 80)
    predicted = rmt.predict_classifier(population, n, ridge=0.05)
    np.testing.assert_allclose(
        [predicted.test_error, predicted.train_error], simulated.mean[:2], atol=0.008
    )
    assert np.all(
        np.abs(predicted.coef_mean.ravel() - simulated.mean[2:]) < 5 * simulated.stderr[2:]
    )
    assert np.einsum("aiai", predicted.noise_cov) == pytest.approx(
        simulated.draws[:, 2:].var(axis=0).sum(), rel=0.05
    )


def test_errors_are_invariant_to_zero_padding():
    covariances = [np.pad(TOEPLITZ, (0, 5)), np.pad(VARIANCES, (0, 5))]
    padded = rmt.Population(
        covariances, np.pad(DENSE_MIXTURE.means, ((0, 0), (0, 5))), DENSE_MIXTURE.proportions
    )
    errors = [
        rmt.predict_classifier(population, N, ridge=0.01).class_errors
        for population in (DENSE_MIXTURE, padded)
    ]
    np.testing.assert_allclose(*errors, rtol=1e-5)


def test_binary_softmax_equals_logistic_at_half_ridge():
    softmax = rmt.predict_classifier(DENSE_MIXTURE, N, ridge=0.2, loss="softmax")
    logistic = rmt.predict_classifier(DENSE_MIXTURE, N, ridge=0.1)
    np.testing.assert_allclose(
        softmax.coef_mean[1] - softmax.coef_mean[0], logistic.coef_mean, atol=1e-5
    )
    assert softmax.test_error == pytest.approx(logistic.test_error, abs=1e-4)


@pytest.mark.slow
def test_custom_loss_broadcasts_over_parameter_grid():
    custom_loss = rmt.losses.Loss(
        lambda s, y: np.logaddexp(0, -y * s),
        lambda s, y: -y * expit(-y * s),
        lambda s, y: expit(s) * expit(-s),
        margin=True,
    )
    grid = rmt.predict_classifier(
        DENSE_MIXTURE, [[50], [N]], ridge=[0.01, 0.1, 1], loss=custom_loss
    )
    assert grid.coef_cov.shape == (2, 3, P, P)
    assert grid.test_error[1, 1] == pytest.approx(
        rmt.predict_classifier(DENSE_MIXTURE, N, ridge=0.1).test_error, rel=1e-4
    )


def test_score_pdf_integrates_to_error_rates():
    predicted = rmt.predict_classifier(DENSE_MIXTURE, N, ridge=0.3)
    s = np.linspace(0, 12, 4000)
    assert np.trapezoid(predicted.score_pdf(s, 0), s) == pytest.approx(
        predicted.class_errors[0], abs=1e-5
    )
    class_train_errors = [
        np.trapezoid(predicted.score_pdf(sign * s, class_index, training=True), s)
        for class_index, sign in enumerate([1, -1])
    ]
    assert DENSE_MIXTURE.proportions @ class_train_errors == pytest.approx(
        predicted.train_error, abs=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "squared_hinge", "huber", "squared"])
@pytest.mark.parametrize("separation", [0, 1, 3, 8])
def test_solver_converges_for_every_ridge_and_scale(loss, separation):
    def predict_test_errors(scale):
        means = scale * separation * np.array([IDENTITY[0], -IDENTITY[50]])
        population = rmt.Population(
            [scale**2 * VARIANCES, scale**2 * np.ones(P)], means, [0.25, 0.75]
        )
        ridges = scale**2 * np.geomspace(1e-6, 1e3, 10)
        return rmt.predict_classifier(
            population, [[30], [N], [3000]], ridge=ridges, loss=loss
        ).test_error

    expected = predict_test_errors(1)
    np.testing.assert_allclose(predict_test_errors(1e5), expected, atol=1e-6)
    np.testing.assert_allclose(expected[:, -1], 0.25)  # ridge → ∞ predicts the majority class


@pytest.mark.parametrize(
    ("population", "options", "message"),
    [
        (rmt.Population(VARIANCES), {"ridge": 1}, "2 to 20 classes"),
        (DENSE_MIXTURE, {"ridge": -1}, "ridge must be zero or positive"),
        (DENSE_MIXTURE, {"ridge": [1, 2, 3]}, "For a grid"),
        (rmt.Population([VARIANCES, 0 * VARIANCES]), {"ridge": 1}, "not zero"),
    ],
)
def test_invalid_input_raises(population, options, message):
    with pytest.raises(ValueError, match=message):
        rmt.predict_classifier(population, [N, N], **options)


def test_intercept_absorbs_translation():
    shifted = rmt.Population(
        DENSE_MIXTURE.covariances, DENSE_MIXTURE.means + 1e6, DENSE_MIXTURE.proportions
    )
    expected, result = (
        rmt.predict_classifier(population, N, ridge=0.1) for population in (DENSE_MIXTURE, shifted)
    )
    assert result.test_error == pytest.approx(expected.test_error, rel=1e-5)
    np.testing.assert_allclose(
        shifted.means @ result.coef_mean + result.intercept, expected.score_mean, rtol=1e-4
    )
