from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell, new_notebook

from rmtlib.publishing import PublishingError
from rmtlib.publishing.notebook_io import read_notebook
from rmtlib.publishing.parameters import parse_parameters

PARAMETERS_SOURCE = """\
n = 400  # so that p/n = 1/2
ridge: float = -0.5
sizes = (100, 200)
title = "spectrum"
centred = True
data = None
"""
NOTEBOOK = new_notebook(
    cells=[
        new_code_cell("other = 1"),
        new_code_cell(PARAMETERS_SOURCE, metadata={"tags": ["parameters"]}),
    ]
)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("n", "50", 50),
        ("ridge", "-1e-3", -0.001),
        ("sizes", "10,20", [10, 20]),
        ("sizes", "[10]", [10]),
        ("title", "2024", "2024"),
        ("centred", "False", False),
        ("data", "3", 3),
        ("data", "my table.csv", "my table.csv"),
        ("data", "print(1)", "print(1)"),
    ],
)
def test_value_is_parsed_with_type_of_default(name, text, expected):
    parsed = parse_parameters(NOTEBOOK, {name: text})[name]
    assert (parsed, type(parsed)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "text"), [("n", "many"), ("n", "2*3"), ("n", ""), ("sizes", "5"), ("centred", "false")]
)
def test_value_of_wrong_type_raises(name, text):
    with pytest.raises(PublishingError, match=f"parameter {name} takes a value like"):
        parse_parameters(NOTEBOOK, {name: text})


def test_unknown_parameter_error_lists_known_names():
    with pytest.raises(PublishingError, match=r"'other'.*n, ridge, sizes, title, centred, data\."):
        parse_parameters(NOTEBOOK, {"other": "2"})


@pytest.mark.parametrize(
    ("chapter", "name", "valid", "invalid", "message"),
    [
        ("resolvent_continued", "p", 20, 19, "p must be at least 20, not 19"),
        ("concentration", "n_draws", 30, 29, "at least 30"),
        ("stable_semimetric", "n", 20, 25, "a multiple of 10"),
        ("elm", "n", 2048, 2049, "at most 2048"),
    ],
)
def test_constraints_in_comment_are_enforced(chapter, name, valid, invalid, message):
    notebook = read_notebook(Path(__file__).parents[2] / "chapters" / f"{chapter}.ipynb")
    assert parse_parameters(notebook, {name: str(valid), "seed": "1"}) == {name: valid, "seed": 1}
    with pytest.raises(PublishingError, match=message):
        parse_parameters(notebook, {name: str(invalid)})
