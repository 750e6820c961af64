"""Class folders, with or without split folders above them."""

import logging
from collections.abc import Iterator
from os import DirEntry
from pathlib import Path

from alexnet_jax.data.dataset import Dataset, Examples
from alexnet_jax.data.sources import listing, outputs
from alexnet_jax.data.sources.layouts import find_splits
from alexnet_jax.data.sources.splits import TEST, TRAIN, VAL, dataset_of
from alexnet_jax.data.sources.stores import Files
from alexnet_jax.errors import UserError, listed

_log = logging.getLogger(__name__)


def open_folders(root: Path) -> Dataset:
    folders = find_splits(root)
    splits = {role: class_folders(path, role in (VAL, TEST)) for role, path in folders.items()}
    if TEST in splits and len(splits) > 1:
        known = set(splits[TRAIN if TRAIN in splits else VAL][1].classes)
        tested = set(splits[TEST][1].classes)
        # Unlabelled images often lie in test/unknown/, for loaders that insist on a class folder.
        if not tested & known or (tested - known and VAL in splits):
            _log.warning(
                "Leaving out %s, which has folders that are not classes: %s.",
                *(folders[TEST], listed(sorted(tested - known))),
            )
            del splits[TEST]
    return dataset_of(splits)


def class_folders(root: Path, may_be_empty: bool = False) -> tuple[Files, Examples]:
    """Lists the images in each of root's subfolders, whose names are the classes."""
    folders = listing.subfolders(root)
    if not folders:
        raise UserError(
            f"{root} has no class folders: expected {root}/<class>/<images>, or a table as --data"
        )
    if loose := [entry.name for entry in listing.entries(root) if listing.is_photo(entry)]:
        _log.warning("Ignoring images in %s that are in no class folder: %s.", root, listed(loose))
    classes: list[str] = []
    twins: list[str] = []

    def labelled() -> Iterator[tuple[DirEntry[str], int]]:
        for folder in folders:
            found = listing.photos_in(folder, twins)
            if found:
                classes.append(folder.name)
            elif not (may_be_empty or outputs.was_written_to(folder)):
                raise UserError(f"the class folder {folder} has no images")
            yield from ((entry, len(classes) - 1) for entry in found)

    files = Files.of(root, labelled())
    if not classes:
        raise UserError(f"there are no images in the class folders of {root}")
    listing.report_twins(twins)
    return files, Examples.of(files, classes)
