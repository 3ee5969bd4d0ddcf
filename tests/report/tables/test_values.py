"""Missing, censored and ambiguous values, summary rows, and the options that override them."""

from datetime import timedelta

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

from rmtlib.regression._common import multi_output
from rmtlib.report.tables import columns, read_table

ROW_COUNT = 120
FRAME = pd.DataFrame(
    np.random.default_rng(0).normal(10, 2, (ROW_COUNT, 3)).round(2), columns=[*"abc"]
)
AGES = 20 + np.arange(ROW_COUNT) % 45


def repeat_values(*values):
    return np.resize(np.array(values, object), ROW_COUNT)


def replace_first(values, count, replacement):
    return np.array([replacement] * count + list(values[count:]), object)


def get_column(table, name):
    return table.X[:, table.columns.index(name)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "values",
    [
        repeat_values(9.99, 19.99, 29.99, 99.99),
        repeat_values(199, 299, 499, 999),
        repeat_values(9.99, 14.99, 19.99, 999.99),
        repeat_values(-9.99, -19.99, -29.99, -99.99),
        repeat_values(9.95, 14.95, 19.95, 99.99),
        repeat_values(0, 10, 25, 50, 99),
        repeat_values(90, 95, 99),
        repeat_values(98, 98.5, 99, 99.9),
        replace_first(AGES, 1, 99),
        replace_first(60 + AGES % 25, 3, 99),
    ],
)
def test_values_resembling_sentinels_are_kept(read_csv, values):
    frame = FRAME.assign(v=values)
    assert_array_equal(get_column(read_csv(frame), "v"), values)
    assert_array_equal(read_csv(frame, target="v", task="numbers").y, values)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "sentinel"),
    [(AGES, 999), (AGES, 99), (AGES, -9), (AGES % 5, 99), (FRAME.a - 10, -999), (FRAME.a, 99.9)],
)
def test_sentinel_is_detected_unless_disabled(read_csv, values, sentinel):
    frame = FRAME.assign(v=replace_first(values, 4, sentinel))
    assert_allclose(get_column(read_csv(frame), "v")[:4], np.median(values[4:]))
    for na_values in (["V="], [""], []):
        assert_allclose(get_column(read_csv(frame, na_values=na_values), "v")[:4], sentinel)


@pytest.mark.parametrize(
    ("values", "sentinels"),
    [
        (AGES % 5, [97, 98, 99]),
        (AGES % 5, [-8, -9]),
        (AGES % 5, [-99, 99, 99]),
        (AGES + 24, [888, 999]),  # 88 is one of the values
        (1000 * AGES, [9999999]),
        (FRAME.a - 10, [-999.25]),
    ],
)
def test_multiple_sentinels_are_detected(read_csv, values, sentinels):
    table = read_csv(FRAME.assign(v=np.r_[sentinels, values[len(sentinels) :]]))
    assert np.flatnonzero(table.is_imputed[:, 3]).tolist() == list(range(len(sentinels)))


def test_distant_value_in_short_list_raises(read_csv):
    with pytest.raises(ValueError, match="999 in line 5 of 'v' may be a value"):
        read_csv(FRAME.assign(v=repeat_values(10, 20, 30, 999)))


@pytest.mark.slow
@pytest.mark.parametrize("marker", [".", ":", "refused", "Don't know"])
def test_non_response_is_not_a_class(read_csv, marker):
    ratings = pd.qcut(FRAME.a, 8, labels=False)
    for values, task in ((ratings, "numbers"), (AGES % 2, "classes")):
        table = read_csv(FRAME.assign(y=replace_first(values, 3, marker)), target="y")
        assert (table.task, table.dropped_lines.tolist()) == (task, [2, 3, 4])


def test_ambiguous_sentinel_raises_unless_na_values_is_given(read_csv):
    frame = FRAME.assign(dose=repeat_values(5, 10, 20, 99), age=AGES + 50)
    with pytest.raises(ValueError, match=r"99 in line 5 of 'dose'.*'dose=99'.*'dose='"):
        read_csv(frame)
    assert get_column(read_csv(frame, na_values=["dose="]), "dose")[3] == 99
    table = read_csv(frame, na_values=["dose=99"])
    assert get_column(table, "dose")[3] == 10
    assert_array_equal(get_column(table, "age"), AGES + 50)
    assert 99 not in read_csv(frame, na_values=["99"]).X
    assert read_csv(frame, drop=["dose"]).columns == ("a", "b", "c", "age")


