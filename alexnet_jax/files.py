"""Writing files so that a kill or a full disk leaves the old content."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from alexnet_jax import locations, locks
from alexnet_jax.locations import Location

PARTIAL = ".partial"


def cache_folder() -> Path:
    """For what can be made or fetched again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "alexnet-jax"


def partial_of(path: Path) -> Path:
    """Where a file is written until it is whole: a name that no other program would use."""
    return path.with_name(f"{path.name}.alexnet{PARTIAL}")


@contextlib.contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """Yields a local path to write, which takes the place of `path` only once it is whole."""
    if not isinstance(path, Path):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, path.name)
            locations.copy(Path(folder, path.name), path)
        return
    partial = partial_of(path)
    try:
        yield partial
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Location, content: object, indent: int | None = 1) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=indent) + "\n")


def contents_of(folder: Location) -> set[str]:
    """The names in a folder that may not exist yet, but for those of its lock."""
    return set(locations.names_in(folder)) - {locks.LOCK, locks.LEASE}


def as_text_cell(text: str) -> str:
    """For a CSV file: an apostrophe goes before what a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
