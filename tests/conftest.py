import matplotlib
import pytest
from threadpoolctl import threadpool_limits

import rmtlib  # noqa: F401  (it loads the BLAS libraries whose threads are limited below)


@pytest.fixture(autouse=True, scope="session")
def _use_headless_backend():
    matplotlib.use("Agg")


@pytest.fixture(autouse=True, scope="session")
def _limit_blas_threads():
    """The tests' matrices are too small for threads."""
    with threadpool_limits(1):
        yield
