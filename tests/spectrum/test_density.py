import tracemalloc

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import toeplitz
from scipy.stats import ortho_group

import rmtlib as rmt


def compute_moments(population, n, weights=None):
    """The first two moments of the predicted distribution, by expanding the equation at z = ∞."""
    weights = weights or [np.ones(1)] * population.n_classes
    expected_matrix, variance_term = 0, 0
    for c, C, mean, D in zip(
        population.proportions, population.covariances, population.means, weights, strict=True
    ):
        second_moment = (np.diag(C) if C.ndim == 1 else C) + np.outer(mean, mean)
        expected_matrix = expected_matrix + c * D.mean() * second_moment
        variance_term += c * np.mean(D**2) * np.trace(second_moment) ** 2 / n
    return np.trace(expected_matrix) / population.n_features, (
        np.sum(expected_matrix**2) + variance_term
    ) / population.n_features


@pytest.mark.parametrize(("p", "n"), [(100, 400), (100, 100), (400, 100), (1000, 1001), (50, 5000)])
@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e8])
def test_spectrum_matches_marchenko_pastur(p, n, scale):
    c = p / n
    lower, upper = (1 - c**0.5) ** 2, (1 + c**0.5) ** 2
    spectrum = rmt.predict_spectrum(rmt.Population(np.full(p, scale)), n)

    def evaluate_density(x):
        return np.sqrt((x - lower) * (upper - x)) / (2 * np.pi * c * x)

    x = np.geomspace(1.001 * lower + 1e-10, 0.9999 * upper, 200)
    np.testing.assert_allclose(spectrum.support / scale, [[lower, upper]], rtol=1e-8)
    np.testing.assert_allclose(spectrum.pdf(scale * x) * scale, evaluate_density(x), rtol=1e-5)
    assert spectrum.atom == pytest.approx(max(0, 1 - 1 / c))
    assert spectrum.cdf(scale * x[150]) == pytest.approx(
        1 - quad(evaluate_density, x[150], upper)[0], abs=1e-6
    )
    assert spectrum.pdf([-scale, 1.01 * upper * scale]).tolist() == [0, 0]


def test_three_variance_levels_give_three_intervals():
    spectrum = rmt.predict_spectrum(rmt.Population(np.repeat([1.0, 3, 7], 50)), 1500)
    edges = [[0.6004176, 1.2850184], [1.9363071, 3.9990186], [4.9284885, 9.9840831]]
    np.testing.assert_allclose(spectrum.support, edges, atol=1e-7)
    np.testing.assert_allclose(spectrum.cdf([-np.inf, 1.5, 4.5, np.inf]), [0, 1 / 3, 2 / 3, 1])


@pytest.mark.slow
@pytest.mark.parametrize("n", [100, 200, 500, 20_000])
@pytest.mark.parametrize(
    "covariance",
    [toeplitz(0.7 ** np.arange(200)), np.geomspace(1e-3, 1e3, 200), np.repeat([0.0, 1.0], 100)],
    ids=["Toeplitz", "six decades", "singular"],
)
def test_mass_mean_and_atom_match_exact_values(covariance, n):
    population = rmt.Population(covariance)
    spectrum = rmt.predict_spectrum(population, n)
    assert spectrum.expect(np.ones_like) == pytest.approx(1, abs=1e-7)
    assert spectrum.expect(lambda x: x) == pytest.approx(
        compute_moments(population, n)[0], rel=1e-6
    )
    assert spectrum.atom == pytest.approx(
        1 - min(n, np.linalg.matrix_rank(population.sample(200)[0])) / 200
    )


def test_mean_logarithm_is_accurate_at_hard_edge():
    spectrum = rmt.predict_spectrum(rmt.Population(np.ones(100)), 100)
    assert spectrum.expect(np.log) == pytest.approx(-1, abs=1e-5)


def make_random_case(seed):
    rng = np.random.default_rng(seed)
    p, k, decades = rng.choice([1, 2, 5, 12, 30]), rng.integers(1, 5), rng.choice([0, 1, 3, 6])
    n = int(max(1, rng.choice([p, p + 1, p * 10 ** rng.uniform(-1, 2)], p=[0.15, 0.05, 0.8])))
    is_dense, scale, covariances = rng.random() < 0.4, 10.0 ** rng.choice([-8, 0, 8]), []
    for _ in range(k):
        values = scale * rng.choice(10 ** rng.uniform(0, decades, rng.choice([3, p])), p)
        values[rng.random(p) < rng.choice([0, 0, 0.5])] = 0
        rotation = np.linalg.qr(rng.standard_normal((p, p)))[0]
        covariances.append((rotation * values) @ rotation.T if is_dense else values)
    means = rng.normal(0, (scale * 10 ** rng.uniform(-1, decades + 1) / p) ** 0.5, (k, p))
    weights = [rng.lognormal(size=6) * (rng.random(6) < 0.8) for _ in range(k)]
    proportions = rng.dirichlet(np.full(k, 3)) if rng.random() < 0.5 else None
    population = rmt.Population(covariances, means * (rng.random() < 0.4), proportions)
    return population, n, weights if rng.random() < 0.3 else None


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(10))
def test_moments_match_on_random_populations(batch):
    for seed in range(30 * batch, 30 * batch + 30):
        population, n, weights = make_random_case(seed)
        spectrum = rmt.predict_spectrum(population, n, weights=weights)
        mean, mean_square = compute_moments(population, n, weights)
        assert spectrum.expect(np.ones_like) == pytest.approx(1, abs=1e-6), seed
        assert spectrum.expect(lambda x: x) == pytest.approx(mean, rel=1e-5, abs=0), seed
        if spectrum._perturbation is None and not len(spectrum.spikes):  # a spike has no width
            assert spectrum.expect(np.square) == pytest.approx(mean_square, rel=1e-4, abs=0), seed