def test_na_values_extends_detection(read_csv):
    frame = FRAME.assign(
        a=replace_first(FRAME.a, 40, "skipped"),
        b=replace_first(FRAME.b, 2, -1.0),
        y=replace_first(replace_first(repeat_values("p", "q"), 2, "?"), 1, "skipped"),
    )
    table = read_csv(frame, target="y", na_values=["skipped", "-1"])
    assert table.dropped_lines.tolist() == [2, 3]
    assert table.is_imputed.sum(axis=0).tolist() == [38, 0, 0]
    assert read_csv(frame, na_values="-1").is_imputed.sum() == 2
    assert set(read_csv(frame, target="y", na_values=["y=skipped"]).y) == {"?", "p", "q"}
    with pytest.raises(ValueError, match="no column 'yy'"):
        read_csv(frame, na_values=["yy=1"])


def test_drop_accepts_names_and_column_numbers(read_csv):
    table = read_csv(FRAME.assign(mixed=repeat_values("5%", "0.07")), drop=["A", "4"], target="3")
    assert (table.columns, table.target) == (("b",), "c")
    assert [name for name, _ in table.left_out] == ["a", "mixed"]
    with pytest.raises(ValueError, match="different columns"):
        read_csv(FRAME, target="a", drop=["a"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "is_label"),
    [
        (["EU", "AS", "NA"], True),
        (["US"] * 9 + ["DE"] * 9 + ["NA"], True),
        (["Europe", "Asia", "NA"], True),
        (["F"] * 9 + ["M"] * 9 + ["NA"], False),
    ],
)
def test_na_is_label_if_frequent_or_among_abbreviations(read_csv, labels, is_label):
    frame = FRAME.assign(v=repeat_values(*labels))
    assert sum(name.startswith("v = ") for name in read_csv(frame).columns) == 1 + is_label
    assert sum(name.startswith("v = ") for name in read_csv(frame, na_values=["NA"]).columns) == 1


def test_na_in_target_of_abbreviations_raises(read_csv):
    frame = FRAME.assign(y=repeat_values("EU", "AS", "NA"))
    with pytest.raises(ValueError, match=r"NA in line 4 of 'y'.*--na-values"):
        read_csv(frame, target="y")
    assert len(read_csv(frame, target="y", na_values=["y="]).y) == 120
    assert len(read_csv(frame, target="y", na_values=["y=NA"]).y) == 80
    assert len(read_csv(FRAME.assign(y=repeat_values("TRUE", "FALSE", "NA")), target="y").y) == 80


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "class_count"),
    [
        (["TT", "Tt", "tt", "wild"], 4),
        (["hid", "hId", "had", "hAd", "hYd"], 5),
        (["TT"] * 16 + ["Tt", "tt", "wild", "wild"], 4),
        (["AABB", "Aabb", "aabb"], 3),
        (["AA"] * 18 + ["Aa", "aa"], 3),
        (["Male"] * 9 + ["male"] + ["Female"] * 10, 2),
        (["Yes", "yes", "NO", "no"], 2),
        (["low", "low.", "high", "high."], 2),
    ],
)
def test_only_rare_spellings_are_merged(read_csv, labels, class_count):
    frame = FRAME.assign(y=repeat_values(*labels))
    assert len(set(read_csv(frame, target="y").y)) == class_count
    assert read_csv(frame).is_indicator.sum() == class_count - 1


