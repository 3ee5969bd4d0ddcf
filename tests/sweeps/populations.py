"""Random covariances and class proportions for the sweeps."""

import numpy as np


def draw_covariances(rng, p, class_count, scale):
    """One covariance per class, of shape (p,) if diagonal and (p, p) if dense.

    The eigenvalues span up to six decades below `scale`. The classes may share one covariance,
    and it may be singular.
    """
    decade_count = rng.choice([0, 1, 3, 6])
    is_dense = rng.random() < 0.3 and p * class_count <= 150

    def draw_covariance():
        eigenvalues = scale * 10 ** rng.uniform(-decade_count, 0, p)
        eigenvalues[1:] *= rng.random(p - 1) >= rng.choice([0, 0, 0, 0.3])
        rotation = np.linalg.qr(rng.standard_normal((p, p)))[0]
        return (rotation * eigenvalues) @ rotation.T if is_dense else eigenvalues

    is_shared = rng.random() < 0.4
    if is_shared:
        return [draw_covariance()] * class_count
    return [draw_covariance() for _ in range(class_count)]


def draw_proportions(rng, class_count):
    """Class proportions, with an imbalance of up to 1,000 to 1."""
    weights = 10 ** rng.uniform(0, rng.choice([0, 1, 3]), class_count)
    return weights / weights.sum()


def to_dense_matrix(covariance):
    return np.diag(covariance) if covariance.ndim == 1 else covariance
