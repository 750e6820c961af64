"""Class folders, with or without split folders above them."""

import dataclasses
import logging
from collections.abc import Iterator
from os import DirEntry
from pathlib import Path

from alexnet_jax.data.dataset import Dataset, Examples
from alexnet_jax.data.sources import listing
from alexnet_jax.data.sources.stores import Files
from alexnet_jax.errors import UserError, listed

_log = logging.getLogger(__name__)

_VALIDATION = ("val", "valid", "validation")
_SPLITS = ("train", *_VALIDATION, "test")


def open_folders(root: Path) -> Dataset:
    train, validation = split_folders(root)
    if train is None and validation is None:
        files, whole = class_folders(root)
        dataset = Dataset.of(whole, None, files.identity())
        return dataclasses.replace(dataset, unsplit=whole)
    found = [class_folders(train) if train else None]
    found.append(class_folders(validation, may_be_empty=True) if validation else None)
    first, second = (pair and pair[1] for pair in found)
    return Dataset.of(
        first, second, (part for pair in found if pair for part in pair[0].identity())
    )


def split_folders(root: Path) -> tuple[Path | None, Path | None]:
    """The folders for training and for validation, each where there is one."""
    folders = listing.subfolders(root)
    # A folder of photos called "train" is a class, as in bus/ car/ train/: a split holds folders.
    splits = [f for f in folders if f.name.lower() in _SPLITS and listing.subfolders(f)]

    def only(*names: str) -> Path | None:
        found = [folder for folder in splits if folder.name.lower() in names]
        if len(found) > 1:
            raise UserError(f"{root} has both {found[0].name} and {found[1].name}: keep one")
        return found[0] if found else None

    train, validation = only("train"), only(*_VALIDATION) or only("test")
    others = [folder for folder in folders if folder.name.lower() not in _SPLITS]
    if splits and not (train and validation):
        strays = [f.name for f in others if next(listing.images_in(f), None)]
        if strays:
            raise UserError(
                f"cannot tell whether {splits[0]} is a split or a class, beside {listed(strays)}: "
                "put all class folders inside a folder called train"
            )
    if train and not validation:
        for folder in folders:
            if folder.name.lower() in _VALIDATION and next(listing.images_in(folder), None):
                raise UserError(f"the images in {folder} need a folder for each class")
    return train, validation


def class_folders(root: Path, may_be_empty: bool = False) -> tuple[Files, Examples]:
    """Lists the images in each of root's subfolders, whose names are the classes."""
    folders = listing.subfolders(root)
    if not folders:
        raise UserError(f"{root} has no class folders: expected {root}/<class>/<images>")
    if loose := [entry.name for entry in listing.entries(root) if listing.is_photo(entry)]:
        _log.warning("Ignoring images in %s that are in no class folder: %s.", root, listed(loose))
    classes: list[str] = []

    def labelled() -> Iterator[tuple[DirEntry[str], int]]:
        for folder in folders:
            found = list(listing.images_in(folder))
            if found:
                classes.append(folder.name)
            elif not may_be_empty:
                raise UserError(f"the class folder {folder} has no images")
            yield from ((entry, len(classes) - 1) for entry in found)

    files = Files.of(root, labelled())
    if not classes:
        raise UserError(f"there are no images in the class folders of {root}")
    return files, Examples.of(files, classes)
