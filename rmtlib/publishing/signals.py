"""Termination signals: raised as KeyboardInterrupt, or deferred in critical sections."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def _install_handler(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Only the main thread can install handlers. An ignored signal, as under nohup, stays so."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        for signal_number in _TERMINATION_SIGNALS:
            if is_main_thread and signal.getsignal(signal_number) != signal.SIG_IGN:
                previous_handler = signal.signal(signal_number, handler)
                stack.callback(signal.signal, signal_number, previous_handler)
        yield


def raise_on_signals() -> AbstractContextManager[None]:
    """Within this context, a termination signal raises ``KeyboardInterrupt(signal_number)``."""

    def raise_interrupt(signal_number: int, _: Any) -> None:
        raise KeyboardInterrupt(signal_number)

    return _install_handler(raise_interrupt)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver the first termination signal only when this context exits."""
    pending_signals: list[int] = []
    try:
        with _install_handler(lambda signal_number, _: pending_signals.append(signal_number)):
            yield
    finally:
        if pending_signals:
            signal.raise_signal(pending_signals[0])


@contextmanager
def make_temporary_directory() -> Iterator[Path]:
    """Yield a temporary directory whose removal a signal cannot interrupt."""
    directory = TemporaryDirectory(prefix="rmtlib-")
    try:
        yield Path(directory.name)
    finally:
        with defer_signals():
            directory.cleanup()
