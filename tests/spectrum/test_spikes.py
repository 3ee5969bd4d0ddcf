import numpy as np
import pytest
from scipy.linalg import toeplitz

import rmtlib as rmt
from rmtlib.spectrum import tabulation
from rmtlib.spectrum.measure import rotate_spectrum
from tests.sweeps.test_spectra import draw_spectrum_case

P, N = 200, 400
V = np.ones(P) / P**0.5


@pytest.mark.parametrize("strength", [0.72, 0.8, 3.0, 1e6, -0.9])
@pytest.mark.parametrize("source", ["mean", "dense", "diagonal"])
def test_one_spike_matches_the_closed_form(strength, source):
    c, v = P / N, np.eye(P)[3] if source == "diagonal" else V
    if source == "mean" and strength > 0:
        population = rmt.Population(np.ones(P), strength**0.5 * v)
    else:
        population = rmt.Population(np.eye(P) + strength * np.outer(v, v))
    spectrum = rmt.predict_spectrum(population, N)
    (spike,) = spectrum.spikes
    assert spike == pytest.approx((1 + strength) * (1 + c / strength), rel=1e-7)
    assert spectrum.alignment(5 * v) == pytest.approx((1 - c / strength**2) / (1 + c / strength))
    np.testing.assert_allclose(
        spectrum.support, [[(1 - c**0.5) ** 2, (1 + c**0.5) ** 2]], rtol=1e-6
    )
    assert spectrum.cdf(spike) - spectrum.cdf(spike * (1 - 1e-9)) == pytest.approx(1 / P)
    assert spectrum.expect(lambda x: x) == pytest.approx(1 + strength / P)
    assert spectrum.projection(np.ones(P), (spike, spike)) == pytest.approx(1)


@pytest.mark.parametrize("strength", [0.3, 0.7, 0.5**0.5])
def test_no_spike_up_to_bbp_threshold(strength):
    spectrum = rmt.predict_spectrum(rmt.Population(np.ones(P), strength**0.5 * V), N)
    assert len(spectrum.spikes) == len(spectrum.alignment(V)) == 0


def test_equal_spikes_average_alignment_over_eigenspace():
    spectrum = rmt.predict_spectrum(rmt.Population(np.r_[4.0, 4.0, np.ones(P - 2)]), N)
    np.testing.assert_allclose(spectrum.spikes, [14 / 3, 14 / 3])
    np.testing.assert_allclose(spectrum.alignment(np.eye(P)[0]), [17 / 42, 17 / 42])


def test_rotation_changes_eigenvectors_and_preserves_original_spectrum():
    variances = np.r_[4.0, np.ones(P - 1)]
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((P, P)))[0]
    spectrum = rmt.predict_spectrum(rmt.Population(variances), N)
    rotated = rotate_spectrum(spectrum, basis)
    assert rotated.alignment(basis[:, 0]) == pytest.approx(17 / 21)
    assert spectrum.alignment(np.eye(P)[0]) == pytest.approx(17 / 21)


def test_stieltjes_has_unit_residue_at_spike():
    spectrum = rmt.predict_spectrum(rmt.Population(np.ones(P), 2 * V), N)
    assert spectrum.stieltjes(spectrum.spikes[0] + 1e-6j) * -1e-6j * P == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_power_law_spikes_match_contour_integrals(seed):
    rng = np.random.default_rng(seed)
    variances = np.arange(1.0, 61) ** -3 * rng.uniform(0.5, 2, (2, 60))
    population = rmt.Population(list(variances))
    spectrum = rmt.predict_spectrum(population, 300)
    largest, second_largest = spectrum.spikes[:2]
    # An ellipse in log z, from the gap below the largest spike to far above it.
    start, angles = np.log(largest * second_largest) / 2, (np.arange(200) + 0.5) * np.pi / 200
    z = np.exp(start + 2 * (1 + np.cos(angles)) + 1j * np.sin(angles))
    contour_steps = z * (-2 * np.sin(angles) + 1j * np.cos(angles)) * np.pi / 200
    resolvents = [rmt.deterministic_equivalent(population, 300, point).matrix for point in z]
    projector = -np.tensordot(contour_steps, resolvents, axes=1).imag / np.pi
    location = -np.sum(z * contour_steps * np.trace(resolvents, axis1=1, axis2=2)).imag / np.pi
    assert largest == pytest.approx(location, rel=1e-6)
    assert spectrum.alignment(np.eye(60)[0])[0] == pytest.approx(projector[0, 0], abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [278, 910, 920])  # nearly zero density between the spikes
