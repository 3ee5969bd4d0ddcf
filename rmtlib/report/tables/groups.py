"""Detection of the grouping column, whose equal labels mark dependent rows (repeated measures)."""

import re

import pandas as pd

from ..._utils.arrays import Array
from .cells import convert_to_text
from .identifiers import is_identifier_name
from .names import format_truncated_list

_SUBJECT = (
    r"(?:subj(?:ect)?|patient|participant|person|individual|speaker|donor|user|animal|mouse|rat"
    r"|customer|respondent|volunteer|specimen|firm)"
)
_SUBJECT_NAME = re.compile(
    rf"(?:id )?{_SUBJECT}|(?:.* )?{_SUBJECT} ?(?:id|identifier|n[or]|num(?:ber)?|code|name)"
    r"|(?:e|hh|p|pat|pt|s|u|usubj)?id|mrn"
)
_CATEGORY_NAME = re.compile(
    r"\b(?:sex|gender|race|region|country|state|group|arm|treatment|condition|dose|class|label"
    r"|category|type|status|level|item|visit|time|day|week|month|year"
    r"|diagnosis|icd\d*|education|occupation|industry)\b"
)
# Labels which show that a column such as `patient` or `subject` is a flag or another category.
_CATEGORY_LABEL = re.compile(
    r"(?i)yes|no|true|false|never|math(?:s|ematics)?|english|history|science|physics|chemistry"
    r"|biology|blood|serum|plasma|urine|saliva|tissue|dog|cow|pig|rat"
)
_NON_INTEGER = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_NUMBERED_LABEL = re.compile(r"(?P<prefix>[^\W\d]+[- ]?)\d+")
# The minimum number of distinct labels for each kind of evidence. With fewer labels, the same name
# or pattern is common in categorical features.
MIN_SUBJECT_ID_LABELS = 2  # `patient_id`
MIN_SUBJECT_LABELS = 3  # `patient`; with two labels it is a flag
MIN_IDENTIFIER_LABELS = 5  # `store_id`
MIN_NUMBERED_LABELS = 15  # S01, S02, ..., under any name


def find_group_candidates(columns: dict[str, pd.Series], row_mask: Array) -> pd.DataFrame:
    """Return the labels, in the rows of `row_mask`, of each identifier that repeats."""
    labels_by_name = {
        name: convert_to_text(column[row_mask])
        for name, column in columns.items()
        if column.dtype.kind == "O" or _is_subject_name(name) or is_identifier_name(name)
    }
    return pd.DataFrame(
        {name: labels for name, labels in labels_by_name.items() if _is_candidate(name, labels)}
    )


def choose_group_column(candidates: pd.DataFrame, class_labels: Array | None) -> str | None:
    """Prefer subjects to other identifiers, and then the coarsest. Raise if they are crossed."""
    # A column that partitions the rows as the classes do would hold out whole classes.
    class_codes = None if class_labels is None else pd.factorize(class_labels)[0].tolist()
    names = [
        name for name, labels in candidates.items() if labels.factorize()[0].tolist() != class_codes
    ]
    names = list(filter(_is_subject_name, names)) or names
    coarsest = min(names, key=lambda name: candidates[name].nunique(), default=None)
    if any(candidates.groupby(name)[coarsest].nunique().max() > 1 for name in names):
        raise ValueError(
            f"the identifiers {format_truncated_list(map(repr, names))} all repeat, and are not "
            "nested; give --group the one whose rows must be held out together."
        )
    return coarsest


def parse_group_labels(name: str, column: pd.Series, locations: Array, notes: list[str]) -> Array:
    """Return each row's label. A row without one is a singleton group, named by its location."""
    labels = convert_to_text(column)
    is_missing = labels.isna().to_numpy()
    missing_rows = (
        f"{is_missing.sum():,} of {len(labels):,} rows, first in {locations[is_missing.argmax()]}"
    )
    if is_missing.mean() >= 0.5:
        raise ValueError(
            f"the group {name!r} is missing in {missing_rows}; fill it in, or give --drop {name!r}."
        )
    if labels.nunique() < 2:
        raise ValueError(f"the group {name!r} has a single label; give --group another column.")
    if is_missing.any():
        notes.append(f"{name!r} is missing in {missing_rows}. Each of those is a group of its own.")
    return labels.mask(is_missing, locations).to_numpy(str)


def _split_words(name: str) -> str:
    """Return "subject id" for both `subjectId` and `Subject_ID`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _is_subject_name(name: str) -> bool:
    return bool(_SUBJECT_NAME.fullmatch(_split_words(name)))


def _is_candidate(name: str, labels: pd.Series) -> bool:
    """Return whether a column is an identifier that repeats. `labels` has NaN where missing."""
    observed = labels.dropna()
    distinct_labels = observed.unique()
    is_subject = _is_subject_name(name)
    is_subject_id = is_subject and is_identifier_name(name)
    if not is_subject_id and any(
        _CATEGORY_LABEL.fullmatch(label) or _NON_INTEGER.fullmatch(label)
        for label in distinct_labels
    ):
        return False
    # A spreadsheet may label only each subject's first row. Such a column stays a candidate, so
    # that `parse_group_labels` raises.
    if observed.is_unique and not (is_subject and 2 * len(observed) <= len(labels)):
        return False
    label_count = len(distinct_labels)
    if is_subject:
        return label_count >= (MIN_SUBJECT_ID_LABELS if is_subject_id else MIN_SUBJECT_LABELS)
    if _CATEGORY_NAME.search(_split_words(name)):
        return False
    if is_identifier_name(name):
        return label_count >= MIN_IDENTIFIER_LABELS
    prefixes = {
        match and match["prefix"] for match in map(_NUMBERED_LABEL.fullmatch, distinct_labels)
    }
    return label_count >= MIN_NUMBERED_LABELS and len(prefixes) == 1 and None not in prefixes
