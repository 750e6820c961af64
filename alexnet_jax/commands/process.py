"""Settings for the whole process. The commands make them; importing the package never does."""

import contextlib
import importlib.util
import logging
import os
import resource
import sys
import warnings
from pathlib import Path

from tqdm import tqdm

# XLA frees its working memory after every CPU step, and glibc would hand it back to the kernel, to
# be faulted in again page by page. The first three settings keep it. The next two stop cached
# slivers from lodging beside it, which makes the heap grow; the last asks for huge pages.
ALLOCATOR = ":".join(
    f"glibc.malloc.{setting}"
    for setting in (
        "mmap_max=0",
        f"trim_threshold={1 << 40}",
        "arena_max=1",
        "tcache_count=0",
        "mxfast=0",
        "hugetlb=1",
    )
)
_OPEN_FILES = 8192


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


def set_up() -> None:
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


def restart_with_tuned_allocator() -> None:
    """Replaces this process by the same command under `ALLOCATOR`, which glibc reads only at start.

    Not where the user has tuned the allocator, where JAX has an accelerator's plugin, or where
    this process is some other program that calls `main`.
    """
    tunables, arguments = os.environ.get("GLIBC_TUNABLES", ""), sys.argv[1:]
    own_command = sys.orig_argv[len(sys.orig_argv) - len(arguments) - 1 :] in (
        ["alexnet_jax.main", *arguments],
        sys.argv,
    )
    accelerator = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if sys.platform == "linux" and own_command and not accelerator and "malloc" not in tunables:
        os.environ["GLIBC_TUNABLES"] = ":".join(filter(None, (tunables, ALLOCATOR)))
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _cache_compilations() -> None:
    """Through JAX's own variables, so a user's settings of them win."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "alexnet-jax"
    with contextlib.suppress(OSError):
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.access(cache, os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