def test_grouped_spikes_are_accurate_to_six_digits(seed, monkeypatch):
    population, n, weights = draw_spectrum_case(seed)
    spikes = rmt.predict_spectrum(population, n, weights=weights).spikes
    monkeypatch.setattr(tabulation, "DENSITY_RTOL", 1e-8)
    expected = rmt.predict_spectrum(population, n, weights=weights).spikes
    np.testing.assert_allclose(spikes, expected, rtol=1e-6)


def test_band_reduced_to_ten_eigenvalues_by_pole_becomes_spikes():
    variances = np.r_[np.full(11, 10.0), np.ones(389)]
    spectrum = rmt.predict_spectrum(rmt.Population(variances, [10 * np.eye(400)[0]]), 2000)
    assert len(spectrum.spikes) == 11
    assert len(spectrum.support) == 1


def make_mixture():
    means = np.array([4 * V, 2.5 * np.eye(P)[0]])  # far enough apart for eigenvectors not to mix
    return rmt.Population(
        [toeplitz(0.3 ** np.arange(P)), np.linspace(0.5, 2, P)], means, [0.4, 0.6]
    )


CASES = {
    "means of dense classes": (make_mixture(), 2),
    "a mean outside the covariance's range": (
        rmt.Population(np.repeat([0.0, 1], P // 2), 3 * V),
        1,
    ),
    "a power law": (rmt.Population(np.arange(1.0, P + 1) ** -1.5, 2 * V), 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_spikes_and_alignments_match_simulation(name):
    population, spike_count = CASES[name]

    def sample_spikes(rng):
        X = population.sample(N, seed=rng)[0]
        values, vectors = np.linalg.eigh(X.T @ X / N)
        return values[::-1][:spike_count], (V @ vectors[:, ::-1][:, :spike_count]) ** 2

    values, alignments = rmt.simulate(sample_spikes, 100).mean
    spectrum = rmt.predict_spectrum(population, N)
    np.testing.assert_allclose(spectrum.spikes[:spike_count], values, rtol=0.025)
    np.testing.assert_allclose(spectrum.alignment(V)[:spike_count], alignments, atol=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("n", [120, N])
def test_projections_match_simulation(n):
    population, A = make_mixture(), toeplitz(0.8 ** np.arange(P))
    spectrum = rmt.predict_spectrum(population, n)
    intervals = [(-1, 0.7), (0.7, 2.0), (2.0, np.inf)]

    def sample_projections(rng):
        X = population.sample(n, seed=rng)[0]
        values, vectors = np.linalg.eigh(X.T @ X / n)
        weights = np.sum(vectors * (A @ vectors), axis=0)
        return [weights[(a <= values) & (values <= b)].sum() for a, b in intervals]

    predicted = [spectrum.projection(A, interval) for interval in intervals]
    np.testing.assert_allclose(predicted, rmt.simulate(sample_projections, 60).mean, rtol=0.025)
    assert sum(predicted) == pytest.approx(np.trace(A))


def test_many_means_form_an_interval():
    means = np.random.default_rng(0).standard_normal((20, P))
    spectrum = rmt.predict_spectrum(rmt.Population(np.ones(P), means), N)
    assert len(spectrum.spikes) == 0
    assert spectrum.projection(np.ones(P), spectrum.support[-1]) == pytest.approx(20)


@pytest.mark.parametrize("offset", [100, 3e3, 1e4, 3e4])
def test_large_common_mean_gives_spike_and_bounded_bulk(offset):
    population = rmt.Population(
        np.ones(20), offset + np.array([np.zeros(20), np.resize([0.4, -0.4], 20)])
    )
    spectrum = rmt.predict_spectrum(population, 50)
    assert spectrum.spikes[0] == pytest.approx(20 * offset**2, rel=1e-3)
    assert spectrum.support.max() < 4
