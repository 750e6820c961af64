"""A table of paths and labels, and perhaps splits: CSV, TSV, or Caffe's `path label` list."""

import dataclasses
import functools
import os
import stat
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from alexnet_jax.data.dataset import Dataset, Examples
from alexnet_jax.data.sources import splits
from alexnet_jax.data.sources.columns import cell, find_columns
from alexnet_jax.data.sources.listing import named_like_a_photo
from alexnet_jax.data.sources.rows import Row, read_bytes, rows_of
from alexnet_jax.data.sources.stores import Files
from alexnet_jax.errors import UserError

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".lst", ".list")


class _Image(NamedTuple):
    line: int
    name: str
    size: int
    label: str
    role: str


@dataclasses.dataclass(frozen=True, eq=False)
class _Listed(Files):
    """Files whose paths do not spell their classes, so that the fingerprint has to."""

    classes: list[str]

    def identity(self) -> Iterable[bytes]:
        yield from super().identity()
        yield "\0".join(self.classes).encode()


def open_table(table: Path) -> Dataset:
    if table.suffix.lower() not in SUFFIXES:
        raise UserError(
            f"{table} is a file: give the folder that holds the data, "
            "or a table saved as .csv, .tsv or .txt"
        )
    images: dict[str, _Image] = {}
    for image in _images(table):
        earlier = images.setdefault(image.name, image)
        for here, there in ((image.label, earlier.label), (image.role, earlier.role)):
            if here != there:
                raise UserError(
                    f"{table} line {image.line}: {image.name} is {here!r} here, "
                    f"but {there!r} on line {earlier.line}"
                )
    if not images:
        raise UserError(f"{table} has no labelled images")
    if trained := {image.label for image in images.values() if image.role == splits.TRAIN}:
        for image in images.values():
            if image.label not in trained:
                raise UserError(
                    f"{table} line {image.line}: no training image has the label {image.label!r}"
                )
    by_role: dict[str, list[_Image]] = {}
    for name in sorted(images):  # Sorting the table's rows anew changes nothing.
        by_role.setdefault(images[name].role, []).append(images[name])
    return splits.dataset_of({role: _split(table.parent, part) for role, part in by_role.items()})


def _images(table: Path) -> Iterator[_Image]:
    folder = str(table.parent)
    rows = _divided(list(rows_of(read_bytes(table), str(table))))
    columns = find_columns(rows, str(table), lambda text: _find(folder, text) is not None)
    role_of = functools.cache(splits.plain_role)
    for line, cells in rows[columns.first_row :]:
        if cells == columns.header:  # Tables that were joined repeat it.
            continue
        path, label = cell(cells, columns.path), cell(cells, columns.label)
        split = None if columns.split is None else cell(cells, columns.split)
        role = splits.WHOLE if split is None else role_of(split)
        if role == splits.UNLABELLED or (role == splits.TEST and not label):
            continue
        if any(cells[columns.width :]):
            problem = "it has more cells than the others: put quotes around a cell with a comma"
        elif "\n" in label:
            problem = "the label runs over several lines; is a quote left open?"
        elif not (found := _find(folder, path)):
            problem = f"there is no file {os.path.join(folder, path)!r}" if path else "no path"
        elif not label:
            problem = f"{path} has no label"
        elif role is None:
            problem = f"the split is {split!r}, not train, val or test"
        else:
            yield _Image(line, *found, unicodedata.normalize("NFC", " ".join(label.split())), role)
            continue
        raise UserError(f"{table} line {line}: {problem}")


def _divided(rows: list[Row]) -> list[Row]:
    """In Caffe's lists, most lines are one cell, and the label follows the last space."""
    if 2 * sum(len(row.cells) == 1 for row in rows) <= len(rows):
        return rows
    return [
        row if named_like_a_photo(row.text) else Row(row.line, " ".join(row.cells).rsplit(None, 1))
        for row in rows
    ]


def _find(folder: str, path: str) -> tuple[str, int] | None:
    """The file's name and size. Windows and macOS spell paths their own ways."""
    for spelling in _spellings(path):
        try:
            status = os.stat(os.path.join(folder, spelling))
        except (OSError, ValueError):
            continue
        if stat.S_ISREG(status.st_mode):
            # After a link, ".." does not undo the name before it.
            return spelling if "/../" in spelling else os.path.normpath(spelling), status.st_size
    return None


def _spellings(path: str) -> Iterator[str]:
    yield path
    yield from (unicodedata.normalize(form, path.replace("\\", "/")) for form in ("NFC", "NFD"))


def _split(folder: Path, images: list[_Image]) -> tuple[Files, Examples]:
    classes = sorted({image.label for image in images})
    number = {name: label for label, name in enumerate(classes)}
    sizes = np.array([image.size for image in images])
    labels = np.array([number[image.label] for image in images])
    files = _Listed([image.name for image in images], sizes, labels, str(folder), classes)
    return files, Examples.of(files, classes)
