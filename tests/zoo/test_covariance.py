"""`RobustScatter` on held-out rows, against the Ledoit–Wolf and OAS estimators."""

from functools import cache

import numpy as np
import pytest
from sklearn.covariance import OAS, LedoitWolf

import rmtlib as rmt
from tests.zoo.compare import (
    assert_mean_at_most,
    compute_paired_tolerance,
    evaluate_splits,
    skip_if_grouped,
)
from tests.zoo.tables import DATASETS

MAX_FEATURES = 300  # the baselines invert a p × p matrix


def compute_test_losses(model, X_train, X_test):
    """The angular Gaussian and the Gaussian negative log-likelihoods, per feature."""
    model.fit(X_train)
    p = X_train.shape[1]
    # Use the same centre for all models, so that only their shape matrices are compared.
    centered = X_test - X_test.mean(axis=0)
    log_determinant = np.linalg.slogdet(model.covariance_)[1] / p
    quadratic_forms = np.sum(centered @ model.precision_ * centered, axis=1)
    rayleigh_quotients = quadratic_forms / np.sum(centered**2, axis=1)
    return log_determinant + np.log(rayleigh_quotients).mean(), -model.score(X_test) / p


@cache
def compare_models(table_name):
    """Shape (2 losses, 3 models, 4 draws). The first model is `RobustScatter`."""

    def compute_metrics(train, test):
        data = train.X[:, :MAX_FEATURES], test.X[:, :MAX_FEATURES]
        return [
            compute_test_losses(model, *data)
            for model in (rmt.RobustScatter(), LedoitWolf(), OAS())
        ]

    return evaluate_splits(table_name, compute_metrics, 4)


@pytest.mark.slow
def test_angular_loss_is_at_most_each_baseline(table_name):
    skip_if_grouped(table_name)
    losses, *baselines = compare_models(table_name)[0]
    for baseline in baselines:
        assert_mean_at_most(losses, baseline, margin=0.005)


def test_gaussian_loss_is_near_best_baseline(table_name):
    skip_if_grouped(table_name)
    losses, *baselines = compare_models(table_name)[1]
    assert losses.mean() < min(baseline.mean() for baseline in baselines) + 0.1


def test_gaussian_loss_is_at_most_baselines_on_most_tables():
    results = [compare_models(table_name)[1] for table_name in DATASETS]
    is_competitive = [
        all(
            losses.mean() <= baseline.mean() + compute_paired_tolerance(losses, baseline)
            for baseline in baselines
        )
        for losses, *baselines in results
    ]
    assert np.mean(is_competitive) > 0.75
