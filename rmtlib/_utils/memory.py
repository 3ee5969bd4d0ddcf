"""Checks that raise before a computation allocates more memory than is available."""

import numpy as np
import psutil

MAX_DENSE_DIMENSION = 20_000  # one such matrix takes 3.2 GB, and diagonalising it 15 minutes
MIN_CHECKED_BYTES = 1e7  # below this, querying the system takes longer than the computation
# The peak of `np.linalg.eigh`, in matrices: its input, a copy, two of workspace, and its output.
EIGH_MATRIX_COUNT = 5


def check_memory(float_count: float, description: str, advice: str) -> None:
    """Raise unless `float_count` more double-precision numbers can be allocated.

    `description` is the subject of the error message, and `advice` is its last clause.
    """
    byte_count = 8 * float(float_count)
    if byte_count > MIN_CHECKED_BYTES and not _can_allocate(byte_count):
        raise ValueError(
            f"{description} would take {byte_count / 1e9:,.1f} GB of memory, which is more than "
            f"is free; {advice}."
        )


def _can_allocate(byte_count: float) -> bool:
    if byte_count > psutil.virtual_memory().available:
        return False
    try:
        np.empty(int(byte_count), np.uint8)  # never written: it tests the address-space limit
    except MemoryError:
        return False
    return True


def check_dense_memory(
    size: int, description: str, advice: str, *, matrix_count: float, extra_float_count: float = 0
) -> None:
    """Raise unless `matrix_count` (size, size) matrices and `extra_float_count` floats fit."""
    if size > MAX_DENSE_DIMENSION:
        raise ValueError(
            f"{description} would be {size:,} × {size:,}, past the limit of "
            f"{MAX_DENSE_DIMENSION:,} rows; {advice}."
        )
    check_memory(matrix_count * size**2 + extra_float_count, description, advice)
