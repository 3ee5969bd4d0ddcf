"""Extreme learning machines as scikit-learn estimators."""

from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from .._utils.arrays import Array, split_into_batches
from .._utils.estimators import (
    CheckedScoreMixin,
    DeferredAttributes,
    check_number_or_auto,
    defer_attributes,
    encode_classes,
    make_rng,
    select_class_indices,
    validate_input,
)
from .._utils.memory import EIGH_MATRIX_COUNT, check_dense_memory
from .._utils.validation import check_positive_integer
from .activations import ActivationLike, resolve_activation
from .duplicates import merge_duplicate_rows
from .output_layer import FIT_BATCH_SIZE, fit_output_layer
from .prediction import predict_elm

BIAS_INPUT = 0.5  # a constant feature, beside inputs of norm 1, gives each neuron a bias
PREDICT_BATCH_ENTRIES = 2**22  # of the feature matrix, whatever the number of neurons
TARGET_COPIES = 5  # of the targets and of the output weights, at a fit's peak memory


class _BaseELM(DeferredAttributes, BaseEstimator):
    """The parameters, the fit and the forward pass that both estimators share."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_neurons": [Real],
        "ridge": [Real, str],
    }

    def __init__(
        self,
        n_neurons: int = 512,
        *,
        ridge: float | str = "auto",
        activation: ActivationLike = "relu",
        random_state: Any = None,
    ) -> None:
        self.n_neurons = n_neurons
        self.ridge = ridge
        self.activation = activation
        self.random_state = random_state

    def _fit_targets(self, X: Array, y: Array) -> Self:
        """Fit to validated (n, p) rows, and numeric targets of shape (n,) or (n, n_outputs)."""
        self._validate_params()
        m = check_positive_integer(self.n_neurons, "n_neurons")
        ridge = check_number_or_auto(self.ridge, "ridge")
        n, p = X.shape
        feature_entries = 5 * m * min(n, max(m, FIT_BATCH_SIZE))
        target_entries = TARGET_COPIES * (n + m) * (y.size // n)
        check_dense_memory(
            min(n, m),
            "The features' Gram matrix",
            "use fewer neurons or outputs",
            matrix_count=EIGH_MATRIX_COUNT + 1,
            extra_float_count=3 * X.size + m * p + feature_entries + target_entries,
        )

        # Scale by the range: the standard deviation would inflate features that are mostly zero.
        minima, maxima = X.min(axis=0), X.max(axis=0)
        ranges = np.where(maxima > minima, maxima - minima, np.inf)
        self.mean_ = X.mean(axis=0)
        self.bounds_ = (2 * minima - maxima, 2 * maxima - minima)
        self.scale_ = ranges * (np.linalg.norm(X.std(axis=0) / ranges) or 1.0)
        rng = make_rng(self.random_state)
        self.weights_ = resolve_activation(self.activation).draw_weights(p + 1, m, rng)
        self.intercept_ = y.mean(axis=0)

        inputs, targets = self._scale_inputs(X), (y - self.intercept_).reshape(n, -1)
        coef, self.ridge_ = fit_output_layer(
            merge_duplicate_rows(inputs, targets), self._compute_features, m, ridge
        )
        self.coef_ = coef.reshape(m, *y.shape[1:]).T
        options = {"n_neurons": m, "ridge": self.ridge_, "activation": self.activation}
        defer_attributes(
            self, predicted_error_=partial(_predict_test_error, inputs, targets, **options)
        )
        return self

    def _scale_inputs(self, X: Array) -> Array:
        """From shape (n, p) to (n, p + 1), with the bias input last."""
        inputs = np.full((len(X), X.shape[1] + 1), BIAS_INPUT)
        np.subtract(X.clip(*self.bounds_), self.mean_, out=inputs[:, :-1])
        inputs[:, :-1] /= self.scale_
        return inputs

    def _compute_features(self, inputs: Array) -> Array:
        """The (n, n_neurons) random features of (n, p + 1) inputs."""
        return resolve_activation(self.activation)(inputs @ self.weights_)

    def network_inputs(self, X: ArrayLike) -> Array:
        """The hidden layer's inputs: X centred and scaled, and a constant last column."""
        check_is_fitted(self)
        return self._scale_inputs(validate_input(self, X, reset=False, dtype=np.float64))

    def _compute_outputs(self, X: ArrayLike) -> Array:
        inputs = self.network_inputs(X)
        batches = split_into_batches(inputs, 1 + PREDICT_BATCH_ENTRIES // self.weights_.shape[1])
        outputs = [self._compute_features(batch) @ self.coef_.T for batch in batches]
        return np.concatenate(outputs) + self.intercept_


def _predict_test_error(inputs: Array, targets: Array, **options: Any) -> float:
    return float(predict_elm(inputs, targets, **options).test_error)


class ELMRegressor(CheckedScoreMixin, MultiOutputMixin, RegressorMixin, _BaseELM):
    r"""Ridge regression on the random features :math:`\sigma(XW)`.

    Each feature is centred and divided by its range, and the inputs are then scaled to a mean
    squared norm of 1. New values are clipped to one range beyond the training values.

    Parameters
    ----------
    n_neurons : int
        The width of the hidden layer.
    ridge : float or "auto"
        γ in :math:`\frac1n\|y - \sigma(XW)\beta\|^2 + \gamma\|\beta\|^2`. "auto" minimises the
        leave-one-out error, which needs no refit and no held-out data. Duplicate rows are left
        out together, unless chance explains them.
    activation : str, Quadratic or callable
        As in `activation_kernel`.
    random_state : int, RandomState, Generator or None
        The source of the hidden weights.

    Attributes
    ----------
    ridge_ : float
    weights_ : ndarray of shape (p + 1, n_neurons)
    coef_ : ndarray of shape (n_neurons,) or (n_outputs, n_neurons)
    intercept_ : float or ndarray
        The mean of the training targets.
    predicted_error_ : float
        The mean squared test error that `predict_elm` gives this model from its training set. It
        takes an n × n eigendecomposition, so it is computed when first read.

    References
    ----------
    Louart (2023), Chapter H.

    Examples
    --------
    >>> import numpy as np, rmtlib as rmt
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> model = rmt.ELMRegressor(random_state=0).fit(X, np.sin(X[:, 0]))
    >>> print(model.predict([[np.pi / 2]]).round(2))
    [1.]
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Draw the hidden weights and fit the output layer."""
        X, y = validate_input(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        return self._fit_targets(np.asarray(X), np.asarray(y, float))

    def predict(self, X: ArrayLike) -> Array:
        """The network's outputs."""
        return self._compute_outputs(X)


class ELMClassifier(CheckedScoreMixin, ClassifierMixin, _BaseELM):
    """`ELMRegressor` on targets of ±1, one per class, or a single one for two classes.

    It has the same parameters and attributes, and `classes_`. Its `predicted_error_` is a mean
    squared error on those targets, and not an error rate.

    References
    ----------
    Louart (2023), Chapter H.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> X, y = rmt.datasets.load_mnist()
    >>> print(rmt.ELMClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.94)
    True
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Draw the hidden weights and fit the output layer."""
        X, y = validate_input(self, X, y, dtype=np.float64)
        self.classes_, labels = encode_classes(y)
        check_dense_memory(
            len(self.classes_),
            "The targets of one row per class",
            "use fewer classes, or ELMRegressor if y is a number",
            matrix_count=0,
            extra_float_count=TARGET_COPIES * len(labels) * len(self.classes_),
        )
        targets = 2.0 * (labels[:, None] == np.arange(len(self.classes_))) - 1
        is_binary = len(self.classes_) == 2
        return self._fit_targets(np.asarray(X), targets[:, 1] if is_binary else targets)

    def decision_function(self, X: ArrayLike) -> Array:
        """One score per class; for two classes, one that is positive for the second."""
        return self._compute_outputs(X)

    def predict(self, X: ArrayLike) -> Array:
        """The class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[select_class_indices(scores)]
