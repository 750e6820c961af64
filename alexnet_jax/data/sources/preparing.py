"""Writing prepared data, a shard at a time, so that a killed job carries on where it was."""

import contextlib
import dataclasses
import errno
import json
import logging
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from tqdm import tqdm

from alexnet_jax import files, locks
from alexnet_jax.data import pipeline
from alexnet_jax.data.dataset import NO_LABEL, Dataset, Examples
from alexnet_jax.data.images.decode import Framing, UnreadableImage
from alexnet_jax.data.sources import prepared
from alexnet_jax.data.statistics import compute_statistics, fit_framing
from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location

_log = logging.getLogger(__name__)

SHARD_IMAGES = 4096
_JPEG_QUALITY = 90
_RAW_UP_TO_BYTES = 8 << 30  # Without a choice of format, larger sets become JPEGs.
_CHUNK = 32


@dataclasses.dataclass(frozen=True)
class _Row:
    image: bytes
    label: int
    problem: str


def prepare(
    dataset: Dataset,
    out: Location,
    size: int = 256,
    image_format: str | None = None,
    fit: str = "crop",
) -> None:
    """Writes the set into `out`, in the format "raw" or "jpeg"."""
    splits = _splits(dataset)
    total = sum(len(examples) for examples in splits.values() if examples)
    image_format = image_format or (
        "raw" if total * size * size * 3 <= _RAW_UP_TO_BYTES else "jpeg"
    )
    about: dict[str, Any] = {
        "format_version": prepared.FORMAT_VERSION,
        "format": image_format,
        "size": size,
        "fit": dataset.framing.fit if dataset.framing and fit == "crop" else fit,
        "fingerprint": dataset.fingerprint,
    }
    others = files.contents_of(out) - {files.partial_of(Path(prepared.STARTED)).name}
    if others and not prepared.is_prepared(out):
        raise UserError(f"{out} is not empty: prepare into a new folder")
    with locks.sole_writer(out) as lease:
        if _finished_already(out, about):
            _log.info("%s is already prepared.", out)
            return
        files.write_json(out / prepared.STARTED, about)
        shards = {
            out / prepared.shard_name(split, number, ".json"): (examples, indices)
            for split, examples in splits.items()
            if examples
            for number, indices in enumerate(
                pipeline.chunks(np.arange(len(examples)), SHARD_IMAGES)
            )
        }
        left = {index: shard for index, shard in shards.items() if not index.exists()}
        count = sum(len(indices) for _, indices in left.values())
        framing = fit_framing(Framing(size, fit=fit), dataset)
        if isinstance(out, Path):
            _check_room(out, count, next(filter(None, splits.values())), framing, image_format)
        statistics = dataset.statistics
        if dataset.train and not statistics:
            statistics = compute_statistics(dataset.train, framing)

        with tqdm(desc="Preparing", total=total, initial=total - count, unit="image") as bar:
            for index, (examples, indices) in left.items():
                lease.check()
                _write_shard(index, examples, indices, framing, image_format, bar)
        about |= {
            "levels": framing.levels,
            "legacy": framing.legacy,
            "classes": dataset.classes,
            "names": dataset.names,
            "held_out": dataset.held_out_before,
            "unsplit": dataset.unsplit is not None,
            "keyed_by_source": dataset.keyed_by_source,
            "statistics": statistics and dataclasses.asdict(statistics),
            "shards": {s: sum(p.name.startswith(s) for p in shards) for s in splits},
        }
        files.write_json(out / prepared.FINISHED, about)
        (out / prepared.STARTED).unlink()


def _splits(dataset: Dataset) -> dict[str, Examples | None]:
    """As the source gives them, so that any run holds out the same images from both."""
    try:
        test = dataset.test
    except UserError as error:
        _log.warning("Leaving out the test split: %s.", error)
        test = None
    return dataset.given._replace(test=test)._asdict()


def _finished_already(out: Location, about: dict[str, Any]) -> bool:
    for name in (prepared.FINISHED, prepared.STARTED):
        if (out / name).exists():
            before = {"fit": "crop"} | json.loads((out / name).read_bytes())
            if name == prepared.FINISHED:  # Any version will do, once it is whole.
                before["format_version"] = about["format_version"]
            if changed := [key for key in about if before[key] != about[key]]:
                what = "source images" if changed[0] == "fingerprint" else changed[0]
                raise UserError(f"{out} was begun with other {what}: prepare into a new folder")
            return name == prepared.FINISHED
    return False


def _check_room(
    out: Path, count: int, examples: Examples, framing: Framing, image_format: str
) -> None:
    sample = np.unique(np.linspace(0, len(examples) - 1, 64).astype(int))
    rows = [row for row in _rows(examples, sample, framing, image_format) if not row.problem]
    needed = count * np.mean([len(row.image) for row in rows] or [0])
    free = shutil.disk_usage(out).free
    _log.info(
        "%s images as %s need about %.2f GB; %.2f GB are free.",
        *(f"{count:,}", image_format, needed / 1e9, free / 1e9),
    )
    if needed > free:
        raise UserError(
            f"not enough disk space in {out}: it has {free / 1e9:.2f} of {needed / 1e9:.2f} GB"
        )


def _rows(
    examples: Examples, indices: np.ndarray, framing: Framing, image_format: str
) -> Iterator[_Row]:
    def encode(image: np.ndarray) -> bytes:
        if image_format == "raw":
            return image.tobytes()
        return bytes(simplejpeg.encode_jpeg(image, _JPEG_QUALITY, colorsubsampling="420"))

    def encode_chunk(chunk: np.ndarray) -> list[_Row]:
        images, labels, problems = examples.load(chunk, framing)
        problem = iter(problems)
        return [
            _Row(encode(image), int(label), next(problem) if label == NO_LABEL else "")
            for image, label in zip(images, labels, strict=True)
        ]

    for rows in pipeline.in_parallel(encode_chunk, pipeline.chunks(indices, _CHUNK)):
        yield from rows


def _write_shard(
    index_path: Location,
    examples: Examples,
    indices: np.ndarray,
    framing: Framing,
    image_format: str,
    bar: Any,
) -> None:
    """An unreadable image keeps its row, so training sees the same order as from the source."""
    names = [examples.name(index) for index in indices.tolist()]
    labels: list[int] = []
    unreadable: dict[int, str] = {}

    def images() -> Iterator[bytes]:
        for number, row in enumerate(_rows(examples, indices, framing, image_format)):
            labels.append(row.label)
            if row.problem:
                _log.warning("Cannot read %s", row.problem)
                unreadable[number] = row.problem.removeprefix(f"{names[number]}: ")
                with contextlib.suppress(UnreadableImage):
                    labels[-1] = examples.label(indices[number])
            bar.update()
            yield row.image

    with files.replacing(index_path.with_suffix(prepared.SUFFIXES[image_format])) as partial:
        if image_format == "raw":
            _write_array(partial, images(), (len(indices), framing.size, framing.size, 3))
        else:
            _write_records(partial, images())
    keys = examples.store.keys[examples.rows[indices]].tolist()
    index = {"labels": labels, "names": names, "keys": keys, "unreadable": unreadable}
    files.write_json(index_path, index, None)


def _write_array(path: Path, images: Iterable[bytes], shape: tuple[int, ...]) -> None:
    # Not through a memory map, where a full disk is a bus error.
    with open(path, "wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(images)


def _write_records(path: Path, images: Iterable[bytes]) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    try:
        writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed,max_parallelism:1")
        for image in images:
            writer.write(image)
        writer.close()
    except RuntimeError as error:
        raise OSError(errno.EIO, str(error), str(path)) from error
