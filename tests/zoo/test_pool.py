"""Predictions for a `Pool` of each table, against models fitted on its subsamples."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import rmtlib as rmt
from tests.zoo.compare import MAX_Z_SCORE
from tests.zoo.tables import draw_split

pytestmark = pytest.mark.slow

DEFAULT_RTOL = 0.05
# With under ten training rows in a class, a pool underestimates the error (book/limits.md).
CLASSIFICATION_RTOL = {"Khan": 0.5}
# In regression, scores are non-Gaussian in that case and for duplicate rows at n = p.
REGRESSION_RTOL = {"Khan": 0.15, "replicates": 0.1}


def load_centered_rows(table_name):
    train, test = draw_split(table_name)
    X, labels, y = (np.concatenate(parts)[:400] for parts in zip(train, test, strict=True))
    return X - X.mean(axis=0), labels, y


def compute_squared_error(predicted, y):
    return (predicted - y) ** 2


def assert_matches_subsample_fits(predicted, pool, n, model, loss, *, rtol, draw_count):
    def run_trial(rng):
        train_mask = rng.permutation(pool.n_rows) < n
        if len(np.unique(pool.y[train_mask])) == 1:
            return np.mean(loss(pool.y[train_mask][0], pool.y[~train_mask]))
        model.fit(pool.X[train_mask], pool.y[train_mask])
        return np.mean(loss(model.predict(pool.X[~train_mask]), pool.y[~train_mask]))

    simulated = rmt.simulate(run_trial, draw_count)
    # One misclassified row changes the mean error rate by this amount.
    resolution = 1 / (draw_count * (pool.n_rows - n))
    atol = MAX_Z_SCORE * (simulated.stderr + resolution * (loss is np.not_equal))
    assert predicted == pytest.approx(simulated.mean, rel=rtol, abs=atol)


@pytest.mark.parametrize("n", [30, 60])
def test_regression_error_matches_subsample_fits(table_name, n):
    X, _, y = load_centered_rows(table_name)
    pool = rmt.Pool(X, y)
    ridge = 0.1 * X.var(axis=0).mean()
    predicted = rmt.predict_regression(pool, n, loss="squared", ridge=ridge).test_error
    rtol = REGRESSION_RTOL.get(table_name, DEFAULT_RTOL)
    model = Ridge(n * ridge)
    assert_matches_subsample_fits(
        predicted, pool, n, model, compute_squared_error, rtol=rtol, draw_count=150
    )


def test_classification_error_matches_subsample_fits(table_name):
    X, labels, _ = load_centered_rows(table_name)
    n = 30 if labels.max() < 4 else 100
    pool = rmt.Pool(X, labels)
    ridge = 0.1 * X.var(axis=0).mean()
    predicted = rmt.predict_classifier(pool, n, ridge=ridge).test_error
    model = rmt.ConvexClassifier(ridge=ridge)
    rtol = CLASSIFICATION_RTOL.get(table_name, DEFAULT_RTOL)
    assert_matches_subsample_fits(predicted, pool, n, model, np.not_equal, rtol=rtol, draw_count=50)
