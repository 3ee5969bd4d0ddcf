"""Synthetic and real data sets, on which every estimator and diagnostic is tested.

Each gives a training table and an independent test table from the same distribution, for any seed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.preprocessing import scale

import rmtlib as rmt

TEST_ROW_COUNT = 1500  # an error rate then has a standard error of about 0.01


class Table(NamedTuple):
    X: np.ndarray
    labels: np.ndarray  # classification target
    y: np.ndarray  # regression target

    def select_rows(self, index):
        return Table(*(field[index] for field in self))


def draw_gaussian(rng, shape):
    return rng.standard_normal(shape)


def make_bernoulli_sampler(probability):
    return lambda rng, shape: 1.0 * (rng.random(shape) < probability)


def draw_poisson_counts(rng, shape):
    return 1.0 * rng.poisson(np.geomspace(0.3, 10, shape[1]), shape)


def draw_integer_codes(rng, shape):
    return 1.0 * rng.integers(1, 4, shape)


def draw_sparse_exponential(rng, shape):
    return rng.exponential(size=shape) * (rng.random(shape) < np.geomspace(0.02, 0.3, shape[1]))


def draw_lognormal(rng, shape):
    return rng.lognormal(size=shape)


def draw_student_t(rng, shape):
    """Multivariate Student's t with 3 degrees of freedom: each row has one random scale."""
    return draw_gaussian(rng, shape) / np.sqrt(rng.chisquare(3, (shape[0], 1)) / 3)


def draw_collinear(rng, shape):
    """Each column in the second half is the sum of two columns in the first half."""
    independent = draw_gaussian(rng, (shape[0], shape[1] // 2))
    return np.hstack([independent, independent + np.roll(independent, 1, axis=1)])


def draw_single_factor(rng, shape):
    return 3 * draw_gaussian(rng, (shape[0], 1)) + draw_gaussian(rng, shape)


@dataclass(frozen=True)
class SyntheticDataset:
    """A noisy linear model. The class labels are quantile bins of the numeric target."""

    n: int
    p: int
    draw_features: Callable = draw_gaussian
    signal_std: float = 1.0
    noise_std: float = 0.5
    proportions: tuple = (0.5, 0.5)
    class_shift: float = 0.0  # added to every feature, times the class index
    repeat_count: int = 1  # occurrences of each training row
    repeat_y_std: float = 0.0  # noise on each occurrence's target
    repeat_X_std: float = 0.0  # noise on its features, as in repeated measures of one subject
    transform_y: Callable = np.asarray
    scale_ratio: float = 1.0  # of the largest column scale to the smallest
    offset: float = 0.0
    factor_count: int | None = 0  # None if the columns' dependence is not a factor model

    def draw_split(self, rng):
        X = self.draw_features(rng, (self.n + TEST_ROW_COUNT, self.p))
        score = scale(X @ np.random.default_rng(0).standard_normal(self.p))
        y = self.signal_std * score + self.noise_std * rng.standard_normal(len(X))
        labels = np.digitize(y, np.quantile(y, np.cumsum(self.proportions)[:-1]))
        X = (X + self.class_shift * labels[:, None]) * np.geomspace(1, self.scale_ratio, self.p)
        table = Table(X=X + self.offset, labels=labels, y=self.transform_y(y))
        train, test = _split_stratified(table, self.n, rng)
        train = train.select_rows(np.tile(np.arange(self.n), self.repeat_count))
        return self._add_measurement_noise(train, rng), self._add_measurement_noise(test, rng)

    def _add_measurement_noise(self, table, rng):
        X = table.X + self.repeat_X_std * rng.standard_normal(table.X.shape)
        y = table.y + self.repeat_y_std * rng.standard_normal(len(X))
        return Table(X=X, labels=table.labels, y=y)

    @property
    def groups(self):
        """Each training row's subject, or None if rows are independent or exact duplicates."""
        return np.tile(np.arange(self.n), self.repeat_count) if self.repeat_X_std else None


@dataclass(frozen=True)
class RealDataset:
    """`load()` returns (X, y), of which n rows are drawn for training."""

    n: int
    load: Callable
    factor_count = None
    groups = None

    def draw_split(self, rng):
        train, test = _split_stratified(_load_table(self.load), self.n, rng)
        return train, test.select_rows(slice(TEST_ROW_COUNT))


def _split_stratified(table, n, rng):
    """A sample of n rows stratified by class, and the remaining rows."""
    table = table.select_rows(rng.permutation(len(table.X)))
    class_order = np.argsort(table.labels, kind="stable")
    evenly_spaced = ((np.arange(n) + 0.5) * len(class_order) / n).astype(int)
    train_mask = np.zeros(len(table.X), bool)
    train_mask[class_order[evenly_spaced]] = True
    return table.select_rows(train_mask), table.select_rows(~train_mask)


@cache
def _load_table(load):
    """Class labels also serve as a numeric target. A numeric target is binarised at its median."""
    X, y = load()
    labels = y if len(np.unique(y)) <= 10 else y > np.median(y)
    return Table(X=X, labels=np.unique(labels, return_inverse=True)[1], y=1.0 * y)


def make_loader(sklearn_loader, preprocess=scale):
    def load_dataset():
        X, y = sklearn_loader(return_X_y=True)
        return preprocess(X), y

    return load_dataset


def load_downsampled_mnist():
    """The MNIST subset, downsampled to 14 × 14 pixels."""
    images, digits = rmt.datasets.load_mnist()
    return images.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)).reshape(-1, 196), digits


