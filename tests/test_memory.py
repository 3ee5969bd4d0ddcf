"""Memory is estimated before allocation, and a call that would not fit raises."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy.linalg import toeplitz

import rmtlib as rmt
from rmtlib._utils import memory

pytestmark = pytest.mark.slow


def draw_rows(n, p):
    return np.random.default_rng(0).standard_normal((n, p))


def make_dense_population(p, k):
    return rmt.Population(
        [toeplitz((0.2 * a + 0.2) ** np.arange(p)) for a in range(k)], np.eye(p)[:k]
    )


def predict_pool_error(pool):
    return rmt.predict_classifier(pool, 100, ridge=1).test_error


CALLS = {
    "many rows": lambda: (rmt.ConvexClassifier().fit, draw_rows(30_000, 3), np.arange(30_000) % 2),
    "many classes": lambda: (
        rmt.ConvexClassifier(ridge=1).fit,
        draw_rows(600, 5),
        np.arange(600) % 30,
    ),
    "wide regression": lambda: (rmt.ConvexRegressor().fit, draw_rows(200, 900), np.arange(200)),
    "tall scatter": lambda: (rmt.RobustScatter().fit, draw_rows(30_000, 3)),
    "square scatter": lambda: (rmt.RobustScatter().fit, draw_rows(310, 300)),
    "wide scatter": lambda: (lambda X: rmt.RobustScatter().fit(X).precision_, draw_rows(20, 900)),
    "components": lambda: (rmt.count_components, draw_rows(3000, 60) + draw_rows(3000, 1)),
    "population": lambda: (rmt.Population.from_data, draw_rows(50, 500)),
    "profile": lambda: (rmt.concentration_profile, draw_rows(3000, 100)),
    "network": lambda: (rmt.ELMRegressor(5000).fit, draw_rows(100, 5), np.arange(100)),
    "kernel": lambda: (
        lambda X: rmt.predict_elm(X, X[:, 0], n_neurons=9, ridge=1),
        draw_rows(500, 5),
    ),
    "equivalent": lambda: (rmt.deterministic_equivalent, make_dense_population(200, 3), 500, 1j),
    "pool": lambda: (predict_pool_error, rmt.Pool(draw_rows(20_000, 30), np.arange(20_000) % 2)),
    "wide pool": lambda: (predict_pool_error, rmt.Pool(draw_rows(300, 900), np.arange(300) % 3)),
    "pool's resolvent": lambda: (
        rmt.deterministic_equivalent,
        rmt.Pool(draw_rows(5000, 40)),
        99,
        1j,
    ),
    "classifier": lambda: (
        lambda population: rmt.predict_classifier(population, 500, ridge=1),
        make_dense_population(300, 2),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_peak_memory_is_within_estimate(name, monkeypatch):
    call, *arguments = CALLS[name]()
    estimates = []

    def record_estimate(byte_count):
        estimates.append(tracemalloc.get_traced_memory()[0] + byte_count)
        return True

    monkeypatch.setattr(memory, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "_can_allocate", record_estimate)
    tracemalloc.start()
    call(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= max(estimates) <= 10 * peak


LIMITED_MEMORY_SCRIPT = """
import resource, numpy as np, psutil, pytest, rmtlib as rmt
rng = np.random.default_rng(0)
rmt.RobustScatter().fit(rng.standard_normal((300, 300)))  # the BLAS reserves its buffers
limit = psutil.Process().memory_info().vms + 1_500_000_000
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

with pytest.raises(ValueError, match="more than is free; use fewer features or classes"):
    rmt.ConvexClassifier().fit(rng.standard_normal((5000, 10)), np.arange(5000) % 500)
model = rmt.RobustScatter().fit(rng.standard_normal((50, 15_000)))
distances = model.mahalanobis(rng.standard_normal((10, 15_000)))
assert distances.mean() == pytest.approx(15_000, rel=0.05)
with pytest.raises(ValueError, match="more than is free"):
    model.covariance_
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_address_space_limit_raises_before_allocation():
    result = subprocess.run(
        [sys.executable, "-c", LIMITED_MEMORY_SCRIPT], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
