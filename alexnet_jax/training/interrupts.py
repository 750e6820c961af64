"""Holding SIGTERM and Ctrl-C back until the run has saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Request:
    """The number of the signal that asked the run to stop, or 0."""

    number = 0


@contextlib.contextmanager
def deferred() -> Iterator[Request]:
    """Notes a signal, and acts on it on the way out. A second Ctrl-C acts at once."""
    request = Request()

    def note(number: int, _: FrameType | None) -> None:
        if request.number and number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number

    may_handle = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if may_handle}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if request.number == signal.SIGINT:
        raise KeyboardInterrupt
    if request.number:
        raise SystemExit(128 + request.number)
