"""Settings for the whole process. The commands make them; importing the package never does."""

import contextlib
import io
import logging
import os
import resource
import sys
import warnings
from typing import Any

from tqdm import tqdm

from alexnet_jax.files import cache_folder

_OPEN_FILES = 8192


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


class _Progress(io.FileIO):
    """Standard error. Its reader may go, as `tee` does on Ctrl-C, before the run has saved."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError:
            return len(content)


def set_up(several_hosts: bool = False) -> None:
    # Only process 0 writes JAX's cache. Where each host has its own, that process alone skips a
    # compilation at the next start, and the others wait for ever for its share of GPU autotuning.
    if not several_hosts:
        _cache_compilations()
    if (stderr := sys.__stderr__) and sys.stderr is stderr:
        raw = _Progress(stderr.fileno(), "w", closefd=False)
        sys.stderr = io.TextIOWrapper(raw, stderr.encoding, stderr.errors, write_through=True)
    # Prepared ImageNet has some 330 shards, and macOS allows 256 open files unless asked.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES), hard))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # Odd file names.
    # The decoder has its own limit on pixels, and ignores metadata that it cannot read.
    warnings.filterwarnings("ignore", module="PIL")
    log = logging.getLogger("alexnet_jax")
    log.handlers, log.propagate = [_AboveTheBar()], False
    log.setLevel(logging.INFO)
    # Orbax and gcsfs log what they also raise, and asyncio each of Orbax's other failed writes.
    for library in ("absl", "gcsfs", "asyncio"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    sys.unraisablehook = _unless_orbax_gave_up


def _unless_orbax_gave_up(unraisable: "sys.UnraisableHookArgs") -> None:
    """When one of Orbax's writes fails, the others end on a closed loop. That is no news."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _cache_compilations() -> None:
    """Through JAX's own variables, so a user's settings of them win."""
    cache = cache_folder()
    with contextlib.suppress(OSError):
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(cache, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
