"""`count_components` on pure noise, spiked models and linearly dependent columns."""

import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

import rmtlib as rmt
from tests.zoo import tables as zoo


def draw_heteroscedastic_rows(rng, shape):
    return rng.standard_normal(shape) * rng.lognormal(0, 1, (shape[0], 1))


NOISE_SAMPLERS = {
    "gaussian": zoo.draw_gaussian,
    "sparse bernoulli": zoo.make_bernoulli_sampler(0.05),
    "lognormal": zoo.draw_lognormal,
    "multivariate t": zoo.draw_student_t,
    "heteroscedastic rows": draw_heteroscedastic_rows,
}


@pytest.mark.slow
@pytest.mark.parametrize("distribution", NOISE_SAMPLERS)
@pytest.mark.parametrize("level", [0.05, 0.25])
def test_false_positive_rate_matches_level(distribution, level):
    def find_false_positives(rng):
        tables = (
            NOISE_SAMPLERS[distribution](rng, shape) for shape in [(200, 6), (60, 20), (20, 50)]
        )
        tables = (X * rng.lognormal(0, 3, X.shape[1]) + 5 for X in tables)
        return [rmt.count_components(X, level=level, seed=rng).n_components > 0 for X in tables]

    false_positive_count = rmt.simulate(find_false_positives, 60).draws.sum()
    lower, upper = stats.binom(180, level).interval(0.998)
    assert lower <= false_positive_count <= upper


def draw_spiked_sample(rng, n, p, strengths):
    """Factors with variances `strengths`, plus noise whose variance differs between columns."""
    directions = np.linalg.qr(rng.standard_normal((p, len(strengths))))[0]
    factors = rng.standard_normal((n, len(strengths))) * np.sqrt(strengths)
    return factors @ directions.T + rng.standard_normal((n, p)) * rng.lognormal(0, 0.2, p)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "strengths"),
    [
        (1000, 30, [6] * 5),
        (1000, 7, [10]),
        (300, 60, np.geomspace(20, 3, 10)),
        (400, 40, [200, 1.5]),
        (60, 200, [1000, 8]),
        (30, 400, [100, 30]),
    ],
)
@pytest.mark.parametrize("row_scale_log_std", [0, 0.4])
def test_count_recovers_spike_count(n, p, strengths, row_scale_log_std):
    def is_correct(rng):
        X = draw_spiked_sample(rng, n, p, strengths) * rng.lognormal(0, row_scale_log_std, (n, 1))
        result = rmt.count_components(X)
        return result.n_components == len(strengths) and result.flat_floor

    assert rmt.simulate(is_correct, 20).mean >= 0.8  # two standard errors below 0.9


@pytest.mark.slow
def test_count_and_alignments_match_spiked_model_formulas():
    n, p, strengths = 800, 400, np.array([12, 4, 1.5, 0.3])
    directions = np.linalg.qr(np.random.default_rng(0).choice([-1, 1], (p, 4)))[0]
    population = rmt.Population(np.eye(p) + (directions * strengths) @ directions.T)
    results = [rmt.count_components(population.sample(n, seed=seed)[0]) for seed in range(5)]
    # The last spike is below the BBP threshold.
    assert np.median([result.n_components for result in results]) == 3
    expected = ((1 - 0.5 / strengths**2) / (1 + 0.5 / strengths))[:3]
    np.testing.assert_allclose(
        np.mean([result.alignments[:3] for result in results], axis=0), expected, atol=0.03
    )


