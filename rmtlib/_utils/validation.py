"""Validation of the arguments of public functions. `name` is the parameter named in errors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from .arrays import Array, Seed


class SampleSource(ABC):
    """The base class of `Population` and `Pool`, which users may pass in place of an array."""

    @abstractmethod
    def sample(self, n: int, *, seed: Seed = 0) -> tuple[Array, Array | None]:
        """Draw n rows and their targets."""


def check_unmasked(value: Any, name: str) -> None:
    """Reject masked entries, as NumPy and scikit-learn would silently ignore the mask."""
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked entries; remove them, or fill them with np.ma.filled.")


def convert_to_array(value: Any, name: str) -> Array:
    """`np.asarray`, with a ValueError that names a masked, sparse or ragged argument."""
    check_unmasked(value, name)
    if issparse(value):
        raise ValueError(f"{name} is a sparse matrix; convert it with .toarray().")
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length.") from None


def convert_to_float(value: ArrayLike, name: str, *, allow_complex: bool = False) -> Array:
    """Return `value` in double precision, or raise a ValueError that names it."""
    array = convert_to_array(value, name)
    is_complex = np.iscomplexobj(array)
    if is_complex and not allow_complex:
        raise ValueError(f"{name} must be real, but is complex.")
    try:
        return array.astype(complex if is_complex else float, copy=False)
    except TypeError, ValueError:
        raise ValueError(_describe_non_numeric(array, name)) from None


def _describe_non_numeric(array: Array, name: str) -> str:
    """The error message for an array that cannot be converted to float."""
    if array.ndim == 0:
        value = array.item()
        received = repr(value) if isinstance(value, str) else f"a {type(value).__name__}"
        message = f"{name} must be a number or an array of numbers, but is {received}."
        if received == "'auto'":
            return f'{message} "auto" is for the estimators; compare values by passing a grid.'
        if isinstance(value, SampleSource):
            return f"{message} Draw rows from it with X, y = {name}.sample(n)."
        return message
    for index, entry in np.ndenumerate(array.astype(object, copy=False)):
        try:
            float(entry)
        except TypeError, ValueError:
            advice = "remove or impute missing values" if is_missing(entry) else "encode or drop it"
            return f"{name} must be numeric, but {name}{list(index)} is {entry!r}; {advice}."
    return f"{name} must be numeric, but has dtype {array.dtype}."


def is_missing(entry: Any) -> bool:
    """Whether `entry` is None, NaN, NaT or pandas' NA. The last three do not equal themselves."""
    return entry is None or str(entry == entry) in ("False", "<NA>")


def check_targets(y: Any) -> Array:
    """Return y as an array with no missing value. Numbers of dtype object get a numeric dtype."""
    targets = convert_to_array(y, "y")
    # Test the original y, because NumPy turns a NaN in a list of strings into "nan".
    if targets.dtype.kind not in "biufc" and any(map(is_missing, np.asarray(y, object).flat)):
        raise ValueError("y has missing values (NaN, None or NA); remove those rows.")
    if targets.dtype == object and all(
        isinstance(entry, Number | np.bool_) for entry in targets.flat
    ):
        targets = np.array(targets.tolist())
        if targets.dtype == object:  # Decimal or Fraction
            targets = targets.astype(float)
    if targets.dtype.kind == "f" and not np.isfinite(targets).all():
        raise ValueError("y has missing values (NaN) or infinity; remove those rows.")
    # scikit-learn does not support StringDType.
    return targets.astype(object) if targets.dtype.kind == "T" else targets


def check_finite_array(value: ArrayLike, name: str, *, allow_complex: bool = False) -> Array:
    """Like `convert_to_float`, for a non-empty array with no NaN or infinity."""
    if value is None:
        raise ValueError(f"{name} must be a number or an array of numbers, but is None.")
    array = convert_to_float(value, name, allow_complex=allow_complex)
    if array.size == 0:
        raise ValueError(f"{name} is empty.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} contains NaN or infinity; remove or replace those entries.")
    return array


def check_data_matrix(value: ArrayLike, name: str = "X") -> Array:
    """Like `check_finite_array`, for an (n, p) matrix with samples in rows."""
    array = check_finite_array(value, name)
    if array.ndim != 2:
        raise ValueError(f"{name} must be 2-D, with samples in rows, but has shape {array.shape}.")
    return array


def find_varying_columns(X: Array) -> Array:
    """The (p,) mask of the non-constant columns. Raise if every column is constant."""
    is_varying = np.any(X[0] != X, axis=0)
    if not is_varying.any():
        raise ValueError("All rows of X are equal: the samples do not vary.")
    return is_varying


def check_positive(value: ArrayLike, name: str, *, allow_zero: bool = False) -> Array:
    """Like `check_finite_array`, for positive entries."""
    array = check_finite_array(value, name)
    if array.min() < 0 or (array.min() == 0 and not allow_zero):
        requirement = "zero or positive" if allow_zero else "positive"
        raise ValueError(f"{name} must be {requirement}, but contains {array.min():g}.")
    return array


def check_positive_number(value: ArrayLike, name: str, *, allow_zero: bool = False) -> float:
    """Like `check_positive`, for a scalar."""
    array = check_positive(value, name, allow_zero=allow_zero)
    if array.ndim:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}.")
    return float(array)


def check_positive_integer(value: int, name: str) -> int:
    """Like `check_positive_number`, for an integer. A float such as 1e3 is accepted."""
    number = check_positive_number(value, name)
    if number != int(number):
        raise ValueError(f"{name} must be a whole number, but is {number:g}.")
    return int(number)


def check_operator(value: ArrayLike, p: int, name: str) -> Array:
    """Return a (p, p) matrix, or a (p,) array that represents a diagonal matrix."""
    array = check_finite_array(value, name)
    if array.shape not in ((p,), (p, p)):
        raise ValueError(
            f"{name} must be a ({p}, {p}) matrix or a ({p},) diagonal, but has shape {array.shape}."
        )
    return array


def broadcast_grid(**arrays: Array) -> tuple[Array, ...]:
    """Broadcast two named grid parameters, and return copies that a result can store."""
    try:
        return tuple(map(np.array, np.broadcast_arrays(*arrays.values())))
    except ValueError:
        (first_name, first), (second_name, second) = arrays.items()
        raise ValueError(
            f"{first_name} and {second_name} have the shapes {first.shape} and {second.shape}, "
            f"which do not broadcast. For a grid, pass {first_name}[:, None]."
        ) from None


def apply_elementwise(function: Callable[[Any], Any], points: Array) -> Array:
    """Evaluate a user's function on an array, vectorising it if it accepts only scalars."""
    try:
        values = function(points)
    except TypeError, ValueError:
        values = np.vectorize(function, otypes=[float])(points)
    return np.broadcast_to(np.asarray(values, float), points.shape)
