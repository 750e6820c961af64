"""ILSVRC-2012 as shipped: the two tars with the devkit, unpacked or not, or Kaggle's layout."""

import dataclasses
import logging
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np
from tqdm import tqdm

from alexnet_jax.data.dataset import Dataset, Examples
from alexnet_jax.data.sources import folders, ilsvrc_labels, listing, rows, splits
from alexnet_jax.data.sources.stores import Files, Members
from alexnet_jax.errors import UserError

_log = logging.getLogger(__name__)

MAX_MEMBERS = 20_000_000
_KAGGLE = ("ilsvrc", "data", "cls-loc")
_TRAIN = ("train", "ilsvrc2012_img_train", "ilsvrc2012_img_train.tar")
_VALIDATION = ("val", "valid", "validation", "ilsvrc2012_img_val", "ilsvrc2012_img_val.tar")
_DEVKIT = "ilsvrc2012_devkit_t12"


def is_ilsvrc(root: Path) -> bool:
    names = _children(root)
    telltales = (*ilsvrc_labels.LABEL_FILES, _KAGGLE[0])
    return any(name in telltales or name.startswith(("ilsvrc2012_img", _DEVKIT)) for name in names)


def open_ilsvrc(root: Path) -> Dataset:
    labels, home = _label_files(root), root
    for name in _KAGGLE:
        home = _children(home).get(name, home)
    found = _children(home)
    train_path, validation_path = (
        next((found[name] for name in names if name in found), None)
        for names in (_TRAIN, _VALIDATION)
    )
    if validation_path is None and (train_path is None or train_path.name.lower() == "train"):
        dataset = folders.open_folders(home)  # Plain class folders, with a file of names.
    else:
        parts = {splits.TRAIN: _training(train_path)} if train_path else {}
        if validation_path:
            parts[splits.VAL] = _validation(validation_path, labels)
        dataset = splits.dataset_of(parts)
    names = ilsvrc_labels.class_names(labels)
    return dataclasses.replace(dataset, names={c: names[c] for c in dataset.classes if c in names})


def _children(folder: Path) -> dict[str, Path]:
    return {entry.name.lower(): Path(entry.path) for entry in listing.entries(folder)}


def _label_files(root: Path) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    places = _children(root)
    for name, path in list(places.items()):
        if name.startswith(_DEVKIT) and path.is_file():
            files |= ilsvrc_labels.read_devkit_archive(path)
        elif name.startswith(_DEVKIT):
            places |= _children(_children(path).get("data", path))
    wanted = [name for name in ilsvrc_labels.LABEL_FILES if name in places]
    return files | {name: rows.read_bytes(places[name]) for name in wanted}


def _training(path: Path) -> tuple[Files | Members, Examples]:
    if path.is_dir():
        return folders.class_folders(path)
    classes: list[str] = []

    def labelled(file: BinaryIO) -> Iterator[tuple[tarfile.TarInfo, int]]:
        inner_tars = [m for m in _members(file, path) if m.name.lower().endswith(".tar")]
        inner_tars.sort(key=lambda member: PurePosixPath(member.name).name)
        for inner in tqdm(inner_tars, "Indexing", unit="class", delay=2, disable=None):
            images = _images(_members(file, path, inner))
            if not images:
                raise UserError(f"{path}:{inner.name} has no images")
            classes.append(PurePosixPath(inner.name).stem)
            yield from ((member, len(classes) - 1) for member in images)

    with open(path, "rb") as file:
        store = _store(path, labelled(file))
    return store, Examples.of(store, classes)


def _validation(path: Path, labels: dict[str, bytes]) -> tuple[Files | Members, Examples]:
    if path.is_dir() and any(map(listing.holds_images, listing.subfolders(path))):
        return folders.class_folders(path, may_be_empty=True)
    wnids = ilsvrc_labels.validation_wnids(labels)
    classes: dict[str, int] = {}

    def label(name: str) -> int:
        number = ilsvrc_labels.image_number(name)
        if number not in wnids:
            raise UserError(f"the label file has no class for {name} in {path}")
        return classes.setdefault(wnids[number], len(classes))

    store: Files | Members
    if path.is_dir():
        store = Files.of(path, ((entry, label(entry.name)) for entry in listing.images_in(path)))
    else:
        with open(path, "rb") as file:
            store = _store(path, ((m, label(m.name)) for m in _images(_members(file, path))))
    if not len(store):
        raise UserError(f"there are no images in {path}")
    if len(store) < len(wnids):
        _log.warning("%s holds only %d of the %d labelled images.", path, len(store), len(wnids))
    return store, Examples.of(store, classes)


def _images(members: list[tarfile.TarInfo]) -> list[tarfile.TarInfo]:
    return sorted((m for m in members if listing.named_like_a_photo(m.name)), key=lambda m: m.name)


def _members(
    file: BinaryIO, path: Path, inside: tarfile.TarInfo | None = None
) -> list[tarfile.TarInfo]:
    """The plain files in the tar, or in a tar `inside` it. Offsets count from the file's start."""
    start = inside.offset_data if inside else 0
    end = start + inside.size if inside else path.stat().st_size
    file.seek(start)
    members = []
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for count, member in enumerate(archive):
                if count >= MAX_MEMBERS:
                    raise UserError(f"{path} has more than the limit of {MAX_MEMBERS:,} members")
                litter = any(map(listing.is_litter, PurePosixPath(member.name).parts))
                if member.isfile() and not litter:
                    members.append(member)
            # tarfile takes a cut between two members, or a damaged header, for the end.
            file.seek(archive.offset)
            if archive.offset >= end or file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("its end marker is missing")
    except tarfile.TarError as error:
        raise UserError(
            f"{path} is cut short, damaged or not an uncompressed tar: {error}"
        ) from error
    return members


def _store(path: Path, labelled: Iterable[tuple[tarfile.TarInfo, int]]) -> Members:
    names, sizes, labels, offsets = [], [], [], []
    for member, label in labelled:
        names.append(member.name)
        sizes.append(member.size)
        labels.append(label)
        offsets.append(member.offset_data)
    if not names:
        raise UserError(f"there are no ILSVRC images in {path}")
    return Members(names, np.array(sizes), np.array(labels), path, np.array(offsets))
