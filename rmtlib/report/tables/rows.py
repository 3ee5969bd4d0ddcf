"""Removal of the rows that are not samples: empty rows, summary rows and repeated headers."""

import re

import numpy as np
import pandas as pd

from ..._utils.arrays import Array
from .cells import convert_to_numbers, convert_to_text, is_numeric_text, is_word
from .columns import MAX_TEXT_FRACTION
from .formats import RawTable
from .names import format_truncated_list

MAX_INSPECTED_COLUMNS = 25  # to classify a row
MAX_INSPECTED_ROWS = 200  # to classify a column
MAX_FOOTER_ROWS = 8
MAX_SECTION_START_FRACTION = 0.1  # of the rows; more frequent empty rows are only spacing
# Tolerances between a stored statistic and that of the rounded cells, in standard deviations of
# the column. A label such as "Mean" is additional evidence, so it allows a larger difference.
UNLABELLED_SUMMARY_TOL = 1e-3
LABELLED_SUMMARY_TOL = 0.05
_TOTAL = r"(?:grand |sub-? ?)?totals?"
_STATISTIC_LABEL = re.compile(  # each capture group has the name of a pandas aggregation
    rf"(?i)^(?:(?P<sum>sum|.*\b{_TOTAL}\b.*)|(?P<mean>average|avg|mean)|(?P<median>median)"
    r"|(?P<min>min(?:imum)?)|(?P<max>max(?:imum)?)|(?P<count>count)"
    r"|(?P<std>s\.?d|st(?:d|andard)?\.? ?(?:dev\w*)?))[.:]?$"
)


def select_sample_rows(raw: RawTable, notes: list[str]) -> tuple[RawTable, Array]:
    """Return the sample rows, and a mask of those among them that are sparse (mostly empty)."""
    frame = raw.frame
    texts = frame.loc[:, [dtype.kind == "O" for dtype in frame.dtypes]].apply(convert_to_text)
    filled_counts = (
        frame.drop(columns=texts.columns).count(axis=1) + texts.count(axis=1)
    ).to_numpy()
    if not filled_counts.any():
        raise ValueError("it holds no rows.")

    # A repeated header or a footnote gives a numeric column the object dtype.
    subsample = texts.sample(min(len(texts), MAX_INSPECTED_ROWS), random_state=0)
    is_numeric = np.array(
        [_is_mostly_numeric(subsample[j], raw.header_names[j]) for j in subsample], bool
    )
    numeric_texts = texts.loc[:, is_numeric].iloc[:, :MAX_INSPECTED_COLUMNS]
    word_counts = numeric_texts.map(is_word, na_action="ignore").eq(True).sum(axis=1).to_numpy()
    is_sparse = filled_counts - word_counts < np.median(filled_counts[filled_counts > 0]) / 2
    is_header = _find_repeated_headers(raw, texts.loc[:, ~is_numeric], filled_counts, word_counts)

    is_data = ~is_sparse & ~is_header
    is_summary = np.zeros(len(frame), bool)
    is_summary[is_data] = _find_summaries(frame[is_data], texts[is_data], raw.decimal)
    for kind, mask in (("Repeats of the header", is_header), ("Totals or averages", is_summary)):
        if mask.any():
            lines = format_truncated_list(raw.line_numbers[mask])
            notes.append(f"{kind} were left out: {raw.line_unit} {lines}.")
    is_sample = (filled_counts > 0) & ~is_header & ~is_summary
    samples = raw._replace(frame=frame[is_sample], line_numbers=raw.line_numbers[is_sample])
    return samples, is_sparse[is_sample]


def _is_mostly_numeric(texts: pd.Series, header_name: str) -> bool:
    """Return False for labels such as 2, 4 and "more", where a word does not indicate a header."""
    texts = texts[texts != header_name].fillna("")
    return bool(
        texts.map(is_numeric_text).mean() > 0.5 and texts.map(is_word).mean() <= MAX_TEXT_FRACTION
    )


