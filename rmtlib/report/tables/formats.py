"""Loading of each file format into a `RawTable`, before any column type is inferred."""

import csv
import glob
import lzma
import zlib
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import duckdb
import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ..._utils.arrays import Array
from .cells import format_cell, infer_decimal_mark, is_numeric_text
from .delimited import HEAD_ROW_COUNT, infer_separator, parse_rows, read_lines, split_rows
from .headers import find_header, find_table_rows, pad_header_for_row_names
from .limits import check_byte_count, check_shape
from .names import find_name_index, format_truncated_list, make_default_names, normalize_name
from .options import ReadOptions

MIN_SHEET_ROWS = 10  # a shorter sheet is a note or a legend
GROUPS_ARRAY_NAME = "groups"  # in an .npz file; scikit-learn's name for it, beside X and y
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CORRUPT_FILE_ERRORS = (
    BadZipFile,
    CalamineError,
    EOFError,
    csv.Error,
    duckdb.Error,
    lzma.LZMAError,
    zlib.error,
)


class RawTable(NamedTuple):
    """The data rows of a file, and where each one is in it."""

    frame: pd.DataFrame  # its columns are 0, 1, ...
    header_names: list[str]  # these may be empty or duplicated
    line_numbers: Array  # 1-based, one for each row of `frame`
    line_unit: str  # what `line_numbers` count: "line", "row" or "column"
    decimal: str
    group_name: str | None = None  # the grouping column, if the format itself declares one


def read_file(path: Path, options: ReadOptions, notes: list[str]) -> RawTable:
    """Load `path` in the format that its suffix names. Append each assumption to `notes`."""
    if not path.is_file():
        raise ValueError("it is not a file." if path.exists() else "there is no such file.")
    if not path.stat().st_size:
        raise ValueError("the file is empty.")
    check_byte_count(path.stat().st_size)
    suffix = path.suffix.lower()
    if options.sheet and suffix not in _WORKBOOK_SUFFIXES:
        raise ValueError("it is not a workbook, so it has no --sheet.")
    try:
        if suffix in (".npy", ".npz"):
            return _read_numpy(path, options)
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, options, notes)
        if suffix in _WORKBOOK_SUFFIXES:
            return _read_workbook(path, options, notes)
        return _read_delimited(path, options, notes)
    except UnicodeError as error:
        raise ValueError(
            f"it is not {options.encoding or 'UTF-8'} text; give its --encoding, such as cp1252 or "
            "utf-16. The other formats are Excel, Parquet, .npy and .npz."
        ) from error
    except _CORRUPT_FILE_ERRORS as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"it is damaged, or not a {suffix or 'text'} file ({cause}).") from error


def _load_arrays(path: Path) -> dict[str, Array]:
    """Return the arrays of an .npz file by name, or that of an .npy file as "X"."""
    if path.suffix.lower() == ".npz":
        with ZipFile(path) as archive:
            check_byte_count(sum(member.file_size for member in archive.infolist()))
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"X": content}
        with content:
            return {name: np.asarray(content[name]) for name in content}
    except ValueError as error:  # NumPy's own message recommends unpickling
        raise ValueError(
            "it is damaged or holds Python objects, which are never unpickled; "
            "save arrays of numbers or strings."
        ) from error


