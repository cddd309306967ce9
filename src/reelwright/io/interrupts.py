"""Handles Ctrl-C and SIGTERM at a moment that suits the work."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Let Ctrl-C and SIGTERM set the event, and so wait for the end of a step. A further Ctrl-C acts at once."""
    interrupted = threading.Event()

    def set_event(number: int, frame: Any) -> None:
        # One SIGTERM to a whole job comes twice, since torchrun passes on its own.
        if interrupted.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupted.set()

    with _signal_handler(set_event):
        yield interrupted


def immediate_interrupts() -> AbstractContextManager[None]:
    """Let SIGTERM act as Ctrl-C does, so that what is open gets closed."""
    return _signal_handler(signal.default_int_handler)


@contextmanager
def _signal_handler(handler: Callable[[int, Any], object]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, before in earlier.items():
            signal.signal(number, before or signal.SIG_DFL)