def test_two_frequent_spellings_in_target_raise(read_csv):
    frame = FRAME.assign(y=repeat_values("Case", "case", "control"))
    with pytest.raises(ValueError, match=r"'Case' in line 2, 'case' in line 3.*--task classes"):
        read_csv(frame, target="y")
    assert len(set(read_csv(frame, target="y", task="classes").y)) == 3
    with pytest.raises(ValueError, match="'CASE' in line 2, 'case' in line 3"):
        read_csv(frame.replace("Case", "CASE"), target="y")


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 80])
@pytest.mark.parametrize(
    ("text", "expected"),
    [("<0.5", 0.25), ("≤ 2", 1), (">=40", 40), ("<LOQ (0.5)", 0.25), ("40+", 40)],
)
def test_censored_value_is_substituted_from_its_limit(read_csv, text, expected, count):
    frame = FRAME.assign(a=replace_first(FRAME.a, count, text))
    assert_allclose(read_csv(frame).X[:, 0], replace_first(FRAME.a, count, expected).astype(float))
    assert read_csv(frame, target="a").y[0] == expected
    decimal_comma_csv = frame.to_csv(index=False, sep=";").replace(".", ",")
    assert read_csv(decimal_comma_csv).X[0, 0] == expected


@pytest.mark.parametrize("text", ["<LOD", "<d.l.", "BDL", "BLQ", "not detected"])
def test_unstated_detection_limit_is_column_minimum(read_csv, text):
    frame = FRAME.assign(**{name: replace_first(FRAME[name], 20, text) for name in "ab"})
    assert_allclose(read_csv(frame).X[:20, 0], FRAME.a[20:].min() / 2)


@pytest.mark.parametrize("label", ["<0.5", "None"])
def test_rare_ordinal_label_is_not_missing(read_csv, label):
    frame = FRAME.assign(v=replace_first(repeat_values(1, 2, 4), 5, label))
    assert read_csv(frame).is_indicator.sum() == 3
    assert set(read_csv(frame, target="v").y) == {label, "1", "2", "4"}


def test_interval_labels_are_categorical(read_csv):
    frame = FRAME.assign(v=repeat_values("<30", ">=30"), w=repeat_values("0", "1", "2", ">2"))
    assert read_csv(frame).is_indicator.sum() == 1 + 3
    assert set(read_csv(frame, target="v").y) == {"<30", ">=30"}


@pytest.mark.slow
@pytest.mark.parametrize("label", ["Total Gym", "Total", "Max", "Mean"])
@pytest.mark.parametrize("step", [4, ROW_COUNT])
def test_summary_label_without_matching_values_is_kept(read_csv, label, step):
    names = np.array([f"product {i}" for i in range(ROW_COUNT)], object)
    names[::-step] = label
    assert_allclose(read_csv(FRAME.set_index(names).to_csv()).X, FRAME)


def test_summary_rows_are_removed_at_any_position(read_csv):
    rows = FRAME.set_index("p" + FRAME.index.astype(str))

    def make_summary_row(part, statistic, label):
        return part.agg([statistic]).round(2).set_axis([label])

    first, second = rows[:50], rows[50:]
    layouts = [
        [
            first,
            make_summary_row(first, "sum", "East total"),
            second,
            make_summary_row(second, "sum", "Subtotal"),
        ],
        [make_summary_row(rows, "sum", "Total, all regions"), rows],
        [rows, make_summary_row(rows, "median", "Median"), make_summary_row(rows, "std", "SD")],
        [make_summary_row(rows, "sum", "World"), rows],
        [rows, make_summary_row(3 * rows, "sum", "Total")],
    ]
    for parts in layouts:
        assert_allclose(read_csv(pd.concat(parts).to_csv()).X, FRAME)


def test_second_table_raises_with_line_number(read_csv):
    first = FRAME.to_csv(lineterminator="\n")
    for second in ("\nYearly\n" + first, "\n,x,y,z\n1,2,3,4\n"):
        line = ROW_COUNT + 3 + second.startswith("\nYearly")
        with pytest.raises(ValueError, match=f"line {line} .*another table.*--skip-rows"):
            read_csv(first + second)
    assert len(read_csv(first + first).X) == 2 * ROW_COUNT
    assert len(read_csv(FRAME[:5].to_csv(index=False) * 8).X) == 40


@pytest.mark.parametrize("header", ["site,mass", "name,2019,2020,2021"])
def test_narrow_or_numeric_header_after_empty_row_raises(read_csv, header):
    first = FRAME.set_index("p" + FRAME.index.astype(str)).to_csv(index_label="name")
    with pytest.raises(ValueError, match=f"line {ROW_COUNT + 3} .*another table"):
        read_csv(f"{first}\n{header}\nA,1000\nB,1200\n")


