import numpy as np
import pytest

import rmtlib as rmt
from rmtlib.laws import draw

GAUSSIAN_DIAMETER = 2 / np.pi**0.5


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p"), [(3000, 1), (3000, 20), (600, 600), (60, 3000)])
def test_gaussian_diameters_match_closed_form(n, p):
    profiles = [rmt.concentration_profile(draw("gaussian", n, p, seed=seed)) for seed in range(12)]
    diameters = np.array([profile.observable_diameter for profile in profiles])
    stderr = np.mean([profile.observable_diameter_stderr for profile in profiles])
    assert diameters.mean() == pytest.approx(GAUSSIAN_DIAMETER, rel=0.06)
    assert 0.5 < diameters.std() / stderr < 2
    assert profiles[0].metric_diameter == pytest.approx((2 * p - 0.6) ** 0.5, rel=0.07)


@pytest.mark.parametrize(("distribution", "q"), [("gaussian", 2), ("laplace", 1)])
def test_tail_exponent_matches_distribution(distribution, q):
    profile = rmt.concentration_profile(draw(distribution, 4000, 100))
    assert profile.tail_exponent == pytest.approx(q, rel=0.06)
    assert 0 < profile.tail_exponent_stderr < 0.1


def test_duplicated_column_increases_diameter():
    profile = rmt.concentration_profile(np.tile(draw("gaussian", 2000, 1), 400))
    assert profile.observable_diameter == pytest.approx(20 * GAUSSIAN_DIAMETER, rel=0.05)
    assert profile.tail_exponent == pytest.approx(2, rel=0.15)


def test_scale_mixture_is_detected_by_norms():
    X = draw("sphere", 2000, 400)
    profile = rmt.concentration_profile(X + np.sign(X[:, :1]) * X)
    assert profile.observable_diameter == pytest.approx(20, rel=0.06)  # the norm is 0 or 40
    assert profile.widest in ("norms", "distances")
    assert profile.diameters["principal components"] < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "counts", [3, np.resize([1, 2, 9, 4], 60)], ids=["equal counts", "unequal counts"]
)
def test_duplicate_rows_do_not_inflate_diameter(counts):
    def measure_diameter(rng):
        X = rng.permutation(rng.standard_normal((60, 1000)).repeat(counts, axis=0))
        return rmt.concentration_profile(X).observable_diameter

    assert rmt.simulate(measure_diameter, 12).mean == pytest.approx(GAUSSIAN_DIAMETER, rel=0.1)


def test_chance_duplicates_keep_their_frequency():
    X = np.random.default_rng(0).random((3000, 2)) < [0.5, 0.01]
    assert rmt.concentration_profile(X).diameters["coordinates"] == pytest.approx(0.5, rel=0.02)


def test_very_frequent_row_keeps_its_frequency():
    X = np.vstack([draw("gaussian", 100, 5), np.ones((50, 5))])
    assert len(rmt.concentration_profile(X).observations["norms"]) == 150


def test_profile_is_scale_equivariant_and_shift_invariant():
    X = draw("laplace", 300, 40)
    original, transformed = rmt.concentration_profile(X), rmt.concentration_profile(1e-8 * X + 1e-2)
    assert transformed.observable_diameter == pytest.approx(
        1e-8 * original.observable_diameter, rel=1e-6
    )
    assert transformed.tail_exponent == pytest.approx(original.tail_exponent, rel=1e-6)
    assert len(original.plot().lines) == 6


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.eye(10), "at least 30"),
        (draw("gaussian", 20, 10).repeat(3, axis=0), "20 rows, not counting duplicates"),
        (np.ones((50, 3)), "equal"),
        (np.ones(50), "2-D"),
        (np.full((50, 2), np.nan), "NaN"),
    ],
)
def test_invalid_input_raises(X, message):
    with pytest.raises(ValueError, match=message):
        rmt.concentration_profile(X)