SYNTHETIC_DATASETS = {
    "narrow": SyntheticDataset(200, 5),
    "square": SyntheticDataset(60, 60),
    "wide": SyntheticDataset(40, 150),
    "separable": SyntheticDataset(40, 8, class_shift=1.5, factor_count=1),
    "no signal": SyntheticDataset(100, 10, signal_std=0),
    "no signal, wide": SyntheticDataset(40, 100, signal_std=0),
    "no noise": SyntheticDataset(60, 10, noise_std=0),
    "imbalanced": SyntheticDataset(200, 10, proportions=(0.94, 0.06)),
    "binary": SyntheticDataset(200, 30, make_bernoulli_sampler(0.1)),
    "two binary columns": SyntheticDataset(120, 2, make_bernoulli_sampler(0.4)),
    "integer codes": SyntheticDataset(150, 4, draw_integer_codes),
    "counts": SyntheticDataset(150, 20, draw_poisson_counts),
    "mostly zero": SyntheticDataset(200, 30, draw_sparse_exponential),
    "skewed": SyntheticDataset(200, 20, draw_lognormal),
    "heavy-tailed": SyntheticDataset(120, 40, draw_student_t),
    "repeated rows": SyntheticDataset(50, 20, repeat_count=3),
    "repeated rows, wide": SyntheticDataset(30, 80, repeat_count=2),
    "replicates": SyntheticDataset(40, 60, repeat_count=3, repeat_y_std=0.1),
    "repeated subjects": SyntheticDataset(
        40, 30, repeat_count=5, repeat_y_std=0.1, repeat_X_std=0.3
    ),
    "zero-inflated": SyntheticDataset(200, 5, transform_y=lambda y: 100 * np.maximum(y - 1, 0)),
    "raw units": SyntheticDataset(120, 10, scale_ratio=1e4),
    "low noise": SyntheticDataset(60, 40, noise_std=0.03),
    "collinear": SyntheticDataset(100, 20, draw_collinear, factor_count=None),
    "huge offset": SyntheticDataset(100, 10, offset=1e9),
    "huge offset, wide": SyntheticDataset(30, 100, offset=1e9),
    "dominant factor": SyntheticDataset(60, 200, draw_single_factor, factor_count=1),
    "many classes": SyntheticDataset(240, 6, noise_std=0.2, proportions=(1 / 12,) * 12),
}
REAL_DATASETS = {
    "breast cancer": RealDataset(120, make_loader(datasets.load_breast_cancer)),
    "breast cancer, raw units": RealDataset(
        200, make_loader(datasets.load_breast_cancer, np.asarray)
    ),
    "wine": RealDataset(60, make_loader(datasets.load_wine)),
    "iris": RealDataset(60, make_loader(datasets.load_iris, np.asarray)),
    "diabetes": RealDataset(150, make_loader(datasets.load_diabetes)),
    "digits": RealDataset(150, make_loader(datasets.load_digits, np.asarray)),
    "MNIST": RealDataset(150, load_downsampled_mnist),
    "Khan": RealDataset(50, rmt.datasets.load_khan),
    "patches": RealDataset(200, rmt.datasets.load_patches),
}
DATASETS = SYNTHETIC_DATASETS | REAL_DATASETS


def draw_split(name, seed=0):
    return DATASETS[name].draw_split(np.random.default_rng(seed))
