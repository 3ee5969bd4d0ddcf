"""Each heuristic is disabled on a case that then fails, or takes clearly more evaluations."""

import numpy as np
import pytest
from scipy.linalg import toeplitz

import rmtlib as rmt
from rmtlib.resolvent import root_finding
from rmtlib.resolvent.equation import ResolventEquation
from rmtlib.spectrum import branch, tabulation
from tests.ablation import assert_heuristic_saves_calls
from tests.spectrum.test_density import make_random_case


def predict_power_law_spectrum():
    rmt.predict_spectrum(rmt.Population(np.arange(1.0, 501) ** -4), 1000)


def predict_smooth_spectrum():
    covariances = [toeplitz(0.5 ** np.arange(40)), np.linspace(1, 9, 40)]
    rmt.predict_spectrum(rmt.Population(covariances), 80)


def solve_near_real_axis():
    for population, n, weights in map(make_random_case, range(40)):
        scale = max(covariance.max() for covariance in population.covariances) or 1
        rmt.deterministic_equivalent(population, n, scale * (0.1 + 1e-5j), weights=weights)


def omit_derivative(*args, original=ResolventEquation.compute_effective_dof):
    return original(*args)[:1]


def extrapolate_constant(state, z):
    return state.delta + 0j


COUNTED = ResolventEquation, "evaluate"
CASES = [
    (predict_power_law_spectrum, COUNTED, tabulation, "RATIONAL_STENCIL_SIZE", 1),
    (predict_smooth_spectrum, COUNTED, ResolventEquation, "compute_effective_dof", omit_derivative),
    (predict_smooth_spectrum, COUNTED, branch, "PREDICTOR_STENCIL_SIZE", 2),
    (solve_near_real_axis, COUNTED, root_finding, "_extrapolate_power_law", extrapolate_constant),
]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=[case[3] for case in CASES])
def test_heuristic_saves_calls(monkeypatch, case):
    assert_heuristic_saves_calls(monkeypatch, *case)
