"""Finding the images in a folder, and passing over the litter."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from alexnet_jax.data.images.decode import is_image
from alexnet_jax.data.sources import outputs
from alexnet_jax.errors import UserError, listed

_log = logging.getLogger(__name__)

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found", "icon\r"}
# Camera raw, DICOM and editors' files, which people keep beside the photos made from them.
_ORIGINAL_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf"),
    *(".rw2", ".rwl", ".pef", ".srw", ".x3f", ".3fr", ".iiq", ".mrw", ".raw"),
    *(".dcm", ".dicom", ".psd", ".xcf", ".exr"),
)
# A file named like a photo always counts, so that one that cannot be read is reported.
_PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif", ".jxl", ".tga", ".pcx"),
    *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
    *_ORIGINAL_SUFFIXES,
)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def named_like_a_photo(name: str) -> bool:
    return name.lower().endswith(_PHOTO_SUFFIXES)


def entries(folder: str | Path, only_folders: bool = False) -> list[os.DirEntry[str]]:
    """What the folder holds, sorted by name, without litter and our own commands' outputs."""
    try:
        with os.scandir(folder) as scan:
            found = {entry.name: entry for entry in scan}
        for name in outputs.ours_among(found, folder):
            found.pop(name, None)
        names = [name for name in found if found[name].is_dir()] if only_folders else found
    except OSError as error:
        raise UserError(f"cannot list {folder}: {error.strerror}") from error
    return [found[name] for name in sorted(names) if not is_litter(name)]


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder, only_folders=True)]


def is_photo(entry: os.DirEntry[str]) -> bool:
    if entry.is_file():
        return named_like_a_photo(entry.name) or is_image(entry.path)
    return named_like_a_photo(entry.name) and not os.path.exists(entry.path)  # A broken link.


def images_in(folder: str | Path, visited: set[str] | None = None) -> Iterator[os.DirEntry[str]]:
    """Every image below the folder, in a fixed order. Links are followed, but never in circles."""
    real = os.path.realpath(folder)
    if visited is None:
        visited = {str(parent) for parent in Path(real).parents}
    if real in visited:
        return
    visited.add(real)
    for entry in entries(folder):
        if entry.is_dir():
            yield from images_in(entry.path, visited)
        elif is_photo(entry):
            yield entry


def holds_images(folder: Path) -> bool:
    """At any depth. A link back to a folder above it holds none of its own."""
    circle = folder.parent.resolve().is_relative_to(folder.resolve())
    return not circle and next(images_in(folder), None) is not None


def photos_in(folder: str | Path, twins: list[str]) -> list[os.DirEntry[str]]:
    """The images below the folder, less each raw file whose photo is there: that joins `twins`."""
    found = list(images_in(folder))
    originals = {entry for entry in found if entry.name.lower().endswith(_ORIGINAL_SUFFIXES)}
    if not originals:
        return found
    developed = {_stem(entry) for entry in found if entry not in originals}
    doubles = {entry for entry in originals if _stem(entry) in developed}
    twins += sorted(entry.path for entry in doubles)
    return [entry for entry in found if entry not in doubles]


def _stem(entry: os.DirEntry[str]) -> str:
    return os.path.splitext(entry.name)[0].lower()


def report_twins(twins: list[str]) -> None:
    if twins:
        _log.info(
            "Leaving out raw files that have a photo of the same name (%d): %s.",
            *(len(twins), listed(twins, 3)),
        )


def expand(paths: list[str]) -> list[str]:
    """Replaces each folder by the images below it. Files keep the order given."""
    found: list[str] = []
    twins: list[str] = []
    for path in paths:
        inside = [e.path for e in photos_in(path, twins)] if os.path.isdir(path) else [path]
        if not inside:
            raise UserError(f"there are no images in {path}")
        found += inside
    report_twins(twins)
    return found
