"""Both code paths for block Gram matrices and row quadratic forms, against the definitions."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import rmtlib as rmt
from benchmarks.measure import measure_peak_megabytes
from rmtlib.regression._common.block_gram import (
    MANY_SCORES,
    compute_block_gram,
    compute_row_quadratic_forms,
)
from rmtlib.regression._common.multi_output import make_classification_loss


@pytest.mark.parametrize("score_count", [1, 2, MANY_SCORES - 1, MANY_SCORES, 12])
@pytest.mark.parametrize("feature_count", [1, 5, 30])
def test_block_gram_and_quadratic_forms_match_einsum(score_count, feature_count):
    rng = np.random.default_rng(score_count)
    X = rng.standard_normal((40, feature_count))
    factors = rng.standard_normal((40, score_count, score_count))
    weights = factors @ factors.swapaxes(1, 2)
    gram_tensor = np.einsum("iab,ij,il->ajbl", weights, X, X)
    gram_matrix = gram_tensor.reshape(score_count * feature_count, score_count * feature_count)
    np.testing.assert_allclose(compute_block_gram(X, weights), np.tril(gram_matrix), atol=1e-10)
    quadratic_forms = np.einsum("ajbl,ij,il->iab", gram_tensor, X, X, optimize=True)
    np.testing.assert_allclose(
        compute_row_quadratic_forms(X, gram_matrix), quadratic_forms, atol=1e-8
    )


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
def test_hessian_vector_product_matches_explicit_hessian(loss):
    multi_output_loss, targets = make_classification_loss(loss, 5)
    scores, direction = np.random.default_rng(0).normal(0, 3, (2, 5, len(multi_output_loss.basis)))
    expected = np.einsum("nij,nj->ni", multi_output_loss.curvature(scores, targets), direction)
    np.testing.assert_allclose(
        multi_output_loss.make_hessian_vector_product(scores, targets)(direction),
        expected,
        atol=1e-13,
    )


def sample_mixture(class_count, n):
    return rmt.Population(
        np.ones(4), np.random.default_rng(0).normal(0, 1, (class_count, 4))
    ).sample(n)


@pytest.mark.slow
def test_leave_one_out_scores_match_refits_in_every_batch():
    X, y = sample_mixture(40, 800)
    model = rmt.ConvexClassifier(ridge=0.01).fit(X, y)
    for i in (0, 400, 799):
        reference = LogisticRegression(alpha=8, tol=1e-10, solver="newton-cholesky")
        weights = np.where(y == y[i], 20 / 19, 1.0)  # keep the class's total weight at 20
        weights[i] = 0
        refitted = reference.fit(X, y, weights).predict_proba(X[[i]])[0]
        refit_change = np.abs(model.predict_proba(X[[i]])[0] - refitted).max()
        assert np.abs(softmax(model.loo_scores_[i]) - refitted).max() < 0.1 * refit_change


@pytest.mark.slow
def test_memory_per_row_is_linear_in_class_count():
    def measure_peak_memory(class_count, n):
        return measure_peak_megabytes(
            lambda: rmt.ConvexClassifier(ridge=0.01).fit(*sample_mixture(class_count, n))
        )

    growth_at_20, growth_at_40 = (
        measure_peak_memory(class_count, 6000) - measure_peak_memory(class_count, 3000)
        for class_count in (20, 40)
    )
    assert growth_at_40 < 3 * growth_at_20  # one k × k matrix per row would give a ratio of 4
