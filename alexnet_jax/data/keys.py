"""An image's key: 64 bits that its copies share, whatever they are called and wherever they lie.

Runs and prepared data store keys, and the held-out tenth follows from them. So the key of given
bytes must never change.
"""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from alexnet_jax.data import pipeline

NO_KEY = 0  # Of what cannot be a picture, such as a missing or empty file. It is a copy of nothing.
_SHORTEST_PICTURE = 24
_JPEG = b"\xff\xd8\xff"
_SAMPLE = 2048
_BLOCK = 1 << 20


def key_of(size: int, read: Callable[[int, int], bytes]) -> int:
    """For `size` bytes, of which `read(start, count)` gives some.

    A photo in JPEG is known by its size and three samples, so ImageNet is keyed from a twentieth
    of its bytes. Anything else is read whole: two bitmaps, or two JPEGs that are mostly blank, can
    have one size and differ in a few bytes.
    """
    if size < _SHORTEST_PICTURE:
        return NO_KEY
    digest = hashlib.sha256(size.to_bytes(8, "little"))
    sampled = size > 8 * _SAMPLE and (head := read(0, _SAMPLE)).startswith(_JPEG)
    if sampled and len(set(middle := read(size // 2, _SAMPLE))) > 200:
        digest.update(head + middle + read(size - _SAMPLE, _SAMPLE))
    else:
        for start in range(0, size, _BLOCK):
            digest.update(read(start, min(_BLOCK, size - start)))
    return int.from_bytes(digest.digest()[:8], "little")


def key_of_bytes(content: bytes) -> int:
    return key_of(len(content), lambda start, count: content[start : start + count])


def key_in_file(path: str | Path, offset: int = 0, size: int | None = None) -> int:
    """Of the whole file, or of a stretch of it."""
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size if size is None else size
            return key_of(size, lambda start, count: os.pread(file.fileno(), count, offset + start))
    except OSError:
        return NO_KEY  # Decoding it will fail too, and give the reason.


def keys_of_rows(key: Callable[[int], int], rows: int) -> np.ndarray:
    """uint64 [rows, 1]"""
    chunks = pipeline.chunks(range(rows), 1024)
    found = pipeline.in_parallel(lambda chunk: [key(row) for row in chunk], chunks)
    shown = tqdm(found, "Looking for copies", len(chunks), leave=False, delay=2, disable=None)
    return np.fromiter((key for chunk in shown for key in chunk), np.uint64).reshape(-1, 1)


def among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For keys [N, k], whether each of the N images has a key that is known."""
    return np.asarray((np.isin(keys, known) & (keys != NO_KEY)).any(1))
