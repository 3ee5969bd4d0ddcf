import numpy as np
import pytest
from scipy.linalg import toeplitz

import rmtlib as rmt


def test_sample_matches_moments_and_class_sizes():
    covariances = [toeplitz([2.0, 1.0, 0.5]), np.array([1.0, 0.0, 4.0])]
    population = rmt.Population(covariances, [[1, 2, 3], [0, -1, 0]], [0.3, 0.7])
    X, labels = population.sample(200_001, seed=1)
    assert np.bincount(labels).tolist() == [60_000, 140_001]
    for a, C in enumerate([covariances[0], np.diag(covariances[1])]):
        np.testing.assert_allclose(X[labels == a].mean(axis=0), population.means[a], atol=0.03)
        np.testing.assert_allclose(np.cov(X[labels == a].T), C, atol=0.06)
    np.testing.assert_array_equal(X, population.sample(200_001, seed=1)[0])


def test_single_covariance_is_shared_by_all_classes():
    assert rmt.Population(np.eye(4), np.ones((3, 4))).n_classes == 3


def test_input_arrays_are_copied_and_stay_writeable():
    diagonal, mean = np.ones(3), np.ones(3)
    population = rmt.Population(diagonal, mean)
    diagonal[0] = mean[0] = 9
    assert population.covariances[0][0] == population.means[0, 0] == 1


def test_singular_float32_covariance_is_accepted():
    X = np.random.default_rng(0).standard_normal((10, 50)).astype(np.float32)
    assert rmt.Population(X.T @ X).n_features == 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 0], [0, 1]],), "ambiguous"),
        (([],), "empty"),
        ((np.array([1, np.nan]),), "NaN"),
        ((np.array([[1.0, 2], [2, 1]]),), "indefinite"),
        ((1e-12 * np.array([[1.0, 2], [2, 1]]),), "indefinite"),
        ((np.array([1.0, -1]),), "indefinite"),
        ((np.array([[1.0, 0.5], [0, 1]]),), "symmetric"),
        ((np.ones((2, 3)),), "square"),
        (([np.ones(2), np.ones(3)],), "one dimension"),
        ((np.ones(2), np.ones(3)), "means must have shape"),
        (([np.ones(2)] * 2, None, [0.5, 0.6]), "sum to 1.1"),
        (([np.ones(2)] * 2, None, [1.5, -0.5]), "positive"),
        (([np.ones(2)] * 2, None, [1.0]), "proportions must have shape"),
    ],
)
def test_invalid_input_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        rmt.Population(*arguments)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (rmt.Pool(np.eye(3)), r"not a Pool\. Pass pool\.moments\(\)"),
        (np.eye(3), r"has type ndarray; wrap a covariance"),
    ],
)
def test_prediction_rejects_non_population(value, message):
    with pytest.raises(ValueError, match=message):
        rmt.predict_spectrum(value, 10)
