"""File formats, headers, and the errors for unreadable files."""

import gzip
import re
import unicodedata

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rmtlib.report.tables import limits, read_table

X = (np.random.default_rng(0).normal(size=(40, 3)) * [1, 10, 5000]).round(2)
LABELS = np.array(["None", "sévère"] * 20)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(Label=LABELS)
PLAIN_CSV = FRAME.to_csv(index=False, lineterminator="\n")
DECIMAL_COMMA_CSV = PLAIN_CSV.replace(",", ";").replace(".", ",")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options"),
    [
        pytest.param(PLAIN_CSV, {"sep": "", "decimal": "", "encoding": "", "task": ""}, id="clean"),
        pytest.param("\ufeff" + PLAIN_CSV.replace("\n", "\r\n"), {}, id="windows"),
        pytest.param(PLAIN_CSV.replace(",", "\t"), {}, id="tabs"),
        pytest.param(PLAIN_CSV.replace("\n", "\n\n,,,\n"), {}, id="empty rows"),
        pytest.param("Trial; May, 2024\n\n" + PLAIN_CSV, {}, id="title"),
        pytest.param("w,x,y,z\n" + PLAIN_CSV, {"skip_rows": 1}, id="full title"),
        pytest.param(re.sub(r"-([\d.]+)", r"(\1)", PLAIN_CSV), {}, id="negatives in brackets"),
        pytest.param(DECIMAL_COMMA_CSV, {}, id="decimal commas"),
        pytest.param("Trial;;;\n;;;\n" + DECIMAL_COMMA_CSV, {}, id="padded title"),
        pytest.param(FRAME.to_csv(index=False, float_format="{:,.2f}".format), {}, id="thousands"),
        pytest.param(PLAIN_CSV + "{},{},{},Total\n".format(*X.sum(axis=0)), {}, id="totals"),
        pytest.param(
            PLAIN_CSV
            + "{},{},{},\n,,,SD\n".format(*X.mean(axis=0).round(3)).replace(",,,SD", "1,2,3,SD"),
            {},
            id="means",
        ),
        pytest.param(PLAIN_CSV.replace(",", "  "), {}, id="spaces"),
        pytest.param(
            "# made today\n# " + PLAIN_CSV.replace(",", " "), {"sep": "space"}, id="NumPy"
        ),
        pytest.param(FRAME.set_axis(np.arange(40) * 3).to_csv(), {}, id="unnamed row numbers"),
        pytest.param(FRAME.to_csv(sep="\t", index_label=False), {}, id="R's row names"),
        pytest.param("Body,,Blood,Outcome\n" + PLAIN_CSV, {}, id="groups above the header"),
        pytest.param(
            PLAIN_CSV.replace("Label\n", "Label\nkg,cm,cm,\n"), {}, id="units below the header"
        ),
        pytest.param(PLAIN_CSV + "a,b,c,Label\n", {}, id="repeated header"),
        pytest.param(FRAME.to_csv(index=False, float_format="${:,.2f}".format), {}, id="dollars"),
        pytest.param(FRAME.to_csv(index=False, float_format="{} %".format), {}, id="per cent"),
        pytest.param(
            PLAIN_CSV.replace("sévère", unicodedata.normalize("NFD", "sévère"), 1), {}, id="NFD"
        ),
        pytest.param(PLAIN_CSV.replace("sévère", " SÉVÈRE ", 2), {}, id="letter case"),
        pytest.param(
            PLAIN_CSV.replace("sévère", "sévère.", 1).replace("7", "７"),
            {},
            id="full stop and full-width digit",
        ),
        pytest.param(
            FRAME.assign(date=45000 + 7 * FRAME.index).to_csv(index=False), {}, id="serial dates"
        ),
        pytest.param(
            FRAME.add_prefix("s", axis=0).T.to_csv(), {"transpose": True}, id="transposed"
        ),
        pytest.param(PLAIN_CSV, {"encoding": "utf-16"}, id="utf-16"),
    ],
)
def test_csv_dialects_give_same_table(read_csv, text, options):
    table = read_csv(text, target="LABEL", **options)
    assert_allclose(table.X, X)
    assert_array_equal(table.y, LABELS)
    assert_array_equal(table.rows, np.arange(1, 41))
    assert (table.columns, table.target, table.task) == (("a", "b", "c"), "Label", "classes")
    assert table.X.flags.c_contiguous


