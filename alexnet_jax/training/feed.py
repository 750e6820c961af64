"""Batches on the mesh, ready before the step asks for them. Each host reads only its own rows."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from alexnet_jax.data import pipeline
from alexnet_jax.data.dataset import NO_LABEL, Batch, Examples
from alexnet_jax.data.images.decode import Framing
from alexnet_jax.parallel import shardings
from alexnet_jax.training.step import Labelled

_log = logging.getLogger(__name__)

_RESIDENT_SHARE = 0.25  # Of a device's memory.


def fits_on_device(mesh: Mesh, images: int, framing: Framing) -> bool:
    """Never on a CPU, whose devices report no memory of their own."""
    memory = (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", 0)
    return bool(images * framing.size**2 * 3 <= _RESIDENT_SHARE * memory)


class Feed:
    """Streams batches to the devices or, with `on_device`, leaves the images there for good."""

    def __init__(
        self, mesh: Mesh, batch_size: int, framing: Framing, threads: int, on_device: bool
    ) -> None:
        self._mesh, self._batch_size, self._framing = mesh, batch_size, framing
        self._threads, self._on_device = threads, on_device
        self._rows = shardings.own_rows(mesh, batch_size)
        self._place = shardings.batch_placer(mesh, batch_size)
        self._reported: set[str] = set()
        self._validation: list[Labelled] = []

    def resident(self, examples: Examples) -> Labelled | None:
        """The whole set on every device, if it is to be held there."""
        if not self._on_device:
            return None
        size, chunks = self._framing.size, pipeline.chunks(np.arange(len(examples)), 64)
        images = np.empty((len(examples), size, size, 3), np.uint8)
        labels = np.full(len(examples), NO_LABEL, np.int32)
        loaded = pipeline.in_parallel(
            lambda chunk: self._load(examples, chunk), chunks, self._threads
        )
        for chunk, batch in zip(tqdm(chunks, "Loading", delay=2, leave=False), loaded, strict=True):
            images[chunk], labels[chunk] = batch.images, batch.labels
        place = shardings.place_everywhere
        return place(images, self._mesh), place(labels, self._mesh)

    def training(
        self, examples: Examples, order: pipeline.EpochOrder, steps: range
    ) -> Iterator[Any]:
        """A batch for each step: `Labelled`, or indices into the resident set."""
        if self._on_device:
            return (self._place(order.indices(step)[self._rows]) for step in steps)
        return pipeline.in_parallel(
            lambda step: self._batch(examples, order.indices(step)), steps, self._threads
        )

    def validation(self, examples: Examples) -> Iterable[Labelled]:
        """Every image once; the last batch is padded."""
        chunks = pipeline.chunks(np.arange(len(examples)), self._batch_size)
        batches = pipeline.in_parallel(
            lambda chunk: self._batch(examples, pipeline.padded(chunk, self._batch_size)),
            chunks,
            self._threads,
        )
        if not self._on_device:
            return batches
        self._validation = self._validation or list(batches)
        return self._validation

    def _batch(self, examples: Examples, indices: np.ndarray) -> Labelled:
        batch = self._load(examples, indices[self._rows])
        return self._place(batch.images), self._place(batch.labels)

    def _load(self, examples: Examples, indices: np.ndarray) -> Batch:
        batch = examples.load(indices, self._framing)
        for problem in sorted(set(batch.problems) - self._reported):
            self._reported.add(problem)
            _log.warning("Skipping %s", problem)
        return batch
