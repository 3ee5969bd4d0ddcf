"""A two-layer generative network that maps Gaussian noise to images."""

import numpy as np
from numpy.typing import ArrayLike
lazy from sklearn.utils.extmath import svd_flip

from .._utils.arrays import Array, Seed
from .._utils.validation import check_data_matrix

LATENT_DIMENSION, NEURON_COUNT = 16, 512  # enough to reconstruct 80% of the variance of MNIST
RIDGE = 0.03  # keeps the second layer's norm, and so the Lipschitz constant, small


class ImageGenerator:
    r"""The Lipschitz map :math:`G(z) = \operatorname{clip}(W_2 \max(W_1 z + b_1, 0) + b_2)`.

    An image's latent code is its first 16 principal components, scaled to variance 1. The first
    layer is random. The second is fitted by ridge regression, to reconstruct the images.

    Parameters
    ----------
    images : array_like of shape (n, p)
        With pixels from 0 to 1, to which the outputs are clipped.
    seed : int or numpy.random.Generator
        The source of the first layer's random weights.

    Attributes
    ----------
    codes : ndarray of shape (n, 16)
    W1, b1, W2, b2 : ndarray

    Examples
    --------
    >>> import rmtlib as rmt
    >>> generate = rmt.datasets.ImageGenerator(rmt.datasets.load_mnist(digits=3)[0])
    >>> generate(rmt.laws.draw("gaussian", 10, 16)).shape
    (10, 784)
    """

    def __init__(self, images: ArrayLike, *, seed: Seed = 0) -> None:
        pixels, rng = check_data_matrix(images, "images"), np.random.default_rng(seed)
        if min(pixels.shape) <= LATENT_DIMENSION:
            raise ValueError(
                f"images must have more than {LATENT_DIMENSION} rows and columns, but has shape "
                f"{pixels.shape}."
            )
        centred = pixels - pixels.mean(axis=0)
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -LATENT_DIMENSION:]
        axes = svd_flip(axes, None)[0]  # the same signs with every build of LAPACK
        self.codes = centred @ axes / np.std(centred @ axes, axis=0)

        self.W1 = rng.standard_normal((NEURON_COUNT, LATENT_DIMENSION)) / np.sqrt(LATENT_DIMENSION)
        self.b1 = rng.standard_normal(NEURON_COUNT) / 2
        hidden = self._compute_hidden_layer(self.codes)
        H = hidden - hidden.mean(axis=0)
        regularized_gram = H.T @ H + RIDGE * len(H) * np.eye(NEURON_COUNT)
        self.W2 = np.linalg.solve(regularized_gram, H.T @ centred).T
        self.b2 = pixels.mean(axis=0) - self.W2 @ hidden.mean(axis=0)

    def __call__(self, codes: Array) -> Array:
        """Map (m, 16) latent codes to (m, p) images."""
        return np.clip(self._compute_hidden_layer(codes) @ self.W2.T + self.b2, 0, 1)

    def _compute_hidden_layer(self, codes: Array) -> Array:
        return np.maximum(codes @ self.W1.T + self.b1, 0)