@pytest.mark.slow
@pytest.mark.parametrize("row_scale_log_std", [0, 1])
def test_alignments_match_pca_of_standardized_data(row_scale_log_std):
    p, rng = 100, np.random.default_rng(0)
    loadings = rng.standard_normal((2, p)) * [[0.5], [0.25]]
    covariance = loadings.T @ loadings + np.diag(rng.lognormal(0, 0.7, p))
    stds = np.sqrt(np.diagonal(covariance))
    population_axes = np.linalg.eigh(covariance / np.outer(stds, stds))[1][:, :-3:-1].T

    def compute_alignments(rng):
        X = rmt.Population(covariance).sample(150, seed=rng)[0]
        X *= rng.lognormal(0, row_scale_log_std, (150, 1))
        actual = np.sum(PCA(2).fit(scale(X)).components_ * population_axes, axis=1) ** 2
        return rmt.count_components(X).alignments[:2], actual

    estimated, actual = rmt.simulate(compute_alignments, 15).mean
    np.testing.assert_allclose(estimated, actual, atol=0.12 if row_scale_log_std else 0.03)


def test_count_equals_number_of_eigenvalues_above_threshold():
    for name in ["dominant factor", "breast cancer", "narrow"]:
        result = rmt.count_components(zoo.draw_split(name)[0].X)
        assert np.sum(result.eigenvalues > result.threshold) == result.n_components


def test_count_equals_rank_without_noise():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 3)) @ (rng.standard_normal((3, 30)) * [[10], [1], [0.1]])
    assert rmt.count_components(X).n_components == 3


def test_count_for_one_column_and_two_correlated_columns():
    X = rmt.Population(np.array([[1, 0.6], [0.6, 1]])).sample(200)[0]
    assert [rmt.count_components(X[:, :p]).n_components for p in (1, 2)] == [0, 1]


def append_total(X):
    return np.column_stack([X, X.sum(axis=1)])


DEPENDENCES = {
    "total": (append_total, 1),
    "rounded total": (lambda X: append_total(X).round(), 1),
    "difference": (lambda X: np.column_stack([X, X[:, 0] - X[:, 1]]), 1),
    "three duplicate columns": (lambda X: np.hstack([X, X[:, :3]]), 3),
    "two subtotals": (lambda X: np.hstack([append_total(half) for half in np.hsplit(X, 2)]), 2),
    "rows that sum to 1": (lambda X: X**2 / np.sum(X**2, axis=1, keepdims=True), 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DEPENDENCES)
def test_linear_dependence_adds_at_most_one_component(name):
    transform, expected = DEPENDENCES[name]

    def is_miscounted(rng):
        X = transform(rng.standard_normal((500, 12)))
        return rmt.count_components(X, seed=rng).n_components != expected

    # Rank-by-rank parallel analysis miscounts a quarter of these, or more.
    assert rmt.simulate(is_miscounted, 60).draws.sum() <= stats.binom(60, 0.05).ppf(0.999)


def test_duplicate_column_is_detected_in_small_sample():
    column = np.random.default_rng(0).standard_normal((15, 1))
    assert rmt.count_components(np.hstack([column, column])).n_components == 1


def draw_questionnaire(rng, row_count):
    """Five traits of five items each, and minor factors whose strengths decay as a power."""
    traits = rng.standard_normal((row_count, 5)) * [1.3, 1.1, 0.9, 0.85, 0.8]
    return traits.repeat(5, axis=1) + draw_spiked_sample(
        rng, row_count, 25, 2 / np.arange(1, 21) ** 0.7
    )


@pytest.mark.slow
@pytest.mark.parametrize("row_count", [300, 500, 700, 2000])
def test_decaying_minor_factors_are_not_counted(row_count):
    def count_traits(rng):
        return rmt.count_components(draw_questionnaire(rng, row_count)).n_components

    assert np.isin(rmt.simulate(count_traits, 20).draws, [5, 6]).mean() >= 0.75


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "strengths"),
    [(400, 40, [200, 2, 1.6, 1.3]), (500, 50, np.geomspace(20, 1, 8))],
    ids=["eigengap", "gapless decay"],
)
def test_deflation_recovers_masked_spikes(n, p, strengths):
    def is_correct(rng):
        return rmt.count_components(draw_spiked_sample(rng, n, p, strengths)).n_components == len(
            strengths
        )

    assert rmt.simulate(is_correct, 20).mean >= 0.75  # two standard errors below 0.9
