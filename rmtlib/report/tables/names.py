"""Names of columns and sheets: defaults, duplicates, lookup, and lists of them in messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from unicodedata import normalize

MAX_LISTED_ITEMS = 5


def format_truncated_list(items: Iterable[object]) -> str:
    """Join the first `MAX_LISTED_ITEMS` items with commas, and count the rest."""
    texts = list(map(str, items))
    omitted_count = len(texts) - MAX_LISTED_ITEMS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(texts[:MAX_LISTED_ITEMS]) + suffix


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores letter case, spacing and a leading "#"."""
    return " ".join(normalize("NFKC", name).casefold().removeprefix("#").split())


def make_default_names(column_count: int) -> list[str]:
    return [f"column {number}" for number in range(1, column_count + 1)]


def make_unique_names(header_names: list[str], notes: list[str]) -> list[str]:
    """Give each unnamed column its default name, and each duplicate its number as a suffix."""
    unique_names: dict[str, None] = {}  # an ordered set
    renamed = []
    default_names = make_default_names(len(header_names))
    for header_name, default_name in zip(header_names, default_names, strict=True):
        name = base_name = header_name or default_name
        while name in unique_names:
            name += f" ({default_name})"
        unique_names[name] = None
        if name != base_name:
            renamed.append(repr(name))
    if renamed:
        notes.append(f"Columns that repeat a name were renamed: {format_truncated_list(renamed)}.")
    return list(unique_names)


def find_name_index(names: list[str], query: str, kind: str = "column") -> int:
    """Look `query` up as an exact name, then as a normalized name, then as a 1-based number."""
    indices = [i for i, name in enumerate(names) if name == query] or [
        i for i, name in enumerate(names) if normalize_name(name) == normalize_name(query)
    ]
    if len(indices) > 1:
        raise ValueError(
            f"{kind}s {format_truncated_list(i + 1 for i in indices)} all match {query!r}; "
            "give its number."
        )
    if indices:
        return indices[0]
    if query.isdecimal() and 1 <= int(query) <= len(names):
        return int(query) - 1
    suggestions = get_close_matches(query, names) or names
    raise ValueError(
        f"there is no {kind} {query!r}; give a number from 1 to {len(names)} or a name, "
        f"such as {format_truncated_list(repr(name[:40]) for name in suggestions)}."
    )
