"""Estimating a data set's observable diameter, by a search over 1-Lipschitz functionals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfc
lazy from matplotlib.axes import Axes

from .._utils.arrays import Array, Seed
from .._utils.blas import compute_squared_norms
from .._utils.groups import find_row_groups
from .._utils.memory import check_memory
from .._utils.validation import check_data_matrix, find_varying_columns
from .measures import empirical_tail, invert_moment_ratio, spread
lazy from ..plotting import THEORY_COLOR, prepare_axes

MIN_SAMPLES = 30
ATOM_COUNT_RATIO = 10  # times the median count of a row; the counts of replicates vary less
CANDIDATES_PER_FAMILY = 8
TAIL_COORDINATE_COUNT = 64  # enough for a stable median of their tail exponents
BOOTSTRAP_COUNT = 40  # the standard error then has a relative error of about 10%
SUBSPACE_ITERATIONS = 5  # any unit vector gives a valid functional, so it need not converge
CONSTANT_RTOL = 1e-10  # a functional is constant if its std is below this fraction of the largest
FAMILIES = ("principal components", "coordinates", "random directions", "norms", "distances")


@dataclass(frozen=True, repr=False, eq=False)
class ConcentrationProfile:
    """The result of `concentration_profile`. Each estimate has a ``…_stderr`` beside it.

    Attributes
    ----------
    observable_diameter : float
        The largest E|f(X) − f(X′)| found over 1-Lipschitz f: a lower bound on the supremum.
    metric_diameter : float
        E‖X − X′‖. Concentrated data has a much smaller observable diameter.
    tail_exponent : float
        The q of the heaviest-tailed family of linear functionals; 2 is Gaussian.
    diameters : dict
        The observable diameter within each family of functionals.
    observations : dict
        For each family, the selected functional's values on held-out rows, minus their median.
    """

    observable_diameter: float
    observable_diameter_stderr: float
    metric_diameter: float
    metric_diameter_stderr: float
    tail_exponent: float
    tail_exponent_stderr: float
    diameters: dict[str, float]
    observations: dict[str, Array]

    @property
    def widest(self) -> str:
        """The family with the largest diameter."""
        return max(self.diameters, key=self.diameters.__getitem__)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each family's tail, and that of a Gaussian with the same observable diameter."""
        ax = prepare_axes(
            ax, xlabel="distance t from the median", ylabel="fraction beyond t", yscale="log"
        )
        styles = ("-", "--", "-.", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
        for (name, values), style in zip(self.observations.items(), styles, strict=True):
            t = np.linspace(0, np.abs(values - np.median(values)).max(), 200)
            ax.plot(t, empirical_tail(values, t), linestyle=style, label=name)
        t = np.linspace(0, 4 * self.observable_diameter, 200)
        gaussian = erfc(t * (2 / np.pi) ** 0.5 / self.observable_diameter)
        ax.plot(t, gaussian, ":", color=THEORY_COLOR, label="Gaussian of that diameter")
        ax.set_ylim(0.5 / len(values), 1.3)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
        return ax

    def __repr__(self) -> str:
        fields = (
            f"{name}={getattr(self, name):.3g} ± {getattr(self, name + '_stderr'):.2g}"
            for name in ("observable_diameter", "metric_diameter", "tail_exponent")
        )
        return f"ConcentrationProfile({', '.join(fields)})"


def concentration_profile(X: ArrayLike, *, seed: Seed = 0) -> ConcentrationProfile:
    r"""Estimate the observable diameter :math:`\sup_f \mathbb{E}|f(X) - f(X')|` over 1-Lipschitz f.

    The search covers principal components, coordinates, random directions, norms and distances to
    samples. It cannot cover every f, so the result is a **lower bound**: a large one shows that
    the data is not concentrated, and a small one is only evidence that it is.

    It uses three-fold cross-fitting: one fold builds the candidates, one selects among them, and
    one evaluates the selection. So a large p does not bias the result, but the rows must be
    independent. Duplicate rows count once, unless chance explains them or their count is over ten
    times the median.

    Parameters
    ----------
    X : array_like of shape (n, p)
        At least 30 rows.
    seed : int or numpy.random.Generator
        The source of the randomness.

    Returns
    -------
    ConcentrationProfile

    References
    ----------
    Louart (2023), Figure 1 and Chapter B.

    Examples
    --------
    Standard Gaussian data has an observable diameter of 2/√π = 1.13 in any dimension.

    >>> import rmtlib as rmt
    >>> profile = rmt.concentration_profile(rmt.laws.draw("gaussian", 3000, 200))
    >>> print(f"{profile.observable_diameter:.1f} {profile.metric_diameter:.0f}")
    1.1 20
    """
    X, rng = check_data_matrix(X), np.random.default_rng(seed)
    row_indices = _find_independent_rows(X)
    if len(row_indices) < MIN_SAMPLES:
        raise ValueError(
            f"X has {len(row_indices)} rows, not counting duplicates; a profile needs at least "
            f"{MIN_SAMPLES} samples."
        )
    float_count = 3.5 * X.size + 20 * CANDIDATES_PER_FAMILY * sum(X.shape)
    check_memory(float_count, "The profile", "use a subset of the rows")
    varying_columns = np.flatnonzero(find_varying_columns(X))
    rows = X[rng.permutation(row_indices)]
    rows -= rows.mean(axis=0)  # avoids cancellation in the distances
    folds = np.array_split(rows, 3)

    # Each list has one entry per split: values on that split's test fold.
    test_values: list[dict[str, Array]] = []  # of every candidate
    family_best: dict[str, list[Array]] = {family: [] for family in FAMILIES}
    overall_best: list[Array] = []
    for split in range(3):
        evaluate_candidates = _build_candidates(folds[split], rng)
        validation_values = evaluate_candidates(folds[split - 1])
        test_values.append(evaluate_candidates(folds[split - 2]))
        spreads = {family: spread(values) for family, values in validation_values.items()}
        for family, values in test_values[split].items():
            family_best[family].append(values[:, spreads[family].argmax()])
        best_family = FAMILIES[np.argmax([spreads[family].max() for family in FAMILIES])]
        overall_best.append(family_best[best_family][split])

    pair_count = len(rows) // 2
    distances = compute_squared_norms(rows[:pair_count] - rows[pair_count : 2 * pair_count]) ** 0.5
    linear_families = [
        _standardize_splits([values["principal components"] for values in test_values]),
        rows[:, rng.permutation(varying_columns)[:TAIL_COORDINATE_COUNT]],
        _standardize_splits([values["random directions"] for values in test_values]),
    ]
    tail_exponent, tail_exponent_stderr = _estimate_min_tail_exponent(linear_families, rng)
    split_stderrs = [_compute_spread_stderr(values) for values in overall_best]
    return ConcentrationProfile(
        observable_diameter=_compute_mean_spread(overall_best),
        observable_diameter_stderr=float(np.linalg.norm(split_stderrs) / 3),
        metric_diameter=float(distances.mean()),
        metric_diameter_stderr=float(distances.std(ddof=1) / pair_count**0.5),
        tail_exponent=tail_exponent,
        tail_exponent_stderr=tail_exponent_stderr,
        diameters={family: _compute_mean_spread(splits) for family, splits in family_best.items()},
        observations={
            family: np.concatenate([values - np.median(values) for values in splits])
            for family, splits in family_best.items()
        },
    )


def _find_independent_rows(X: Array) -> Array:
    """The row indices without duplicates, which would leak from one fold to another.

    A row that is far more frequent than the others, such as a blank image, is an atom of the
    distribution and keeps its frequency.
    """
    groups = find_row_groups(X)
    counts = np.bincount(groups.group_index)
    is_atom = counts > ATOM_COUNT_RATIO * np.median(counts)
    return np.union1d(groups.first_rows, np.flatnonzero(is_atom[groups.group_index]))


def _build_candidates(fold: Array, rng: np.random.Generator) -> Callable[[Array], dict[str, Array]]:
    """Fit 1-Lipschitz functionals to an (n, p) fold.

    The returned function maps (m, p) rows to one (m, candidate count) array per family.
    """
    n, p = fold.shape
    count = min(CANDIDATES_PER_FAMILY, p)
    random_axes = rng.standard_normal((p, count))
    random_axes /= np.linalg.norm(random_axes, axis=0)
    subspace = random_axes
    for _ in range(SUBSPACE_ITERATIONS):
        subspace = np.linalg.qr(fold.T @ (fold @ subspace))[0]
    principal_axes = subspace @ np.linalg.svd(fold @ subspace, full_matrices=False)[2].T
    top_columns = np.argsort(-np.einsum("ij,ij->j", fold, fold), kind="stable")[:count]
    anchors = fold[rng.choice(n, CANDIDATES_PER_FAMILY, replace=False)]
    directions = np.hstack([principal_axes, random_axes, anchors.T])

    def evaluate_candidates(rows: Array) -> dict[str, Array]:
        principal, random, anchor_products = np.hsplit(rows @ directions, [count, 2 * count])
        squared_norms, magnitudes = compute_squared_norms(rows), np.abs(rows)
        norms = [
            squared_norms**0.5,
            magnitudes.sum(axis=1) / p**0.5,  # the ℓ1 norm, scaled to be 1-Lipschitz
            magnitudes.max(axis=1),
            np.linalg.norm(principal, axis=1),
        ]
        squared_distances = (
            squared_norms[:, None] - 2 * anchor_products + np.sum(anchors**2, axis=1)
        )
        distances = squared_distances.clip(0) ** 0.5
        return {
            "principal components": principal,
            "coordinates": rows[:, top_columns],
            "random directions": random,
            "norms": np.column_stack(norms),
            "distances": np.column_stack([distances, distances.min(axis=1)]),
        }

    return evaluate_candidates


def _standardize_splits(splits: list[Array]) -> Array:
    """Stack the splits' (m, candidate count) values at unit variance, without constant columns.

    Each split has its own directions, and a mixture of their scales would mimic a heavy tail.
    """
    stds = np.array([values.std(axis=0) for values in splits])
    is_varying = stds.min(axis=0) > CONSTANT_RTOL * stds.max()
    return np.vstack(
        [values[:, is_varying] / std[is_varying] for values, std in zip(splits, stds, strict=True)]
    )


def _compute_mean_spread(splits: list[Array]) -> float:
    return float(np.mean([spread(values) for values in splits]))


def _compute_spread_stderr(values: Array) -> float:
    """The standard error of `spread`, a U-statistic, from each draw's mean distance to the rest."""
    sorted_values, n = np.sort(values), len(values)
    cumulative = np.cumsum(sorted_values)
    distance_sums = (2 * np.arange(1, n + 1) - n) * sorted_values + cumulative[-1] - 2 * cumulative
    return float(2 * (distance_sums / (n - 1)).std(ddof=1) / n**0.5)


def _estimate_min_tail_exponent(
    families: list[Array], rng: np.random.Generator
) -> tuple[float, float]:
    """The minimum over (n, m) families of the columns' median exponent, and its standard error.

    The error is from a Bayesian bootstrap. Row 0 of the weights is uniform, and gives the estimate.
    """
    n = len(families[0])
    weights = np.vstack([np.ones(n), rng.exponential(size=(BOOTSTRAP_COUNT, n))])
    weights /= weights.sum(axis=1, keepdims=True)
    medians = []
    for values in families:
        deviations = np.abs(values - values.mean(axis=0))
        if deviations.size:
            ratios = weights @ deviations / np.sqrt(weights @ deviations**2)
            medians.append(np.median(invert_moment_ratio(ratios), axis=1))
    exponents = np.min(medians, axis=0)
    return float(exponents[0]), float(exponents[1:].std(ddof=1))
