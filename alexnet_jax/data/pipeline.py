"""Which examples each step gets, and the Grain threads that decode them ahead of time.

A step's examples follow from (seed, step) alone. So there is no iterator state to save, and
neither the number of threads nor the number of hosts can change them.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grain
import numpy as np

_MOST_THREADS = 32


@dataclasses.dataclass(frozen=True)
class EpochOrder:
    """Each epoch visits every image `passes` times, each time in an order of its own."""

    images: int
    batch_size: int
    seed: int
    passes: int = 1

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.images * self.passes // self.batch_size)

    def indices(self, step: int) -> np.ndarray:
        """The examples [batch_size] of a step, counted from 0; -1 where there is padding.

        An epoch's few spare rows are spread over its steps, so none rests on a handful of images.
        """
        epoch, place = divmod(step, self.steps_per_epoch)
        order = _shuffled(self.images, self.passes, self.seed, epoch)
        start, stop = (i * len(order) // self.steps_per_epoch for i in (place, place + 1))
        return padded(order[start:stop], self.batch_size)


@functools.lru_cache(maxsize=4)
def _shuffled(images: int, passes: int, seed: int, epoch: int) -> np.ndarray:
    # NumPy promises that RandomState, unlike its newer generators, never changes.
    random = np.random.RandomState([seed, epoch])
    return np.concatenate([random.permutation(images) for _ in range(passes)], dtype=np.int32)


def padded(indices: np.ndarray, length: int) -> np.ndarray:
    return np.pad(indices, (0, length - len(indices)), constant_values=-1)


def chunks(items: Any, size: int) -> list[Any]:
    """Cuts a sequence or an array into runs of `size`, and a shorter last one."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], threads: int = 0, ahead: int = 1
) -> Iterator[Result]:
    """Maps over the items in order, on `threads` or all cores.

    The threads stay busy while `ahead` results wait for the reader. An item should be a whole
    batch: Grain's cost is by the element. Decoding and copying release the interpreter's lock.
    """
    if not items:
        return
    threads = threads or min(cores(), _MOST_THREADS)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + ahead)
    results = grain.MapDataset.range(len(items)).map(lambda i: (function(items[i]),))
    iterator = iter(results.to_iter_dataset(options))
    try:
        for (result,) in iterator:
            yield result
    finally:
        iterator.close()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
