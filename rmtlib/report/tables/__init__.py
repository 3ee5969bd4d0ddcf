"""The table reader. It imports nothing of the theory.

`reader.py` runs these steps in order:

1. `formats.py` loads the file, with `delimited.py` for text and `headers.py` for the header.
2. `rows.py` removes the rows that are not samples.
3. `columns.py` infers each column's type, and `groups.py` finds the grouping column.
4. `matrix.py` imputes and encodes the features.
5. `target.py` chooses between classification and regression, if that is still open.
"""

from .reader import Table, read_table

__all__ = ["Table", "read_table"]
