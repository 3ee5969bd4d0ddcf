"""Type inference for one column: numeric, categorical, or excluded from the features."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._utils.arrays import Array
from .cells import (
    CENSORED,
    NA_MARKERS,
    NON_RESPONSE,
    convert_to_numbers,
    convert_to_text,
    find_unit_conflicts,
    format_cell,
    is_numeric_text,
    is_word,
)
from .identifiers import (
    DATE_REASON,
    IDENTIFIER_REASON,
    detect_numeric_identifier,
    is_date_column,
    is_identifier_name,
)
from .names import format_truncated_list
from .sentinels import find_sentinels
from .spellings import check_class_spellings, merge_spellings

MAX_CLASSES = 20  # of a target, as in `predict_learning_curve`
MAX_CATEGORY_LABELS = 100
MIN_ROWS_PER_LABEL = 3  # on average; with fewer, a column is free text and not a category
MAX_TEXT_FRACTION = 0.1  # of the cells of a numeric column
MIN_CONTINUOUS_VALUES = 5  # among fewer distinct numbers, "<5" is a label and not a censored value
_ABBREVIATION = r"(?!TRUE|FALSE|YES)[A-Z]{2,5}"
_DURATION = r"-?\d+ days?(?:,? \+?[\d:.]+)?|\d+:\d\d:\d\d(?:\.\d+)?"  # of pandas, R and timedelta
_TIME_OF_DAY = r"(?:[01]?\d|2[0-3]):.*"
_CENSORING_LIMIT = r"([-−]?[.,]?\d(?:[\d.,]|[eE][-+]?\d| \d{3})*)"


class Column(NamedTuple):
    values: Array  # floats or strings, with NaN where missing
    exclusion_reason: str | None


class ColumnParser:
    """Parses the columns of one table, and records each conversion for the report's notes.

    `locations` has one entry per row, such as "line 3". In the columns named in `literal_names`,
    no label or number is inferred to be missing.
    """

    def __init__(self, decimal: str, locations: Array, literal_names: set[str]) -> None:
        self.decimal = decimal
        self.locations = locations
        self.literal_names = literal_names
        self._columns_by_note: dict[str, list[str]] = defaultdict(list)

    def format_notes(self) -> list[str]:
        """Return one sentence for each kind of conversion, with the columns that it affected."""
        return [
            f"{note} in: {format_truncated_list(columns)}."
            for note, columns in self._columns_by_note.items()
        ]

    def parse_feature(self, name: str, header_name: str, column: pd.Series) -> Column:
        """`name` is unique. `header_name` is the file's own, which may be empty."""
        is_time = column.dtype.kind == "O" and _match_all(column.dropna().astype(str), _TIME_OF_DAY)
        values = None if is_time else self._parse_numbers(name, column)
        if values is None:
            return self._parse_category(name, header_name, column)
        observed = values[~np.isnan(values)]
        reason = _detect_uninformative(observed, len(values))
        reason = reason or detect_numeric_identifier(header_name, observed)
        return Column(values if reason else self._mask_sentinels(name, values), reason)

    def parse_target(
        self, name: str, column: pd.Series, task: str | None
    ) -> tuple[Array, str | None]:
        """Return the values, with NaN where missing, and the task.

        For a few distinct integers the task stays None, and `infer_task` decides it later.
        """
        texts = convert_to_text(column)
        if not task and _match_all(texts.dropna(), _DURATION):
            task = "numbers"
        # Among a few labels such as 1, 2 and "other", a word is a class and not a missing value.
        has_words = any(map(is_word, texts.dropna().unique()))
        is_categorical = has_words and texts.nunique() <= MAX_CLASSES and task != "numbers"
        values = None if is_categorical else self._parse_numbers(name, column)
        if values is None:
            if task == "numbers":
                raise ValueError(f"the target {name!r} holds text, so --task cannot be numbers.")
            labels = self._parse_labels(name, column, is_target=True)
            if not task:
                labels = self._merge_spellings(name, labels)
                check_class_spellings(name, labels, self.locations)
            return labels.to_numpy(), "classes"
        values = self._mask_sentinels(name, values)
        observed = values[~np.isnan(values)]
        is_integer = np.all(observed == observed.round())
        has_few_values = len(np.unique(observed)) <= min(MAX_CLASSES, len(observed) / 2)
        if task == "numbers" or (task is None and not (is_integer and has_few_values)):
            return values, "numbers"
        if is_integer:  # "1.0" and "1e0" are the label "1"; adding 0.0 turns −0.0 into 0.0
            canonical_texts = convert_to_text(pd.Series(values + 0.0, texts.index))
            texts = texts.where(texts.str.isdecimal().eq(True), canonical_texts)
        return texts.mask(np.isnan(values)).to_numpy(), task

    def _parse_numbers(self, name: str, column: pd.Series) -> Array | None:
        """Return floats, with NaN where missing or infinite; None if the column is not numeric."""
        if column.dtype.kind == "c":
            raise ValueError(f"{name!r} is complex; give real and imaginary parts as two columns.")
        is_numeric = column.dtype.kind in "iuf"
        values = column.to_numpy(float) if is_numeric else self._parse_number_texts(name, column)
        if values is not None and np.isinf(values).any():
            self._add_note("Infinite values were counted as missing", name)
            values = np.where(np.isinf(values), np.nan, values)
        return values

    def _parse_number_texts(self, name: str, column: pd.Series) -> Array | None:
        """Parse booleans, durations, or numbers with some censored values and other text."""
        texts = convert_to_text(column)
        observed = texts.dropna()
        if _match_all(observed, "(?i)true|false"):
            self._add_note("True and false were read as 1 and 0", name)
            return texts.str.lower().eq("true").astype(float).mask(texts.isna()).to_numpy()
        if _match_all(observed, _DURATION):
            self._add_note("Durations were read as seconds", name)
            return pd.to_timedelta(texts).dt.total_seconds().to_numpy()

        values = convert_to_numbers(column, self.decimal)
        unparsed = texts[np.isnan(values)].dropna()
        is_censored = unparsed.str.fullmatch(CENSORED).reindex(texts.index, fill_value=False)
        if len(np.unique(values[~np.isnan(values)])) < MIN_CONTINUOUS_VALUES:
            if is_censored.any() or unparsed.str.lower().eq("none").any():
                return None  # ordinal labels, such as none, 1, 2 and >2
        elif is_censored.any():
            values = self._substitute_limits(name, texts, values, is_censored.to_numpy(bool))

        is_number = ~np.isnan(values)
        invalid_indices = np.flatnonzero(
            ~is_number & ~texts.fillna("-").str.fullmatch(NON_RESPONSE)
        )
        max_invalid_count = MAX_TEXT_FRACTION * (len(invalid_indices) + is_number.sum())
        if len(invalid_indices) > max_invalid_count or (len(observed) and not is_number.any()):
            return None
        for index in invalid_indices.tolist():
            if is_numeric_text(texts.iloc[index]) and not CENSORED.fullmatch(texts.iloc[index]):
                raise ValueError(
                    f"{self._describe_cell(texts, index)} of {name!r} is not a number with the "
                    f"decimal mark {self.decimal!r}; repair it, or give --decimal."
                )
        conflict_indices = np.flatnonzero(is_number)[find_unit_conflicts(texts[is_number])]
        if len(conflict_indices):
            examples = " and ".join(self._describe_cell(texts, i) for i in conflict_indices[:2])
            raise ValueError(f"{name!r} mixes units, as {examples}; write them all in one.")
        if len(invalid_indices):
            note = "Text among numbers was counted as missing"
            self._add_cell_note(note, name, texts, invalid_indices)
        return values

    def _substitute_limits(
        self, name: str, texts: pd.Series, values: Array, is_censored: Array
    ) -> Array:
        """Replace "<0.4" by 0.2, and ">9" by 9. An unstated limit is the column's extreme."""
        is_left_censored = ~texts.str.contains(r"^[>≥]|\+$", na=False).to_numpy(bool)
        limit_texts = texts.str.extract(_CENSORING_LIMIT)[0]
        limits = np.where(
            limit_texts.isna(),
            np.where(is_left_censored, np.nanmin(values), np.nanmax(values)),
            convert_to_numbers(limit_texts, self.decimal),
        )
        substitutes = np.where(is_left_censored & (limits > 0), limits / 2, limits)
        note = "Censored values were read as half of a lower limit, or as an upper limit,"
        self._add_cell_note(note, name, texts, np.flatnonzero(is_censored))
        return np.where(is_censored, substitutes, values)

    def _mask_sentinels(self, name: str, values: Array) -> Array:
        """Replace sentinels such as −999 by NaN. Raise for an ambiguous one."""
        if name in self.literal_names:
            return values
        for sentinel, is_certain in find_sentinels(values[~np.isnan(values)]).items():
            text = format_cell(sentinel).replace(".", self.decimal)
            is_sentinel = values == sentinel
            if not is_certain:
                raise self._make_ambiguity_error(name, text, is_sentinel)
            note = f"The value {text} was taken as a code for missing (--na-values COL= keeps it)"
            self._add_note(note, name, f" ({is_sentinel.sum()} cell(s))")
            values = np.where(is_sentinel, np.nan, values)
        return values

    def _parse_category(self, name: str, header_name: str, column: pd.Series) -> Column:
        texts = convert_to_text(column)
        observed = texts.dropna()
        if is_date_column(observed):
            return Column(texts.to_numpy(), DATE_REASON)
        if observed.is_unique or is_identifier_name(header_name):
            return Column(texts.to_numpy(), IDENTIFIER_REASON)
        labels = self._merge_spellings(name, self._parse_labels(name, column, is_target=False))
        reason = _detect_uninformative(labels.dropna().to_numpy(), len(labels))
        if labels.nunique() > min(MAX_CATEGORY_LABELS, labels.count() / MIN_ROWS_PER_LABEL):
            example = next(
                (text for text in observed if not is_numeric_text(text)), observed.iloc[0]
            )
            reason = f"text with {labels.nunique():,} different values, such as {example[:40]!r}"
        return Column(labels.to_numpy(), reason)

    def _parse_labels(self, name: str, column: pd.Series, *, is_target: bool) -> pd.Series:
        """Return the labels, with NaN where missing.

        In a feature, "NA" is a label if it is frequent, or among abbreviations such as "EU". In a
        target of abbreviations it is ambiguous, because the reading changes the classes.
        """
        texts = convert_to_text(column, na_markers=("",))
        if name in self.literal_names:
            return texts
        labels = texts.mask(texts.isin(NA_MARKERS))
        is_na_text = texts.eq("NA")
        counts = labels.value_counts()
        is_abbreviation = (
            is_na_text.any() and counts.index.str.fullmatch(_ABBREVIATION).mean() > 0.5
        )
        if is_target and is_abbreviation:
            raise self._make_ambiguity_error(name, "NA", is_na_text.to_numpy())
        if is_target or not (is_abbreviation or is_na_text.sum() >= counts.median()):
            return labels
        self._add_note("NA was read as a label, unless --na-values has it,", name)
        return labels.mask(is_na_text, "NA")

    def _merge_spellings(self, name: str, labels: pd.Series) -> pd.Series:
        merged_labels, has_case_variants = merge_spellings(labels)
        if merged_labels.nunique() < labels.nunique():
            self._add_note(
                "Labels that differ only in letter case or a full stop were merged", name
            )
        if has_case_variants:
            self._add_note("Labels that differ only in letter case were kept apart", name)
        return merged_labels

    def _add_note(self, note: str, name: str, detail: str = "") -> None:
        self._columns_by_note[note].append(f"{name!r}{detail}")

    def _add_cell_note(self, note: str, name: str, texts: pd.Series, indices: Array) -> None:
        example = self._describe_cell(texts, indices[0], max_length=40)
        self._add_note(note, name, f" ({len(indices)} cell(s), first {example})")

    def _describe_cell(self, texts: pd.Series, index: int, max_length: int | None = None) -> str:
        return f"{texts.iloc[index][:max_length]!r} in {self.locations[index]}"

    def _make_ambiguity_error(self, name: str, text: str, cell_mask: Array) -> ValueError:
        return ValueError(
            f"{text} in {self.locations[np.argmax(cell_mask)]} of {name!r} may be a value or mean "
            f"that one is missing. Give --na-values {f'{name}={text}'!r} if it is missing, or "
            f"--na-values {f'{name}='!r} to keep it."
        )


def _match_all(texts: pd.Series, pattern: str) -> bool:
    """Return whether `texts` is non-empty and every entry matches `pattern`."""
    return len(texts) > 0 and all(map(re.compile(pattern).fullmatch, texts))


def _detect_uninformative(observed: Array, row_count: int) -> str | None:
    """Return the exclusion reason of an empty, mostly missing or constant column, else None."""
    if not len(observed):
        return "empty"
    if 2 * len(observed) < row_count:
        return f"missing in {row_count - len(observed)} of {row_count} rows"
    return "constant" if (observed == observed[0]).all() else None
