"""The diagnostics, against known values or a direct computation."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import rmtlib as rmt
from tests.zoo.compare import evaluate_splits, skip_if_grouped
from tests.zoo.tables import DATASETS, draw_split

pytestmark = pytest.mark.slow


def run_parallel_analysis(X):
    """The count of leading singular values above the 95% quantile under column permutations."""
    rng = np.random.default_rng(0)
    X = scale(X)
    tables = [X, *(rng.permuted(X, axis=0) for _ in range(30))]
    observed, *permuted = (np.linalg.svd(table, compute_uv=False) for table in tables)
    return np.argmax(observed <= np.quantile(permuted, 0.95, axis=0))


def test_component_count_matches_known_value_or_parallel_analysis(table_name):
    skip_if_grouped(table_name)
    if DATASETS[table_name].factor_count is None:
        X = draw_split(table_name)[0].X
        expected = run_parallel_analysis(X)
        assert rmt.count_components(X).n_components == pytest.approx(expected, abs=1, rel=0.3)
    else:
        counts = [
            rmt.count_components(draw_split(table_name, seed)[0].X).n_components
            for seed in range(5)
        ]
        assert np.median(counts) == DATASETS[table_name].factor_count


def test_classification_interval_covers_test_error(table_name):
    def compute_metrics(train, test):
        groups = DATASETS[table_name].groups
        curve = rmt.predict_learning_curve(train.X, train.labels, factors=[2], groups=groups)
        assert curve.reliable
        error = 1 - curve.model.score(test.X, test.labels)
        return curve.lower[0], curve.upper[0], error, 1 / len(test.X)

    # With ten or more classes, the integrals take seconds per draw.
    draw_count = 1 if table_name in ("digits", "many classes") else 5
    lower, upper, errors, resolution = evaluate_splits(table_name, compute_metrics, draw_count)
    assert np.mean((lower - resolution <= errors) & (errors <= upper + resolution)) >= 0.6
    # No wider than a binomial interval at a rate of 1/2, plus 20% for tables with few groups.
    assert np.all(upper - lower < 1.2 * 1.96 / np.sqrt(DATASETS[table_name].n))


def test_regression_interval_covers_test_error(table_name):
    def compute_metrics(train, test):
        options = {"factors": [2], "task": "numbers", "groups": DATASETS[table_name].groups}
        curve = rmt.predict_learning_curve(train.X, train.y, **options)
        assert curve.reliable
        squared_residuals = (curve.model.predict(test.X) - test.y) ** 2
        atol = 1e-10 * test.y.var()
        return (
            curve.lower[0],
            curve.upper[0],
            squared_residuals.mean(),
            squared_residuals.std(),
            atol,
        )

    lower, upper, errors, stds, atol = evaluate_splits(table_name, compute_metrics, 5)
    assert np.mean((lower - atol <= errors) & (errors <= upper + atol)) >= 0.4
    # Under 2.5 times the width of the interval for a mean of n held-out squared residuals.
    reference_width = 2 * 1.96 * np.median(stds / errors) / np.sqrt(DATASETS[table_name].n)
    assert np.median(np.log((upper + atol) / (lower + atol))) < 2.5 * reference_width


def test_profile_matches_pairwise_distance_and_principal_spread(table_name):
    train, test = draw_split(table_name)
    X = np.vstack([train.X, test.X])[-600:]
    profile = rmt.concentration_profile(X)
    error = abs(profile.metric_diameter - pdist(X).mean())
    assert error < 4 * profile.metric_diameter_stderr
    X_train, X_test = np.array_split(X - X.mean(axis=0), [len(X) // 3])
    projections = PCA(1, random_state=0).fit(X_train).transform(X_test)
    principal_spread = rmt.concentration.spread(projections)[0]
    lower_bound = 0.9 * principal_spread - 3 * profile.observable_diameter_stderr
    assert profile.observable_diameter > lower_bound


def test_from_data_preserves_total_variance_and_proportions(table_name):
    X, labels, _ = draw_split(table_name)[0]
    X = X[:, :300]
    population = rmt.Population.from_data(X, labels)
    class_sizes = np.bincount(labels)
    within_sum_of_squares = sum(
        size * X[labels == label].var(axis=0).sum() for label, size in enumerate(class_sizes)
    )
    total_variance = np.linalg.eigvalsh(population.covariances[0]).sum()
    dof = len(X) - len(class_sizes)
    assert total_variance == pytest.approx(within_sum_of_squares / dof, rel=1e-6)
    np.testing.assert_allclose(population.proportions, class_sizes / len(X))
