"""The stable semi-metric d_s, and the maps that are 1-Lipschitz for it."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rmtlib as rmt


def test_real_distance_is_sinh_of_thompson_metric():
    x, y = np.random.default_rng(0).lognormal(size=(2, 7))
    thompson = np.abs(np.log(x / y)).max()
    assert rmt.stable_distance(x, y) == pytest.approx(2 * np.sinh(thompson / 2))


def test_complex_distance_is_sinh_of_hyperbolic_metric():
    x, y = 1 + 2j, -3 + 0.5j
    hyperbolic = 2 * np.arctanh(abs(x - y) / abs(x - np.conj(y)))
    assert rmt.stable_distance(x, y) == pytest.approx(2 * np.sinh(hyperbolic / 2))


def test_extreme_scales_do_not_overflow():
    assert rmt.stable_distance(1e200, 4e200) == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (0.0, 1.0, "positive"),
        (1 - 1j, 1j, "imaginary"),
        (np.nan, 1.0, "NaN"),
        ([1, 2], [1, 2, 3], "shape"),
        (1.0, 1j, "both"),
    ],
)
def test_invalid_input_raises(x, y, message):
    with pytest.raises(ValueError, match=message):
        rmt.stable_distance(x, y)


STABLE_MAPS = [
    lambda t: 3 * t,
    lambda t: 1 / t,
    lambda t: 2.0,
    lambda t: np.sqrt(t) + 1 / (1 + t),
    lambda t: np.minimum(t, 1 / (1 + 5 * t)),
    np.log1p,
]


@pytest.mark.parametrize("f", [*STABLE_MAPS, lambda t: min(1, 2 / t)])
def test_is_stable_accepts_stable_maps(f):
    assert rmt.is_stable(f)


@pytest.mark.parametrize(
    "f",
    [
        lambda t: t**1.001,
        lambda t: t**-1.001,
        lambda t: np.exp(-t),
        lambda t: 1 + (t > 3),
        lambda t: t - 1,
        lambda t: 0,
    ],
)
def test_is_stable_rejects_unstable_maps(f):
    assert not rmt.is_stable(f)


# Property-based tests of the identities and inequalities in Chapter E of the thesis.
property_settings = settings(derandomize=True, max_examples=60, deadline=None, database=None)
positive_reals = st.floats(-6, 6).map(np.exp)
half_plane_points = st.builds(complex, st.floats(-20, 20), positive_reals)
stable_maps = st.sampled_from(STABLE_MAPS)
d_s = rmt.stable_distance


def assert_at_most(left, right):
    assert left <= right * (1 + 1e-9) + 1e-9


@property_settings
@given(positive_reals, positive_reals, positive_reals)
def test_scaling_and_inversion_are_isometries(x, y, scale):
    assert d_s(scale * x, scale * y) == pytest.approx(d_s(x, y), abs=1e-9)
    assert d_s(1 / x, 1 / y) == pytest.approx(d_s(y, x), abs=1e-9)


@property_settings
@given(st.lists(positive_reals, min_size=2, max_size=6))
def test_corrected_chain_inequality_holds(chain):
    p = len(chain) - 1
    chain_length = sum(d_s(a, b) for a, b in pairwise(chain))
    assert_at_most(p * d_s(chain[0] ** (1 / p), chain[-1] ** (1 / p)), chain_length)


@property_settings
@given(
    st.one_of(
        st.tuples(positive_reals, positive_reals, positive_reals, positive_reals),
        st.tuples(half_plane_points, half_plane_points, half_plane_points, half_plane_points),
    )
)
def test_distance_of_sums_is_at_most_max_distance_of_terms(terms):
    x, y, u, v = terms
    assert_at_most(d_s(x + u, y + v), max(d_s(x, y), d_s(u, v)))


@property_settings
@given(stable_maps, stable_maps, positive_reals, positive_reals)
def test_stability_is_closed_under_sum_composition_reciprocal_max_and_min(f, g, x, y):
    for h in (
        lambda t: f(t) + g(t),
        lambda t: f(g(t)),
        lambda t: 1 / f(t),
        lambda t: np.maximum(f(t), g(t)),
        lambda t: np.minimum(f(t), g(t)),
    ):
        assert_at_most(d_s(h(x), h(y)), d_s(x, y))
        assert rmt.is_stable(h)


@property_settings
@given(st.lists(st.floats(-9, 9), min_size=1, max_size=5), half_plane_points, half_plane_points)
def test_stieltjes_transforms_are_stable(atoms, z, w):
    m_z, m_w = (np.mean(1 / (np.array(atoms) - point)) for point in (z, w))
    assert_at_most(d_s(m_z, m_w), d_s(z, w))
