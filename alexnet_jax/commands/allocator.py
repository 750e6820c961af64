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
_GROWTH_BYTES, _WATCH_SECONDS = 192 << 20, 0.03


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
    memory moves on to new pages. Giving the holes back as soon as that begins lets the kernel hand
    the same pages out again, which on a virtual machine is several times quicker than new ones."""

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    needed = resident()
    while True:
        time.sleep(_WATCH_SECONDS)
        if resident() > needed + _GROWTH_BYTES:
            libc.malloc_trim(0)
            needed = max(needed, resident())
