"""Real data sets that need no download. Each loader returns ``X, y``, with samples as rows."""

from collections.abc import Iterable
from importlib.resources import files
from numbers import Integral

import numpy as np
lazy from sklearn.datasets import load_sample_images  # slow to import

from .generator import ImageGenerator

__all__ = ["ImageGenerator", "load_khan", "load_mnist", "load_patches"]


def load_mnist(digits: int | Iterable[int] | None = (7, 9)) -> tuple[np.ndarray, np.ndarray]:
    """Load handwritten digits from a subset of the MNIST training set.

    The subset has the first 2048 sevens, the first 2048 nines and the first 500 of each other
    digit. MNIST is by Yann LeCun and Corinna Cortes, under
    `CC BY-SA 3.0 <https://creativecommons.org/licenses/by-sa/3.0/>`_.

    Parameters
    ----------
    digits : int, iterable of int or None, default (7, 9)
        The digits to keep; ``None`` keeps all ten.

    Returns
    -------
    X : ndarray of shape (n, 784)
        The 28 × 28 images, flattened, with pixels in [0, 1]. The rows are sorted by digit, so
        shuffle them before splitting.
    y : ndarray of shape (n,)
        The digit that each image shows.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> X, y = rmt.datasets.load_mnist(digits=(7, 9))
    >>> X.shape, sorted(set(y.tolist()))
    ((4096, 784), [7, 9])
    """
    if digits is None:
        digits = range(10)
    selected_digits = list(digits) if isinstance(digits, Iterable) else [digits]
    if not selected_digits or not all(
        isinstance(d, Integral) and 0 <= d <= 9 for d in selected_digits
    ):
        raise ValueError(f"digits must be integers from 0 to 9, or None for all; got {digits!r}.")
    images, y = _load_archive("mnist_subset.npz")
    is_selected = np.isin(y, selected_digits)
    return images[is_selected].reshape(-1, 28 * 28) / 255.0, y[is_selected]


def load_khan() -> tuple[np.ndarray, np.ndarray]:
    """Load the expression of 2308 genes in 83 tumour samples: real data with p far above n.

    The data are from Khan et al. (2001), as distributed in the ISLP package (BSD 3-clause).

    Returns
    -------
    X : ndarray of shape (83, 2308)
        The expression levels.
    y : ndarray of shape (83,)
        The tumour type, from 1 to 4.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> X, y = rmt.datasets.load_khan()
    >>> X.shape, sorted(set(y.tolist()))
    ((83, 2308), [1, 2, 3, 4])
    """
    X, y = _load_archive("khan.npz")
    return X.astype(np.float64), y


def load_patches(*, size: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Load grey patches of two photographs: real data with heavy tails.

    The photographs are scikit-learn's sample images, under
    `CC BY 2.0 <https://creativecommons.org/licenses/by/2.0/>`_. The patches do not overlap. Each
    has its own mean removed, so the rows span only ``size**2 - 1`` dimensions, and a flat patch
    is a row of zeros.

    Parameters
    ----------
    size : int, default 8
        The side of a patch in pixels.

    Returns
    -------
    X : ndarray of shape (n, size**2)
        The flattened patches in row-major order, on a scale where black is 0 and white is 1.
    y : ndarray of shape (n,)
        The photograph: 0 for the temple, 1 for the flower.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> X, y = rmt.datasets.load_patches()
    >>> X.shape
    (8480, 64)
    """
    grey = np.mean(load_sample_images().images, axis=-1)
    photograph_count, height, width = grey.shape
    if not isinstance(size, Integral) or not 2 <= size <= height:
        raise ValueError(f"size must be an integer from 2 to {height}, got {size!r}.")
    row_count, column_count = height // size, width // size
    cropped = grey[:, : row_count * size, : column_count * size]
    tiles = cropped.reshape(-1, size, column_count, size)
    X = tiles.swapaxes(1, 2).reshape(-1, size * size) / 255.0
    y = np.repeat(np.arange(photograph_count), row_count * column_count)
    return X - X.mean(axis=1, keepdims=True), y


def _load_archive(filename: str) -> tuple[np.ndarray, np.ndarray]:
    with (files(__name__) / filename).open("rb") as file, np.load(file) as arrays:
        return arrays["X"], arrays["y"].astype(np.int64)