def _find_repeated_headers(
    raw: RawTable, labels: pd.DataFrame, filled_counts: Array, word_counts: Array
) -> Array:
    """Return their mask. Raise for a header that differs or has a title: it starts a new table.

    `labels` holds the text columns. For each row, `filled_counts` counts the non-missing cells,
    and `word_counts` the words in numeric columns.
    """
    numeric_columns = raw.frame.drop(columns=labels.columns)
    is_header = word_counts > max(min(numeric_columns.shape[1], MAX_INSPECTED_COLUMNS) / 2, 1)
    # A section starts below an empty row or a title, and above a row with numbers. There, one word
    # in a numeric column is sufficient, or one column's own name.
    has_numbers = filled_counts > labels.count(axis=1).to_numpy() + word_counts
    is_section_start = np.r_[False, filled_counts[:-1] <= 1] & np.r_[has_numbers[1:], False]
    if is_section_start.mean() < MAX_SECTION_START_FRACTION:
        has_name = labels.eq([raw.header_names[j] for j in labels]).any(axis=1).to_numpy()
        has_evidence = np.where(has_numbers, has_name, word_counts > 0)
        is_header |= is_section_start & (filled_counts > 1) & has_evidence
    for i in np.flatnonzero(is_header):
        words = convert_to_text(numeric_columns.iloc[i]).dropna()
        preceding_counts = filled_counts[:i][filled_counts[:i] > 0]
        has_title = len(preceding_counts) > 0 and preceding_counts[-1] == 1
        if len(words) > 1 and words.nunique() == 1:  # a sample with "absent" in every column
            is_header[i] = False
        elif has_title or words.tolist() != [raw.header_names[j] for j in words.index]:
            raise ValueError(
                f"{raw.line_unit} {raw.line_numbers[i]} has words or names, such as "
                f"{words.iloc[0][:20]!r}, where the others have values, so it may start another "
                f"table. To read from there, give --skip-rows {raw.line_numbers[i] - 1}; else "
                "remove it, or the table that it starts."
            )
    return is_header


def _find_summaries(frame: pd.DataFrame, texts: pd.DataFrame, decimal: str) -> Array:
    """Return a mask of the summary rows: labelled ones anywhere, unlabelled ones at either end."""
    values = frame.iloc[:, :MAX_INSPECTED_COLUMNS].apply(convert_to_numbers, decimal=decimal)
    values = values.replace([np.inf, -np.inf], np.nan)
    values = values.loc[:, values.std() > 0]
    return (
        _find_labelled_summaries(values, texts)
        | _find_footer(values)
        | _find_footer(values[::-1])[::-1]
    )


def _find_labelled_summaries(values: pd.DataFrame, texts: pd.DataFrame) -> Array:
    """Return a mask of the rows in which most values equal the statistic that the label names.

    The statistic is of all samples, or of the section below or above the row (a subtotal).
    """
    is_summary = pd.Series(False, values.index)
    for _, labels in texts.items():
        statistic_masks = labels.str.extract(_STATISTIC_LABEL).notna()
        is_labelled = statistic_masks.any(axis=1)
        samples = values[~is_labelled]
        section_indices = is_labelled.cumsum()
        atol = LABELLED_SUMMARY_TOL * samples.std().fillna(0).to_numpy()
        for statistic in statistic_masks.columns[statistic_masks.any()]:
            rows = values[statistic_masks[statistic]].replace(0, np.nan)  # zeros match by chance
            section_statistics = samples.groupby(section_indices).agg(statistic)
            expected_values = [
                samples.agg(statistic),
                section_statistics.reindex(section_indices[rows.index]),
                section_statistics.reindex(section_indices[rows.index] - 1),
            ]
            masks = [np.isclose(rows, expected, rtol=0, atol=atol) for expected in expected_values]
            # In an excerpt of a table, the total is not the sum of the rows, but it exceeds them.
            is_total = labels[rows.index].str.fullmatch(f"(?i){_TOTAL}:?").to_numpy(bool)
            masks.append(rows.gt(samples.max()).to_numpy(bool) & is_total[:, None])
            is_match = np.sum(masks, axis=2).max(axis=0) > rows.count(axis=1) / 2
            # One of many rows with the same label may match by chance, so require a majority.
            is_summary[rows.index] |= is_match.groupby(labels).transform("mean") > 0.5
    return is_summary.to_numpy()


def _find_footer(values: pd.DataFrame) -> Array:
    """Return a mask of the last rows, from one that is the sum or the mean of all rows above it."""
    for start in range(max(len(values) - MAX_FOOTER_ROWS, 1), len(values)):
        samples, row = values[:start], values.iloc[start]
        column_mask = row.notna() & (samples.std() > 0)
        atol = UNLABELLED_SUMMARY_TOL * samples.std()
        is_sum = ((row - samples.sum()).abs() <= atol * start**0.5)[column_mask]
        # In a column of mostly zeros, a value may equal the sum by chance, but not exceed the rest.
        is_largest = (row.abs() > samples.abs().max())[column_mask].any()
        is_mean = (((row - samples.mean()).abs() <= atol) & ~samples.eq(row).any())[column_mask]
        if (is_largest and is_sum.mean() > 0.5) or (is_mean.sum() > 1 and is_mean.mean() > 0.5):
            return np.arange(len(values)) >= start
    return np.zeros(len(values), bool)
