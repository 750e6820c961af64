"""A bucket's data set, copied once to this host's cache.

Training reads images in a random order, and a request for each would be far too slow.
"""

import contextlib
import hashlib
import logging
import shutil
import time
from pathlib import Path

from tqdm import tqdm

from alexnet_jax import files, locations, locks
from alexnet_jax.data import pipeline
from alexnet_jax.errors import UserError
from alexnet_jax.locations import Location, Object

_log = logging.getLogger(__name__)

_THREADS = 8


def local_copy(folder: Location) -> Path:
    """A folder with the same files, but no subfolders. Only what has changed is fetched."""
    if isinstance(folder, Path):
        return folder
    digest = hashlib.sha256(str(folder).encode()).hexdigest()[:12]
    copy = files.cache_folder() / "buckets" / f"{folder.name}-{digest}"
    wanted = {name: o for name, o in locations.objects_in(folder).items() if name[0] != "."}
    while _missing(copy, wanted):
        # A host's processes share the copy: one fetches it, and the others wait.
        with contextlib.suppress(locks.Busy), locks.sole_writer(copy):
            _fetch(folder, copy, wanted)
            break
        time.sleep(locks.RENEW_SECONDS)
    return copy


def _receipt(name: str, found: Object) -> str:
    """An empty file of this name says which generation the copy is of."""
    return f".{name}.{found.generation}"


def _missing(copy: Path, wanted: dict[str, Object]) -> list[str]:
    held = files.contents_of(copy)
    return [name for name, found in wanted.items() if not held >= {name, _receipt(name, found)}]


def _fetch(folder: Location, copy: Path, wanted: dict[str, Object]) -> None:
    names = _missing(copy, wanted)
    current = wanted.keys() - names
    for name in files.contents_of(copy) - current - {_receipt(n, wanted[n]) for n in current}:
        (copy / name).unlink()
    needed, free = sum(wanted[name].size for name in names), shutil.disk_usage(copy).free
    if needed > free:
        raise UserError(
            f"{folder} needs {needed / 1e9:.2f} GB in {copy.parent}, which has {free / 1e9:.2f}: "
            "set XDG_CACHE_HOME to a folder on a larger disk"
        )

    def fetch(name: str) -> int:
        with files.replacing(copy / name) as partial:
            locations.copy(folder / name, partial)
        (copy / _receipt(name, wanted[name])).touch()
        return wanted[name].size

    _log.info("Copying %s to %s.", folder, copy)
    with tqdm(desc="Copying", total=needed, unit="B", unit_scale=True, delay=2) as bar:
        for size in pipeline.in_parallel(fetch, names, _THREADS):
            bar.update(size)
