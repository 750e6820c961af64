"""Batches on the mesh, ready before the step asks for them. Each host reads only its own rows."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from tqdm import tqdm

from alexnet_jax.data import pipeline, workers
from alexnet_jax.data.dataset import NO_LABEL, Batch, Dataset, Examples
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.parallel import shardings

_log = logging.getLogger(__name__)

_RESIDENT_SHARE = 0.25  # Of a device's memory. A CPU's devices report none.

Labelled = tuple[jax.Array, jax.Array]  # uint8 images [N, size, size, 3] and int32 labels [N]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Feeding:
    """The trainer's settings that bear on its input."""

    seed: int
    batch_size: int
    data_on_device: str
    input_threads: int
    input_processes: int
    passes: int = 1  # Over the training set, in an epoch.


class Feed:
    """Streams batches to the devices or, if the set is small enough, leaves it `resident` there."""

    def __init__(self, settings: Feeding, dataset: Dataset, framing: Framing, mesh: Mesh) -> None:
        assert dataset.train
        self._train, self._validation = dataset.train, dataset.validation
        self._settings, self._framing, self._mesh = settings, framing, mesh
        self._rows = shardings.host_rows(mesh, settings.batch_size)
        self._reported: set[str] = set()
        self._kept: list[Labelled] = []
        self.order = pipeline.EpochOrder(
            len(self._train), settings.batch_size, settings.seed, settings.passes
        )

        memory = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", 0)
        needed = (len(self._train) + len(self._validation)) * framing.size**2 * 3
        choices = {"always": True, "never": False, "auto": needed <= _RESIDENT_SHARE * memory}
        self.resident = self._whole_set() if choices[settings.data_on_device] else None

    def training(self, steps: range, at_once: int = 1) -> Iterator[Any]:
        """A batch for each step: `Labelled`, or indices into the resident set.

        So many are made ready while the devices work, as the reader takes `at_once`.
        """
        if self.resident:
            return (self._place(self.order.indices(step)[self._rows]) for step in steps)
        load = functools.partial(_rows_of_step, self._train, self.order, self._rows, self._framing)
        threads, ahead = self._settings.input_threads, at_once + 1
        # Only an accelerator outruns the threads, and raw images need no decoding.
        would_help = jax.default_backend() != "cpu" and not getattr(self._train.store, "raw", False)
        size = (self._rows.stop - self._rows.start) * self._framing.size**2 * 3
        processes = workers.process_count(self._settings.input_processes, would_help, size, ahead)
        if processes > 1:
            return workers.in_processes(load, self._placed, steps, processes, threads, ahead)
        return pipeline.in_parallel(lambda step: self._placed(load(step)), steps, threads, ahead)

    def validation(self) -> Iterable[Labelled]:
        """Every image once; the last batch is padded."""
        examples, size = self._validation, self._settings.batch_size
        chunks = pipeline.chunks(np.arange(len(examples)), size)
        batches = self._ahead(lambda c: self._batch(examples, pipeline.padded(c, size)), chunks)
        if self.resident:
            self._kept = self._kept or list(batches)
        return self._kept or batches

    def _whole_set(self) -> Labelled:
        count, size = len(self._train), self._framing.size
        images, labels = np.empty((count, size, size, 3), np.uint8), np.full(count, NO_LABEL, "i4")
        chunks = pipeline.chunks(np.arange(count), 64)
        loaded = self._ahead(lambda chunk: self._train.load(chunk, self._framing), chunks)
        for chunk, batch in zip(tqdm(chunks, "Loading", delay=2, leave=False), loaded, strict=True):
            self._report(batch)
            images[chunk], labels[chunk] = batch.images, batch.labels
        everywhere = NamedSharding(self._mesh, shardings.REPLICATED)
        return jax.make_array_from_process_local_data(everywhere, (images, labels))

    def _ahead(self, function: Any, items: Any) -> Iterator[Any]:
        return pipeline.in_parallel(function, items, self._settings.input_threads)

    def _batch(self, examples: Examples, indices: np.ndarray) -> Labelled:
        return self._placed(examples.load(indices[self._rows], self._framing))

    def _placed(self, batch: Batch) -> Labelled:
        self._report(batch)
        return self._place(batch.images), self._place(batch.labels)

    def _place(self, rows: np.ndarray) -> jax.Array:
        sharding, size = NamedSharding(self._mesh, shardings.BATCH), self._settings.batch_size
        return jax.make_array_from_process_local_data(sharding, rows, (size, *rows.shape[1:]))

    def _report(self, batch: Batch) -> None:
        for problem in sorted(set(batch.problems) - self._reported):
            self._reported.add(problem)
            _log.warning("Skipping %s", problem)


def _rows_of_step(
    examples: Examples, order: pipeline.EpochOrder, rows: slice, framing: Framing, step: int
) -> Batch:
    return examples.load(order.indices(step)[rows], framing)
