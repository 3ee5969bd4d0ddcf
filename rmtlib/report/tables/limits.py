"""Size limits of a file and of the table that it holds."""

MAX_BYTES = 4 * 10**9  # after decompression
MAX_CELLS = 2 * 10**8
MAX_SHORT_SIDE = 10_000  # min(row count, column count)


def check_byte_count(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise ValueError(f"it holds over {MAX_BYTES / 1e9:g} GB; take a sample of its rows.")


def check_shape(row_count: int, column_count: int) -> None:
    if min(row_count, column_count) > MAX_SHORT_SIDE or row_count * column_count > MAX_CELLS:
        raise ValueError(
            f"{row_count:,} × {column_count:,} is too large: the limits are {MAX_CELLS:,} cells "
            f"and {MAX_SHORT_SIDE:,} on the shorter side. Take a sample of its rows or columns."
        )
