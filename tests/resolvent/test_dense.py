import numpy as np
import pytest

from rmtlib.resolvent.elimination import count_negative_eigenvalues, invert_symmetric
from rmtlib.resolvent.range_basis import compute_nested_range_basis
from rmtlib.resolvent.second_moments import TwoDenseMoments
from rmtlib.resolvent.structure import find_structure


@pytest.mark.parametrize("size", [5, 65, 130, 400])
@pytest.mark.parametrize("shift", [0.3, 0.3 + 1e-9j, 2j])
def test_elimination_inverts_indefinite_matrices_and_preserves_inertia(size, shift):
    noise = np.random.default_rng(size).standard_normal((size, size))
    matrix = noise + noise.T - shift * np.eye(size)
    inverse, pivots = invert_symmetric(matrix, np.ones(size))
    np.testing.assert_allclose(matrix @ inverse, np.eye(size), atol=1e-9)
    if not shift.imag:
        expected = np.sum(np.linalg.eigvalsh(matrix) < 0)
        assert sum(map(count_negative_eigenvalues, pivots)) == expected


@pytest.mark.parametrize("size", [65, 131, 400])
def test_block_elimination_inverts_complex_symmetric_matrices_without_fallback(size):
    rng = np.random.default_rng(size)
    noise = rng.standard_normal((size, size))
    matrix = (0.3 - 2j) * (noise + noise.T + np.diag(rng.uniform(1, 2, size) * (1 + 1j)))
    inverse, pivots = invert_symmetric(matrix, np.ones(size))
    assert len(pivots) > 1  # the LU fallback would mask an error in the elimination
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-11)


@pytest.mark.parametrize("seed", range(5))
def test_negative_eigenvalue_count_is_invariant_to_diagonal_scaling(seed):
    rng = np.random.default_rng(seed)
    noise, scales = rng.standard_normal((60, 60)), 10 ** rng.uniform(-6, 6, 60)
    matrix = noise + noise.T
    expected = np.sum(np.linalg.eigvalsh(matrix) < 0)
    assert count_negative_eigenvalues(scales[:, None] * matrix * scales) == expected


@pytest.mark.parametrize("pivot_scale", [0, 1e-13])
def test_elimination_falls_back_on_singular_pivot(pivot_scale):
    noise = np.random.default_rng(0).standard_normal((40, 40))
    matrix = np.block([[pivot_scale * np.eye(40), noise], [noise.T, np.eye(40)]])
    np.testing.assert_allclose(
        matrix @ invert_symmetric(matrix, np.ones(80)).inverse, np.eye(80), atol=1e-9
    )


@pytest.mark.parametrize("ranks", [(3, 4, 9), (12, 2), (5, 1, 1, 12)])
def test_nested_range_basis_preserves_matrices_with_exact_zeros(ranks):
    rng = np.random.default_rng(0)
    matrices = np.array([F @ F.T for F in (rng.standard_normal((12, rank)) for rank in ranks)])
    basis, rotated = compute_nested_range_basis(matrices)
    np.testing.assert_allclose(basis @ rotated @ basis.T, matrices, atol=1e-12)
    assert np.count_nonzero(rotated[0]) == ranks[0]
    for matrix, span_dimension in zip(rotated, np.cumsum(ranks), strict=True):
        assert not matrix[span_dimension:].any()


@pytest.mark.parametrize("z", [-0.5, 0.0, 1e-3 + 1e-4j, 3 + 0.01j, 1e6])
@pytest.mark.parametrize(
    "coefficients", [(1, 1), (0.4 - 0.1j, 0.7 - 0.3j), (1e-9, 1), (1, 0), (0, 0)]
)
def test_two_class_traces_match_explicit_products(z, coefficients):
    if not z and not any(coefficients):
        z = 1.0
    factors = np.random.default_rng(0).standard_normal((2, 70, 90)) * np.geomspace(1, 0.01, 90)
    covariances = factors @ factors.swapaxes(1, 2)
    covariances /= np.einsum("aii->a", covariances)[:, None, None] / 70
    structure = find_structure(list(covariances))
    assert isinstance(structure.moments, TwoDenseMoments)

    traces = structure.moments.compute_traces(
        np.array(coefficients, np.result_type(*coefficients, 1.0)), z
    )
    ordered = covariances[np.argsort(structure.group_index)]
    R = np.linalg.inv(np.tensordot(coefficients, ordered, 1) - z * np.eye(70))
    products = ordered @ R
    np.testing.assert_allclose(traces.first_order, np.einsum("aii->a", products), rtol=1e-8)
    np.testing.assert_allclose(traces.z_derivative, np.einsum("aij,ji->a", products, R), rtol=1e-8)
    np.testing.assert_allclose(
        traces.second_order, np.einsum("aij,bji->ab", products, products), rtol=1e-8
    )
