"""Reading prepared data: images resized once, as raw arrays or JPEGs. See docs/data.md."""

import functools
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from alexnet_jax.data import holding_out
from alexnet_jax.data.dataset import NO_LABEL, Dataset, Examples, Splits, Statistics
from alexnet_jax.data.images.decode import Framing, UnreadableImage
from alexnet_jax.data.keys import key_in_file, key_of_bytes, keys_of_rows
from alexnet_jax.data.sources.records import ArrayRecordShard, Shards
from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location

FORMAT_VERSION = 2
FINISHED = "prepared.json"  # Written last: without it, a folder is not a prepared set.
STARTED = "preparing.json"
SUFFIXES = {"raw": ".npy", "jpeg": ".array_record"}


def shard_name(split: str, number: int, suffix: str) -> str:
    return f"{split}-{number:05d}{suffix}"


class _Split(Shards):
    """A `Store`. Beside each shard of images lies a JSON index of labels, names and keys."""

    def __init__(self, root: Path, split: str, about: dict[str, Any]) -> None:
        self._source, self.raw = (root, split, about), about["format"] == "raw"
        self._indexes = [
            root / shard_name(split, n, ".json") for n in range(about["shards"][split])
        ]
        self._shards: list[Any] = []
        self._labels: list[np.ndarray] = []
        self._keys: list[np.ndarray] = []
        self._unreadable: list[dict[str, str]] = []
        for path in self._indexes:
            images = path.with_suffix(SUFFIXES[about["format"]])
            try:
                index = json.loads(path.read_bytes())
                shard = np.asarray(np.load(images, "r")) if self.raw else ArrayRecordShard(images)
                if len(shard) != len(index["labels"]):
                    raise ValueError("it does not match its index")
            except (OSError, ValueError, EOFError) as error:
                raise UserError(
                    f"{images} is missing or damaged ({error}): prepare it anew"
                ) from error
            self._shards.append(shard)
            self._labels.append(np.array(index["labels"], np.int32))
            self._unreadable.append(index["unreadable"])
            if "keys" in index:
                self._keys.append(np.array(index["keys"], np.uint64))
        super().__init__([len(shard) for shard in self._shards])

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A worker process opens the files again, and is not sent their images."""
        return type(self), self._source

    @functools.cached_property
    def keys(self) -> np.ndarray:
        if self._keys:
            return np.concatenate(self._keys)

        # Format version 1 has none. The stored images stand in, and their files if still there.
        def stored(row: int) -> int:
            shard, row = self.locate(row)
            return key_of_bytes(bytes(self._shards[shard][row]))

        def source(row: int) -> int:
            return key_in_file(self.name(row))

        return np.hstack([keys_of_rows(key, len(self)) for key in (stored, source)])

    @functools.cached_property
    def _names(self) -> list[str]:
        return [name for path in self._indexes for name in json.loads(path.read_bytes())["names"]]

    def name(self, row: int) -> str:
        return self._names[row]

    def label(self, row: int) -> int:
        shard, row = self.locate(row)
        if self._labels[shard][row] == NO_LABEL:
            raise UnreadableImage(self._unreadable[shard][str(row)])
        return int(self._labels[shard][row])

    def read(self, row: int) -> tuple[np.ndarray, int]:
        shard, row = self.locate(row)
        if reason := self._unreadable[shard].get(str(row)):
            raise UnreadableImage(reason)
        stored = self._shards[shard][row]
        pixels = simplejpeg.decode_jpeg(stored) if isinstance(stored, bytes) else stored
        return pixels, int(self._labels[shard][row])


def is_prepared(root: Location) -> bool:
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
    train, validation, test = (
        Examples.of(_Split(root, split, about), about["classes"])
        if about["shards"].get(split)
        else None
        for split in Splits._fields
    )
    if about["format_version"] == 1:
        about |= {"levels": None, "legacy": True, "unsplit": False, "keyed_by_source": False}
        about["fit"] = "crop"
        if validation and not about["held_out"] and _was_called_test(validation, train):
            validation, test = None, validation
    return Dataset(
        tuple(about["classes"]),
        Splits(train, validation, test),
        about["fingerprint"],
        unsplit=train if about["unsplit"] else None,
        rule=holding_out.BY_POSITION if about["held_out"] else holding_out.BY_CONTENT,
        held_out_before=about["held_out"],
        keyed_by_source=about["keyed_by_source"],
        names=about["names"],
        statistics=about["statistics"] and Statistics(**about["statistics"]),
        framing=Framing.from_json({k: about[k] for k in ("size", "levels", "legacy", "fit")}),
    )


def _was_called_test(validation: Examples, train: Examples | None) -> bool:
    """Format version 1 stored a test split as validation. Its images' paths give it away."""
    if not train:
        return False
    ours, theirs = (re.split(r"[/\[]", split.name(0)) for split in (validation, train))
    return next((a for a, b in zip(ours, theirs, strict=False) if a != b), "").lower() == "test"
