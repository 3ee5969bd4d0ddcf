"""Every public call accepts the same containers, and its errors name the invalid parameter."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import rmtlib as rmt
from rmtlib.checks import check, check_below

POPULATION = rmt.Population(np.ones(4), np.eye(2, 4))
X, LABELS = POPULATION.sample(60)
TARGETS = X @ [1, -1, 0, 2] + np.random.default_rng(1).standard_normal(60)
CENTRED = rmt.Population(np.ones(4))


def mask_first_entry(values):
    masked = np.ma.array(values, mask=False, copy=True)
    masked[(0,) * masked.ndim] = np.ma.masked
    return masked


def replace_entry(value, dtype):
    frame = pd.DataFrame(X).astype(dtype)
    frame.iloc[7, 2] = value
    return frame


CALLS_ON_X = {
    "Pool": rmt.Pool,
    "from_data": rmt.Population.from_data,
    "count_components": rmt.count_components,
    "concentration_profile": rmt.concentration_profile,
    "predict_learning_curve": lambda X: rmt.predict_learning_curve(X, LABELS),
    "predict_elm": lambda X: rmt.predict_elm(X, TARGETS, n_neurons=10, ridge=1),
}
INVALID_X = {
    "masked": (mask_first_entry(X), "X has masked entries"),
    "masked rows": (list(mask_first_entry(X)), "X has masked entries"),
    "sparse array": (sparse.csr_array(X), r"X is a sparse matrix.*toarray"),
    "sparse matrix": (sparse.coo_matrix(X), r"X is a sparse matrix.*toarray"),
    "NA": (replace_entry(pd.NA, object), r"X\[7, 2\] is <NA>; remove or impute"),
    "nullable": (replace_entry(pd.NA, "Float64"), r"X\[7, 2\] is <NA>|X contains NaN"),
    "text": (replace_entry("high", object), r"X\[7, 2\] is 'high'; encode"),
    "ragged": ([[1, 2], [3]], "X must be rectangular"),
    "None": (None, "X must be .* but is None"),
    "Population": (POPULATION, r"X must be .* is a Population.*X\.sample\(n\)"),
    "Pool": (rmt.Pool(X), r"X must be .* is a Pool"),
}


@pytest.mark.parametrize("call", CALLS_ON_X)
@pytest.mark.parametrize("kind", INVALID_X)
def test_invalid_x_raises(call, kind):
    value, message = INVALID_X[kind]
    with pytest.raises(ValueError, match=message):
        CALLS_ON_X[call](value)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("y", lambda: rmt.Pool(X, mask_first_entry(LABELS))),
        ("y", lambda: rmt.Population.from_data(X, mask_first_entry(LABELS))),
        ("class 0", lambda: rmt.Population(mask_first_entry(np.ones(4)))),
        ("means", lambda: rmt.Population(np.ones(4), mask_first_entry(np.eye(2, 4)))),
        ("weights", lambda: rmt.predict_spectrum(CENTRED, 9, weights=mask_first_entry([1, 2]))),
        (
            "tau",
            lambda: rmt.predict_scatter(CENTRED, mask_first_entry(np.ones(20)), weight="huber"),
        ),
        ("n", lambda: rmt.predict_classifier(POPULATION, mask_first_entry([9, 20]), ridge=1)),
        ("trial", lambda: rmt.simulate(lambda rng: mask_first_entry([1, 2]), 3)),
    ],
)
def test_masked_parameter_raises(name, call):
    with pytest.raises(ValueError, match=f"{name} has masked entries"):
        call()


def test_masked_array_without_masked_entries_is_accepted():
    pool = rmt.Pool(np.ma.masked_invalid(X), np.ma.masked_invalid(TARGETS))
    np.testing.assert_array_equal(pool.X, X)
    np.testing.assert_array_equal(pool.y, TARGETS)


parametrize_label_dtype = pytest.mark.parametrize(
    "labels",
    [
        LABELS.astype(object),
        LABELS.astype(bool).astype(object),
        LABELS.astype(float).astype(object),
        np.array(["no", "yes"], np.dtypes.StringDType())[LABELS],
        pd.cut(LABELS, 2),
        pd.Series(pd.cut(LABELS, 2)),
        pd.Series(LABELS, dtype="Int64"),
        pd.to_datetime(LABELS, unit="D", utc=True),
    ],
    ids=["int", "bool", "float", "StringDType", "cut", "cut series", "Int64", "timestamps"],
)


@parametrize_label_dtype
def test_result_is_independent_of_label_dtype(labels):
    expected, actual = (
        rmt.predict_classifier(rmt.Pool(X, y), 30, ridge=0.1) for y in (LABELS, labels)
    )
    np.testing.assert_array_equal(actual.class_errors, expected.class_errors)
    np.testing.assert_allclose(rmt.Pool(X, labels).moments().means[1], X[LABELS == 1].mean(axis=0))
    np.testing.assert_array_equal(
        rmt.Population.from_data(X, labels).means, rmt.Population.from_data(X, LABELS).means
    )


@parametrize_label_dtype
@pytest.mark.parametrize(
    "model", [rmt.ConvexClassifier(ridge=0.1), rmt.ELMClassifier(20, random_state=0)], ids=repr
)
def test_classifier_accepts_any_label_dtype(model, labels):
    is_correct = model.fit(X, LABELS).predict(X) == LABELS
    predicted = model.fit(X, labels).predict(X)
    np.testing.assert_array_equal(predicted == np.asarray(labels, object), is_correct)
    assert model.score(X, labels) == is_correct.mean()


def test_class_weight_accepts_interval_keys():
    labels = pd.cut(LABELS, 2)
    actual = rmt.ConvexClassifier(ridge=0.1, class_weight={labels[0]: 3}).fit(X, labels)
    expected = rmt.ConvexClassifier(ridge=0.1, class_weight={0: 3}).fit(X, LABELS)
    np.testing.assert_array_equal(actual.coef_, expected.coef_)


@pytest.mark.parametrize(
    "model",
    [rmt.ConvexClassifier(), rmt.ConvexRegressor(), rmt.ELMClassifier(9), rmt.ELMRegressor(9)],
    ids=repr,
)
def test_estimator_rejects_masked_entries(model):
    model.fit(X, LABELS)
    for method in (model.fit, model.score):
        with pytest.raises(ValueError, match="X has masked entries"):
            method(mask_first_entry(X), LABELS)
        with pytest.raises(ValueError, match="y has masked entries"):
            method(X, mask_first_entry(LABELS))


@pytest.mark.parametrize("number_type", [float, Decimal])
def test_object_dtype_numbers_are_numeric_targets(number_type):
    pool = rmt.Pool(X, np.array([number_type(value) for value in TARGETS], object))
    np.testing.assert_array_equal(pool.y, TARGETS, strict=True)
    with pytest.raises(ValueError, match="predict_regression"):
        rmt.predict_classifier(pool, 30, ridge=0.1)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([np.nan] + ["a"] * 59, "y has missing values"),
        (pd.cut(np.arange(60), [0, 30, 60]), "y has missing values"),
        (np.array([None] + ["a"] * 59, np.dtypes.StringDType(na_object=None)), "y has missing"),
        (pd.array([pd.NA] + [True] * 59, "boolean"), "y has missing values"),
        ([np.inf] + [1] * 59, "infinity"),
        (np.array([1, "a"] * 30, object), r"y has labels that cannot be sorted \(int, str\)"),
        (TARGETS, "y has continuous values"),
        (np.eye(60), "y must have one label per row"),
    ],
)
def test_invalid_labels_raise(labels, message):
    with pytest.raises(ValueError, match=message):
        rmt.Population.from_data(X, labels)


def test_pool_moments_reject_continuous_targets():
    with pytest.raises(ValueError, match=r"y has continuous values.*moments\(by_class=False\)"):
        rmt.Pool(X, TARGETS).moments()


@pytest.mark.parametrize(
    "predict",
    [
        lambda ridge: rmt.predict_classifier(POPULATION, 30, ridge=ridge),
        lambda ridge: rmt.predict_classifier(rmt.Pool(X, LABELS), 30, ridge=ridge),
        lambda ridge: rmt.predict_regression(CENTRED, 30, np.ones(4), loss="squared", ridge=ridge),
        lambda ridge: rmt.predict_regression(rmt.Pool(X, TARGETS), 30, loss="squared", ridge=ridge),
        lambda ridge: rmt.predict_elm(X, TARGETS, n_neurons=10, ridge=ridge),
        lambda ridge: rmt.predict_scatter(CENTRED, np.ones(20), weight="huber", ridge=ridge),
    ],
)
def test_predictions_reject_auto_ridge(predict):
    with pytest.raises(ValueError, match=r"ridge must be a number.*is for the estimators"):
        predict("auto")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("y", "numeric_y"),
    [
        (TARGETS.astype(object), TARGETS),
        (LABELS.astype(object), LABELS),
        (np.array(["no", "yes"], np.dtypes.StringDType())[LABELS], LABELS),
        (pd.cut(LABELS, 2), LABELS),
    ],
    ids=["floats", "integers", "StringDType", "cut"],
)
def test_learning_curve_is_independent_of_y_dtype(y, numeric_y):
    actual, expected = (rmt.predict_learning_curve(X, each) for each in (y, numeric_y))
    np.testing.assert_array_equal(actual.gain, expected.gain)


@pytest.mark.parametrize(
    "call",
    [
        lambda: rmt.predict_learning_curve(X, mask_first_entry(LABELS)),
        lambda: rmt.predict_elm(X, TARGETS, n_neurons=mask_first_entry([9, 20]), ridge=1),
        lambda: rmt.predict_spectrum(CENTRED, 9).cdf(mask_first_entry([1, 2])),
        lambda: check("value", [1, 1], mask_first_entry([1, 1])),
        lambda: check_below("value", mask_first_entry([1, 1]), 2),
    ],
)
def test_masked_entries_raise_outside_shared_validators(call):
    with pytest.raises(ValueError, match="has masked entries"):
        call()


@pytest.mark.parametrize("scale", [1, 1e-10])
def test_heavy_tailed_risk_is_scale_equivariant(scale):
    noise = stats.t(5, scale=scale)  # of variance 5/3; the risk is σ²p/(n − p)
    result = rmt.predict_regression(CENTRED, 24, np.zeros(4), loss="squared", ridge=0, noise=noise)
    assert result.excess_risk / scale**2 == pytest.approx(5 / 3 * 4 / 20, rel=1e-4)
