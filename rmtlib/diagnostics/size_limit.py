"""The size of the largest table that a diagnostic solves as a `Pool`.

The limit selects a method or a subsample, so results depend on it. It is therefore a fixed function
of the table's shape, and does not follow changes in the speed of the solver.
"""

MAX_PROBLEM_SIZE = 2e10
ROW_WEIGHT = 6e4  # per pair of scores; it limits the number of rows of a table with few columns


def is_within_size_limit(n: int, p: int, score_count: int, *, fraction: float = 1.0) -> bool:
    """Whether n rows, p columns and `score_count` scores per row fit in `fraction` of the limit."""
    coef_count = score_count * min(n, p)
    problem_size = n * (2 * coef_count**2 + ROW_WEIGHT * score_count**2) + 3 * coef_count**3
    return problem_size <= fraction * MAX_PROBLEM_SIZE
