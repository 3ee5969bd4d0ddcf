"""Vectorised root finding for increasing functions."""

import numpy as np
import pytest

from rmtlib import ConvergenceError
from rmtlib.solver.roots import find_increasing_roots

ROOTS = np.random.default_rng(0).uniform(-90, 90, 200)


def find_shifted_roots(function):
    """Solve function(x − root) = 0 on [−99, 99] for each entry of ROOTS."""
    bound = np.full(len(ROOTS), 99.0)
    return find_increasing_roots(
        lambda x, indices: function(x - ROOTS[indices]), -bound, bound, bound
    )


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(np.tanh, id="saturating"),
        pytest.param(lambda x: np.maximum(x, x / 100), id="kink at the root"),
        pytest.param(np.sign, id="discontinuous"),
        pytest.param(lambda x: x + 1e-12 * np.sin(1e15 * x + 1), id="noisy"),
    ],
)
def test_bracketing_converges_where_secant_method_fails(function):
    assert find_shifted_roots(function) == pytest.approx(ROOTS, rel=0, abs=1e-10)


def test_smooth_function_needs_under_ten_evaluations_per_root():
    batch_sizes = []

    def evaluate_and_count(x):
        batch_sizes.append(len(x))
        return x + np.sin(x) / 2

    find_shifted_roots(evaluate_and_count)
    assert sum(batch_sizes) < 10 * len(ROOTS)


def test_nan_function_value_raises():
    with pytest.raises(ConvergenceError, match="finite"):
        find_shifted_roots(lambda x: np.where(x > 0.5, x, np.nan))
