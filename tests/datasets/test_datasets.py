import numpy as np
import pytest
from scipy.stats import kurtosis
from sklearn.datasets import load_sample_image

from rmtlib.datasets import load_khan, load_mnist, load_patches


def test_mnist_defaults_to_sevens_and_nines():
    X, y = load_mnist()
    assert (X.shape, X.dtype, X.min(), X.max()) == ((4096, 784), np.float64, 0, 1)
    assert y.tolist() == [7] * 2048 + [9] * 2048


@pytest.mark.parametrize("digits", [None, range(10), np.arange(10)])
def test_mnist_has_ten_sorted_digits(digits):
    X, y = load_mnist(digits)
    assert np.bincount(y).tolist() == [500] * 7 + [2048, 500, 2048]
    assert np.all(np.diff(y) >= 0)
    mean_intensities = [X[y == digit].mean() for digit in range(10)]
    assert (np.argmin(mean_intensities), np.argmax(mean_intensities)) == (1, 0)


def test_mnist_accepts_single_digit():
    assert load_mnist(3)[1].tolist() == [3] * 500


@pytest.mark.parametrize("digits", [(), (7, 10), (-1,), "79", 1.5])
def test_mnist_rejects_invalid_digits(digits):
    with pytest.raises(ValueError, match="integers from 0 to 9"):
        load_mnist(digits)


def test_khan_has_four_tumour_types():
    X, y = load_khan()
    assert (X.shape, X.dtype) == ((83, 2308), np.float64)
    assert np.isfinite(X).all()
    assert np.bincount(y).tolist() == [0, 11, 29, 18, 25]


def test_patches_are_centred_tiles_in_row_major_order():
    X, y = load_patches(size=10)
    tile = load_sample_image("flower.jpg")[10:20, 20:30].mean(axis=-1).ravel() / 255
    np.testing.assert_allclose(X[y == 1][64 + 2], tile - tile.mean(), atol=1e-12)


def test_patches_are_heavy_tailed():
    X, y = load_patches()
    assert np.median(kurtosis(X[y == 0])) > 4
    assert np.median(kurtosis(X[y == 1])) > 15


@pytest.mark.parametrize("size", [1, 2.5, 1000])
def test_patches_reject_invalid_size(size):
    with pytest.raises(ValueError, match="size must be an integer from 2 to 427"):
        load_patches(size=size)
