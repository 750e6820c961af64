"""Random access to the records of a set of shards: ArrayRecord or TFRecord files."""

import bisect
import itertools
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from alexnet_jax.data.sources.stores import read_stretch
from alexnet_jax.errors import UserError


class ArrayRecordShard:
    def __init__(self, path: Path) -> None:
        from array_record.python.array_record_module import ArrayRecordReader

        self._path = path
        try:
            self._reader = ArrayRecordReader(
                str(path),
                "readahead_buffer_size:0,max_parallelism:0",
                file_reader_buffer_size=1 << 15,
            )
            self._length = int(self._reader.num_records())
        except RuntimeError as error:
            raise UserError(f"{path} is missing or damaged: {error}") from error

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self._path,)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, row: int) -> bytes:
        try:
            record: bytes = self._reader.read([row])[0]
        except RuntimeError as error:
            raise UserError(f"{self._path} is damaged: {error}") from error
        return record


class TFRecordShard:
    """The format has no index, but each record starts with its length, so one is quickly made."""

    _HEADER, _FOOTER = 12, 4

    def __init__(self, path: Path) -> None:
        self._path, starts, end = path, [0], path.stat().st_size
        with open(path, "rb", buffering=0) as file:
            while starts[-1] + self._HEADER <= end:
                file.seek(starts[-1])
                (length,) = struct.unpack("<Q", file.read(8))
                starts.append(starts[-1] + self._HEADER + length + self._FOOTER)
        if starts[-1] != end:
            raise UserError(f"{path} is cut short or damaged")
        self._starts = np.array(starts)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, row: int) -> bytes:
        start, stop = self._starts[row] + self._HEADER, self._starts[row + 1] - self._FOOTER
        return read_stretch(self._path, int(start), int(stop - start))


class Shards:
    """Numbers the rows of several shards from first to last."""

    def __init__(self, lengths: Sequence[int]) -> None:
        self._starts = [0, *itertools.accumulate(lengths)]

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, row: int) -> tuple[int, int]:
        """(which shard, which row in it)"""
        shard = bisect.bisect_right(self._starts, row) - 1
        return shard, row - self._starts[shard]
