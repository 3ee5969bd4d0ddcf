"""Parsing of ``-p NAME VALUE`` against the defaults in a chapter's ``parameters`` cell."""

import ast
import json
import operator
import re
from typing import Any

from nbformat import NotebookNode

from . import PublishingError
from .notebook_io import has_tag

# A parameter's comment states its constraints in these words, each followed by an integer.
_CONSTRAINTS = {
    "at least": operator.ge,
    "at most": operator.le,
    "a multiple of": lambda value, divisor: value % divisor == 0,
}


def parse_parameters(notebook: NotebookNode, overrides: dict[str, str]) -> dict[str, Any]:
    """Parse each override as a literal of its default's type. No code is evaluated."""
    defaults = parse_defaults(notebook)
    parameters = {}
    for name, text in overrides.items():
        if name not in defaults:
            known_names = ", ".join(defaults) or "none"
            raise PublishingError(f"unknown parameter {name!r}; this chapter has: {known_names}.")
        parameters[name] = _parse_value(name, text, defaults[name])
        _check_constraints(notebook, name, parameters[name])
    return parameters


def parse_defaults(notebook: NotebookNode) -> dict[str, str]:
    """Map each parameter's name to the source code of its default."""
    # papermill's own inspection skips any line with two "=", such as "n = 400  # p/n = 1/2".
    defaults = {}
    for node in ast.parse(_get_parameters_source(notebook)).body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                defaults[name] = ast.unparse(value)
    return defaults


def _get_parameters_source(notebook: NotebookNode) -> str:
    return "\n".join(cell.source for cell in notebook.cells if has_tag(cell, "parameters"))


def _check_constraints(notebook: NotebookNode, name: str, value: Any) -> None:
    comment = " ".join(re.findall(rf"(?m)^{name}\b.*?#(.*)", _get_parameters_source(notebook)))
    for relation, operand in re.findall(rf"({'|'.join(_CONSTRAINTS)}) (\d+)", comment):
        if _get_type(value) is float and not _CONSTRAINTS[relation](value, int(operand)):
            raise PublishingError(f"parameter {name} must be {relation} {operand}, not {value}.")


def _parse_value(name: str, text: str, default_source: str) -> Any:
    default = _parse_literal(default_source, fallback=None)
    value = text if isinstance(default, str) else _parse_literal(text, fallback=text)
    if default is not None and value is not None and _get_type(value) is not _get_type(default):
        raise PublishingError(
            f"parameter {name} takes a value like {default_source}, not {text!r}."
        )
    return value


def _parse_literal(text: str, *, fallback: Any) -> Any:
    try:
        # papermill injects JSON types unchanged, but would convert a tuple to a string.
        return json.loads(json.dumps(ast.literal_eval(text)))
    except SyntaxError, TypeError, ValueError:
        return fallback


def _get_type(value: Any) -> type:
    """Return the type of `value`, with int counted as float."""
    return float if type(value) is int else type(value)
