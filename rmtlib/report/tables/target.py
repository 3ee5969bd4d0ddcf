"""Validation of the target, and the choice between classification and regression."""

import numpy as np
import pandas as pd
from scipy.special import chdtri

from ..._utils.arrays import Array
from .columns import MAX_CLASSES
from .names import format_truncated_list

MAX_UNTESTED_LABELS = 5  # so few integers are modelled well as classes, even if they are ordinal
SIGNIFICANCE_LEVEL = 0.01  # family-wise over the columns, by Bonferroni's correction
# The fraction of the between-label variance that is linear in the label. With k labels it is near
# 1 for a quantity, and near 1/(k − 1) for nominal codes.
MAX_NOMINAL_TREND = 0.5
MIN_ORDINAL_TREND = 0.7
MAX_BALANCED_RATIO = 2  # of the largest frequency to the smallest; count data have a thinner tail
MIN_PEAK_RATIO = 5  # of the modal frequency to the smaller end frequency
SQRT_COUNT_ATOL = 0.7  # the standard deviation of √a − √b, for Poisson counts a and b


def check_target(
    y: Array, name: str, task: str | None, min_row_count: int, dropped_labels: list[str]
) -> None:
    """Raise if `y` cannot be predicted. `dropped_labels` occur only in the removed sparse rows."""
    hint = ""
    if dropped_labels:
        hint = f" Only mostly empty rows have {format_truncated_list(map(repr, dropped_labels))}."
    if len(y) < min_row_count:
        raise ValueError(
            f"the target {name!r} has {len(y)} values, and {min_row_count} are needed.{hint}"
        )
    label_count = len(np.unique(y))
    if label_count == 1:
        raise ValueError(f"the target {name!r} has a single value; choose another column.{hint}")
    if task == "classes" and label_count > MAX_CLASSES:
        raise ValueError(
            f"the target {name!r} has {label_count} different labels, such as {y[0][:40]!r}, and "
            f"at most {MAX_CLASSES} classes are supported."
        )


def infer_task(X: Array, y: Array, name: str) -> str:
    """Return "numbers" if the features follow the order of a few integer labels, else "classes".

    This is the test for a linear trend in a one-way analysis of variance, on the ranks of each
    column of X (n, p). If it is inconclusive, the frequencies of y (n,) decide.
    """
    counts = pd.Series(y).value_counts()
    if len(counts) <= MAX_UNTESTED_LABELS:
        return "classes"
    ranks = pd.DataFrame(X).rank()  # invariant to units, and robust to outliers
    scores = (ranks - ranks.mean()) / ranks.std()
    # Under the null hypothesis these are χ², with `dof` degrees of freedom and with one.
    between_squares = scores.groupby(y).mean().pow(2).mul(counts, axis=0).sum()
    linear_squares = len(y) * scores.corrwith(pd.Series(y).rank()) ** 2
    dof = len(counts) - 1
    is_significant = between_squares > chdtri(dof, SIGNIFICANCE_LEVEL / X.shape[1])
    if is_significant.any():
        linear_excess = (linear_squares - 1)[is_significant].sum()
        trend = linear_excess / (between_squares - dof)[is_significant].sum()
        if not MAX_NOMINAL_TREND < trend < MIN_ORDINAL_TREND:
            return "classes" if trend <= MAX_NOMINAL_TREND else "numbers"
    elif counts.max() <= MAX_BALANCED_RATIO * counts.min():
        return "classes"
    if _is_unimodal(counts.sort_index().to_numpy()):
        return "numbers"
    raise ValueError(
        f"the target {name!r} has {len(counts)} whole numbers from {y.min():g} to {y.max():g}, "
        "which may be quantities or labels; give --task numbers or --task classes."
    )


def _is_unimodal(counts: Array) -> bool:
    """Return whether the frequencies rise to one mode and then fall, up to Poisson noise."""
    steps = np.diff(np.sqrt(counts))
    mode_index = counts.argmax()
    steps[mode_index:] *= -1
    has_tail = counts.max() > MIN_PEAK_RATIO * min(counts[0], counts[-1])
    # The last value may be top-coded, as in "8 or more", so its step is not tested.
    return bool(has_tail and 0 < mode_index < len(steps) and steps[:-1].min() > -SQRT_COUNT_ATOL)