@pytest.mark.slow
def test_binary_formats_give_same_table(tmp_path):
    FRAME.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    duckdb.from_df(FRAME).write_parquet(str(tmp_path / "t[1].parquet"))
    np.savez(tmp_path / "t.npz", data=X, label=LABELS)
    for name in ("t.xlsx", "t[1].parquet", "t.npz"):
        table = read_table(tmp_path / name, target="label")
        assert_array_equal(table.X, X)
        assert_array_equal(table.y, LABELS)
    np.save(tmp_path / "t.npy", X)
    assert_array_equal(read_table(tmp_path / "t.npy", target="3").y, X[:, 2])


@pytest.mark.slow
def test_numeric_first_row_is_classified_as_header_or_data(read_csv):
    headerless = pd.DataFrame(X).to_csv(index=False, header=False)
    assert_allclose(read_csv(headerless).X, X)
    assert_allclose(read_csv(pd.DataFrame(X)).X, X)
    assert read_csv("2019,2020\n" + re.sub(r",[^,\n]*\n", "\n", headerless)).columns == (
        "2019",
        "2020",
    )
    assert read_csv("?" + headerless[headerless.index(",") :]).X.shape == (40, 3)
    assert read_csv("\n".join(["a,x,p", "b,y,q", "a,y,q"] * 12)).X.shape == (36, 3)
    ambiguous = "900,800,90000\n" + headerless
    with pytest.raises(ValueError, match=r"line 1 could be the header.*--header"):
        read_csv(ambiguous)
    assert [len(read_csv(ambiguous, header=header).X) for header in (True, False)] == [40, 41]


def test_exclusions_and_imputations_are_reported(read_csv):
    frame = FRAME.assign(
        patient_id=np.arange(40) * 7,
        day=pd.date_range("2024-01-01", periods=40).strftime("%b %d, %Y"),
        fixed=1.5,
        rare=FRAME.a.where(FRAME.index < 5),
        a=FRAME.a.where(FRAME.index != 2).where(FRAME.index != 4, -999),
        b=FRAME.b.astype(object).where(FRAME.index != 6, "hemolysed"),
        Label=FRAME.Label.where(FRAME.index != 39, "?"),
    )
    table = read_csv(frame, target="Label")
    assert dict(table.left_out) == {
        "patient_id": "an identifier",
        "day": "dates",
        "fixed": "constant",
        "rare": "missing in 35 of 40 rows",
    }
    expected = X[:39].copy()
    expected[[2, 4], 0], expected[6, 1] = np.nan, np.nan
    assert_allclose(table.X, np.where(np.isnan(expected), np.nanmedian(expected, axis=0), expected))
    assert (table.dropped_rows.tolist(), table.dropped_lines.tolist()) == ([40], [41])
    assert table.identifiers[:2].tolist() == ["0", "7"]
    for expected_note in (
        "'hemolysed' in line 8",
        "-999 was taken as a code",
        "3 missing cell(s) were filled",
    ):
        assert expected_note in " ".join(table.notes)


def test_sentinel_within_value_range_is_kept(read_csv):
    scores = np.r_[np.arange(60, 99), 99] + np.r_[0.5, np.zeros(39)]
    assert_allclose(read_csv(FRAME.assign(a=scores)).X[:, 0], scores)


def test_category_with_k_labels_gives_k_minus_one_indicators(read_csv):
    table = read_csv(FRAME.assign(size=["S", "M", "L", "?"] * 9 + ["S"] * 4), target="a")
    assert table.columns == ("b", "c", "Label = sévère", "size = M", "size = S")
    assert table.is_indicator.tolist() == [False, False, True, True, True]
    assert table.X[:4, 3:].tolist() == [[0, 1], [1, 0], [0, 0], [0, 1]]


def test_class_labels_keep_their_text(read_csv):
    for labels in (["1.1", "1.10", "1.2", "1.2"], ["01", "1", "2", "2"], ["AA", "Aa", "aa", "aa"]):
        table = read_csv(FRAME.assign(y=labels * 10), target="y", task="classes")
        assert table.y.tolist() == labels * 10


