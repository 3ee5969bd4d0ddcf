"""Leave-one-group-out scores, for explicit groups and for duplicate rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score

import rmtlib as rmt


def make_subjects(sizes, p, seed=0):
    """Each subject has its own offset in X and in y. The rows are shuffled."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    X = rng.standard_normal((len(sizes), p))[groups] + 0.5 * rng.standard_normal((len(groups), p))
    y = X[:, :4].sum(axis=1) + rng.standard_normal(len(sizes))[groups]
    return X, y + 0.2 * rng.standard_normal(len(y)), groups


def refit_by_group(fit_and_predict, groups):
    scores_by_group = {group: fit_and_predict(groups != group) for group in np.unique(groups)}
    result = np.empty((len(groups), *scores_by_group[groups[0]].shape[1:]))
    for group, group_scores in scores_by_group.items():
        result[groups == group] = group_scores
    return result


UNEVEN_SIZES = [1, 1, 2, 3, 3, 5, 8, 13, 21, 34]


@pytest.mark.parametrize("p", [5, 30, 150])
@pytest.mark.parametrize("ridge", [1e-6, 0.3])
def test_least_squares_matches_refits_for_groups_of_any_size(p, ridge):
    X, y, groups = make_subjects(UNEVEN_SIZES, p)
    weights = np.random.default_rng(0).exponential(size=len(y))
    model = rmt.ConvexRegressor("squared", ridge=ridge).fit(X, y, weights, groups=groups)
    reference = Ridge(ridge * weights.sum(), solver="svd")
    expected = refit_by_group(
        lambda train: reference.fit(X[train], y[train], weights[train]).predict(X[~train]), groups
    )
    np.testing.assert_allclose(model.loo_scores_, expected, atol=1e-6)
    assert model.loo_error_ == pytest.approx(np.average((expected - y) ** 2, weights=weights))


@pytest.mark.parametrize("sizes", [[5] * 50, [60] * 4])
def test_huber_matches_refits(sizes):
    X, y, groups = make_subjects(sizes, 20)
    loss = rmt.losses.Huber(1.0)
    model = rmt.ConvexRegressor(loss, ridge=0.01).fit(X, y, groups=groups)
    expected = refit_by_group(
        lambda train: (
            rmt.ConvexRegressor(loss, ridge=0.01 / train.mean())
            .fit(X[train], y[train])
            .predict(X[~train])
        ),
        groups,
    )
    assert model.loo_error_ == pytest.approx(np.mean((expected - y) ** 2), rel=0.03)
    assert clone(model).fit(X, y).loo_error_ < 0.8 * model.loo_error_


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "p", "class_count"),
    [([5] * 60, 40, 2), ([5] * 60, 30, 3), ([20] * 30, 6, 3), ([50] * 5, 30, 2)],
)
def test_logistic_scores_match_refits_with_fixed_class_totals(sizes, p, class_count):
    X, y, groups = make_subjects(sizes, p)
    labels = np.argsort(np.argsort(y)) * class_count // len(y)
    model = rmt.ConvexClassifier(ridge=0.05).fit(X, labels, groups=groups)
    reference = LogisticRegression(alpha=0.05 * len(y), tol=1e-8, max_iter=1000)

    def fit_and_predict(mask):
        weights = (np.bincount(labels) / np.bincount(labels[mask]))[labels[mask]]
        return reference.fit(X[mask], labels[mask], weights).decision_function(X[~mask])

    expected = refit_by_group(fit_and_predict, groups)
    assert np.std(model.loo_scores_ - expected) < 0.1 * np.std(
        model.decision_function(X) - expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "squared", "squared_hinge"])