def test_words_among_numeric_labels_are_not_header(read_csv):
    frame = FRAME[["a"]].assign(
        doors=repeat_values(2, 3, 4, "5more"), seats=repeat_values(2, 4, "more")
    )
    assert read_csv(frame).X.shape == (ROW_COUNT, 1 + 3 + 2)


def test_footnote_with_comma_is_not_a_sample(read_csv):
    text = FRAME.set_index("p" + FRAME.index.astype(str)).to_csv()
    assert_allclose(read_csv(text + "\nNote: rounded, and provisional\n").X, FRAME)


def test_text_durations_are_seconds_and_times_of_day_are_excluded(read_csv):
    expected = 3600 * np.array([2, 26, 50] * 40)
    for texts in (
        ["2:00:00", "26:00:00", "50:00:00"],
        [str(timedelta(hours=h)) for h in (2, 26, 50)],
    ):
        assert_allclose(get_column(read_csv(FRAME.assign(v=repeat_values(*texts))), "v"), expected)
    frame = FRAME.assign(v=repeat_values("2:00:00", "3:00:30"))
    assert read_csv(frame).left_out == (("v", "dates"),)
    assert read_csv(frame, target="v").y[:2].tolist() == [7200, 10830]


def test_mixed_space_and_tab_separators_are_parsed(read_csv):
    rows = list(enumerate(FRAME.to_numpy()))
    assert_allclose(
        read_csv("".join(f'{a}  {b} {c}\t"car {i}"\n' for i, (a, b, c) in rows)).X, FRAME
    )
    table = read_csv("".join(f"car {i}\t1 {200 + 2 * i}\t{a}\n" for i, (a, _, _) in rows))
    assert table.X[1].tolist() == [1202, FRAME.a[1]]


@pytest.mark.slow
def test_durations_are_seconds_in_every_format(tmp_path):
    seconds = 7200 * (np.arange(ROW_COUNT) % 18)
    frame = FRAME.assign(wait=pd.to_timedelta(seconds, unit="s"))
    duckdb.from_df(frame).write_parquet(str(tmp_path / "t.parquet"))
    frame.to_csv(tmp_path / "t.csv", index=False)
    workbook = openpyxl.Workbook()
    for row in [["a", "wait"], *zip(FRAME.a, (timedelta(0, int(s)) for s in seconds), strict=True)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    for name in ("t.parquet", "t.csv", "t.xlsx"):
        assert_allclose(get_column(read_table(tmp_path / name), "wait"), seconds)
        assert_allclose(read_table(tmp_path / name, target="wait").y, seconds)


def test_class_of_sparse_rows_is_reported(read_csv):
    frame = FRAME.assign(d=FRAME.a**2, e=FRAME.b**2, y=repeat_values("p", "q", "rare"))
    frame.loc[frame.y == "rare", [*"abcd"]] = np.nan
    assert read_csv(frame, target="y").dropped_classes == ("rare",)
    with pytest.raises(ValueError, match=r"single value.*mostly empty rows have 'rare'"):
        read_csv(frame.replace("q", "p"), target="y")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_integer_target_with_linear_trend_is_numeric(read_csv, seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((400, 5))
    frame, score = pd.DataFrame(X).add_prefix("v"), X[:, 0] + X[:, 1]
    counts = rng.poisson(np.exp(0.7 + 0.4 * score)).clip(max=8)
    ratings = pd.qcut(score + rng.standard_normal(400), 9, labels=False)
    for y in (counts, ratings):
        assert read_csv(frame.assign(y=y), target="y").task == "numbers"
    # Unimodal.
    assert read_csv(frame.assign(y=rng.permutation(counts)), target="y").task == "numbers"
    codes = np.array([4, 0, 7, 2, 8, 1, 6, 3, 5])[rng.permutation(counts)]
    with pytest.raises(ValueError, match=r"from 0 to 8.*--task numbers"):
        read_csv(frame.assign(y=codes), target="y")


@pytest.mark.slow
def test_unbalanced_digits_are_classes(read_csv):
    frame = load_digits(as_frame=True).frame
    for part in (frame, frame[(frame.target < 3) | (frame.index % 5 == 0)]):
        assert read_csv(part, target="target").task == "classes"


def test_max_classes_matches_regression_limit():
    assert columns.MAX_CLASSES == multi_output.MAX_CLASSES
