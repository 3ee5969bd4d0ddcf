"""`predict_classifier` on random Gaussian mixtures."""

import numpy as np
import pytest
from scipy.special import ndtri
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import rmtlib as rmt
from rmtlib.losses import as_loss
from tests.sweeps.populations import draw_covariances, draw_proportions, to_dense_matrix
from tests.sweeps.reference import (
    assert_matches_draws,
    compute_block_count,
    compute_covariance_factor,
    draw_block_diagonal_rows,
    draw_sobol_points,
)

pytestmark = pytest.mark.slow

LOSSES = ["logistic", "softmax", "squared", "huber", "absolute", "hinge", "squared_hinge"]


def draw_classifier_case(seed):
    """A random mixture, and keyword arguments for `predict_classifier`."""
    rng = np.random.default_rng(seed)
    class_count = rng.choice([2, 3, 4, 6, 10, 20], p=[0.5, 0.22, 0.16, 0.08, 0.03, 0.01])
    p = rng.choice([5, 30, 100])
    variance_scale = 10.0 ** rng.choice([-6, 0, 0, 6])
    covariances = draw_covariances(rng, p, class_count, variance_scale)
    feature_stds = np.sqrt(np.mean([np.diagonal(to_dense_matrix(C)) for C in covariances], axis=0))
    directions = rng.standard_normal((class_count, p)) * feature_stds
    separation = rng.choice([0, 0.5, 2, 2, 5])
    means = directions * separation / p**0.5
    options = {
        "n": max(round(p * 10 ** rng.uniform(-1, 2)), 2 * class_count),
        "ridge": variance_scale * 10 ** rng.uniform(-10, 6),
        "loss": rng.choice([*LOSSES, rmt.losses.Quantile(0.3)]),
        "fit_intercept": rng.random() < 0.7,
    }
    return rmt.Population(covariances, means, draw_proportions(rng, class_count)), options


def estimate_error_rate(mean, covariance, label):
    """The probability that Gaussian scores predict a class other than `label`."""
    scores = mean + (compute_covariance_factor(covariance) @ ndtri(draw_sobol_points(len(mean)))).T
    predicted_labels = scores[:, 0] > 0 if len(mean) == 1 else scores.argmax(axis=1)
    return np.mean(predicted_labels != label)


def test_prediction_satisfies_stationarity_conditions(seed):
    population, options = draw_classifier_case(seed)
    result = rmt.predict_classifier(population, **options)
    class_count, p = population.means.shape
    assert 0 <= result.train_error <= 1 + 1e-12

    # The error rates must match the score distribution.
    coef = result.coef_mean.reshape(-1, p)
    means = population.means @ coef.T + result.intercept
    score_covariances = result.score_cov.reshape(class_count, len(coef), len(coef))
    error_rates = list(
        map(estimate_error_rate, means, score_covariances, range(class_count), strict=True)
    )
    np.testing.assert_allclose(result.class_errors, error_rates, atol=0.01)
    assert result.test_error == pytest.approx(population.proportions @ error_rates, abs=0.01)

    # The score variances must match the second moments of the coefficients.
    noise_covariances = np.einsum("cicj->cij", result.noise_cov.reshape(len(coef), p, len(coef), p))
    second_moments = coef[:, :, None] * coef[:, None] + noise_covariances
    variances = np.einsum("acc->ac", score_covariances)
    covariances = list(map(to_dense_matrix, population.covariances))
    expected_variances = np.einsum("aij,cij->ac", covariances, second_moments)
    np.testing.assert_allclose(variances, expected_variances, rtol=0.01, atol=1e-12)
    if options["loss"] == "softmax" or (class_count > 2 and options["loss"] == "logistic"):
        return

    # The objective's gradient vanishes, and its inner product with β gives λ E‖β‖² = E[ξζ].
    # Integrate over the standardised score g on a uniform grid.
    g = np.linspace(-12, 12, 20_001)
    density = np.exp(-(g**2) / 2)
    quadrature_weights = density * population.proportions[:, None] / density.sum()
    y = (2 * np.eye(class_count) - 1)[:, -1:]
    delta = result.delta.reshape(class_count, -1)[:, -1:]
    z = result.score_mean.reshape(class_count, -1)[:, -1:] + np.sqrt(variances[:, -1:]) * g
    zeta, derivative = as_loss(options["loss"]).proximal(z, y, delta)
    terms = -quadrature_weights * derivative * zeta
    penalty = options["ridge"] * np.trace(second_moments[-1])
    # Smaller score variances are not resolved next to an intercept of order 1.
    if variances.min() > 1e-10:
        assert terms.sum() == pytest.approx(penalty, abs=2e-3 * np.abs(terms).sum())
        if class_count == 2:
            train_error = np.sum(quadrature_weights * (y * zeta < 0))
            assert result.train_error == pytest.approx(train_error, abs=2e-3)
    if class_count == 2:
        eigenvalues = np.linalg.eigvalsh(result.coef_cov)
        assert eigenvalues[0] > -1e-3 * eigenvalues[-1]
        try:
            is_std_valid = 0 <= result.test_error_std <= 0.5
        except ValueError as error:
            is_std_valid = (
                "intercept is not unique" in str(error)
                and not as_loss(options["loss"]).has_curvature
            )
        assert is_std_valid


def test_error_rates_match_simulation(seed):
    """Keep the case's moments, but use sizes, ridges and losses that scikit-learn fits quickly."""
    population, options = draw_classifier_case(seed)
    rng = np.random.default_rng(seed)
    means, covariances = population.means[:4], population.covariances[:4]
    class_count, p = means.shape
    block_count = compute_block_count(p)
    class_sizes = rng.integers(80, 400, class_count) * 2 // class_count
    variance_scale = np.mean([np.trace(to_dense_matrix(C)) for C in covariances]) / p
    n = class_sizes.sum()
    ridge = np.clip(options["ridge"] / variance_scale, 1e-2, 10)
    loss = "logistic" if class_count == 2 and seed % 2 else "squared"
    fit_intercept = options["fit_intercept"]
    predicted = rmt.predict_classifier(
        rmt.Population(covariances, means, class_sizes / n),
        n / block_count,
        ridge=ridge * variance_scale,
        loss=loss,
        fit_intercept=fit_intercept,
    )

    model = RidgeClassifier(n * ridge, fit_intercept=fit_intercept)
    if loss == "logistic":
        model = LogisticRegression(
            alpha=n * ridge, fit_intercept=fit_intercept, solver="newton-cholesky", tol=1e-8
        )
    factors = list(map(compute_covariance_factor, covariances))
    labels = np.repeat(np.arange(class_count), class_sizes)

    def draw_rows():
        rows = [
            draw_block_diagonal_rows(rng, size, block_count, factor)
            for size, factor in zip(class_sizes, factors, strict=True)
        ]
        offsets = np.tile(means, block_count)[labels] / np.sqrt(block_count)
        return (np.vstack(rows) + offsets) / np.sqrt(variance_scale)

    errors = []
    for _ in range(8):
        X = draw_rows()
        model.fit(X, labels)
        errors.append([np.mean(model.predict(rows) != labels) for rows in (X, draw_rows())])
    assert_matches_draws([predicted.train_error, predicted.test_error], errors, rtol=0, atol=0.01)
