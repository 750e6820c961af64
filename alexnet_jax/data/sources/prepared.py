"""Reading prepared data: images resized once, as raw arrays or JPEGs. See docs/data.md."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from alexnet_jax.data.dataset import Dataset, Examples, Statistics
from alexnet_jax.data.images.decode import UnreadableImage
from alexnet_jax.data.sources.records import ArrayRecordShard, Shards
from alexnet_jax.errors import UserError

FORMAT_VERSION = 1
FINISHED = "prepared.json"  # Written last: without it, a folder is not a prepared set.
STARTED = "preparing.json"
SUFFIXES = {"raw": ".npy", "jpeg": ".array_record"}


def shard_path(root: Path, split: str, number: int, suffix: str) -> Path:
    return root / f"{split}-{number:05d}{suffix}"


class _Split(Shards):
    """A `Store`. Beside each shard of images lies a JSON index of its labels and names."""

    def __init__(self, root: Path, split: str, about: dict[str, Any]) -> None:
        self._indexes = [shard_path(root, split, n, ".json") for n in range(about["shards"][split])]
        self._shards: list[Any] = []
        self._labels: list[np.ndarray] = []
        self._unreadable: list[dict[str, str]] = []
        for path in self._indexes:
            images = path.with_suffix(SUFFIXES[about["format"]])
            try:
                index = json.loads(path.read_bytes())
                raw = about["format"] == "raw"
                shard = np.asarray(np.load(images, "r")) if raw else ArrayRecordShard(images)
                if len(shard) != len(index["labels"]):
                    raise ValueError("it does not match its index")
            except (OSError, ValueError, EOFError) as error:
                raise UserError(
                    f"{images} is missing or damaged ({error}): prepare it anew"
                ) from error
            self._shards.append(shard)
            self._labels.append(np.array(index["labels"], np.int32))
            self._unreadable.append(index["unreadable"])
        super().__init__([len(shard) for shard in self._shards])

    def name(self, row: int) -> str:
        shard, row = self.locate(row)
        return str(json.loads(self._indexes[shard].read_bytes())["names"][row])

    def label(self, row: int) -> int:
        shard, row = self.locate(row)
        return int(self._labels[shard][row])

    def read(self, row: int) -> tuple[np.ndarray, int]:
        shard, row = self.locate(row)
        if reason := self._unreadable[shard].get(str(row)):
            raise UnreadableImage(reason)
        stored = self._shards[shard][row]
        pixels = simplejpeg.decode_jpeg(stored) if isinstance(stored, bytes) else stored
        return pixels, int(self._labels[shard][row])


def is_prepared(root: Path) -> bool:
    return (root / FINISHED).exists() or (root / STARTED).exists()


def open_prepared(root: Path) -> Dataset:
    if not (root / FINISHED).exists():
        raise UserError(
            f"{root} is only partly prepared: run the same prepare command to finish it"
        )
    try:
        about = json.loads((root / FINISHED).read_bytes())
    except ValueError as error:
        raise UserError(f"{root / FINISHED} is damaged: {error}") from error
    if about["format_version"] > FORMAT_VERSION:
        raise UserError(f"{root} was prepared by a newer alexnet-jax: upgrade to read it")
    train, validation = (
        Examples.of(_Split(root, split, about), about["classes"])
        for split in ("train", "validation")
    )
    return dataclasses.replace(
        Dataset(tuple(about["classes"]), train or None, validation, about["fingerprint"]),
        held_out=about["held_out"],
        names=about["names"],
        statistics=about["statistics"] and Statistics(**about["statistics"]),
        size=about["size"],
    )
