"""Regularised linear models with approximate leave-one-out, as scikit-learn estimators."""

from .classifier import ConvexClassifier
from .regressor import ConvexRegressor

__all__ = ["ConvexClassifier", "ConvexRegressor"]
