"""Detection of sentinel values: numbers such as −999 that encode a missing value."""

import re
from itertools import takewhile

import numpy as np

from ..._utils.arrays import Array
from .cells import format_cell

_SENTINEL = re.compile(r"-9|-?99+(?:\.9+)?|-999\.25")  # -999.25 is the null of LAS well logs
# Surveys use 77, 88, 97 or 98 together with 99, one for each reason of a non-response.
_SENTINEL_CANDIDATE = re.compile(rf"{_SENTINEL.pattern}|-[78]|-?(?:77+|88+|9+[78])")
# The gap between a sentinel and the other values, relative to their range or, if larger, to the
# nearest one's magnitude. A single cell is weaker evidence, so it needs a larger gap.
MIN_REPEATED_RELATIVE_GAP = 0.5
MIN_SINGLE_RELATIVE_GAP = 2.0
# The same gap relative to the widest step between the other values, which is wide for doses.
MIN_AMBIGUOUS_STEP_RATIO = 3
MIN_CERTAIN_STEP_RATIO = 10
MAX_SHORT_LIST_LENGTH = 19  # so few unevenly spaced values may be prices or doses that include 99
MIN_PRICE_FRACTION = 0.5  # if this fraction of the other values ends in 9, then 99 is a price


def find_sentinels(values: Array) -> dict[float, bool]:
    """Map each sentinel among the finite `values` to True if it is certain, False if ambiguous.

    At each end of the sorted distinct values, test the longest run of candidates, and then
    shorter runs. A run must contain a match of `_SENTINEL`, and leave two other values.
    """
    distinct_values = np.unique(values)
    sentinels: dict[float, bool] = {}
    for direction in (1, -1):
        ordered = distinct_values[len(sentinels) :][::direction]
        run = list(takewhile(lambda x: _SENTINEL_CANDIDATE.fullmatch(format_cell(x)), ordered[:-2]))
        while any(_SENTINEL.fullmatch(format_cell(candidate)) for candidate in run):
            is_repeated = bool(np.isin(values, run).sum() > 1)
            is_certain = _classify_candidate(run[-1], np.sort(ordered[len(run) :]), is_repeated)
            if is_certain is not None:
                sentinels |= dict.fromkeys(run, is_certain)
                break
            run.pop()
    return sentinels


def _classify_candidate(candidate: float, other_values: Array, is_repeated: bool) -> bool | None:
    """Return True for a sentinel, False if ambiguous, and None for an ordinary value.

    `other_values` are distinct and sorted, and all lie on one side of `candidate`.
    """
    if candidate < 0 <= other_values[0] and (is_repeated or candidate <= -99):
        return True  # the only negative value
    nearest = other_values[0 if candidate < other_values[0] else -1]
    gap = abs(candidate - nearest)
    steps = np.diff(other_values)
    min_relative_gap = MIN_REPEATED_RELATIVE_GAP if is_repeated else MIN_SINGLE_RELATIVE_GAP
    is_far = gap > min_relative_gap * max(np.ptp(other_values), abs(nearest))
    is_short_list = len(other_values) <= MAX_SHORT_LIST_LENGTH and (steps != 1).any()
    price_fraction = np.mean([format_cell(value).endswith("9") for value in other_values])
    is_price = price_fraction >= MIN_PRICE_FRACTION or (is_short_list and candidate % 1 != 0)
    if is_price or not is_far or gap <= MIN_AMBIGUOUS_STEP_RATIO * steps.max():
        return None
    if gap > MIN_CERTAIN_STEP_RATIO * steps.max() and not (is_short_list and is_repeated):
        return True
    return False if is_repeated else None  # a single ambiguous cell is left to outlier detection
