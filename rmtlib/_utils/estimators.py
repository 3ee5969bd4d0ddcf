"""Mixins and input validation shared by the scikit-learn estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from sklearn.metrics import accuracy_score
lazy from sklearn.utils import check_random_state
lazy from sklearn.utils.multiclass import check_classification_targets
lazy from sklearn.utils.validation import validate_data

from .arrays import Array
from .validation import check_positive_number, check_targets, check_unmasked


class DeferredAttributes:
    """A mixin for fitted attributes that are computed lazily, on first access.

    They cannot be properties, as scikit-learn's HTML repr evaluates every property.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_deferred", {}):
            return object.__getattribute__(self, name)  # raises the standard AttributeError
        setattr(self, name, vars(self)["_deferred"][name]())
        return vars(self)[name]


class CheckedScoreMixin:
    """A `score` that validates y as `fit` does. List it before scikit-learn's mixin."""

    def score(self: Any, X: ArrayLike, y: ArrayLike, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or the R² of a regressor."""
        check_unmasked(sample_weight, "sample_weight")
        targets = check_targets(y)
        if targets.dtype == object and hasattr(self, "classes_") and self.classes_.dtype == object:
            # scikit-learn's metrics accept dtype object only for strings.
            predicted = self.predict(X).astype(str)
            return accuracy_score(targets.astype(str), predicted, sample_weight=sample_weight)
        return super().score(X, targets, sample_weight)  # type: ignore[misc]


def validate_input(model: Any, X: Any, *y: Any, **options: Any) -> Any:
    """scikit-learn's `validate_data`, after `check_unmasked` on X and `check_targets` on any y."""
    check_unmasked(X, "X")
    targets = [None if values is None else check_targets(values) for values in y]
    return validate_data(model, X, *targets, **options)


def defer_attributes(model: DeferredAttributes, **factories: Callable[[], Any]) -> None:
    """Register a factory for each lazy attribute, and discard any value from an earlier fit."""
    for name in factories:
        vars(model).pop(name, None)
    vars(model)["_deferred"] = factories


def check_number_or_auto(value: float | str, name: str) -> float | None:
    """Return a non-negative number, or None for "auto"."""
    if value is not None and not isinstance(value, str):
        return check_positive_number(value, name, allow_zero=True)
    if value != "auto":
        raise ValueError(f'{name} must be a number or "auto", but is {value!r}.')
    return None


def make_rng(random_state: Any) -> np.random.Generator:
    """A generator from anything that scikit-learn or NumPy accepts as a seed."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        random_state = check_random_state(random_state).randint(2**31)
    return np.random.default_rng(random_state)


def encode_classes(
    y: ArrayLike, min_class_count: int = 2, advice: str = "bin y into classes, or use a regressor"
) -> tuple[Array, Array]:
    """Return the (k,) sorted classes and each sample's (n,) class index.

    Raise if k < `min_class_count`. `advice` ends the error message for a continuous y.
    """
    targets = check_targets(y)
    if targets.shape[1:] not in ((), (1,)) or not targets.ndim or not targets.size:
        raise ValueError(f"y must have one label per row, but has shape {targets.shape}.")
    if targets.dtype.kind in "fc" and np.any(targets != targets.round()):
        raise ValueError(f"y has continuous values, not class labels; {advice}.")
    try:
        classes, labels = np.unique(targets.ravel(), return_inverse=True)
    except TypeError:
        type_names = ", ".join(sorted({type(label).__name__ for label in targets.flat}))
        raise ValueError(
            f"y has labels that cannot be sorted ({type_names}); pass strings."
        ) from None
    check_classification_targets(labels)  # warns if most labels occur once
    if len(classes) < min_class_count:
        raise ValueError(f"y has only one class, {classes[0]}; a classifier needs at least two.")
    return classes, labels


def select_class_indices(scores: Array) -> Array:
    """The argmax of (n, k) scores. With one score per row, a positive score selects class 1."""
    return (scores.ravel() > 0).astype(int) if scores.size == len(scores) else scores.argmax(axis=1)
