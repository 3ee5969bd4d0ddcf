"""Detection of identifier and date columns, which name rows and are not features."""

import re

import numpy as np
import pandas as pd

from ..._utils.arrays import Array

# The reasons that `Table.left_out` gives for such columns.
IDENTIFIER_REASON = "an identifier"
DATE_REASON = "dates"

_MIN_YYYYMMDD, _MAX_YYYYMMDD = 1900_01_01, 2100_12_31
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 7306, 73415  # 1920 and 2100 in a spreadsheet's day count
_MONTH = r"[^\W\d]{3,9}\.?"
_DATE_OR_TIME = (
    rf"(?:\d{{1,4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d{{1,4}}|\d\d?\.? {_MONTH} \d{{4}}"
    rf"|{_MONTH} \d\d?, \d{{4}})(?:[ T].*)?|\d\d?:\d\d.*|\d{{4}}-\d\d"
)
_DATE_NAME = re.compile(r"(?i)(?:^|[\W_])date(?:$|[\W_])")
_IDENTIFIER_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|identifier)|^id[\W_].*)$|[a-z]I[Dd]$")
_ROW_NUMBER_NAME = re.compile(  # it matches the empty name too
    r"(?i)(?:.*[\W_])?(?:index|idx|no|nr|number|row|rownames|key|level_\d+)[\W_]*|#|unnamed: 0|"
)


def is_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER_NAME.search(name))


def is_date_column(texts: pd.Series) -> bool:
    """Return whether most of the non-missing `texts` are dates or times."""
    return bool(texts.str.fullmatch(_DATE_OR_TIME).mean() > 0.5)


def detect_numeric_identifier(header_name: str, values: Array) -> str | None:
    """Return `DATE_REASON`, `IDENTIFIER_REASON`, or None if the finite `values` are a feature."""
    if (values != np.round(values)).any():
        return None
    minimum, maximum = values.min(), values.max()
    if minimum >= _MIN_YYYYMMDD and maximum <= _MAX_YYYYMMDD:
        dates = pd.to_datetime(values.astype(int).astype(str), format="%Y%m%d", errors="coerce")
        if dates.notna().all():
            return DATE_REASON
    if (
        _DATE_NAME.search(header_name)
        and _MIN_SERIAL_DATE <= minimum <= maximum <= _MAX_SERIAL_DATE
    ):
        return DATE_REASON
    is_row_number = len(np.unique(values)) == len(values) and (
        maximum - minimum == len(values) - 1 or _ROW_NUMBER_NAME.fullmatch(header_name)
    )
    return IDENTIFIER_REASON if is_row_number or is_identifier_name(header_name) else None
