"""`sample_weight` and `class_weight`."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score

import rmtlib as rmt
from rmtlib._utils.arrays import compute_weighted_median
from tests.zoo.tables import draw_split


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.5, 1: 7}])
@pytest.mark.parametrize("name", ["imbalanced", "wide", "wine"])
def test_weighted_classifier_matches_logistic_regression(name, class_weight):
    X, labels, _ = draw_split(name)[0]
    weights = np.random.default_rng(0).exponential(size=len(X))
    model = rmt.ConvexClassifier(ridge=0.05, class_weight=class_weight).fit(X, labels, weights)
    factors = np.ones(3)
    if class_weight == "balanced":
        factors = 1 / np.bincount(labels, weights)
    elif class_weight:
        factors[:2] = 0.5, 7
    row_weights = weights * factors[labels]
    reference = LogisticRegression(alpha=row_weights.sum() / 20, solver="newton-cg", tol=1e-10)
    np.testing.assert_allclose(model.coef_, reference.fit(X, labels, row_weights).coef_, atol=1e-6)


def test_weighted_least_squares_and_loo_scores_match_ridge():
    X, _, y = draw_split("square")[0]
    weights = np.random.default_rng(0).exponential(size=len(X)) * (np.arange(len(X)) > 2)
    model = rmt.ConvexRegressor("squared", ridge=0.1).fit(X, y, weights)
    reference = Ridge(0.1 * weights.sum())
    np.testing.assert_allclose(model.coef_, reference.fit(X, y, weights).coef_, atol=1e-8)
    refits = [
        reference.fit(X, y, weights * (np.arange(len(X)) != i)).predict(X[[i]])[0]
        for i in range(len(X))
    ]
    np.testing.assert_allclose(model.loo_scores_, refits, atol=1e-7)
    assert model.loo_error_ == pytest.approx(np.average((refits - y) ** 2, weights=weights))


@pytest.mark.parametrize("model", [rmt.ConvexClassifier(), rmt.ConvexRegressor()])
def test_integer_weights_match_repeated_rows(model):
    X, labels, _ = draw_split("two binary columns")[0]
    cells, counts = np.unique(np.c_[X, labels], axis=0, return_counts=True)
    by_row = clone(model).fit(X, labels)
    by_cell = clone(model).fit(cells[:, :2], cells[:, 2], counts)
    np.testing.assert_allclose(by_cell.coef_, by_row.coef_, rtol=1e-6)
    assert by_cell.loo_error_ == pytest.approx(by_row.loo_error_)


def test_balanced_class_weight_improves_balanced_accuracy():
    (X, labels, _), test = draw_split("imbalanced")
    unweighted, balanced = (
        balanced_accuracy_score(test.labels, model.fit(X, labels).predict(test.X))
        for model in (rmt.ConvexClassifier(), rmt.ConvexClassifier(class_weight="balanced"))
    )
    assert balanced > unweighted + 0.1


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([1, 1, 1], {}, r"shape \(4,\)"),
        ([1, -1, 1, 1], {}, "zero or positive"),
        ([0, 0, 0, 0], {}, "Every sample_weight is zero"),
        ([1, 0, 1, 0], {}, "one class has any weight"),
        (None, {"class_weight": {0: -1}}, "class_weight must be zero or positive"),
        (None, {"class_weight": "even"}, "'class_weight' parameter"),
    ],
)
def test_invalid_weights_raise(weights, options, message):
    with pytest.raises(ValueError, match=message):
        rmt.ConvexClassifier(**options).fit([[0], [1], [2], [3]], [0, 1, 0, 1], weights)


@pytest.mark.parametrize("seed", range(20))
def test_weighted_median_matches_lower_median_of_repeated_values(seed):
    rng = np.random.default_rng(seed)
    values, counts = rng.integers(0, 9, 12), np.append(rng.integers(0, 4, 11), 1)
    repeated = np.sort(values.repeat(counts))
    assert compute_weighted_median(values, counts / 10) == repeated[(len(repeated) - 1) // 2]
