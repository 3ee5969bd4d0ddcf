"""Progress bars for long-running calls."""

from collections.abc import Iterable, Iterator, Sized

from tqdm.std import TqdmDefaultWriteLock, tqdm

DELAY_SECONDS = 2.0  # seconds before a bar is displayed


class _ProgressBar(tqdm):
    """tqdm with a thread lock. Its default lock would set multiprocessing's start method."""


_ProgressBar.set_lock(TqdmDefaultWriteLock.th_lock)  # shared with the user's own bars


def make_progress_bar(total: int | None, unit: str, description: str | None = None) -> tqdm:
    """A bar that is disabled unless stderr is a terminal, so notebooks and logs never show it."""
    return _ProgressBar(
        desc=description,
        total=total,
        unit=unit,
        delay=DELAY_SECONDS,
        disable=None,
        leave=False,
        miniters=0,
    )


def track_progress[Item](items: Iterable[Item], unit: str, description: str) -> Iterator[Item]:
    """Yield `items` with a progress bar. If the loop may exit early, pass an unsized iterator."""
    total = len(items) if isinstance(items, Sized) else None
    with make_progress_bar(total, unit, description) as progress_bar:
        for item in items:
            yield item
            progress_bar.update()
