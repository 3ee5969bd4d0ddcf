"""Detection of the grouping column."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rmtlib.report.tables import read_table

ROW_INDICES = np.arange(120)
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)).round(2), columns=[*"abc"])


def make_labels(codes, prefix="S"):
    return [f"{prefix}{code:02}" for code in codes]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "subject",
        "patient_id",
        "Patient ID",
        "subjectId",
        "speaker",
        "ID",
        "Subject#",
        "USUBJID",
        "MRN",
    ],
)
@pytest.mark.parametrize("subject_count", [3, 60])
@pytest.mark.parametrize("is_text", [False, True])
def test_repeated_identifier_is_detected_as_group(read_csv, name, subject_count, is_text):
    codes = ROW_INDICES * subject_count // len(ROW_INDICES)
    labels = make_labels(np.random.default_rng(0).permutation(codes)) if is_text else codes + 97
    table = read_csv(FRAME.assign(**{name: labels}))
    assert table.group == name
    assert_array_equal(table.groups, np.array(labels, str))
    assert_allclose(table.X, FRAME)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("sex", ["F", "M"]),
        ("region", make_labels(range(20), "R")),
        ("group", [1, 2, 3, 4, 5, 6]),
        ("patient", [0, 1]),
        ("patient_age", range(30, 50)),
        ("patients", range(20)),
        ("subject", ["Maths", "Art", "Music"]),
        ("specimen", ["blood", "urine", "saliva"]),
        ("diagnosis", make_labels(range(20), "C")),
        ("mouse", [20.5, 21.25, 19.0]),
        ("lipid", range(20)),
    ],
)
def test_categories_and_measurements_remain_features(read_csv, name, values):
    table = read_csv(FRAME.assign(**{name: np.resize(values, 120)}))
    assert (table.group, table.groups) == (None, None)
    assert table.columns[3].startswith(name)


def test_non_subject_identifiers_need_more_labels(read_csv):
    assert read_csv(FRAME.assign(cow_id=ROW_INDICES % 6)).group == "cow_id"
    assert read_csv(FRAME.assign(Proband=make_labels(ROW_INDICES % 20))).group == "Proband"
    for columns in (
        {"color_id": ROW_INDICES % 3},
        {"region_id": ROW_INDICES % 12},
        {"patient_id": ROW_INDICES},
    ):
        assert read_csv(FRAME.assign(**columns)).group is None


def test_identifier_equivalent_to_classes_is_not_group(read_csv):
    table = read_csv(
        FRAME.assign(speaker_id=ROW_INDICES % 6, y=make_labels(ROW_INDICES % 6)), target="y"
    )
    assert (table.group, table.columns) == (None, ("a", "b", "c"))


def test_subject_is_group_with_constant_numeric_target_per_subject(read_csv):
    frame = FRAME.assign(patient_id=ROW_INDICES // 4, y=50.5 + ROW_INDICES // 4)
    assert read_csv(frame, target="y").group == "patient_id"


def test_subject_identifier_may_be_non_integer(read_csv):
    assert read_csv(FRAME.assign(patient_id=101.001 + ROW_INDICES // 4)).group == "patient_id"


def test_subject_takes_precedence_and_crossed_identifiers_raise(read_csv):
    nested = FRAME.assign(
        specimen=ROW_INDICES // 2, patient=ROW_INDICES // 4, site_id=ROW_INDICES // 20
    )
    assert (read_csv(nested).group, read_csv(nested).columns) == ("patient", ("a", "b", "c"))
    crossed = FRAME.assign(store_id=ROW_INDICES // 10, product_id=ROW_INDICES % 10)
    with pytest.raises(ValueError, match=r"'store_id', 'product_id'.*--group"):
        read_csv(crossed)
    assert read_csv(crossed, group="product_id").group == "product_id"
    assert read_csv(crossed, drop=["product_id"]).group == "store_id"


def test_options_override_group_detection(read_csv):
    frame = FRAME.assign(
        subject=make_labels(ROW_INDICES % 5), batch=np.resize(["1.1", "1.10"], 120)
    )
    assert read_csv(frame, group="BATCH").groups[:3].tolist() == ["1.1", "1.10", "1.1"]
    assert read_csv(frame, drop=["subject"]).group is None
    table = read_csv(frame, group="")
    assert (table.group, table.is_indicator.sum()) == (None, 4)
    with pytest.raises(ValueError, match="different columns"):
        read_csv(frame, group="subject", target="subject")
    with pytest.raises(ValueError, match="single label"):
        read_csv(frame.assign(batch=1), group="batch")


def test_groups_align_with_kept_rows(read_csv):
    frame = FRAME.assign(
        a=FRAME.a.mask(ROW_INDICES == 0), patient=pd.Series(ROW_INDICES // 4).mask(ROW_INDICES < 3)
    )
    assert read_csv(frame, target="a").groups[:4].tolist() == ["line 3", "line 4", "0", "1"]


def test_subject_labelled_only_on_first_row_raises(read_csv):
    frame = FRAME.assign(subject=pd.Series(make_labels(ROW_INDICES // 4)).mask(ROW_INDICES % 4 > 0))
    with pytest.raises(ValueError, match=r"missing in 90 of 120 rows, first in line 3.*--drop"):
        read_csv(frame)


def test_npz_groups_array_is_used(tmp_path):
    np.savez(path := tmp_path / "t.npz", X=FRAME, groups=ROW_INDICES % 7, site=ROW_INDICES % 3)
    assert_array_equal(read_table(path).groups, (ROW_INDICES % 7).astype(str))
    assert read_table(path, drop=["groups"]).group is None
    for table in (read_table(path, group="site"), read_table(path, group="")):
        assert_allclose(table.X, FRAME)
