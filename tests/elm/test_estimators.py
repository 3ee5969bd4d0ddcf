import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import parametrize_with_checks

import rmtlib as rmt
from rmtlib._utils import memory

IMAGES, DIGITS = rmt.datasets.load_mnist()
X, Y, X_TEST, Y_TEST = IMAGES[::8], DIGITS[::8] - 8.0, IMAGES[1::2], DIGITS[1::2] - 8.0


@parametrize_with_checks([rmt.ELMRegressor(100), rmt.ELMClassifier(100)])
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


@pytest.mark.parametrize("m", [100, 700])
def test_coef_matches_ridge_regression_on_random_features(m):
    model = rmt.ELMRegressor(m, ridge=0.01, random_state=0).fit(X, Y)
    Z = np.maximum(model.network_inputs(X) @ model.weights_, 0)
    reference = Ridge(0.01 * len(X), fit_intercept=False).fit(Z, Y - Y.mean())
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-9)
    expected = rmt.predict_elm(model.network_inputs(X), Y - Y.mean(), n_neurons=m, ridge=0.01)
    assert model.predicted_error_ == pytest.approx(expected.test_error)


@pytest.mark.slow
def test_predicted_error_matches_mean_test_error():
    # One training set of 512 images estimates it to about 10% only.
    models = [
        rmt.ELMRegressor(700, random_state=i).fit(IMAGES[i::8], DIGITS[i::8] - 8.0)
        for i in (0, 2, 4, 6)
    ]
    observed = np.mean([(model.predict(X_TEST) - Y_TEST) ** 2 for model in models])
    assert np.mean([model.predicted_error_ for model in models]) == pytest.approx(observed, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("m", [100, 512, 1000])
def test_automatic_ridge_is_near_optimal(m):
    def compute_test_error(ridge):
        model = rmt.ELMRegressor(m, ridge=ridge, random_state=0).fit(X, Y)
        return np.mean((model.predict(X_TEST) - Y_TEST) ** 2)

    assert compute_test_error("auto") < 1.03 * min(
        map(compute_test_error, np.geomspace(1e-4, 1, 9))
    )


def test_classifier_is_invariant_to_feature_scales():
    wine, labels = load_wine(return_X_y=True)
    model = rmt.ELMClassifier(random_state=0)
    assert cross_val_score(model, wine, labels).mean() > 0.96
    rescaled = wine * np.geomspace(1e-6, 1e6, 13)
    scores = model.fit(wine, labels).decision_function(wine)
    np.testing.assert_allclose(
        model.fit(rescaled, labels).decision_function(rescaled), scores, atol=1e-7
    )


def test_html_repr_does_not_compute_predicted_error():
    model = rmt.ELMRegressor(50, random_state=0).fit(X, Y)
    estimator_html_repr(model)
    assert "predicted_error_" not in vars(model)
    unpickled_error = pickle.loads(pickle.dumps(model)).predicted_error_
    assert model.predicted_error_ == unpickled_error
    assert model.fit(X, 2 * Y).predicted_error_ == pytest.approx(4 * unpickled_error)


DUPLICATE_COUNTS = {"even": 3, "uneven": np.resize([1, 1, 2, 8], 100)}


@pytest.mark.slow
@pytest.mark.parametrize("m", [60, 512])
@pytest.mark.parametrize("counts", DUPLICATE_COUNTS)
@pytest.mark.parametrize("signal", [0, 1])
def test_duplicate_rows_give_unbiased_error_and_near_optimal_ridge(signal, counts, m):
    def sample_duplicates(rng, row_count, repeats):
        rows = rng.standard_normal((row_count, 20))
        y = (signal * rows[:, 0] + rng.standard_normal(row_count)).repeat(repeats)
        return rows.repeat(repeats, axis=0), y + 0.3 * rng.standard_normal(len(y))

    def measure_errors(rng):
        train = sample_duplicates(rng, 100, DUPLICATE_COUNTS[counts])
        test_rows, test_y = sample_duplicates(rng, 1000, 1)
        ridges = "auto", 0.01, 0.1, 1, 100
        models = [rmt.ELMRegressor(m, ridge=ridge, random_state=0).fit(*train) for ridge in ridges]
        errors = [np.mean((model.predict(test_rows) - test_y) ** 2) for model in models]
        return models[0].predicted_error_, *errors

    predicted, automatic, *fixed = rmt.simulate(measure_errors, 20).mean
    assert predicted == pytest.approx(automatic, rel=0.15)  # the standard error is 0.05
    assert automatic < 1.08 * min(fixed)


def test_duplicate_rows_do_not_leak_random_labels():
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((80, 100)).repeat(3, axis=0), np.arange(80).repeat(3) % 2
    labels[::9] ^= 1  # duplicate rows with different labels are one group too
    model = rmt.ELMClassifier(random_state=0).fit(rows, labels)
    assert model.predicted_error_ == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("m", [50, 700])
def test_duplicate_rows_keep_their_weight_in_coef(m):
    rng = np.random.default_rng(0)
    rows = X[:100].repeat(DUPLICATE_COUNTS["uneven"], axis=0)
    y = rng.standard_normal((len(rows), 2))
    model = rmt.ELMRegressor(m, ridge=0.01, random_state=0).fit(rows, y)
    Z = np.maximum(model.network_inputs(rows) @ model.weights_, 0)
    reference = Ridge(0.01 * len(rows), fit_intercept=False).fit(Z, y - y.mean(axis=0))
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-9)


