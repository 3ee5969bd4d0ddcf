"""Small eigenvalues stay accurate when the classes differ in scale by many decades."""

import numpy as np
import pytest
from scipy.linalg import null_space

import rmtlib as rmt

pytestmark = pytest.mark.slow


def sample_factor(rng, p, rank, is_dense):
    if is_dense:
        return rng.standard_normal((p, rank)) / rank**0.5
    return np.eye(p)[:, rng.permutation(p)[:rank]] * rng.uniform(0.5, 2, rank)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_dense", [False, True])
@pytest.mark.parametrize("ratio", [1e8, 1e12])
def test_small_eigenvalues_match_small_class_in_null_space(seed, is_dense, ratio):
    """The large class has enough samples to fill its range."""
    rng, p, n = np.random.default_rng(seed), 40, 160
    small, large = sample_factor(rng, p, 35, is_dense), sample_factor(rng, p, 15, is_dense)
    covariances = [small @ small.T, ratio * large @ large.T]
    population = rmt.Population([C if is_dense else np.diagonal(C) for C in covariances])
    spectrum = rmt.predict_spectrum(population, n)

    projected = null_space(large.T).T @ small
    expected = rmt.predict_spectrum(rmt.Population(projected @ projected.T / 2), n / 2)
    x = np.linspace(0, 1.1 * expected.support.max(), 30)
    np.testing.assert_allclose(p * spectrum.cdf(x), len(projected) * expected.cdf(x), atol=1e-4)
    mean = sum(np.trace(C) for C in covariances) / (2 * p)
    assert spectrum.expect(lambda x: x) == pytest.approx(mean, rel=1e-6)


def compute_stieltjes_by_iteration(variances, means, proportions, n, ridge):
    """By QR of the matrices' square roots, which avoids squaring the condition number."""
    roots = [np.vstack([mean, np.diag(C**0.5)]) for C, mean in zip(variances, means, strict=True)]
    delta, identity = np.zeros(len(roots)), np.eye(means.shape[1])
    for _ in range(500):
        scaled = (proportions / (1 + delta))[:, None, None] ** 0.5 * roots
        inverse_factor = np.linalg.inv(
            np.linalg.qr(np.vstack([*scaled, ridge**0.5 * identity]), mode="r")
        )
        delta = np.sum((roots @ inverse_factor) ** 2, axis=(1, 2)) / n
    return np.sum(inverse_factor**2) / len(inverse_factor)


@pytest.mark.parametrize("seed", range(6))
def test_rare_class_is_resolved_beside_singular_classes_with_large_means(seed):
    rng, p, n = np.random.default_rng(seed), 30, 50
    variances = 10 ** rng.uniform(-5, 0, (3, p))
    variances[[0, 2]] *= rng.random((2, p)) > 0.4
    means, proportions = 100 * rng.standard_normal((3, p)), np.array([40, 0.5, 9.5]) / n
    spectrum = rmt.predict_spectrum(rmt.Population(list(variances), means, proportions), n)

    for ridge in (1e-7, 1e-4, 0.1):
        expected = compute_stieltjes_by_iteration(variances, means, proportions, n, ridge)
        assert spectrum.stieltjes(-ridge) == pytest.approx(expected, rel=1e-8)
    mean = proportions @ np.sum(variances + means**2, axis=1) / p
    assert spectrum.expect(lambda x: x) == pytest.approx(mean, rel=1e-6)