def _read_numpy(path: Path, options: ReadOptions) -> RawTable:
    """Read the matrix, and append the target and group arrays to it as columns."""
    arrays = _load_arrays(path)
    matrix_names = ["X"] if "X" in arrays else [name for name in arrays if arrays[name].ndim == 2]
    if len(matrix_names) != 1 or arrays[matrix_names[0]].ndim != 2:
        shapes = ", ".join(f"{name!r} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"it needs one 2-D array, or one named X, but holds {shapes or 'none'}.")
    X = arrays.pop(matrix_names[0])
    X = X.T if options.transpose else X
    check_shape(*X.shape)
    # pandas needs native byte order.
    frame = pd.DataFrame(
        np.array(X, X.dtype.newbyteorder("=")), columns=make_default_names(X.shape[1])
    )
    requested_names = [normalize_name(name) for name in (options.target, options.group) if name]
    for name, array in arrays.items():
        is_requested = normalize_name(name) in requested_names
        is_column = array.shape in ((len(X),), (len(X), 1))
        if is_requested and not is_column:
            raise ValueError(f"the array {name!r} has shape {array.shape}, not ({len(X)},).")
        if is_requested or (is_column and name == GROUPS_ARRAY_NAME and options.group is None):
            frame[name] = array.ravel().astype(array.dtype.newbyteorder("="))
    for name in requested_names:
        # "3" and "column 3" name a column of the matrix.
        if arrays and name not in map(normalize_name, arrays) and not name.split()[-1].isdecimal():
            raise ValueError(f"there is no array {name!r}; the others are {list(arrays)}.")
    group_name = GROUPS_ARRAY_NAME if GROUPS_ARRAY_NAME in frame else None
    return _convert_frame(frame, options)._replace(group_name=group_name)


def _read_parquet(path: Path, options: ReadOptions, notes: list[str]) -> RawTable:
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:  # offline
        relation = database.read_parquet(glob.escape(str(path.resolve())), hive_partitioning=False)
        check_shape(*relation.shape)
        frame = relation.df()
    if not options.transpose:
        return _convert_frame(frame, options)
    data_rows = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return _convert_rows([list(frame.columns), *data_rows][options.skip_rows :], options, notes)


def _read_workbook(path: Path, options: ReadOptions, notes: list[str]) -> RawTable:
    with CalamineWorkbook.from_path(path) as workbook:
        names = workbook.sheet_names
        if options.sheet:
            candidates = [names[find_name_index(names, options.sheet, "sheet")]]
        else:
            candidates = [
                metadata.name
                for metadata in workbook.sheets_metadata
                if metadata.visible == SheetVisibleEnum.Visible
            ]
        for name in candidates:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            has_table = sheet.height >= MIN_SHEET_ROWS and (sheet.width > 1 or len(candidates) == 1)
            if options.sheet or has_table:
                break
        else:
            raise ValueError(
                f"no visible sheet has a table of {MIN_SHEET_ROWS} rows; give --sheet one of "
                f"{format_truncated_list(map(repr, names))}."
            )
        check_shape(sheet.height, sheet.width)
        rows = sheet.to_python(skip_empty_area=False)
    if len(names) > 1 and not options.sheet:
        other_names = format_truncated_list(repr(other) for other in names if other != name)
        notes.append(f"The sheet {name!r} was read. --sheet chooses another: {other_names}.")
    return _convert_rows(rows[options.skip_rows :], options, notes)


def _read_delimited(path: Path, options: ReadOptions, notes: list[str]) -> RawTable:
    lines = read_lines(path, options.encoding or "utf-8")[options.skip_rows :]
    head_lines = lines[:HEAD_ROW_COUNT]
    if not any(map(str.strip, head_lines)):
        raise ValueError("it holds no rows.")
    sep = options.sep or infer_separator(head_lines)
    line_indices, head = zip(*split_rows(head_lines, sep), strict=True)
    if options.transpose:
        check_shape(max(map(len, head)), len(lines))
        return _convert_rows([row for _, row in split_rows(lines, sep)], options, notes, sep)

    line_numbers = (options.skip_rows or 0) + 1 + np.array(line_indices)
    names, data_start = find_header(head, line_numbers, "line", options, notes)
    data_head = head[data_start:]
    if not data_head:
        raise ValueError("it has a header, and no rows.")
    decimal = _choose_decimal_mark([cell for row in data_head for cell in row], sep, options, notes)
    # Class and group labels stay text, so that 1.1 differs from 1.10.
    text_column_indices = [
        find_name_index(names, name) for name in (options.target, options.group) if name
    ]
    is_numeric = [
        options.na_values is None
        and j not in text_column_indices
        and any(is_numeric_text(row[j]) for row in data_head if j < len(row))
        for j in range(len(names))
    ]
    data_lines = lines[line_indices[data_start] :]
    check_shape(len(data_lines), len(names))
    frame, line_numbers = parse_rows(
        data_lines,
        first_line_number=line_numbers[data_start],
        sep=sep,
        decimal=decimal,
        is_numeric=is_numeric,
        text_column_indices=text_column_indices,
    )
    return RawTable(
        frame=frame,
        header_names=names,
        line_numbers=line_numbers,
        line_unit="line",
        decimal=decimal,
    )


def _convert_frame(frame: pd.DataFrame, options: ReadOptions) -> RawTable:
    """Wrap a frame whose format stores the column names, so that no header is searched for."""
    return RawTable(
        frame=frame.set_axis(range(frame.shape[1]), axis=1),
        header_names=list(map(str, frame.columns)),
        line_numbers=np.arange(1, len(frame) + 1),
        line_unit="column" if options.transpose else "row",
        decimal=options.decimal or ".",
    )


def _convert_rows(
    rows: list[list[Any]], options: ReadOptions, notes: list[str], sep: str = ""
) -> RawTable:
    """Transpose if requested, and split off the header. `rows` excludes `options.skip_rows`."""
    line_unit, line_offset = "row", options.skip_rows or 0
    if options.transpose:
        rows = [
            rows[i]
            for i in find_table_rows(
                [[cell != "" for cell in row] for row in rows], skip_title=not options.skip_rows
            )
        ]
        rows[0] = pad_header_for_row_names(rows[0], rows[1:])
        rows = list(map(list, zip_longest(*rows, fillvalue="")))
        line_unit, line_offset = "column", 0
    line_numbers = line_offset + np.arange(1, len(rows) + 1)
    head = [list(map(format_cell, row)) for row in rows[:HEAD_ROW_COUNT]]
    names, data_start = find_header(head, line_numbers, line_unit, options, notes)
    data_rows = rows[data_start:]
    frame = pd.DataFrame(data_rows, columns=range(len(names)), dtype=object)
    # Only numbers stored as text have a decimal mark.
    texts = [cell for row in data_rows[:HEAD_ROW_COUNT] for cell in row if isinstance(cell, str)]
    return RawTable(
        frame=frame.mask(frame == "").infer_objects(),
        header_names=names,
        line_numbers=line_numbers[data_start:],
        line_unit=line_unit,
        decimal=_choose_decimal_mark(texts, sep, options, notes),
    )


def _choose_decimal_mark(texts: list[str], sep: str, options: ReadOptions, notes: list[str]) -> str:
    # Locales with a decimal comma separate cells by semicolons, and may write 1.234 for 1234.
    decimal = options.decimal or infer_decimal_mark(texts, is_point_default=sep != ";")
    if decimal == ",":
        notes.append("Commas in numbers were read as decimal marks.")
    return decimal