@pytest.mark.parametrize("activation", ["relu", "sign"])
def test_predicted_error_is_finite_for_skewed_inputs(activation):
    rows = np.random.default_rng(0).lognormal(0, 3, (200, 5))
    model = rmt.ELMRegressor(100, ridge=1e-6, activation=activation, random_state=0)
    assert 0 < model.fit(rows, np.log(rows[:, 0])).predicted_error_ < np.inf


@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_one_class_per_row_raises_before_allocating():
    with pytest.raises(ValueError, match=r"past the limit.*use fewer classes"):
        rmt.ELMClassifier().fit(np.linspace(0, 1, 30_000)[:, None], np.arange(30_000))


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 2])
def test_memory_estimate_includes_targets(repeats, monkeypatch):
    rows = np.random.default_rng(0).standard_normal((2000 // repeats, 5)).repeat(repeats, axis=0)
    estimated_bytes = []
    monkeypatch.setattr(
        memory, "_can_allocate", lambda byte_count: estimated_bytes.append(byte_count) or True
    )
    tracemalloc.start()
    rmt.ELMClassifier(20).fit(rows, np.arange(2000) % 500)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes <= max(estimated_bytes) <= 3 * peak_bytes


@pytest.mark.parametrize(
    "labels",
    [
        Y.astype(int).astype(object),
        np.array(["seven", "nine"], np.dtypes.StringDType())[(Y > 0).astype(int)],
        pd.cut(Y, 2),
    ],
    ids=["object", "StringDType", "pd.cut"],
)
def test_labels_of_any_dtype(labels):
    expected = rmt.ELMClassifier(50, random_state=0).fit(X, Y).score(X, Y)
    assert rmt.ELMClassifier(50, random_state=0).fit(X, labels).score(X, labels) == expected


def test_numeric_targets_of_dtype_object():
    model = rmt.ELMRegressor(50, random_state=0)
    expected = model.fit(X, Y / 3).score(X, Y / 3)
    assert model.fit(X, (Y / 3).astype(object)).score(X, (Y / 3).astype(object)) == expected


@pytest.mark.parametrize("estimator", [rmt.ELMRegressor, rmt.ELMClassifier])
def test_masked_entries_raise(estimator):
    with pytest.raises(ValueError, match="X has masked entries"):
        estimator(20).fit(np.ma.masked_equal(X, 0), Y)
    with pytest.raises(ValueError, match="y has masked entries"):
        estimator(20).fit(X, np.ma.masked_equal(Y, 1))
    with pytest.raises(ValueError, match="X has masked entries"):
        estimator(20).fit(X, Y).predict(np.ma.masked_equal(X, 0))
