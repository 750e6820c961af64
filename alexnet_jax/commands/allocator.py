"""Keeping XLA's working memory from one CPU step to the next.

XLA frees that memory, about a gigabyte for each device, after every step. By default glibc hands
it back to the kernel, to be faulted in again page by page.
"""

import ctypes
import mmap
import platform
import threading
import time
from pathlib import Path

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = 1, -1, -4, -8
_HUGE_PAGE_BYTES = 12 << 30  # Of address space: only what is used takes memory.
_GROWTH_BYTES, _SETTLING_SECONDS = 256 << 20, 2.0


def tune_allocator() -> None:
    """Changes glibc's malloc for the whole process; elsewhere it does nothing."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc, size = ctypes.CDLL(None), ctypes.c_size_t
    for option, value in {
        _M_MMAP_MAX: 0,
        _M_TRIM_THRESHOLD: -1,
        _M_ARENA_MAX: 1,
        _M_MXFAST: 0,
    }.items():
        libc.mallopt(option, value)

    # Grow the heap once, and ask for huge pages in it. The block after it, never freed, keeps
    # the heap from shrinking again.
    libc.malloc.restype = size
    blocks = [libc.malloc(size(1 << 30)) for _ in range(_HUGE_PAGE_BYTES >> 30)]
    libc.malloc(size(16 << 20))
    for block in filter(None, blocks):
        libc.madvise(size(block - block % mmap.PAGESIZE), size(1 << 30), mmap.MADV_HUGEPAGE)
        libc.free(size(block))

    threading.Thread(target=_release_holes, args=(libc,), daemon=True).start()


def _release_holes(libc: ctypes.CDLL) -> None:
    """Now and then a sliver in use leaves the old place a few bytes too small, and the working
    memory moves on to new pages. While it does, a step is running, so only holes are given back;
    and the kernel hands those same pages out again."""

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    while True:
        settled = resident()
        while resident() < settled + _GROWTH_BYTES:
            time.sleep(0.05)
        libc.malloc_trim(0)
        time.sleep(_SETTLING_SECONDS)
