"""A bucket's data set, copied once to this host's cache.

Training reads images in a random order, and a request for each would be far too slow.
"""

import contextlib
import hashlib
import logging
import os
import shutil
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from alexnet_jax import files, locations, locks
from alexnet_jax.data import pipeline
from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location

_log = logging.getLogger(__name__)

_THREADS = 8


def local_copy(folder: Location) -> Path:
    """A folder with the same files, but no subfolders. Only what has changed is fetched."""
    if isinstance(folder, Path):
        return folder
    digest = hashlib.sha256(str(folder).encode()).hexdigest()[:12]
    copy = files.cache_folder() / "buckets" / f"{folder.name}-{digest}"
    names = [name for name in locations.names_in(folder) if not name.startswith(".")]
    stats = pipeline.in_parallel(lambda name: (folder / name).stat(), names, _THREADS)
    wanted = {name: stat for name, stat in zip(names, stats, strict=True) if not stat.is_directory}
    while _missing(copy, wanted):
        # A host's processes share the copy: one fetches it, and the others wait.
        with contextlib.suppress(locks.Busy), locks.sole_writer(copy):
            _fetch(folder, copy, wanted)
            break
        time.sleep(locks.RENEW_SECONDS)
    return copy


def _missing(copy: Path, wanted: dict[str, Any]) -> list[str]:
    def stamp(path: Path) -> tuple[int, int] | None:
        return (path.stat().st_size, int(path.stat().st_mtime)) if path.exists() else None

    return [name for name, s in wanted.items() if stamp(copy / name) != (s.length, s.mtime)]


def _fetch(folder: Location, copy: Path, wanted: dict[str, Any]) -> None:
    names = _missing(copy, wanted)
    for name in files.contents_of(copy) - (wanted.keys() - names):
        (copy / name).unlink()
    needed, free = sum(wanted[name].length for name in names), shutil.disk_usage(copy).free
    if needed > free:
        raise UserError(
            f"{folder} needs {needed / 1e9:.2f} GB in {copy.parent}, which has {free / 1e9:.2f}: "
            "set XDG_CACHE_HOME to a folder on a larger disk"
        )

    def fetch(name: str) -> int:
        with files.replacing(copy / name) as partial:
            locations.copy(folder / name, partial)
            os.utime(partial, (time.time(), wanted[name].mtime))
        return int(wanted[name].length)

    _log.info("Copying %s to %s.", folder, copy)
    with tqdm(desc="Copying", total=needed, unit="B", unit_scale=True, delay=2) as bar:
        for size in pipeline.in_parallel(fetch, names, _THREADS):
            bar.update(size)