def test_subject_level_random_label_has_chance_error(loss):
    def estimate_errors(rng):
        X, _, groups = make_subjects([6] * 30, 40, seed=rng)
        model = rmt.ConvexClassifier(loss)
        return [
            model.fit(X, groups % 2, groups=group_labels).loo_error_
            for group_labels in (groups, None)
        ]

    grouped, ungrouped = rmt.simulate(estimate_errors, 15).mean
    assert grouped == pytest.approx(0.5, abs=0.07)
    assert ungrouped < 0.15


@pytest.mark.parametrize("loss", ["logistic", "squared", "squared_hinge"])
def test_class_confined_to_one_group_is_not_predicted_for_that_group(loss):
    X, _, groups = make_subjects([3] * 40, 60)
    labels = np.where(groups == 0, 2, groups % 2)
    scores = rmt.ConvexClassifier(loss, ridge=0.01).fit(X, labels, groups=groups).loo_scores_
    assert np.all(scores[groups == 0].argmax(axis=1) != 2)


def test_auto_ridge_minimises_grouped_loo_error():
    X, y, groups = make_subjects([8] * 30, 40)
    X_test, y_test, _ = make_subjects([1] * 3000, 40, seed=1)
    grouped, ungrouped = (
        np.mean(
            (rmt.ConvexRegressor().fit(X, y, groups=group_labels).predict(X_test) - y_test) ** 2
        )
        for group_labels in (groups, None)
    )
    models = [rmt.ConvexRegressor("squared", ridge=ridge) for ridge in np.geomspace(1e-3, 10, 13)]
    best_error = min(model.fit(X, y, groups=groups).loo_error_ for model in models)
    selected = rmt.ConvexRegressor("squared").fit(X, y, groups=groups)
    assert np.mean((selected.loo_scores_ - y) ** 2) < 1.02 * best_error
    assert grouped < 1.02 * ungrouped


@pytest.mark.slow
def test_replicated_noise_has_no_explained_variance():
    def estimate_error(rng):
        X = rng.standard_normal((50, 100)).repeat(3, axis=0)
        y = rng.standard_normal(50).repeat(3) + 0.1 * rng.standard_normal(150)
        return rmt.ConvexRegressor().fit(X, y).loo_error_ / y.var()

    assert rmt.simulate(estimate_error, 10).mean == pytest.approx(1.04, abs=0.08)


@pytest.mark.parametrize(("n", "p"), [(8, 100), (8, 7), (3, 20)])
def test_loo_error_is_invariant_to_constant_weight(n, p):
    X, y = np.split(np.random.default_rng(0).standard_normal((n, p + 1)), [p], axis=1)
    unweighted, weighted = (
        rmt.ConvexRegressor().fit(X, y[:, 0], weights).loo_error_ for weights in (None, [2] * n)
    )
    assert weighted == pytest.approx(unweighted, rel=1e-6)


def test_duplicate_rows_merge_their_groups():
    X, y, groups = make_subjects([3] * 20, 30)
    X[np.argmax(groups == 1)] = X[np.argmax(groups == 0)]
    actual, expected = (
        rmt.ConvexRegressor().fit(X, y, groups=group_labels).loo_scores_
        for group_labels in (groups, groups.clip(1))
    )
    np.testing.assert_allclose(actual, expected)


def make_two_factor_design(rng, levels, row_count):
    first, second = (rng.integers(count, size=row_count) for count in levels)
    cell = first * levels[1] + second
    return np.c_[np.eye(levels[0])[first], np.eye(levels[1])[second], np.eye(cell.max() + 1)[cell]]


DESIGNS = {
    "2 × 2": lambda rng: make_two_factor_design(rng, (2, 2), 200),
    "4 × 5": lambda rng: make_two_factor_design(rng, (4, 5), 400),
    "7 × 7": lambda rng: make_two_factor_design(rng, (7, 7), 1000),
    "powers of a dose": lambda rng: rng.integers(5, size=(200, 1)) ** np.arange(1, 5),
    "attributes of regions": lambda rng: rng.standard_normal((8, 7))[rng.integers(8, size=200)],
}


