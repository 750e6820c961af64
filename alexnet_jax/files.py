"""Writing files so that a kill or a full disk leaves the old content, and one writer at a time."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path

from alexnet_jax.errors import UserError

LOCK = ".lock"
PARTIAL = ".partial"


def cache_folder() -> Path:
    """For what can be made or fetched again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "alexnet-jax"


def partial_of(path: Path) -> Path:
    """Where a file is written until it is whole: a name that no other program would use."""
    return path.with_name(f"{path.name}.alexnet{PARTIAL}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` only once it is whole."""
    partial = partial_of(path)
    try:
        yield partial
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: object, indent: int | None = 1) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=indent) + "\n")


def as_text_cell(text: str) -> str:
    """For a CSV file: an apostrophe goes before what a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Creates the folder and locks it. The kernel drops the lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / LOCK, "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(f"another process is writing to {folder}") from error
        yield
