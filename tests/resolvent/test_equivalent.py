import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.stats import ortho_group

import rmtlib as rmt
from rmtlib.resolvent import second_moments as moments
from rmtlib.resolvent.structure import find_structure

P = 24
RNG = np.random.default_rng(0)
ROTATION = ortho_group.rvs(P, random_state=RNG)
DIAGONALS = list(RNG.uniform(0.5, 3, (3, P)))
MEANS = RNG.normal(0, 0.3, (3, P))
TOEPLITZ = toeplitz(0.6 ** np.arange(P))
ROTATED = [(ROTATION * d) @ ROTATION.T for d in DIAGONALS]
LOW_RANK = [F @ F.T for F in RNG.standard_normal((3, P, 5))]

POPULATIONS = {
    "diagonal": (DIAGONALS, None, moments.DiagonalMoments),
    "commuting": (ROTATED, None, moments.DiagonalMoments),
    "multiples": ([TOEPLITZ, 2 * TOEPLITZ, 0 * TOEPLITZ], None, moments.DiagonalMoments),
    "diagonal with means": (DIAGONALS, MEANS, moments.DiagonalMomentsWithMeans),
    "shared with means": (TOEPLITZ, MEANS, moments.DiagonalMomentsWithMeans),
    "dense": ([TOEPLITZ, ROTATED[0], DIAGONALS[1]], MEANS, moments.DenseMoments),
    "dense and singular": (LOW_RANK, None, moments.DenseMoments),
}


def solve_by_plain_iteration(population, n, z, weights):
    covariances = [np.diag(C) if C.ndim == 1 else C for C in population.covariances]
    second_moments = (
        np.array(covariances) + population.means[:, :, None] * population.means[:, None, :]
    )
    delta = np.zeros(3)
    for _ in range(400):
        effective_weights = [np.mean(D / (1 + d * D)) for D, d in zip(weights, delta, strict=True)]
        R = np.linalg.inv(
            np.tensordot(population.proportions * effective_weights, second_moments, 1)
            - z * np.eye(P)
        )
        delta = np.einsum("aij,ij->a", second_moments, R) / n
    return delta, R


@pytest.mark.slow
@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("z", [-0.5, 1 + 1j, 1 - 1j, -2 + 0.1j, 900.0])
def test_detected_structure_matches_plain_iteration(name, z):
    covariances, means, expected_type = POPULATIONS[name]
    population = rmt.Population(covariances, means, [0.2, 0.3, 0.5])
    assert isinstance(
        find_structure(population.covariances, population.means).moments, expected_type
    )
    weights = [np.array([0.0, 1, 1]), np.array([2.0]), np.array([0.5, 3])]
    equivalent = rmt.deterministic_equivalent(population, 40, z, weights=weights)
    delta, R = solve_by_plain_iteration(population, 40, z, weights)
    np.testing.assert_allclose(equivalent.delta, delta, rtol=1e-7)
    np.testing.assert_allclose(equivalent.matrix, R, atol=1e-7 * np.abs(R).max())
    assert np.iscomplexobj(equivalent.matrix) == isinstance(z, complex)
    assert equivalent.trace() == pytest.approx(np.trace(R))
    assert equivalent.trace(np.triu(TOEPLITZ)) == pytest.approx(np.trace(np.triu(TOEPLITZ) @ R))
    assert equivalent.trace(DIAGONALS[0]) == pytest.approx(DIAGONALS[0] @ np.diagonal(R))


def test_equivalent_matches_mean_of_simulated_resolvents():
    p, n, z = 80, 100, 1 + 0.7j
    means = np.random.default_rng(1).normal(0, p**-0.5, (2, p))
    population = rmt.Population(
        [toeplitz(0.6 ** np.arange(p)), np.linspace(1, 4, p)], means, [0.3, 0.7]
    )
    D = np.tile([0.2, 2.0], n // 2)

    def sample_resolvent(rng):
        X = population.sample(n, seed=rng)[0]
        return np.linalg.inv(X.T @ (D[:, None] * X) / n - z * np.eye(p))

    mean = rmt.simulate(sample_resolvent, 400).mean
    predicted = rmt.deterministic_equivalent(population, n, z, weights=D).matrix
    assert np.linalg.norm(mean - predicted) < 0.06 * np.linalg.norm(mean)
    assert np.trace(predicted) == pytest.approx(np.trace(mean), rel=0.005)


@pytest.mark.parametrize("n", [50, 100, 101, 400])
@pytest.mark.parametrize("z", [-1e-8, 1e-3 + 1e-9j, 1 + 1e-12j, 30 + 1e-12j, 1e9j])
def test_delta_matches_marchenko_pastur_at_ill_conditioned_points(n, z):
    roots = np.roots([z, z + 100 / n - 1, 100 / n]).astype(complex)
    expected = max(roots, key=lambda delta: delta.imag if np.imag(z) else delta.real)
    equivalent = rmt.deterministic_equivalent(rmt.Population(np.ones(100)), n, z)
    assert equivalent.delta[0] == pytest.approx(expected, rel=1e-7)


def test_equivalent_at_zero_matches_inverse_wishart_mean():
    equivalent = rmt.deterministic_equivalent(rmt.Population(TOEPLITZ), 3 * P, 0)
    np.testing.assert_allclose(equivalent.matrix, 1.5 * np.linalg.inv(TOEPLITZ), atol=1e-9)


def test_one_class_per_sample_equals_weights():
    tau = np.random.default_rng(2).lognormal(size=6000)
    per_sample = rmt.deterministic_equivalent(
        rmt.Population([t * DIAGONALS[0] for t in tau]), 6000, -1
    )
    weighted = rmt.deterministic_equivalent(rmt.Population(DIAGONALS[0]), 6000, -1, weights=tau)
    np.testing.assert_allclose(per_sample.delta, tau * weighted.delta)


def test_large_dimension_allows_trace_but_rejects_matrix():
    population = rmt.Population(np.ones(100_000), np.full(100_000, 0.001))
    equivalent = rmt.deterministic_equivalent(population, 100_000, -1)
    assert equivalent.trace() == pytest.approx(100_000 * (5**0.5 - 1) / 2, rel=1e-5)
    with pytest.raises(ValueError, match="limit"):
        _ = equivalent.matrix


@pytest.mark.parametrize(
    ("n", "z", "weights", "message"),
    [
        (48, 1.0, None, "on the support"),
        (24, 0.0, None, "on the support"),
        (12, 0.0, None, "on the support"),
        (48, np.nan, None, "z contains NaN"),
        (48, [-1, -2], None, "one number"),
        (0, -1, None, "n must be positive"),
        (48, -1, [-1.0, 2.0], "weights must be zero or positive"),
        (48, -1, [np.ones(2), np.ones(2)], "2 arrays"),
        (48, -1, np.ones((2, 2)), "1-D"),
    ],
)
def test_invalid_input_raises_with_cause(n, z, weights, message):
    with pytest.raises(ValueError, match=message):
        rmt.deterministic_equivalent(rmt.Population(np.ones(P)), n, z, weights=weights)
