"""Detection of a table's title lines, its header rows and its first data row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..._utils.arrays import Array
from .cells import NA_MARKERS, is_numeric_text, is_word
from .names import make_default_names, normalize_name
from .options import ReadOptions

TYPE_SAMPLE_ROW_COUNT = 9  # rows at the end of the head that decide which columns are numeric
MIN_INCREASING_LENGTH = 8  # 8 random numbers increase with probability 1/8! ≈ 1/40,000
MIN_OUTLIER_COUNT = 2  # a single outlying number in the first row is no evidence of a header
MIN_LABEL_REPEATS = 4  # a text column with more rows per distinct value is categorical

Row = list[str]


def find_table_rows(rows: Sequence[Sequence[object]], *, skip_title: bool) -> list[int]:
    """Return the indices of the rows that are neither empty nor a title. Empty cells are falsy.

    A spreadsheet pads a title to the table's width, so both filled cells and widths are compared
    with their medians. Unless `skip_title`, the first non-empty row is always included.
    """
    filled_counts = np.array([sum(map(bool, row)) for row in rows])
    if not filled_counts.any():
        raise ValueError("it holds no rows.")
    widths = np.array([len(row) for row in rows])
    median_filled_count = np.median(filled_counts[filled_counts > 0])
    median_width = np.median(widths[filled_counts > 0])
    is_table_row = (filled_counts >= median_filled_count / 2) & (widths >= median_width - 1)
    # A single cell is a title, except in a header of two columns whose first holds row names.
    if median_filled_count > 2:
        is_table_row &= filled_counts > 1
    elif median_filled_count == 2:
        is_table_row &= (filled_counts > 1) | np.array([bool(row) and not row[0] for row in rows])
    is_table_row[np.flatnonzero(filled_counts)[0]] |= not skip_title
    return np.flatnonzero(is_table_row if is_table_row.any() else filled_counts).tolist()


def pad_header_for_row_names(header: Row, data_rows: Sequence[Row]) -> Row:
    """Prepend an empty name if `header` is one cell short, as R writes it above row names."""
    is_short = bool(data_rows) and all(len(row) == len(header) + 1 and row[-1] for row in data_rows)
    has_row_names = is_short and len({row[0] for row in data_rows}) == len(data_rows)
    return ["", *header] if has_row_names else header


def find_header(
    head: Sequence[Row],
    line_numbers: Array,
    line_unit: str,
    options: ReadOptions,
    notes: list[str],
) -> tuple[list[str], int]:
    """Return the column names ("" if unnamed), and the index in `head` of the first data row.

    `head` holds the stripped cells of the first rows. The header consists of the leading rows
    that have more words than numbers in the numeric columns.
    """
    row_indices = find_table_rows(head, skip_title=options.skip_rows is None or options.transpose)
    if title_count := sum(map(any, head[: row_indices[0]])):
        notes.append(f"{title_count} line(s) above the table were skipped as a title.")
    rows = [head[i] for i in row_indices]
    locations = [f"{line_unit} {line_numbers[i]}" for i in row_indices]
    rows[0] = pad_header_for_row_names(rows[0], rows[1:])
    width = max(map(len, rows))
    cells = np.array([row + [""] * (width - len(row)) for row in rows], object)
    last_rows = cells[len(cells) // 2 :][-TYPE_SAMPLE_ROW_COUNT:]
    is_numeric = np.array([_count_excess_words(column) < 0 for column in last_rows.T])

    header_row_count = next(
        (i for i, row in enumerate(cells[:, is_numeric]) if _count_excess_words(row) <= 0), 1
    )
    has_header = options.header
    if has_header is None and not header_row_count:
        has_header = _is_first_row_header(cells, is_numeric, options.target, locations[0])
    if has_header is False:
        notes.append("No header was found: the first row was read as data, and columns numbered.")
        return make_default_names(width), row_indices[0]
    header_row_count = max(header_row_count, 1)
    header_width = max(map(len, rows[:header_row_count]))
    for location, row in zip(locations, rows, strict=True):
        if any(row[header_width:]):
            raise ValueError(
                f"the header has {len(rows[0])} cells, but {location} has {len(row)}; repair it, "
                "or give --sep or --skip-rows."
            )
    names = _merge_header_rows(cells[:header_row_count].tolist(), options.target)
    if header_row_count == 1:
        return names, row_indices[0] + 1
    notes.append(f"The header has {header_row_count} rows, from {locations[0]}.")
    # A sparse row between such a header and the data, such as a lone "Date", is skipped too.
    return names, row_indices[header_row_count]


def _count_excess_words(texts: Sequence[str]) -> int:
    """Return the number of words minus the number of numbers."""
    return sum(map(is_word, texts)) - sum(map(is_numeric_text, texts))


def _merge_header_rows(rows: list[Row], target: str | None) -> Row:
    """Prefer a row that names `target`, then one that names every column; else join the rows."""
    target_rows = [
        row
        for row in rows
        if target and list(map(normalize_name, row)).count(normalize_name(target)) == 1
    ]
    complete_rows = [row for row in rows if all(row[1:]) and len(set(row)) == len(row)]
    candidates = (
        [row for row in target_rows if row in complete_rows] or target_rows or complete_rows
    )
    if candidates:
        return candidates[0]
    return [" ".join(filter(None, parts)) for parts in zip(*rows, strict=True)]


def _is_first_row_header(
    cells: Array, is_numeric: Array, target: str | None, location: str
) -> bool:
    """Classify a first row that has the types of the data: years and wavelengths can be names.

    `cells` has shape (rows, columns), and `is_numeric` shape (columns,). Raise if ambiguous.
    """
    first_row = cells[0]
    if (
        target
        and not target.isdecimal()
        and normalize_name(target) in map(normalize_name, first_row)
    ):
        return True
    if not is_numeric.any():  # a label recurs in its column, and a name does not
        return bool(np.mean([column[0] in column[1:] for column in cells.T]) < 0.5)
    numeric_cells = pd.DataFrame(cells[:, is_numeric])
    values = numeric_cells.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    values = values[:, np.isfinite(values[0])]
    first_values, data_values = values[0], values[1:]
    word_count = sum(map(is_word, first_row[is_numeric]))
    if not len(data_values) or not np.isfinite(data_values).any(axis=0).all():
        return word_count > 0

    minima, maxima = np.nanmin(data_values, axis=0), np.nanmax(data_values, axis=0)
    distances = np.maximum(minima - first_values, first_values - maxima)
    is_outlier = len(first_values) >= MIN_OUTLIER_COUNT and np.all(distances > maxima - minima)
    is_only_integer_row = (
        np.all(first_values == first_values.round())
        and np.any(data_values > np.floor(data_values), axis=0).all()
    )
    if len(first_values) > 1 and np.all(np.diff(first_values) > 0):
        is_data_increasing = np.all(np.diff(data_values[0]) > 0)
        is_consecutive = np.all(np.diff(first_values) == 1)
        is_column_numbering = is_consecutive and (
            (first_values[0] == 0 and not is_data_increasing)
            or (first_values[0] in (0, 1) and is_only_integer_row)
        )
        is_axis = len(first_values) >= MIN_INCREASING_LENGTH and not is_data_increasing
        if is_column_numbering or is_axis or is_outlier:
            return True
    has_category_name = any(
        column[0] not in (*NA_MARKERS, *column[1:])
        and MIN_LABEL_REPEATS * len(set(column)) < len(column)
        for column in cells[:, ~is_numeric].T
    )
    if word_count and (has_category_name or word_count >= len(first_values)):
        return True
    if word_count or is_outlier or (has_category_name and is_only_integer_row):
        raise ValueError(
            f"{location} could be the header or a row of data; give --header yes or --header no."
        )
    return False
