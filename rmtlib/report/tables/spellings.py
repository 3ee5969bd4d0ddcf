"""Category labels that differ only in letter case or a final full stop."""

import re

import pandas as pd

from ..._utils.arrays import Array
from .names import format_truncated_list

MAX_TYPO_FRACTION = 0.2  # of a label's cells; a more frequent spelling is a separate label
_BOOLEAN_LABELS = ("yes", "no", "true", "false")
_GENOTYPE = r"(?:([a-z])\1)+"  # pairs of alleles, such as Tt or AaBb, after case folding


def merge_spellings(labels: pd.Series) -> tuple[pd.Series, bool]:
    """Replace rare spellings, such as "male" among "Male", by the most frequent one.

    Also return whether some labels still differ only in letter case, as TT, Tt and tt do.
    """
    counts = labels.value_counts()  # in decreasing order
    if len({label.casefold().removesuffix(".") for label in counts.index}) == len(counts):
        return labels, False
    spellings = counts.index.to_series()
    stems = spellings.str.removesuffix(".")
    keys = stems.str.casefold()
    is_variant = stems != stems.groupby(keys).transform("first")
    variant_counts = (counts * is_variant).groupby(keys).transform("sum")
    key_counts = counts.groupby(keys).transform("sum")
    is_typo = variant_counts <= (MAX_TYPO_FRACTION * key_counts).clip(lower=1)
    # If only letter case distinguishes the column's labels, even a rare spelling is intended.
    is_typo &= (keys.nunique() > 1) & ~keys.str.fullmatch(_GENOTYPE)
    merge_keys = keys.where(is_typo | keys.isin(_BOOLEAN_LABELS), stems)
    replacements = spellings.groupby(merge_keys).transform("first")
    return labels.map(replacements).astype(object), replacements.nunique() > keys.nunique()


def check_class_spellings(name: str, labels: pd.Series, locations: Array) -> None:
    """Raise if a target has two conventional capitalizations of a word, which may be one class."""
    first_occurrences = labels.reset_index(drop=True).dropna().drop_duplicates()
    for key, spellings in first_occurrences.groupby(first_occurrences.str.lower()):
        word = str(key)
        is_conventional = spellings.isin([word, word.upper(), word.title(), word.capitalize()])
        if is_conventional.sum() > 1 and len(word) > 2 and not re.fullmatch(_GENOTYPE, word):
            examples = format_truncated_list(
                f"{text!r} in {locations[i]}" for i, text in spellings.items()
            )
            raise ValueError(
                f"the target {name!r} has {examples}, which may be one class; spell them "
                "alike, or give --task classes to keep them apart."
            )
