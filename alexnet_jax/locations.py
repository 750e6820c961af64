"""Where a run or a data set lies: on a file system, or in a Google Cloud Storage bucket.

A bucket has no renaming, appending or locking, but an object appears only once it is whole.
"""

import concurrent.futures
import functools
import os
import re
import shutil
import threading
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from etils import epath

from alexnet_jax.errors import UserError

# Local paths stay pathlib's: epath takes /gs/ for a bucket, and hides names that end in "~".
type Location = Path | epath.Path

ANSWER_SECONDS = 45  # The client retries a refused request for about 35.
_BLOCK = 32 << 20


def location(path: str | PurePath) -> Location:
    """Refuses other schemes than gs://, and a bucket that cannot be reached."""
    text = str(path)
    # pathlib turns "gs://" into "gs:/".
    if not (url := re.match(r"(\w[\w+.-]*(?=://)|gs(?=:/)):/+([^/]*)(.*)", text, re.DOTALL)):
        return Path(text).expanduser()
    scheme, bucket, rest = url.groups()
    if scheme != "gs" or not re.fullmatch(r"[\w.-]+", bucket):
        raise UserError(f"cannot open {text}: give a local path, or gs://BUCKET/FOLDER")
    if odd := re.search(r"[*?#\[\]]", rest):  # Wildcards or versions, to Google's clients.
        raise UserError(f"cannot open {text}: a path in a bucket may not hold {odd[0]!r}")
    _reach(bucket)
    return epath.Path(f"gs://{bucket}{os.path.normpath(rest or '/')}")


def in_bucket(path: PurePath) -> bool:
    return str(path).startswith("gs://")


def is_loopback(address: str | None) -> bool:
    """Whether HOST:PORT can only be on this machine."""
    return address is not None and address.startswith(("localhost:", "127."))


def absolute(path: Location) -> Location:
    return path if in_bucket(path) else path.resolve()


def names_in(folder: Location) -> list[str]:
    """Empty if there is no such folder. Unlike `glob`, it raises any other error."""
    try:
        # A bucket may list an object that stands for the folder itself.
        return sorted(path.name for path in folder.iterdir() if path != folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


class Object(NamedTuple):
    size: int
    generation: str  # Changes at every write. epath has only the time, in whole seconds.


def objects_in(folder: Location) -> dict[str, Object]:
    """The files in a bucket's folder, by name."""
    import fsspec

    return {
        name: Object(found["size"], found["generation"])
        for found in fsspec.filesystem("gs").ls(str(folder), detail=True)
        if found["type"] == "file" and (name := found["name"].rpartition("/")[2])
    }


def copy(source: Location, target: Location) -> None:
    """A file, or a folder with all that is in it."""
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
        for name in names_in(source):
            copy(source / name, target / name)
        return
    reader: Any
    with source.open("rb") as reader, target.open("wb") as writer:
        shutil.copyfileobj(reader, writer, _BLOCK)


@functools.cache
def _reach(bucket: str) -> None:
    import fsspec.config

    # Left alone, epath loads TensorFlow where that is installed, and gcsfs keeps a folder's listing
    # for ever, whatever other processes write.
    os.environ.setdefault("EPATH_USE_TF", "0")
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    root, answer = epath.Path(f"gs://{bucket}"), concurrent.futures.Future[object]()

    def ask() -> None:
        try:  # An account may be allowed the objects, and not the bucket's own description.
            answer.set_result(root.exists() or list(root.iterdir()))
        except Exception as error:  # The clients raise errors of many types.
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()  # A daemon, since it may never return.
    try:
        answer.result(ANSWER_SECONDS)
    except FileNotFoundError as error:
        raise UserError(f"there is no bucket gs://{bucket}") from error
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or f"no answer in {ANSWER_SECONDS} seconds"
        raise UserError(f"cannot reach gs://{bucket}: {reason}") from error