def test_dense_weighted_classes_match_simulation():
    p, n = 150, 120
    rotation = ortho_group.rvs(p, random_state=0)
    low_rank = (rotation * np.repeat([0.0, 4.0], [120, 30])) @ rotation.T
    population = rmt.Population([toeplitz(0.6 ** np.arange(p)), low_rank])
    weights = [np.array([0.0, 1, 3]), np.array([0.5])]
    D = np.concatenate([np.resize(w, n // 2) for w in weights])

    def sample_eigenvalues(rng):
        X = population.sample(n, seed=rng)[0]
        return np.linalg.eigvalsh(X.T @ (D[:, None] * X) / n)

    spectrum = rmt.predict_spectrum(population, n, weights=weights)
    draws, x = rmt.simulate(sample_eigenvalues, 60).draws.ravel(), np.geomspace(1e-6, 10, 100)
    assert spectrum.atom == pytest.approx(1 - (40 + 30) / p)
    np.testing.assert_allclose(spectrum.cdf(x), np.mean(draws[:, None] <= x, axis=0), atol=0.005)


def test_ppf_inverts_cdf():
    population = rmt.Population(np.repeat([0.0, 1, 9, 60], [20, 40, 39, 1]))
    spectrum = rmt.predict_spectrum(population, 600)
    q = np.linspace(0.21, 0.985, 50)
    np.testing.assert_allclose(spectrum.cdf(spectrum.ppf(q)), q, atol=1e-9)
    assert spectrum.ppf([0, 0.2, 0.995, 1]).tolist() == [0, 0, *spectrum.spikes, *spectrum.spikes]


def test_stieltjes_matches_integral_of_distribution():
    spectrum = rmt.predict_spectrum(rmt.Population(np.repeat([1.0, 5], 50)), 70)
    for z in (2 + 1j, 2 - 1j, -1.0, 50.0):
        assert spectrum.stieltjes(z) == pytest.approx(spectrum.expect(lambda x, z=z: 1 / (x - z)))
    with pytest.raises(ValueError, match="on the support"):
        spectrum.stieltjes([-1, 2.0])


def test_zero_data_has_only_the_atom():
    spectrum = rmt.predict_spectrum(rmt.Population(np.zeros(5)), 10)
    assert (spectrum.atom, spectrum.cdf(0), spectrum.support.shape) == (1, 1, (0, 2))


def test_large_diagonal_population_has_bounded_memory():
    p = 100_000
    tracemalloc.start()
    population = rmt.Population([np.linspace(1, 2, p), np.ones(p)], [np.full(p, 0.02), np.zeros(p)])
    spectrum = rmt.predict_spectrum(population, 2 * p)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(spectrum.spikes) == 1
    assert peak < 200e6


def test_plot_draws_the_density():
    spectrum = rmt.predict_spectrum(rmt.Population(np.ones(10)), 40)
    x, y = spectrum.plot().lines[0].get_xydata()[:-1].T
    assert np.trapezoid(y, x) == pytest.approx(1, abs=1e-3)


def test_single_precision_input_preserves_rank():
    C = np.cov(np.random.default_rng(0).standard_normal((5, 10)).T).astype(np.float32)
    assert rmt.predict_spectrum(rmt.Population(C), 50).atom == pytest.approx(0.6)


def test_single_precision_input_preserves_small_variances():
    standard_deviations = np.geomspace(1, 1e-6, 10)
    C = toeplitz(0.5 ** np.arange(10)) * np.outer(standard_deviations, standard_deviations)
    single, double = (
        rmt.predict_spectrum(rmt.Population(M), 50) for M in (C.astype(np.float32), C)
    )
    assert single.atom == 0
    assert single.ppf(0.05) == pytest.approx(double.ppf(0.05), rel=1e-3)


def test_means_with_fractional_bands_preserve_mass_and_mean():
    population = rmt.Population([np.ones(100), np.full(100, 2.0)], 8 * np.eye(100)[:2])
    weights = 1 / np.random.default_rng(1).chisquare(2, 200)
    spectrum = rmt.predict_spectrum(population, 200, weights=weights)
    assert spectrum.expect(np.ones_like) == pytest.approx(1, abs=1e-6)
    assert spectrum.expect(lambda x: x) == pytest.approx(
        compute_moments(population, 200, [weights] * 2)[0], rel=1e-5
    )
