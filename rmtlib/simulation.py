"""Monte Carlo simulation whose draws do not depend on the number of workers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import get_active_backend
from numpy.typing import ArrayLike

from ._utils.progress import make_progress_bar
from ._utils.validation import check_unmasked

Trial = Callable[[np.random.Generator], ArrayLike]

MIN_BATCH_COUNT = 64  # enough updates for a progress bar, with negligible dispatch overhead


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """The draws of a Monte Carlo experiment, with their mean and its standard error.

    Attributes
    ----------
    draws : ndarray of shape (n_draws, ...)
        What each trial returned.
    mean : scalar or ndarray
        The mean over the draws, with the shape of one draw.
    stderr : scalar or ndarray
        The standard error of ``mean``; for complex draws, the root mean square modulus of its
        error. NaN when there is only one draw.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> rmt.simulate(lambda rng: rng.standard_normal(3), 10)
    Simulation(n_draws=10, shape=(3,))
    """

    draws: np.ndarray
    mean: np.ndarray
    stderr: np.ndarray

    def __repr__(self) -> str:
        if self.draws.ndim > 1:
            summary = f"shape={self.draws.shape[1:]}"
        else:
            summary = f"mean={self.mean:.4g}, stderr={self.stderr:.2g}"
        return f"Simulation(n_draws={len(self.draws)}, {summary})"


def simulate(
    trial: Trial,
    n_draws: int,
    *,
    seed: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
) -> Simulation:
    r"""Estimate :math:`\mathbb{E}[\text{trial}]` from independent draws.

    Each draw has its own random generator, fixed by ``seed`` and its index. So the draws are the
    same for any number of workers, and a longer run begins with the draws of a shorter one.

    Parameters
    ----------
    trial : callable
        ``trial(rng)`` returns a number or an array of fixed shape, real or complex, and takes all
        its randomness from the NumPy generator ``rng``.
    n_draws : int
        The number of draws.
    seed : int, Generator or None, default 0
        The source of the randomness. ``None`` gives new draws at each call.
    n_jobs : int, optional
        The number of joblib workers, -1 for all cores. By default there is one, unless a
        ``joblib.parallel_config`` says otherwise.

    Returns
    -------
    Simulation
        The draws, their mean and its standard error.

    Notes
    -----
    To use a Dask cluster, open a ``distributed.Client`` and call this function inside
    ``with joblib.parallel_config(backend="dask"):``.

    Workers use fewer BLAS threads than the main process, which can change the last digit of the
    linear algebra inside a trial.

    A run of over two seconds shows a progress bar if stderr is a terminal. The bar never appears
    in a notebook's outputs or a log.

    Examples
    --------
    >>> import rmtlib as rmt
    >>> squares = rmt.simulate(lambda rng: rng.standard_normal() ** 2, 2000)
    >>> squares.draws.shape
    (2000,)
    >>> bool(abs(squares.mean - 1) < 3 * squares.stderr)
    True
    """
    if not callable(trial):
        raise TypeError(f"trial must be a function trial(rng), got {type(trial).__name__}.")
    if not isinstance(n_draws, Real) or not 1 <= n_draws < np.inf or n_draws % 1:
        raise ValueError(f"n_draws must be a positive integer, got {n_draws!r}.")

    n_draws = int(n_draws)
    supports_generator = get_active_backend()[0].supports_return_generator
    if not supports_generator:  # the multiprocessing back end, which cannot pickle a lambda either
        trial = wrap_non_picklable_objects(trial, keep_wrapper=False)
    entropy = int.from_bytes(np.random.default_rng(seed).bytes(16))
    batch_count = min(n_draws, max(MIN_BATCH_COUNT, 4 * effective_n_jobs(n_jobs)))
    edges = np.linspace(0, n_draws, batch_count + 1).round().astype(int)
    tasks = (delayed(_run_batch)(trial, entropy, range(*bounds)) for bounds in pairwise(edges))
    parallel = Parallel(n_jobs=n_jobs, return_as="generator" if supports_generator else "list")
    batches = []
    with make_progress_bar(n_draws, "draw") as progress_bar:
        for batch in parallel(tasks):
            batches.append(batch)
            _check_same_shape(batches[0][0], batch[0])
            progress_bar.update(len(batch))

    draws = np.concatenate(batches)
    mean = draws.mean(axis=0)
    std = draws.std(axis=0, ddof=1) if n_draws > 1 else np.abs(mean) * np.nan
    return Simulation(draws=draws, mean=mean, stderr=std / np.sqrt(n_draws))


def _run_batch(trial: Trial, entropy: int, indices: range) -> np.ndarray:
    """The draws with these indices, stacked along axis 0. Each has its own generator."""
    draws = []
    for index in indices:
        value = trial(np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(index,))))
        check_unmasked(value, "The result of trial")
        draw = np.array(value)  # a copy, because a trial may reuse its buffer
        if draw.dtype.kind not in "biufc":
            raise TypeError(
                f"trial must return a number or an array of numbers, got {type(value).__name__}."
            )
        draws.append(draw)
        _check_same_shape(draws[0], draw)
    return np.array(draws)


def _check_same_shape(first: np.ndarray, other: np.ndarray) -> None:
    if first.shape != other.shape:
        raise ValueError(
            f"trial returned shape {first.shape}, then {other.shape}. "
            "Pad or summarise its result so that every draw has the same shape."
        )
