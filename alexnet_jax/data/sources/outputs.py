"""Telling what our own commands wrote, which users often keep among their photos."""

import os
from collections.abc import Collection
from pathlib import Path

from alexnet_jax import files, locks

_PAGE, _RUN, _FEATURES = "index.html", "run.json", "paths.txt"
EXPLAINED = ".explained.png"  # How the pictures of `explain` end.
# One of these lies in each run, prepared set or folder of features, from its first moment.
_MARKS = {
    locks.LOCK,
    _RUN,
    "prepared.json",
    "preparing.json",
    _FEATURES,
    files.partial_of(Path(_FEATURES)).name,
}


def ours_among(names: Collection[str], folder: str | Path) -> list[str]:
    """Which of the names in a folder are our own pictures, or a run's subfolders."""
    ours = ["checkpoints", "tensorboard", "profile"] if _RUN in names else []
    if _PAGE in names and _is_report(folder):
        ours += [name for name in names if name.endswith(".png")]
    return ours + [name for name in names if name.endswith(EXPLAINED)]


def was_written_to(folder: str | Path) -> bool:
    """Whether one of our commands has written into the folder, or into one below it."""
    return any(
        not _MARKS.isdisjoint(names) or ours_among(names, place)
        for place, _, names in os.walk(folder)
    )


def _is_report(folder: str | Path) -> bool:
    try:
        with open(os.path.join(folder, _PAGE), "rb") as page:
            start = page.read(1 << 16)
    except OSError:
        return False
    # Those of 0.1.0 name no generator, and begin with the kernels.
    return b'name="generator" content="alexnet-jax"' in start or b'id="kernels"' in start
