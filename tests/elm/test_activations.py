import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

import rmtlib as rmt
from rmtlib.elm.activations import NAMED_ACTIVATIONS, resolve_activation

RNG = np.random.default_rng(0)
A, B = RNG.normal(0.2, 0.5, (5, 3)), RNG.normal(0, 0.5, (4, 3))
DEGENERATE_ROWS = np.vstack([A, np.zeros(3), A[0], -A[0], A[0] + 0.01 * A[1], 10 * A[2]])
QUADRATICS = [
    rmt.Quadratic(-0.5, 0.7, 1, weights=distribution)
    for distribution in ["gaussian", "rademacher", "uniform", "student", stats.expon(-0.7, 0.7)]
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "activation",
    [*NAMED_ACTIVATIONS, *QUADRATICS, np.tanh, lambda t: t * ndtr(t), lambda t: min(t, 0.5)],
)
def test_kernel_matches_monte_carlo(activation):
    sigma = resolve_activation(activation)
    W = sigma.draw_weights(3, 100_000, np.random.default_rng(1))
    products = sigma(A @ W)[:, None] * sigma(B @ W)
    error = rmt.activation_kernel(A, B, activation=activation) - products.mean(axis=2)
    assert np.all(np.abs(error) < 4.5 * products.std(axis=2) / W.shape[1] ** 0.5)
    np.testing.assert_allclose(
        sigma.diagonal(A), np.diagonal(rmt.activation_kernel(A, activation=activation))
    )


@pytest.mark.parametrize("name", NAMED_ACTIVATIONS)
def test_numerical_kernel_matches_closed_form_on_degenerate_rows(name):
    exact = rmt.activation_kernel(DEGENERATE_ROWS, activation=name)
    numerical = rmt.activation_kernel(DEGENERATE_ROWS, activation=NAMED_ACTIVATIONS[name].function)
    np.testing.assert_allclose(numerical, exact, atol=2e-6 * exact.max())


@pytest.mark.parametrize(
    ("name", "parallel", "antiparallel", "with_zero"),
    [
        ("erf", 1, -1, 0),
        ("sign", 1, -1, 0),
        ("step", 0.5, 0, 0),
        ("cos", 0.5, 0.5, 0),
        ("sin", 0.5, -0.5, 0),
    ],
)
@pytest.mark.parametrize("scale", [1e12, 1e200])
def test_kernel_attains_limit_for_large_norms(name, parallel, antiparallel, with_zero, scale):
    rows = scale * np.array([A[0], A[0], -A[0], np.zeros(3)])
    kernel = rmt.activation_kernel(rows, activation=name)
    np.testing.assert_allclose(kernel[0], [parallel, parallel, antiparallel, with_zero], atol=1e-9)


def test_periodic_kernel_is_accurate_for_close_rows_of_large_norm():
    kernel = rmt.activation_kernel([[1e9, 0], [1e9, 1]], activation="cos")
    assert kernel[0, 1] == pytest.approx(np.exp(-0.5) / 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rmt.activation_kernel(A, activation="tanh"), "np.tanh"),
        (lambda: rmt.activation_kernel(A, B[:, :2]), "3 and 2 features"),
        (lambda: rmt.activation_kernel(1e200 * A), "overflows"),
        (lambda: rmt.activation_kernel(np.ones((30_000, 1))), "limit"),
        (lambda: rmt.Quadratic(1, weights=(1, 0, 0.5)), "No distribution"),
        (lambda: rmt.Quadratic(1, weights=stats.t(3)), "moments"),
        (lambda: rmt.Quadratic(1, weights=stats.expon()), "mean zero"),
    ],
)
def test_invalid_input_raises_with_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
