import numpy as np
import pytest
from scipy.linalg import toeplitz

import rmtlib as rmt

P = 300
ONE_CLASS = rmt.Population(toeplitz(0.3 ** np.arange(P)))
TWO_CLASSES = rmt.Population([np.linspace(0.5, 1.5, P), np.linspace(3, 1, P)], None, [0.3, 0.7])


def compute_thesis_weight(t):
    return np.minimum(t, 1 / (1 + 5 * t))


CASES = {
    "the thesis's weight": (ONE_CLASS, 240, {"weight": compute_thesis_weight, "ridge": 0.1}, ()),
    "two classes": (TWO_CLASSES, 600, {"weight": "huber", "shrinkage": 0.2}, ()),
    "Tyler": (
        ONE_CLASS,
        600,
        {"weight": "tyler", "shrinkage": 0},
        ("u is not bounded", "γ is zero"),
    ),
    "large weights": (
        ONE_CLASS,
        400,
        {"weight": lambda t: 1.5 / (1 + t), "ridge": 0.5},
        ("t·u(t) reaches 1",),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_prediction_matches_simulation(name):
    population, n, options, violations = CASES[name]
    tau = 0.2 + np.abs(np.random.default_rng(0).standard_t(1, n))
    signal = np.resize([1.0, -1.0], P) * 2.5 / P**0.5
    predicted = rmt.predict_scatter(population, tau, signal=signal, **options)

    def fit_statistics(rng):
        X = np.sqrt(tau)[:, None] * population.sample(n, seed=rng)[0] + signal
        model = rmt.RobustScatter(assume_centered=True, tol=1e-5, **options).fit(X)
        eigenvalues, eigenvectors = np.linalg.eigh(model.scatter_)
        return np.r_[
            eigenvalues, model.weights_, (eigenvectors[:, -1] @ signal) ** 2 / (signal @ signal)
        ]

    eigenvalues, weights, (alignment,) = np.split(rmt.simulate(fit_statistics, 12).mean, [P, -1])
    empirical_cdf = np.arange(1, P + 1) / P
    assert np.abs(predicted.cdf(eigenvalues) - empirical_cdf)[eigenvalues > 1e-9].max() < 0.015
    assert predicted.spikes[0] == pytest.approx(eigenvalues[-1], rel=0.03)
    # With large weights the top spike is one large sample, whose alignment is of order 1/p.
    assert predicted.alignment(signal)[0] == pytest.approx(alignment, rel=0.03, abs=0.1 / P)
    assert np.median(weights / predicted.weights) == pytest.approx(1, abs=0.03)
    assert predicted.violations == violations
    assert predicted.hypotheses_hold == (not violations)


def test_eta_matches_closed_form():
    t = np.geomspace(1e-3, 1e3, 9)
    np.testing.assert_allclose(
        rmt.weights.eta(lambda s: s**-0.5, t), (np.sqrt(t**2 / 4 + t) - t / 2) ** 2
    )


@pytest.mark.parametrize("a", [0.5, 1, 1.5, 50])
def test_eta_is_accurate_over_24_orders_of_magnitude(a):
    t = np.geomspace(1e-12, 1e12, 50).reshape(5, 10)
    eta = rmt.weights.eta(lambda s: a / (1 + s), t)
    b = (1 + (a - 1) * t) / 2  # in η² + 2bη − t = 0, whose roots multiply to −t
    max_abs_root = np.sqrt(b**2 + t) + np.abs(b)
    np.testing.assert_allclose(eta, np.where(b > 0, t / max_abs_root, max_abs_root), rtol=1e-7)


def test_eta_raises_if_leverage_is_one():
    with pytest.raises(ValueError, match="does not exist"):
        rmt.weights.eta(lambda s: 1 / s, 2)


def test_constant_weights_match_sample_covariance():
    tau = np.tile([0.5, 2.0], 200)
    predicted = rmt.predict_scatter(ONE_CLASS, tau, weight=lambda t: 1.0, ridge=1)
    np.testing.assert_allclose(
        predicted.support, rmt.predict_spectrum(ONE_CLASS, 400, weights=tau).support
    )
    np.testing.assert_allclose(
        predicted.Lambda, rmt.deterministic_equivalent(ONE_CLASS, 400, -1, weights=tau).delta
    )


@pytest.mark.parametrize(
    ("population", "tau", "options", "message"),
    [
        (rmt.Population(np.ones(3), np.ones(3)), np.ones(9), {}, "centred"),
        (ONE_CLASS, [-1.0, 1], {}, "tau must be positive"),
        (ONE_CLASS, np.ones(150), {"shrinkage": 0.2}, "above 0.5"),
        (ONE_CLASS, np.ones(150), {"shrinkage": "auto"}, "shrinkage_"),
        (ONE_CLASS, np.ones(900), {"signal": np.ones(2)}, "signal shape"),
    ],
)
def test_invalid_input_raises_with_cause(population, tau, options, message):
    with pytest.raises(ValueError, match=message):
        rmt.predict_scatter(population, tau, weight="tyler", **options)


@pytest.mark.slow
@pytest.mark.parametrize("weight", ["tyler", "student"])
def test_ridge_matches_fit_with_dominant_direction(weight):
    population, options = (
        rmt.Population(np.r_[150, np.ones(99)]),
        {"weight": weight, "shrinkage": 0.2},
    )

    def fit_ridge_and_max_eigenvalue(rng):
        model = rmt.RobustScatter(assume_centered=True, **options).fit(
            population.sample(400, seed=rng)[0]
        )
        return model.ridge_, np.linalg.eigvalsh(model.scatter_)[-1]

    predicted = rmt.predict_scatter(population, np.ones(400), **options)
    result = predicted.ridge, predicted.ppf(1)
    np.testing.assert_allclose(
        result, rmt.simulate(fit_ridge_and_max_eigenvalue, 40).mean, rtol=0.05
    )


@pytest.mark.parametrize("singular_class_count", [1, 2])
@pytest.mark.parametrize("shrinkage", [0, 0.4])
def test_tyler_existence_matches_subspace_condition(singular_class_count, shrinkage):
    rng, p, rank, n = np.random.default_rng(0), 30, 12, 300
    singular = rng.uniform(0.5, 2, (singular_class_count, p)) * (np.arange(p) < rank)

    def predict_with_fraction(fraction):
        proportions = [*[fraction / singular_class_count] * singular_class_count, 1 - fraction]
        population = rmt.Population([*singular, np.ones(p)], None, proportions)
        return rmt.predict_scatter(population, np.ones(n), weight="tyler", shrinkage=shrinkage)

    # Sun, Babu and Palomar (2014), IEEE Trans. Signal Proc. 62
    max_fraction = rank / p / (1 - shrinkage)
    assert predict_with_fraction(max_fraction - 0.02).cdf(np.inf) == pytest.approx(1)
    with pytest.raises(ValueError, match="too many samples in one subspace"):
        predict_with_fraction(max_fraction + 0.02)


def test_dominant_direction_raises():
    population = rmt.Population(np.r_[1000, np.ones(99)])
    with pytest.raises(ValueError, match="directions dominate"):
        rmt.predict_scatter(population, np.ones(400), weight=compute_thesis_weight, ridge=100)


def test_result_does_not_alias_signal():
    signal = 3 * np.eye(50)[0]
    predicted = rmt.predict_scatter(
        rmt.Population(np.ones(50)),
        np.ones(200),
        weight=compute_thesis_weight,
        ridge=1,
        signal=signal,
    )
    expected = predicted.stieltjes(-0.1)
    signal *= 5
    assert predicted.stieltjes(-0.1) == expected


def simulate_eigenvalues(tau, feature_count, signal, draw_count, **options):
    """Ascending scatter eigenvalues for white data, of shape (draw_count, feature_count)."""

    def fit_eigenvalues(rng):
        X = np.sqrt(tau)[:, None] * rng.standard_normal((len(tau), feature_count)) + signal
        model = rmt.RobustScatter(assume_centered=True, tol=1e-5, **options).fit(X)
        return np.linalg.eigvalsh(model.scatter_)

    return rmt.simulate(fit_eigenvalues, draw_count).draws


@pytest.mark.slow
@pytest.mark.parametrize(
    ("small_scales", "shrinkage"),
    [
        ([1e-4], 0.5),
        ([1e-12], 0.5),
        ([1e-4, 1e-3], 0.5),
        ([1e-4] * 8, 0.5),  # more leverage than the signal's one direction can hold
        ([1e-6], 0),
        ([], 0.005),  # the signal's leverage is comparable to γ tr R, which sets the scale
    ],
)
def test_signal_determines_distance_for_small_tau(small_scales, shrinkage):
    tau, signal = np.r_[small_scales, np.ones(240)], np.full(120, 0.2)
    options = {"weight": "tyler", "shrinkage": shrinkage}
    predicted = rmt.predict_scatter(rmt.Population(np.ones(120)), tau, signal=signal, **options)
    eigenvalues = simulate_eigenvalues(tau, 120, signal, 30, **options)
    assert predicted.spikes[0] == pytest.approx(eigenvalues[:, -1].mean(), rel=0.06)
    assert predicted.ppf(0.6) == pytest.approx(np.quantile(eigenvalues, 0.6), rel=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "weight", "shrinkage", "should_raise"),
    [
        (41, "tyler", 0, True),
        (43, "tyler", 0, True),
        (46, "tyler", 0, True),
        (40, "tyler", 0.01, True),
        (42, rmt.weights.Student(1), 0, True),
        (55, "tyler", 0, False),
        (40, "tyler", 0.2, False),
        (41, "student", 0, False),
        (41, "huber", 0, False),
        (40, "huber", 0, False),
    ],
)
def test_n_near_p_raises_only_if_prediction_is_biased(
    n, weight, shrinkage, should_raise, monkeypatch
):
    population, tau = rmt.Population(np.ones(40)), np.ones(n)
    options = {"weight": weight, "shrinkage": shrinkage}
    if should_raise:
        with pytest.raises(ValueError, match=f"do not concentrate: n = {n} "):
            rmt.predict_scatter(population, tau, **options)
        monkeypatch.setattr("rmtlib.scatter.concentration.MAX_EIGENVALUE_BIAS", np.inf)
    predicted = rmt.predict_scatter(population, tau, **options).ppf(0.5)
    simulated = np.median(simulate_eigenvalues(tau, 40, 0, 100, **options))
    assert (abs(predicted / simulated - 1) > 0.15) == should_raise


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [1, 2])
@pytest.mark.parametrize("p", [10, 30, 100])
def test_unattained_leverage_limit_raises(p, class_count):
    population = rmt.Population([np.linspace(1, 3 + j, p) for j in range(class_count)])
    with pytest.raises(ValueError, match="never reaches p/n"):
        rmt.predict_scatter(population, np.ones(5 * p), weight=compute_thesis_weight)


@pytest.mark.parametrize("n", [6, 13, 14])  # n times the sum of n terms 1/n rounds to below n
def test_tyler_solution_exists_just_above_minimum_shrinkage(n):
    p = 30
    population, tau, min_shrinkage = rmt.Population(np.ones(p)), np.ones(n), 1 - n / p
    result = rmt.predict_scatter(population, tau, weight="tyler", shrinkage=min_shrinkage + 0.9 / p)
    assert np.all(result.weights > 0)
    with pytest.raises(ValueError, match=f"{n} non-zero samples span {n} of {p}"):
        rmt.predict_scatter(population, tau, weight="tyler", shrinkage=min_shrinkage - 0.1 / p)
