"""Seeded sweeps over ill-conditioned inputs.

RMTLIB_SWEEP=start:stop sets the range of seeds. `make sweep` runs 2,000 of each test.
"""

import os

DEFAULT_SEED_COUNT = 40


def pytest_generate_tests(metafunc):
    start, _, stop = os.environ.get("RMTLIB_SWEEP", f"0:{DEFAULT_SEED_COUNT}").partition(":")
    metafunc.parametrize("seed", range(int(start), int(stop)))
