"""Stores of encoded images: files of their own, or stretches of larger files."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from alexnet_jax.data.images.decode import MAX_BYTES, UnreadableImage, read_file
from alexnet_jax.data.keys import key_in_file, keys_of_rows


@dataclasses.dataclass(frozen=True, eq=False)
class Named:
    """The index of a store: each image's name, size in bytes and label."""

    names: Sequence[str]
    sizes: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.names)

    def label(self, row: int) -> int:
        return int(self.labels[row])

    def identity(self) -> Iterable[bytes]:
        """What a fingerprint is made of. It leaves out where the set lies, which may change."""
        yield "\0".join(self.names).encode(errors="surrogateescape")
        yield from (np.asarray(column, "<i8").tobytes() for column in (self.sizes, self.labels))


@dataclasses.dataclass(frozen=True, eq=False)
class Files(Named):
    """Files whose names are relative to `root`."""

    root: str

    @classmethod
    def of(cls, root: Path, labelled: Iterable[tuple[os.DirEntry[str], int]]) -> "Files":
        prefix, names, sizes, labels = os.path.join(root, ""), [], [], []
        for entry, label in labelled:
            # Below the root ".", a path may or may not start with "./".
            names.append(entry.path.removeprefix(prefix))
            sizes.append(entry.stat().st_size if entry.is_file() else 0)
            labels.append(label)
        return cls(names, np.array(sizes), np.array(labels), str(root))

    @functools.cached_property
    def keys(self) -> np.ndarray:
        return keys_of_rows(lambda row: key_in_file(self.name(row)), len(self))

    def name(self, row: int) -> str:
        return os.path.join(self.root, self.names[row])

    def read(self, row: int) -> tuple[bytes, int]:
        return read_file(self.name(row)), self.label(row)


@dataclasses.dataclass(frozen=True, eq=False)
class Members(Named):
    """Members of an uncompressed archive, read in place: nothing is ever extracted."""

    archive: Path
    offsets: np.ndarray

    @functools.cached_property
    def keys(self) -> np.ndarray:
        def key(row: int) -> int:
            return key_in_file(self.archive, int(self.offsets[row]), int(self.sizes[row]))

        return keys_of_rows(key, len(self))

    def name(self, row: int) -> str:
        return f"{self.archive}:{self.names[row]}"

    def read(self, row: int) -> tuple[bytes, int]:
        return read_stretch(self.archive, self.offsets[row], self.sizes[row]), self.label(row)


def read_stretch(path: Path, offset: int, size: int) -> bytes:
    if size > MAX_BYTES:
        raise UnreadableImage(f"larger than the limit of {MAX_BYTES:,} bytes")
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), size, offset)
