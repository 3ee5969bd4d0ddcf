"""What `ConvexClassifier` and `ConvexRegressor` share."""

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..._utils.arrays import Array
from ..._utils.estimators import validate_input
from ...losses import Loss, as_loss
from .._common.design import DesignMatrix
from .samples import Samples


class ConvexEstimator(BaseEstimator):
    """A linear model with a convex loss and a ridge penalty."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "ridge": [Real, str],
        "fit_intercept": ["boolean"],
    }
    # With metadata routing, `groups` goes to the splitter alone unless `set_fit_request` asks.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}
    coef_: Array
    intercept_: Any


def check_curvature(loss: str | Loss) -> None:
    """Raise if the loss has none: Newton's method and the leave-one-out step both need it."""
    scalar_loss = as_loss(loss)
    if not scalar_loss.has_curvature:
        alternative = "SVC(kernel='linear')" if scalar_loss.margin else "QuantileRegressor"
        raise ValueError(
            f"loss={loss!r} is piecewise linear, with no curvature, so only the predictions "
            f"support it. To fit it, use scikit-learn's {alternative}."
        )


def build_design_matrix(samples: Samples, row_weights: Array, fit_intercept: bool) -> DesignMatrix:
    """Rotated to the rows' span if there are no more distinct rows than features."""
    has_low_rank = samples.groups.sample_count <= samples.X.shape[1]
    return DesignMatrix(samples.X, row_weights, fit_intercept, rotate=has_low_rank)


def compute_scores(model: ConvexEstimator, X: ArrayLike) -> Array:
    """Validate X, and apply the fitted model to it."""
    check_is_fitted(model)
    rows = validate_input(model, X, reset=False, dtype=np.float64)
    return rows @ model.coef_.T + model.intercept_


def expand_loo_scores(model: ConvexEstimator, X: Array, used_mask: Array, scores: Array) -> Array:
    """From `scores` (n, K) of the rows in `used_mask`, to those of every row of X.

    The other rows are not in the fit, so the model's own scores already leave them out.
    """
    all_scores = np.empty((len(X), scores.shape[1]))
    all_scores[used_mask] = scores
    all_scores[~used_mask] = X[~used_mask] @ np.atleast_2d(model.coef_).T + model.intercept_
    return all_scores
