"""The plotting style and helpers of the book and of every ``.plot`` method.

Importing this module imports matplotlib; ``import rmtlib`` does not.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ._utils.arrays import Array

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = "os^Dv<>P"
THEORY_COLOR = "#000000"
SIMULATION_COLOR = "#56B4E9"


def use_style() -> None:
    """Make the book's style matplotlib's default. In a notebook, figures get a `fingerprint`."""
    if shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        plt.close(plt.figure())  # the first figure loads the back end, which resets the formatters
        plain_text = shell.display_formatter.formatters["text/plain"]
        plain_text.for_type(Figure, lambda figure, printer, _: printer.text(fingerprint(figure)))
    plt.rcParams.update(
        {
            "figure.figsize": (6.4, 3.4),
            "figure.dpi": 110,
            "figure.constrained_layout.use": True,
            "axes.prop_cycle": plt.cycler(color=COLORS),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.formatter.min_exponent": 3,
            "axes.titlesize": 10,
            "legend.edgecolor": "0.8",  # without a frame, a legend's markers look like data
            "legend.fontsize": 9,
            "lines.markersize": 4.5,
        }
    )


def prepare_axes(ax: Axes | None, **properties: Any) -> Axes:
    """Set `properties` on `ax`, or on new axes if it is None."""
    ax = plt.subplots()[1] if ax is None else ax
    ax.set(**properties)
    return ax


def histogram(ax: Axes, draws: ArrayLike, bins: ArrayLike, label: str = "simulation") -> None:
    """Draw the mean density of several draws, with error bars of two standard errors.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    draws : array_like of shape (n_draws, n_values) or (n_values,)
        Values outside the bins still count in the total, as they do in `Spectrum.pdf`.
    bins : array_like
        The edges of the bins.
    label : str
        The legend entry.
    """
    draws, edges = np.atleast_2d(draws), np.asarray(bins)
    counts = np.array([np.histogram(values, edges)[0] for values in draws])
    densities = counts / (draws.shape[1] * np.diff(edges))
    ax.stairs(
        densities.mean(axis=0), edges, fill=True, color=SIMULATION_COLOR, alpha=0.6, label=label
    )
    if len(draws) > 1:
        error_bars = 2 * densities.std(axis=0, ddof=1) / np.sqrt(len(draws))
        centres = (edges[1:] + edges[:-1]) / 2
        ax.errorbar(
            centres, densities.mean(axis=0), error_bars, fmt="none", color=COLORS[0], lw=0.8
        )


def compare(
    ax: Axes,
    x: ArrayLike,
    theory: ArrayLike | None,
    mean: ArrayLike,
    stderr: ArrayLike,
    *,
    series: int = 0,
    label: str | None = None,
    theory_x: ArrayLike | None = None,
) -> None:
    """Draw theory as a line over simulated means, with error bars of two standard errors.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    x, theory, mean, stderr : array_like
        With ``theory=None`` there is no line.
    series : int
        Chooses a colour and a marker, so that colour is never the only cue.
    label : str, optional
        The legend entry.
    theory_x : array_like, optional
        The abscissae of `theory`, if they are finer than x.
    """
    color, marker = COLORS[series % len(COLORS)], MARKERS[series % len(MARKERS)]
    if theory is not None:
        ax.plot(x if theory_x is None else theory_x, theory, color=color)
    error_bars = 2 * np.asarray(stderr)
    ax.errorbar(
        x, mean, error_bars, fmt=marker, color=color, mfc="white", lw=1, capsize=2, label=label
    )


def power_laws(
    ax: Axes,
    rates: Sequence[tuple[str, float, Array, Array, Array]],
    xlabel: str,
    ylabel: str = "spread",
) -> None:
    """Draw measurements on log-log axes, with lines of predicted slope and fitted intercept.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    rates : sequence of Rate
        From `rmtlib.checks.check_rate` or `rmtlib.checks.check_spread`.
    xlabel, ylabel : str
        The axis labels.
    """
    for series, (name, rate, sizes, values, stderr) in enumerate(rates):
        power = sizes.astype(float) ** rate
        fitted_line = power * np.exp(np.mean(np.log(values / power)))
        compare(ax, sizes, fitted_line, values, stderr, series=series, label=name)
    ax.set(xscale="log", yscale="log", xlabel=xlabel, ylabel=ylabel)
    ax.set_xticks(sizes, [f"{size:g}" for size in sizes])
    ax.set_xticks([], minor=True)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1.02), borderaxespad=0)


def fingerprint(figure: Figure) -> str:
    """A text summary of a figure: one number for each plotted array, which depends on its data.

    nbval compares these in place of the images, whose bytes depend on the machine.
    """
    arrays = [array for ax in figure.axes for array in _iter_plotted_arrays(ax) if array.size]
    return f"<Figure: {' '.join(f'{_compute_checksum(array):.5g}' for array in arrays)}>"


def _iter_plotted_arrays(ax: Axes) -> Iterator[Array]:
    """Yield the data of the lines, images, collections and patches."""
    for line in ax.lines:
        yield from np.transpose(line.get_xydata())
    yield from (np.asarray(image.get_array(), float) for image in ax.images)
    for collection in ax.collections:
        offsets = np.asarray(collection.get_offsets())
        if isinstance(collection, LineCollection) or offsets.size <= 2:
            yield _stack_vertices(path.vertices for path in collection.get_paths())
        else:  # a scatter plot
            yield offsets
    yield from _stack_vertices(
        patch.get_patch_transform().transform(patch.get_path().vertices) for patch in ax.patches
    ).T


def _stack_vertices(paths: Iterable[ArrayLike]) -> Array:
    """Concatenate any number of (m, 2) arrays, including none."""
    return np.concatenate([np.empty((0, 2)), *paths])


def _compute_checksum(array: Array) -> float:
    """The mean absolute value, weighted by index so that it depends on the order too."""
    magnitudes = np.abs(np.nan_to_num(array.ravel(), posinf=0, neginf=0))
    return float(np.average(magnitudes, weights=np.arange(1, len(magnitudes) + 1)))
