"""The default estimators, against scikit-learn's, and their error estimates against test errors."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error

import rmtlib as rmt
from tests.zoo.compare import assert_mean_at_most, assert_unbiased, evaluate_splits, skip_if_grouped
from tests.zoo.tables import DATASETS

pytestmark = [
    pytest.mark.slow,
    # Warnings from the scikit-learn baselines.
    pytest.mark.filterwarnings("ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


def compute_log_losses(train, test, groups=None):
    """The test log losses of `ConvexClassifier` and `LogisticRegressionCV`."""
    model = rmt.ConvexClassifier().fit(train.X, train.labels, groups=groups)
    # Centre the baseline's data, as it does not converge under a large offset.
    center = train.X.mean(axis=0)
    baseline = LogisticRegressionCV(scoring="neg_log_loss").fit(train.X - center, train.labels)
    return (
        log_loss(test.labels, model.predict_proba(test.X)),
        log_loss(test.labels, baseline.predict_proba(test.X - center)),
    )


def compute_relative_errors(y, *predictions):
    """The mean squared error of each prediction, divided by the variance of y."""
    return [mean_squared_error(y, predicted) / y.var() for predicted in predictions]


def test_classifier_loss_is_at_most_logistic_regression_cv(table_name):
    compute_losses = partial(compute_log_losses, groups=DATASETS[table_name].groups)
    assert_mean_at_most(*evaluate_splits(table_name, compute_losses, 4), margin=0.01)


def test_classifier_loss_is_below_baseline_on_small_separable_samples():
    datasets = [
        replace(DATASETS[name], n=30) for name in ["breast cancer", "wine", "iris", "no noise"]
    ]
    losses = [
        compute_log_losses(*dataset.draw_split(np.random.default_rng(seed)))
        for dataset in datasets
        for seed in range(12)
    ]
    loss, baseline_loss = np.mean(losses, axis=0)
    assert loss < baseline_loss


def test_regressor_error_is_at_most_ridge_cv(table_name):
    def compute_errors(train, test):
        model = rmt.ConvexRegressor().fit(train.X, train.y, groups=DATASETS[table_name].groups)
        center = train.X.mean(axis=0)
        baseline = RidgeCV(np.geomspace(1e-3, 1e5, 17)).fit(train.X - center, train.y)
        predictions = model.predict(test.X), baseline.predict(test.X - center)
        return compute_relative_errors(test.y, *predictions)

    assert_mean_at_most(*evaluate_splits(table_name, compute_errors, 6), margin=0.02)


@pytest.mark.parametrize("ridge", ["auto", 1e-9])
def test_classifier_leave_one_out_error_is_unbiased(table_name, ridge):
    def compute_errors(train, test):
        model = rmt.ConvexClassifier(ridge=ridge)
        model.fit(train.X, train.labels, groups=DATASETS[table_name].groups)
        return model.loo_error_, 1 - model.score(test.X, test.labels)

    draw_count = 3 if table_name == "digits" else 12
    assert_unbiased(*evaluate_splits(table_name, compute_errors, draw_count), margin=0.015)


def test_regressor_leave_one_out_error_is_unbiased(table_name):
    def compute_errors(train, test):
        model = rmt.ConvexRegressor().fit(train.X, train.y, groups=DATASETS[table_name].groups)
        errors = model.loo_error_, mean_squared_error(test.y, model.predict(test.X))
        return np.divide(errors, test.y.var())

    assert_unbiased(*evaluate_splits(table_name, compute_errors, 12), margin=0.02)


def test_elm_error_is_at_most_ridge_cv_on_same_features(table_name):
    def compute_errors(train, test):
        model = rmt.ELMRegressor(128, random_state=0).fit(train.X, train.y)
        train_features, test_features = (
            np.maximum(model.network_inputs(table.X) @ model.weights_, 0) for table in (train, test)
        )
        baseline = RidgeCV(np.geomspace(1e-2, 1e5, 15)).fit(train_features, train.y)
        predictions = model.predict(test.X), baseline.predict(test_features)
        return compute_relative_errors(test.y, *predictions)

    assert_mean_at_most(*evaluate_splits(table_name, compute_errors, 5), margin=0.03)


def test_elm_predicted_error_is_unbiased(table_name):
    skip_if_grouped(table_name)

    def compute_log_errors(train, test):
        model = rmt.ELMClassifier(128, random_state=0).fit(train.X, train.labels)
        targets = 2 * np.eye(len(model.classes_))[test.labels] - 1
        outputs = model.decision_function(test.X).reshape(len(targets), -1)
        test_error = np.sum((outputs - targets[:, -outputs.shape[1] :]) ** 2, axis=1).mean()
        return np.log(model.predicted_error_), np.log(test_error)

    assert_unbiased(*evaluate_splits(table_name, compute_log_errors, 6), margin=0.15)
