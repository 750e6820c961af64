"""Holding SIGTERM, Ctrl-C and a hang-up back until the run has saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Request:
    number = 0  # Of the signal that asked this process to stop.
    agreed = 0  # Of the one that all processes know about.


@contextlib.contextmanager
def deferred() -> Iterator[Request]:
    """Notes a signal, and acts on it on the way out. A second Ctrl-C acts at once."""
    request = Request()

    def note(number: int, _: FrameType | None) -> None:
        if request.number and number == signal.SIGINT:
            raise KeyboardInterrupt
        request.number = number

    kinds = [signal.SIGINT, signal.SIGTERM]
    kinds += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # As by nohup.
    may_handle = threading.current_thread() is threading.main_thread()
    before = {kind: signal.signal(kind, note) for kind in kinds if may_handle}
    try:
        yield request
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
    if number := request.agreed or request.number:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
