import numpy as np
import pytest

import rmtlib as rmt
from rmtlib.spectrum.interpolation import (
    interpolate_on_circle,
    interpolate_polynomial,
    interpolate_rational,
    sample_tangents,
    select_stencils,
)

NODES = np.linspace(-1, 1, 16)
MIDPOINTS = (NODES[1:] + NODES[:-1])[None] / 2
STENCIL_NODES = NODES[select_stencils(NODES, MIDPOINTS[0], 12)]


def test_polynomial_interpolation_is_exact_for_polynomials():
    value, error = interpolate_polynomial(
        STENCIL_NODES, STENCIL_NODES**9 - STENCIL_NODES, MIDPOINTS
    )
    np.testing.assert_allclose(value, MIDPOINTS**9 - MIDPOINTS, atol=1e-13)
    assert error.max() < 1e-13


def test_rational_interpolation_is_accurate_near_branch_point():
    expected = np.sqrt(MIDPOINTS - 0.1 + 0.15j)
    values = np.sqrt(STENCIL_NODES - 0.1 + 0.15j)
    value, error = interpolate_rational(STENCIL_NODES, values, MIDPOINTS)
    assert np.all(np.abs(value - expected) < error)
    polynomial_error = np.abs(
        interpolate_polynomial(STENCIL_NODES, values, MIDPOINTS)[0] - expected
    ).max()
    assert np.abs(value - expected).max() < 1e-6 < polynomial_error / 100


def test_three_nodes_with_derivatives_interpolate_transform_to_edges():
    def evaluate_transform(
        theta,
    ):  # real at θ = 0 and π, with a pole and a branch point off the circle
        w = np.exp(1j * theta)[..., None]
        return np.sqrt(3 - w) / (w + 1.2)

    nodes, angles = np.pi * np.array([0.25, 0.5, 0.75]), np.linspace(0, np.pi, 21)[None]
    derivatives = (evaluate_transform(nodes + 1e-5) - evaluate_transform(nodes - 1e-5)) / 2e-5
    points, values = sample_tangents(nodes, evaluate_transform(nodes), derivatives)
    result, _ = interpolate_on_circle(points, values, angles, 32, has_hard_edge=False)
    np.testing.assert_allclose(result, evaluate_transform(angles), atol=1e-6)


def test_rational_breakdown_reports_infinite_error():
    value, error = interpolate_rational(
        STENCIL_NODES, np.ones(STENCIL_NODES.shape, complex), MIDPOINTS
    )
    assert np.all(value == 1)
    assert np.all(error == np.inf)


@pytest.mark.slow
@pytest.mark.parametrize(
    "variances",
    [np.arange(1.0, 61) ** -3, np.geomspace(1e-3, 1e3, 200)],
    ids=["power law", "log-uniform"],
)
def test_multimodal_density_is_accurate_between_nodes(variances):
    """For one class, the companion transform m solves z = −1/m + Σ t/(1 + t m)/n."""
    n = 500
    spectrum = rmt.predict_spectrum(rmt.Population(variances), n)
    x = np.geomspace(*spectrum.support[0], 402)[1:-1]
    m = 1j / x
    for _ in range(100):  # far from the axis, plain iteration converges
        m = 1 / (np.sum(variances / (1 + variances * m[:, None]), axis=1) / n - x * (1 + 1j))
    for relative_imag in np.geomspace(1, 1e-13, 150):
        for _ in range(3):
            terms = variances / (1 + variances * m[:, None])
            residual = -1 / m + terms.sum(axis=1) / n - x * (1 + 1j * relative_imag)
            m = m - residual / (1 / m**2 - np.sum(terms**2, axis=1) / n)
    expected = x * m.imag * n / (np.pi * len(variances))
    np.testing.assert_allclose(x * spectrum.pdf(x), expected, atol=3e-6 * expected.max())
