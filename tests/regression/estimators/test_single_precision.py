"""Large searches for the ridge use single precision, which must not change the fit."""

import numpy as np
import pytest
from scipy.linalg import helmert
from sklearn.datasets import load_breast_cancer, load_digits

import rmtlib as rmt
from rmtlib.regression._common.multi_output import SoftmaxLoss
from rmtlib.regression.estimators import ridge_search


def load_mnist_subset():
    X, y = rmt.datasets.load_mnist()
    return X[::8, ::3], y[::8]


def load_digits_subset():
    X, y = load_digits(return_X_y=True)
    return X[:400], y[:400]


def make_nearly_collinear():
    """The signal is the small difference between two columns, which single precision loses."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((400, 20)), rng.integers(2, size=400)
    return np.column_stack([X, X[:, 0] + 1e-3 * (y + rng.standard_normal(400))]), y


LOADERS = [
    load_mnist_subset,
    load_digits_subset,
    make_nearly_collinear,
    lambda: load_breast_cancer(return_X_y=True),
]


@pytest.mark.slow
@pytest.mark.parametrize("load_data", LOADERS)
def test_float32_search_matches_float64_search(monkeypatch, load_data):
    X, y = load_data()
    monkeypatch.setattr(ridge_search, "MIN_FLOAT32_HESSIAN_COST", np.inf)
    double = rmt.ConvexClassifier().fit(X, y)
    monkeypatch.setattr(ridge_search, "MIN_FLOAT32_HESSIAN_COST", 0)
    order = np.random.default_rng(0).permutation(len(X))
    for scale in (1, 3e-7, 3e5, 1e30):
        single = rmt.ConvexClassifier().fit(scale * X[order], y[order])
        assert single.ridge_ / scale**2 == pytest.approx(double.ridge_, rel=1e-12)
        np.testing.assert_allclose(single.loo_scores_, double.loo_scores_[order], atol=1e-3)
        np.testing.assert_allclose(
            single.decision_function(scale * X), double.decision_function(X), atol=1e-6
        )


@pytest.mark.parametrize("top_class", range(5))
@pytest.mark.parametrize("margin", [0, 60])
def test_softmax_curvature_is_accurate_at_large_margin(top_class, margin):
    """A covariance is also half the mean squared difference of two draws."""
    logits = np.random.default_rng(top_class).standard_normal(5) + margin * (
        np.arange(5) == top_class
    )
    probabilities = np.exp(logits) / np.exp(logits).sum()
    differences = helmert(5)[:, :, None] - helmert(5)[:, None, :]
    expected = (
        np.einsum("aij,bij,i,j->ab", differences, differences, probabilities, probabilities) / 2
    )
    actual = SoftmaxLoss(5).curvature(helmert(5) @ logits, 2 * np.eye(5)[0] - 1)
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12 * expected.max())
