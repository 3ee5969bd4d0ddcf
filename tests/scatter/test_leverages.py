"""The null-space formula for the leverages, against the Gram matrix formula."""

import numpy as np
import pytest

from rmtlib.scatter.leverages import GramLeverages, NullSpaceLeverages


@pytest.mark.parametrize("n", [21, 30, 37])
@pytest.mark.parametrize("imaginary_unit", [0, 1j])
def test_null_space_matches_gram_for_any_row_and_column_scales(n, imaginary_unit):
    rng = np.random.default_rng(n)
    rows = rng.standard_normal((n, 20)) + imaginary_unit * rng.standard_normal((n, 20))
    row_scales = rng.lognormal(0, 5, n)
    rows = rows * row_scales[:, None] * rng.lognormal(0, 3, 20)
    weights = row_scales**-2
    result = NullSpaceLeverages(rows).compute_distances(weights, 0.0)
    expected = GramLeverages(rows, n).compute_distances(weights, 0.0)
    np.testing.assert_allclose(result, expected, rtol=1e-7)
