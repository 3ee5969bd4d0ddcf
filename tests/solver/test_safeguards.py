"""Each heuristic is disabled on a case that then fails, or takes clearly more evaluations."""

import numpy as np
import pytest
from scipy.linalg import toeplitz

import rmtlib as rmt
from benchmarks.solver import generate_equations
from rmtlib.regression.gaussian import grid_solver
from rmtlib.solver import iteration
from tests.ablation import assert_heuristic_saves_calls


def solve_square_resolvent():
    _, f, start = list(generate_equations())[3]
    rmt.fixed_point(f, start)


def predict_ridge_path():
    covariances = [toeplitz(0.5 ** np.arange(60)), np.linspace(1, 2, 60)]
    population = rmt.Population(covariances, 2 * np.eye(60)[:2])
    rmt.predict_classifier(population, 120, ridge=np.geomspace(10, 1e-4, 50))


EVALUATIONS = iteration, "_evaluate_map"
CASES = [
    (solve_square_resolvent, EVALUATIONS, iteration, "NONMONOTONE_ALLOWANCE", 0),
    (predict_ridge_path, EVALUATIONS, grid_solver, "MAX_EXTRAPOLATION_STEP", 0),
]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=[case[3] for case in CASES])
def test_heuristic_saves_calls(monkeypatch, case):
    assert_heuristic_saves_calls(monkeypatch, *case)