@pytest.mark.parametrize("name", DESIGNS)
def test_saturated_design_cells_are_not_grouped(name):
    rng = np.random.default_rng(0)
    X = DESIGNS[name](rng)
    cell = np.unique(X, axis=0, return_inverse=True)[1]
    y = 3 * rng.standard_normal(cell.max() + 1)[cell] + rng.standard_normal(len(X))
    assert rmt.ConvexRegressor().fit(X, y).loo_error_ == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("subjects_with_baseline", [10, 40])
def test_row_duplicated_in_many_groups_does_not_merge_them(subjects_with_baseline):
    rng, groups = np.random.default_rng(0), np.arange(40).repeat(10)
    X, y = rng.standard_normal((400, 5)), rng.standard_normal(400)
    X[: 10 * subjects_with_baseline : 10] = 0
    model = rmt.ConvexRegressor("squared", ridge=0.1).fit(X, y, groups=groups)
    expected = refit_by_group(
        lambda train: Ridge(40).fit(X[train], y[train]).predict(X[~train]), groups
    )
    np.testing.assert_allclose(model.loo_scores_, expected, atol=1e-9)


def test_zero_weight_row_is_scored_without_its_group():
    X, y, groups = make_subjects([5] * 20, 30)
    weights = 1.0 * (np.arange(100) % 4 > 0)
    model = rmt.ConvexRegressor("squared", ridge=0.1).fit(X, y, weights, groups=groups)
    reference = Ridge(0.1 * weights.sum())
    expected = refit_by_group(
        lambda train: reference.fit(X[train], y[train], weights[train]).predict(X[~train]), groups
    )
    np.testing.assert_allclose(model.loo_scores_, expected, atol=1e-9)


def test_groups_are_routed_to_splitter_without_request():
    X, y, groups = make_subjects([5] * 20, 5)
    with config_context(enable_metadata_routing=True):
        options = {"cv": GroupKFold(3), "params": {"groups": groups}}
        assert cross_val_score(rmt.ConvexRegressor(), X, y, **options).mean() > 0.5


def test_group_labels_may_have_any_type():
    X, y, groups = make_subjects([3] * 20, 5)
    expected = rmt.ConvexRegressor().fit(X, y, groups=groups).loo_error_
    names = [f"patient {group}" for group in groups]
    for labels in (names, pd.Categorical(names), groups / 7, pd.DataFrame(names)):
        assert rmt.ConvexRegressor().fit(X, y, groups=labels).loo_error_ == expected


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([1, 2], r"shape \(4,\)"),
        ([1, 1, 1, 1], "only one group"),
        ([1, 1, 2, np.nan], "missing"),
        (["a", "a", "b", None], "missing"),
        (pd.array([1, 1, 2, None]), "missing"),
    ],
)
def test_invalid_groups_raise(groups, message):
    with pytest.raises(ValueError, match=message):
        rmt.ConvexClassifier().fit([[0], [1], [2], [3]], [0, 1, 0, 1], groups=groups)


@pytest.mark.slow
@pytest.mark.parametrize("prevalence", [0.5, 0.2])
def test_loo_auc_of_random_labels_is_one_half(prevalence):
    def compute_auc(rng):
        X, labels = rng.standard_normal((200, 20)), rng.random(200) < prevalence
        return roc_auc_score(labels, rmt.ConvexClassifier().fit(X, labels).loo_scores_)

    auc = rmt.simulate(compute_auc, 30)
    assert auc.mean == pytest.approx(0.5, abs=0.04)
    assert auc.draws.min() > 0.25


@pytest.mark.parametrize("seed", range(30))
def test_loo_error_is_finite_for_few_small_groups(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(3, size=(7, 2)), rng.standard_normal(7)
    groups = np.arange(7) % rng.choice([2, 3])
    assert 0 < rmt.ConvexRegressor().fit(X, y, groups=groups).loo_error_ < np.inf
