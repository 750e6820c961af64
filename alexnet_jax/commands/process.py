"""Settings for the whole process. The commands make them; importing the package never does."""

import contextlib
import ctypes
import logging
import os
import platform
import resource
import sys
import threading
import time
import warnings
from pathlib import Path

from tqdm import tqdm

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = 1, -1, -4, -8
_TRIM_ABOVE_BYTES, _TRIM_SECONDS = 4.4e9, 1
_OPEN_FILES = 8192


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


def set_up() -> None:
    keep_freed_memory()
    _cache_compilations()
    # Prepared ImageNet has some 330 shards, and macOS allows 256 open files unless asked.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))
    # The decoder has its own limit on pixels, and ignores metadata that it cannot read.
    warnings.filterwarnings("ignore", module="PIL")
    log = logging.getLogger("alexnet_jax")
    log.handlers, log.propagate = [_AboveTheBar()], False
    log.setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it also raises.
    sys.unraisablehook = _unless_orbax_gave_up


def _unless_orbax_gave_up(unraisable: "sys.UnraisableHookArgs") -> None:
    """When one of Orbax's writes fails, the others end on a closed loop. That is no news."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def keep_freed_memory() -> None:
    """XLA frees its working memory after every CPU step, and glibc would hand it back to the
    kernel, to be faulted in again page by page. Keeping it makes a step far quicker."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    for option, value in {
        _M_MMAP_MAX: 0,
        _M_TRIM_THRESHOLD: -1,
        _M_ARENA_MAX: 1,
        _M_MXFAST: 0,
    }.items():
        libc.mallopt(option, value)

    def release_holes() -> None:
        """Now and then that memory moves, leaving a hole of a gigabyte. At a moment picked
        by the clock a step is almost always running, so only the holes are given back."""
        while True:
            time.sleep(_TRIM_SECONDS)
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            if pages * resource.getpagesize() > _TRIM_ABOVE_BYTES:
                libc.malloc_trim(0)

    threading.Thread(target=release_holes, daemon=True).start()


def _cache_compilations() -> None:
    """Through JAX's own variables, so a user's settings of them win."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "alexnet-jax"
    with contextlib.suppress(OSError):
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(cache, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
