import numpy as np
import pytest
from scipy.linalg import toeplitz

import rmtlib as rmt

P, N = 120, 150
TOEPLITZ, VARIANCES = toeplitz(0.6 ** np.arange(P)), np.linspace(0.5, 3, P)
MEANS = np.random.default_rng(0).normal(0, P**-0.5, (2, P))
POPULATIONS = {
    "one class": rmt.Population(TOEPLITZ),
    "diagonal with means": rmt.Population([VARIANCES, VARIANCES[::-1]], MEANS),
    "dense": rmt.Population([TOEPLITZ, VARIANCES], MEANS, [0.4, 0.6]),
}
WEIGHTS = np.tile([0.3, 1.7], N // 2)


@pytest.mark.parametrize("name", POPULATIONS)
def test_identity_factors_give_divided_differences(name):
    z = [-0.3, 1 + 1j, 2 - 0.5j, -1 + 0.1j]
    equivalents = [
        rmt.deterministic_equivalent(POPULATIONS[name], N, point, weights=WEIGHTS) for point in z
    ]
    expected = sum(
        equivalent.matrix / np.prod([equivalent.z - point for point in z if point != equivalent.z])
        for equivalent in equivalents
    )
    np.testing.assert_allclose(equivalents[0].product(*np.ones((3, P)), z=z), expected, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("z", [[-0.1] * 3, [1 + 0.7j, -0.2, 1 - 0.7j]])
def test_product_of_three_resolvents_matches_simulation(name, z):
    population, A, B = POPULATIONS[name], np.triu(TOEPLITZ), np.diag(VARIANCES)

    def sample_trace(rng):
        X = population.sample(N, seed=rng)[0]
        R = [np.linalg.inv(X.T @ (WEIGHTS[:, None] * X) / N - point * np.eye(P)) for point in z]
        return np.trace(A @ R[0] @ A @ R[1] @ B @ R[2])

    equivalents = [
        rmt.deterministic_equivalent(population, N, point, weights=WEIGHTS) for point in z
    ]
    simulated = rmt.simulate(sample_trace, 60).mean
    assert np.trace(A @ equivalents[0].product(A, VARIANCES, z=z)) == pytest.approx(
        simulated, rel=0.03
    )
    naive = np.trace(
        A @ equivalents[0].matrix @ A @ equivalents[1].matrix @ B @ equivalents[2].matrix
    )
    assert abs(naive / simulated - 1) > 0.3


def test_empty_product_is_equivalent_and_invalid_shapes_raise():
    equivalent = rmt.deterministic_equivalent(POPULATIONS["dense"], N, -1)
    np.testing.assert_allclose(equivalent.product(), equivalent.matrix)
    assert equivalent.product(VARIANCES).dtype == float
    with pytest.raises(ValueError, match="2 points"):
        equivalent.product(VARIANCES, z=[-1])
    with pytest.raises(ValueError, match="A1 must be"):
        equivalent.product(np.ones(3))
