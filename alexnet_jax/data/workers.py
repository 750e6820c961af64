"""Decoding in Grain's worker processes, for hosts with more cores than one interpreter can use."""

import contextlib
import multiprocessing
import multiprocessing.resource_tracker
import os
import shutil
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import grain

from alexnet_jax.data.pipeline import cores
from alexnet_jax.errors import UserError

# Below this, threads decode fewer images a second than the interpreter's lock allows.
_FEWEST_CORES = 16
_CORES_EACH, _MOST_PROCESSES = 4, 16
_SHARED_MEMORY = "/dev/shm"
_BATCHES_EACH = 5  # In shared memory, on their way from one worker.


def process_count(asked: int, would_help: bool, batch_bytes: int, ahead: int) -> int:
    """1 is this process alone, and `asked` is 0 to leave the choice open."""
    many = would_help and cores() >= _FEWEST_CORES
    count = asked or (min(cores() // _CORES_EACH, _MOST_PROCESSES) if many else 1)
    if count == 1 or not os.path.isdir(_SHARED_MEMORY):
        return count
    # Running out of it is a bus error, and a container gets only 64 MB unless asked.
    room = max(1, (shutil.disk_usage(_SHARED_MEMORY).free // batch_bytes - ahead) // _BATCHES_EACH)
    if asked > room:
        raise UserError(f"{_SHARED_MEMORY} is too small for config.input_processes={asked}")
    return min(count, room)


def in_processes(
    function: Callable[[int], Any],
    then: Callable[[Any], Any],
    numbers: range,
    processes: int,
    threads: int,
    ahead: int,
) -> Iterator[Any]:
    """`then(function(number))` in order. `function` is pickled; `then` runs in this process."""
    each = -(-(threads or cores()) // processes)
    results = (
        grain.MapDataset.range(numbers.start, numbers.stop)
        .map(function)
        .to_iter_dataset(grain.ReadOptions(num_threads=each, prefetch_buffer_size=each))
        .mp_prefetch(grain.MultiprocessingOptions(processes), _end_with_parent)
        .map(then)
    )
    iterator = iter(
        grain.experimental.ThreadPrefetchIterDataset(results, prefetch_buffer_size=ahead)
    )
    try:
        with _starting_workers():  # They take turns, so each has started by the end.
            first = [next(iterator) for _ in numbers[:processes]]
        while first:
            yield first.pop(0)
        yield from iterator
    finally:
        iterator.close()


@contextlib.contextmanager
def _starting_workers() -> Iterator[None]:
    """Left alone, a worker would run the user's script again, and would die of the signal that a
    terminal or a cluster sends to all processes, before the run has saved."""
    multiprocessing.resource_tracker.ensure_running()  # Starting it unblocks signals.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _end_with_parent(*_: int) -> None:
    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