def test_line_numbers_match_file(read_csv):
    frame = FRAME.assign(remark=["two\nlines", *map("row {}".format, range(39))])
    table = read_csv("Title\n\n" + frame.to_csv(index=False).replace("row 0\n", "row 0\n\n"))
    assert table.lines[:4].tolist() == [4, 6, 8, 9]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_csv_gives_same_table(tmp_path, suffix):
    FRAME.to_csv(tmp_path / f"t.csv.{suffix}", index=False)
    assert_allclose(read_table(tmp_path / f"t.csv.{suffix}", target="Label").X, X)


def test_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    (tmp_path / "t.gz").write_bytes(gzip.compress(PLAIN_CSV.encode() * 100))
    monkeypatch.setattr(limits, "MAX_BYTES", 50_000)
    with pytest.raises(ValueError, match="take a sample"):
        read_table(tmp_path / "t.gz")


def test_sheet_is_selected_by_option_or_visibility(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as writer:
        (2 * FRAME[["a", "b", "c"]]).to_excel(writer, sheet_name="Old", index=False)
        pd.DataFrame({"Read me": ["Exported today"]}).to_excel(writer, sheet_name="Notes")
        FRAME.to_excel(writer, sheet_name="Data", index=False, startrow=2)
        writer.sheets["Old"].sheet_state = "hidden"
        writer.book.active = 1
    table = read_table(path, target="Label")
    assert_allclose(table.X, X)
    assert (table.place, table.lines[0]) == ("row", 4)
    for sheet in ("old", 1):
        assert_allclose(read_table(path, sheet=sheet).X, 2 * X)
    with pytest.raises(ValueError, match=r"no sheet 'Date'.*'Data'"):
        read_table(path, sheet="Date")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "task", "expected"),
    [
        ([1, 2] * 20, None, "classes"),
        ([1, 2] * 20, "numbers", "numbers"),
        ([True, False] * 20, None, "classes"),
        ([0.5, 1.5] * 20, None, "numbers"),
        (range(40), None, "numbers"),
    ],
)
def test_task_is_inferred_from_target(read_csv, values, task, expected):
    table = read_csv(FRAME.assign(y=values), target="y", task=task)
    assert table.task == expected
    assert table.y.tolist() == [*map(str if expected == "classes" else float, values)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (FRAME[:29], {}, "29 rows"),
        (FRAME, {"target": "Lable"}, "such as 'Label'"),
        (FRAME.assign(y="one"), {"target": "y"}, "single value"),
        (FRAME.assign(y=[f"n{i}" for i in range(40)]), {"target": "y"}, "at most 20"),
        (FRAME[["Label"]], {"target": "Label"}, "no usable column"),
        ("a;b\n" + "1,234;5\n2,345;7\n" * 20, {}, "--decimal"),
        (DECIMAL_COMMA_CSV + "1.5;2;3;None\n", {}, "'1.5' in line 42"),
        (PLAIN_CSV + "1,2,3,4,5\n", {}, "--sep"),
        (FRAME, {"sep": ";;"}, "--sep"),
        (FRAME, {"sheet": "1"}, "not a workbook"),
        (PLAIN_CSV + PLAIN_CSV.partition("\n")[2] * 2 + "1,2,3,4,5\n", {}, "line 122 has too many"),
        (PLAIN_CSV.replace(",", " ") + "1 2 None\n", {}, "line 42 has 3 cells"),
        ("w,x,y,z\n1,1,1,1\n" + PLAIN_CSV, {}, "line 3 has words.*--skip-rows 2"),
        (FRAME.assign(a=["5%", "0.07"] * 20), {}, "mixes units"),
        (FRAME[:12], {}, "--transpose"),
    ],
    ids=range(16),
)
def test_invalid_input_raises_one_line_error(read_csv, content, options, message):
    with pytest.raises(ValueError, match=message) as exception_info:
        read_csv(content, **options)
    assert "\n" not in str(exception_info.value)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "npy", "npz"])
def test_corrupt_file_raises(tmp_path, suffix):
    (tmp_path / f"t.{suffix}").write_bytes(b"\xff\x00 not a table")
    with pytest.raises(ValueError, match=r"damaged|--encoding"):
        read_table(tmp_path / f"t.{suffix}")


def test_object_array_is_rejected(tmp_path):
    np.savez(tmp_path / "t.npz", X=X.astype(object))
    with pytest.raises(ValueError, match="never unpickled"):
        read_table(tmp_path / "t.npz")


def test_oversized_table_raises(read_csv, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SHORT_SIDE", 3)
    with pytest.raises(ValueError, match="40 × 4 is too large"):
        read_csv(FRAME)
