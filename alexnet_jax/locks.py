"""One writer at a time, where a killed writer blocks nobody.

`flock` does that on one machine. Buckets and many cluster file systems lack it, or keep it to each
host, or keep a dead host's lock. So a writer also holds a lease: a file that it rewrites every few
seconds, and that another writer takes over once it has stopped changing. No clocks are compared.
"""

import contextlib
import fcntl
import itertools
import logging
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location

_log = logging.getLogger(__name__)

LOCK, LEASE = ".lock", ".lease"
RENEW_SECONDS = 3.0
EXPIRE_SECONDS = 30.0


class Busy(UserError):
    def __init__(self, folder: Location) -> None:
        super().__init__(f"another process is writing to {folder}")


class Lease:
    """The file has three lines: a token, the host if it holds `flock` too, and a count."""

    def __init__(self, folder: Location) -> None:
        self._path, self._token = folder / LEASE, uuid.uuid4().hex
        self._count, self._turn = itertools.count(), threading.Lock()

    def read(self) -> list[str] | None:
        try:
            return self._path.read_bytes().decode(errors="replace").split("\n")
        except FileNotFoundError:
            return None

    def write(self, host: str) -> None:
        with self._turn:
            self._path.write_text(f"{self._token}\n{host}\n{next(self._count)}")

    def check(self) -> None:
        """For a writer to call before it writes: it may have been stopped, or cut off."""
        with self._turn:
            lines = self.read()
        if lines is None or lines[0] not in (self._token, ""):  # A full disk leaves it empty.
            raise Busy(self._path.parent)

    def wait_for_expiry(self) -> None:
        if (first := self.read()) is None:
            return
        _log.info("Waiting up to %.0f s to see if the last writer is alive.", EXPIRE_SECONDS)
        deadline = time.monotonic() + EXPIRE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 3)
            if (now := self.read()) is None:
                return
            if now != first:
                raise Busy(self._path.parent)

    @contextlib.contextmanager
    def held(self, host: str) -> Iterator[None]:
        self.write(host)
        if not host:  # Of writers that start together, the last to write stays.
            time.sleep(RENEW_SECONDS / 3)
            self.check()
        done = threading.Event()

        def renew() -> None:
            while not done.wait(RENEW_SECONDS):
                with contextlib.suppress(Exception):  # The writer's own `check` reports it.
                    self.check()
                    self.write(host)

        (thread := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            with contextlib.suppress(Exception):  # Then it expires.
                self.check()
                self._path.unlink()


@contextlib.contextmanager
def sole_writer(folder: Location) -> Iterator[Lease]:
    """Creates the folder and locks it, or raises `Busy`."""
    lease, host = Lease(folder), socket.gethostname()
    with contextlib.ExitStack() as stack:
        locked = _flock(folder, stack) if isinstance(folder, Path) else None
        lines = lease.read()
        kernel_knows = locked is not None and (lines is None or lines[1:2] == [host])
        if not kernel_knows:
            lease.wait_for_expiry()
        if locked is False:
            if kernel_knows:
                raise Busy(folder)
            (folder / LOCK).unlink(missing_ok=True)  # A dead host's lock stays with the old file.
            locked = _flock(Path(folder), stack)
        stack.enter_context(lease.held(host if locked else ""))
        yield lease


def _flock(folder: Path, stack: contextlib.ExitStack) -> bool | None:
    """Whether the lock is ours now. None where the file system has no locks."""
    folder.mkdir(parents=True, exist_ok=True)
    file = stack.enter_context((folder / LOCK).open("a"))
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
