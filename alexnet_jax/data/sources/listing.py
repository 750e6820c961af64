"""Finding the images in a folder, and passing over the litter."""

import os
from collections.abc import Iterator
from pathlib import Path

from alexnet_jax.data.images.decode import is_image
from alexnet_jax.errors import UserError

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found", "icon\r"}
# A file named like a photo always counts, so that one that cannot be read is reported.
_PHOTO_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif", ".jxl"),
)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def named_like_a_photo(name: str) -> bool:
    return name.lower().endswith(_PHOTO_SUFFIXES)


def entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """The folder's files and subfolders, sorted by name, without hidden ones and litter."""
    try:
        with os.scandir(folder) as found:
            return sorted((e for e in found if not is_litter(e.name)), key=lambda e: e.name)
    except OSError as error:
        raise UserError(f"cannot list {folder}: {error.strerror}") from error


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in entries(folder) if entry.is_dir()]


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


def expand(paths: list[str]) -> list[str]:
    """Replaces each folder by the images below it. Files keep the order given."""
    found = []
    for path in paths:
        inside = [entry.path for entry in images_in(path)] if os.path.isdir(path) else [path]
        if not inside:
            raise UserError(f"there are no images in {path}")
        found += inside
    return found
