"""`fixed_point` on the positive cone and on the upper half-plane."""

import numpy as np
import pytest

import rmtlib as rmt


@pytest.mark.parametrize("scale", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("has_jacobian", [False, True])
def test_slow_linear_contraction_converges_at_any_scale(scale, has_jacobian):
    A = np.random.default_rng(0).random((30, 30))
    A *= 0.999 / A.sum(axis=1, keepdims=True)
    b = scale * np.arange(1.0, 31)
    result = rmt.fixed_point(
        lambda x: A @ x + b, np.ones(30), jac=(lambda x: A) if has_jacobian else None
    )
    np.testing.assert_allclose(result.value, np.linalg.solve(np.eye(30) - A, b), rtol=1e-8)
    assert result.n_iter == len(result.residuals) < 100


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("power", [0.999, -0.999])
def test_slow_power_map_converges(scale, power):
    result = rmt.fixed_point(lambda t: scale * (t / scale) ** power, 1.0)
    assert result.value == pytest.approx(scale, rel=1e-8)


@pytest.mark.parametrize("x", [0.0, 1.0, 1.999, 2.0, 2.5])
@pytest.mark.parametrize("dimension", [1, 4])
def test_semicircle_iterates_stay_in_upper_half_plane(x, dimension):
    z = x + 1e-6j

    def apply_semicircle_map(m):
        assert np.all(m.imag > 0)
        return -1 / (z + np.roll(m, 1) / 2 + m / 2)

    expected = (-z + np.sqrt(z - 2) * np.sqrt(z + 2)) / 2
    value = rmt.fixed_point(apply_semicircle_map, 1j * np.arange(1, dimension + 1)).value
    assert rmt.stable_distance(value, np.full(dimension, expected)) < 1e-7


def test_random_stable_maps_match_picard_iteration():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        A, B = rng.lognormal(0, 2, (2, 6, 6))

        def apply_map(x, A=A, B=B):
            assert np.all(x > 0)
            return np.minimum(A @ x**0.9, 5 + B @ x**-0.9)  # non-smooth and non-monotone

        picard_iterate = np.ones(6)
        for _ in range(400):
            picard_iterate = apply_map(picard_iterate)
        np.testing.assert_allclose(
            rmt.fixed_point(apply_map, np.ones(6)).value, picard_iterate, rtol=1e-8
        )


@pytest.mark.slow
@pytest.mark.parametrize("f", [lambda t: t + 1, lambda t: 2 * t, lambda t: t / (1 + t)])
def test_map_without_fixed_point_raises(f):
    with pytest.raises(rmt.ConvergenceError, match="residual reached"):
        rmt.fixed_point(f, 1.0)


def test_exceeding_max_iter_reports_residual():
    with pytest.raises(rmt.ConvergenceError) as exc_info:
        rmt.fixed_point(lambda x: np.sqrt(x[::-1]) + np.array([1, 5]), np.ones(2), max_iter=2)
    assert 1e-3 < exc_info.value.residual < 10


def test_result_has_shape_of_initial_value():
    assert rmt.fixed_point(np.sqrt, np.full((2, 3), 5.0)).value.shape == (2, 3)
    assert isinstance(rmt.fixed_point(np.sqrt, 5).value, float)


@pytest.mark.parametrize(
    ("f", "x0", "message"),
    [
        (np.sqrt, -1.0, "positive"),
        (lambda t: -t, 1.0, "outside the cone"),
        (lambda t: np.ones(2), 1.0, "shape"),
        (lambda t: 1j * t, 1.0, "both"),
    ],
)
def test_invalid_input_raises(f, x0, message):
    with pytest.raises(ValueError, match=message):
        rmt.fixed_point(f, x0)
